//! Recurrent layers with their usual activations, as a loop over the sequence for each direction.

use super::activation::sigmoid;
use super::entry::Class::{Float, Integer};
use super::entry::{Attribute, Kind, Operator, Port, choice, data, flag, operator_of_many};
use super::entry::{optional, port};
use super::site::{Site, invalid_attribute};
use crate::builder::Tensor;
use crate::program::Op;
use crate::{Dtype, Result};

/// The longest sequence that is one loop.
const ONE_BLOCK: usize = 64;

const DIRECTION: Attribute = choice("direction", &["forward", "reverse", "bidirectional"]);
const HIDDEN_SIZE: Attribute = optional("hidden_size", Kind::Int(None));
const LAYOUT: Attribute = flag("layout", false);
const INPUTS: &[Port] = &[
    data("X"),
    data("W"),
    data("R"),
    data("B").optional(),
    port("sequence_lens", Integer).optional(),
    data("initial_h").optional(),
    data("initial_c").optional(),
    data("P").optional(),
];
const OUTPUTS: &[Port] = &[data("Y"), data("Y_h").optional(), data("Y_c").optional()];

pub const OPERATORS: &[Operator] = &[
    operator_of_many("LSTM", Float, "A long short-term memory layer.", |n| layer(n, 4, 2, lstm))
        .takes(INPUTS)
        .gives(OUTPUTS)
        .with(&[DIRECTION, HIDDEN_SIZE, LAYOUT]),
    operator_of_many("GRU", Float, "A layer of gated recurrent units.", |n| layer(n, 3, 1, gru))
        .takes(INPUTS.split_at(6).0)
        .gives(OUTPUTS.split_at(2).0)
        .with(&[DIRECTION, HIDDEN_SIZE, LAYOUT, flag("linear_before_reset", false)]),
];

/// One step of one direction.
struct Step<'a, 'b> {
    /// The input's share of every gate, side by side.
    fed: Tensor<'b>,
    /// `[hidden, gates * hidden]`, and its bias as one row.
    recurrence: Tensor<'b>,
    bias: Tensor<'b>,
    peepholes: Option<Tensor<'b>>,
    state: &'a [Tensor<'b>],
}

type Cell = for<'b> fn(&Site<'_, 'b>, &Step<'_, 'b>) -> Result<Vec<Tensor<'b>>>;

impl<'b> Step<'_, 'b> {
    fn gate(&self, all: Tensor<'b>, index: usize) -> Result<Tensor<'b>> {
        let hidden = self.recurrence.extent(0);
        all.slice(1, index * hidden, hidden)
    }

    fn recurred(&self) -> Result<Tensor<'b>> {
        self.state[0].matmul(self.recurrence)?.add(self.bias)
    }
}

fn lstm<'b>(_: &Site<'_, 'b>, step: &Step<'_, 'b>) -> Result<Vec<Tensor<'b>>> {
    let (all, old) = (step.fed.add(step.recurred()?)?, step.state[1]);
    let gate = |index, cell: Tensor<'b>| match step.peepholes {
        Some(peepholes) => {
            sigmoid(step.gate(all, index)?.add(cell.mul(step.gate(peepholes, index)?)?)?)
        }
        None => sigmoid(step.gate(all, index)?),
    };
    let added = gate(0, old)?.mul(step.gate(all, 3)?.unary(Op::Tanh)?)?;
    let cell = gate(2, old)?.mul(old)?.add(added)?;
    Ok(vec![gate(1, cell)?.mul(cell.unary(Op::Tanh)?)?, cell])
}

fn gru<'b>(n: &Site<'_, 'b>, step: &Step<'_, 'b>) -> Result<Vec<Tensor<'b>>> {
    let (old, recurred) = (step.state[0], step.recurred()?);
    let all = step.fed.add(recurred)?;
    let (update, reset) = (sigmoid(step.gate(all, 0)?)?, sigmoid(step.gate(all, 1)?)?);
    let recalled = if n.flag("linear_before_reset") {
        reset.mul(step.gate(recurred, 2)?)?
    } else {
        reset.mul(old)?.matmul(step.gate(step.recurrence, 2)?)?.add(step.gate(step.bias, 2)?)?
    };
    let new = step.gate(step.fed, 2)?.add(recalled)?.unary(Op::Tanh)?;
    Ok(vec![update.mul(old.sub(new)?)?.add(new)?])
}

fn layer<'b>(n: &Site<'_, 'b>, gates: usize, states: usize, cell: Cell) -> Result<Vec<Tensor<'b>>> {
    let directions = if n.text("direction") == "bidirectional" { 2 } else { 1 };
    let each = (0..directions).map(|at| direction(n, [at, directions], gates, states, cell));
    let each = each.collect::<Result<Vec<_>>>()?;
    let joined = |output: usize| {
        // Directions come just before the batch, which `layout` moves to the front.
        let axis = usize::from(output == 0);
        let parts = each.iter().map(|outputs| outputs[output].unsqueeze(axis));
        let whole = Tensor::concat(&parts.collect::<Result<Vec<_>>>()?, axis)?;
        if n.flag("layout") { whole.move_axis(axis + 1, 0) } else { Ok(whole) }
    };
    (0..=states).map(joined).collect()
}

/// Every step's hidden state, and then the last of each state.
fn direction<'b>(
    n: &Site<'_, 'b>,
    [at, directions]: [usize; 2],
    gates: usize,
    states: usize,
    cell: Cell,
) -> Result<Vec<Tensor<'b>>> {
    let (builder, layout) = (n.builder(), usize::from(n.flag("layout")));
    // With the batch first, the product below keeps its rows apart, and jobs can be batched.
    let x = n.ranked(0, 3..=3)?.widen()?.move_axis(1 - layout, 0)?;
    let (batch, length, hidden) = (x.extent(0), x.extent(1), n.ranked(2, 3..=3)?.extent(2));
    if n.optional_int("hidden_size").is_some_and(|size| size != hidden as i64) {
        return Err(invalid_attribute("hidden_size", &format!("must be that of R, {hidden}")));
    }
    let own = |index, axis, shape: &[usize]| match n.optional(index) {
        Some(_) => {
            let all = [&shape[..axis], &[directions], &shape[axis..]].concat();
            n.shaped(index, &all)?.slice(axis, at, 1)?.reshape(shape)?.widen()
        }
        None => builder.full(x.dtype(), shape, 0.0),
    };
    let width = gates * hidden;
    let biases = own(3, 0, &[2 * width])?.reshape(&[2, width])?;
    let fed = x.matmul(own(1, 0, &[width, x.extent(2)])?.transpose()?)?;
    let (fed, bias) = (fed.add(biases.slice(0, 0, 1)?)?, biases.slice(0, 1, 1)?);
    let recurrence = own(2, 0, &[width, hidden])?.transpose()?;
    let peepholes = n.optional(7).map(|_| own(7, 0, &[3 * hidden])?.unsqueeze(0)).transpose()?;
    let lengths = n.optional(4).map(|_| n.shaped(4, &[batch])?.saturate_to_i64()?.unsqueeze(1));
    let lengths = lengths.transpose()?;
    let states = (0..states).map(|state| own(5 + state, layout, &[batch, hidden]));
    let is_reversed = at == 1 || n.text("direction") == "reverse";
    scan(length, is_reversed, &states.collect::<Result<Vec<_>>>()?, &|time, state| {
        let fed = fed.take(1, time)?;
        let mut next = cell(n, &Step { fed, recurrence, bias, peepholes, state })?;
        let mut output = next[0];
        if let Some(lengths) = lengths {
            let is_inside = time.less(lengths)?;
            output = is_inside.select(output, builder.full(x.dtype(), &[], 0.0)?)?;
            for (next, &old) in next.iter_mut().zip(state) {
                *next = is_inside.select(*next, old)?;
            }
        }
        next.insert(0, output);
        Ok(next)
    })
}

/// From a time and the states, to an output and the next states.
type Advance<'a, 'b> = &'a dyn Fn(Tensor<'b>, &[Tensor<'b>]) -> Result<Vec<Tensor<'b>>>;

/// Each time's output, which has the first state's type, and then the last states. Every turn of a
/// loop copies all that it carries, so a long sequence is a loop over blocks.
fn scan<'b>(
    length: usize,
    is_reversed: bool,
    states: &[Tensor<'b>],
    advance: Advance<'_, 'b>,
) -> Result<Vec<Tensor<'b>>> {
    let (builder, shape) = (states[0].builder(), states[0].shape());
    let number = |value: usize| builder.full(Dtype::I64, &[], value as f64);
    let stacked =
        |count: Tensor<'b>, all: &[usize], states: &[Tensor<'b>], advance: Advance<'_, 'b>| {
            let outputs = builder.full(states[0].dtype(), &[all, &shape].concat(), 0.0)?;
            builder.repeat(count, &[&[outputs], states].concat(), |turn, carried| {
                let at = if is_reversed { count.sub(turn)?.sub(1)? } else { turn };
                let mut next = advance(at, &carried[1..])?;
                let places = [&all[..1], &vec![1; outputs.rank() - 1]].concat();
                next[0] = builder.iota(&places, 0)?.equal(at)?.select(next[0], carried[0])?;
                next.truncate(carried.len());
                Ok((builder.full(Dtype::Bool, &[], 1.0)?, next))
            })
        };
    if length <= ONE_BLOCK {
        return stacked(number(length)?, &[length], states, advance);
    }
    let (size, blocks) = (length.isqrt(), length.div_ceil(length.isqrt()));
    let mut results = stacked(number(blocks)?, &[blocks, size], states, &|block, states| {
        let start = block.mul(size as i64)?;
        let left = number(length)?.sub(start)?;
        let count = left.less(size as i64)?.select(left, number(size)?)?;
        stacked(count, &[size], states, &|at, states| advance(start.add(at)?, states))
    })?;
    results[0] =
        results[0].reshape(&[&[blocks * size], &shape[..]].concat())?.slice(0, 0, length)?;
    Ok(results)
}
