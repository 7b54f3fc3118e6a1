//! The proof that jobs can run as one batch.
//!
//! The wave is lowered again with many more rows, and the two programs are walked in step. By
//! induction over the nodes, each is either the same in both, or has one axis on which every row
//! owns an equal run of coordinates, whose elements are one function of that row's inputs: the
//! same function for every row, in both programs. Two counts of rows that both agree with the
//! reference therefore agree with each other.

use crate::program::{Affine, Combine, Coordinate, Node, Op, Prim, Program, Value};
use crate::{Contract, Input, LinkedWave, Refusal, TensorType, operators};

/// More rows than any batch has.
const REFERENCE_ROWS: usize = 1024;

/// Proof that each row of a wave's outputs depends only on that row of its batched inputs.
#[derive(Clone, Debug)]
pub struct Rows {
    count: usize,
    inputs: Vec<Input>,
    batched: Vec<bool>,
}

impl Rows {
    /// `contract` is that of `wave` at `inputs`. The error tells a user what prevents batching.
    pub fn prove(wave: &LinkedWave, inputs: &[Input], contract: &Contract) -> Result<Self, String> {
        let batched = batched_inputs(wave)?;
        let leading = inputs.iter().zip(&batched).find(|(_, batched)| **batched);
        let count = leading.map_or(0, |(input, _)| input.ty.shape()[0]);
        if !(1..REFERENCE_ROWS).contains(&count) {
            return Err(format!("a job of {count} rows runs alone"));
        }
        let rows = Self { count, inputs: inputs.to_vec(), batched };
        let more = rows.resized(REFERENCE_ROWS).map_err(|error| error.detail)?;
        let reference = Contract::validate(wave, &more).map_err(|refusal| match refusal {
            Refusal::NeedsValue(input) => {
                format!("the values of {:?} decide a shape", wave.input_names()[input])
            }
            Refusal::Invalid(error) => format!("the wave fails with more rows: {}", error.detail),
        })?;
        let walk = Walk { few: contract.program(), many: reference.program(), count };
        let flows = walk.flows().map_err(|(value, reason)| {
            let position = contract.origin(value);
            match wave.graph().nodes.iter().find(|node| Some(node.position) == position) {
                Some(node) => {
                    let name = operators::get(node.operator).name;
                    format!("node {} ({name}) {reason}", node.position)
                }
                None => format!("the wave {reason}"),
            }
        })?;
        for (name, &value) in wave.output_names().iter().zip(&walk.few.outputs) {
            let leads = |axis| outer(walk.few.ty(value), axis) == 1;
            if !matches!(flows[value.index()], Flow::Rows(axis) if leads(axis)) {
                return Err(format!("output {name:?} does not have the rows as its leading axis"));
            }
        }
        Ok(rows)
    }

    /// The rows of the job that this was proved for.
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn is_batched(&self, input: usize) -> bool {
        self.batched[input]
    }

    /// The job's signature with `count` rows.
    ///
    /// # Panics
    /// May, if `count` is above 1024.
    pub fn inputs_at(&self, count: usize) -> Vec<Input> {
        self.resized(count).expect("the proof has validated a larger count")
    }

    fn resized(&self, count: usize) -> crate::Result<Vec<Input>> {
        let resize = |(input, &batched): (&Input, &bool)| {
            if !batched {
                return Ok(input.clone());
            }
            let shape = [&[count], &input.ty.shape()[1..]].concat();
            Ok(Input { ty: TensorType::new(input.ty.dtype(), &shape)?, value: None })
        };
        self.inputs.iter().zip(&self.batched).map(resize).collect()
    }
}

/// The inputs that lead with the first symbol that stands nowhere but first.
fn batched_inputs(wave: &LinkedWave) -> Result<Vec<bool>, String> {
    let shapes = || wave.graph().inputs.iter().map(|input| input.shape.as_deref().unwrap_or(&[]));
    let leading = || shapes().map(|shape| shape.first()?.as_symbol());
    let elsewhere: foldhash::HashSet<&str> = shapes()
        .flat_map(|shape| shape.iter().enumerate())
        .filter(|(axis, dimension)| *axis > 0 || dimension.as_symbol().is_none())
        .flat_map(|(_, dimension)| dimension.symbols())
        .collect();
    let symbol = leading().flatten().find(|symbol| !elsewhere.contains(symbol));
    let symbol = symbol.ok_or("no input declares a leading symbol that is used nowhere else")?;
    Ok(leading().map(|leading| leading == Some(symbol)).collect())
}

/// How a node depends on the rows.
#[derive(Clone, Copy, PartialEq)]
enum Flow {
    /// Not at all.
    Fixed,
    /// The rows share this axis among them, in order.
    Rows(usize),
    /// The greatest of what each row alone would give. Only a fault word may be that.
    Greatest,
}

type Reason = &'static str;

const DIFFERS: Reason = "depends on the number of rows";
const MIXES: Reason = "mixes rows";

struct Walk<'a> {
    few: &'a Program,
    many: &'a Program,
    count: usize,
}

impl Walk<'_> {
    fn flows(&self) -> Result<Vec<Flow>, (Value, Reason)> {
        let mut flows = Vec::with_capacity(self.few.nodes.len());
        for (few, many) in self.few.nodes.iter().zip(&self.many.nodes) {
            let value = Value(flows.len() as u32);
            flows.push(self.flow(few, many, &flows).map_err(|reason| (value, reason))?);
        }
        if self.few.nodes.len() != self.many.nodes.len() || self.few.outputs != self.many.outputs {
            return Err((self.few.outputs[0], DIFFERS));
        }
        Ok(flows)
    }

    fn flow(&self, few: &Node, many: &Node, flows: &[Flow]) -> Result<Flow, Reason> {
        require(!matches!(few.prim, Prim::Kernel(_)), "is code of its own, which may mix rows")?;
        let sources = few.prim.sources();
        require(sources == many.prim.sources() && are_alike(few, many), DIFFERS)?;
        let own = self.row_axis(&few.ty, &many.ty)?;
        let flow = |value: &Value| flows[value.index()];
        let is_fixed = |value: &Value| flow(value) == Flow::Fixed;
        if let Prim::Repeat { max_turns, go_on, carries, .. } = &few.prim {
            let is_counted = is_fixed(max_turns) && is_fixed(go_on);
            require(is_counted, "is a loop whose turns depend on the rows")?;
            // Its body was walked with what holds in the first turn, so that must last.
            let lasts = carries.iter().all(|carry| flow(&carry.current) == flow(&carry.next));
            return require(lasts, MIXES).map(|()| own);
        }
        if own == Flow::Fixed && !sources.iter().all(is_fixed) {
            let keeps_greatest = matches!(
                few.prim,
                Prim::Reduce { op: Combine::Max, .. }
                    | Prim::Map { op: Op::Max, .. }
                    | Prim::Reshape(_)
            );
            return require(keeps_greatest, MIXES).map(|()| Flow::Greatest);
        }
        let Flow::Rows(rows) = own else { return Ok(own) };
        require(sources.iter().all(|source| flow(source) != Flow::Greatest), MIXES)?;
        let keeps_rows = match &many.prim {
            Prim::Iota { axis } => return require(*axis != rows, "counts rows").map(|()| own),
            Prim::Reshape(source) => matches!(flow(source), Flow::Rows(axis)
                if outer(self.many.ty(*source), axis) == outer(&many.ty, rows)),
            Prim::View { source, .. } | Prim::Gather { source, .. } => {
                self.maps_rows_in_order(many, rows, *source, flow(source))
            }
            Prim::Reduce { source, .. } => flow(source) == own,
            Prim::Scan { source, axis } | Prim::Sort { source, axis, .. } => {
                flow(source) == own && *axis != rows
            }
            Prim::Scatter { .. } => false,
            // Their shape rules leave the rows no axis but the node's. A product along the rows
            // would have none, and a convolution equals its expansion.
            _ => true,
        };
        require(keeps_rows, MIXES).map(|()| own)
    }

    /// The one axis whose extent is in proportion to the count of rows.
    fn row_axis(&self, few: &TensorType, many: &TensorType) -> Result<Flow, Reason> {
        require(few.dtype() == many.dtype() && few.rank() == many.rank(), DIFFERS)?;
        let (few, many) = (few.shape(), many.shape());
        let mut differing = (0..few.len()).filter(|&axis| few[axis] != many[axis]);
        let Some(axis) = differing.next() else { return Ok(Flow::Fixed) };
        require(differing.next().is_none(), "pairs rows with each other")?;
        let is_whole = few[axis].is_multiple_of(self.count);
        require(is_whole && few[axis] / self.count * REFERENCE_ROWS == many[axis], DIFFERS)?;
        Ok(Flow::Rows(axis))
    }

    /// Whether each of the node's rows reads the same places of that row of the source.
    fn maps_rows_in_order(&self, node: &Node, rows: usize, source: Value, flow: Flow) -> bool {
        let is_right = |(axis, coordinate): (usize, &Option<&Affine>)| match coordinate {
            _ if flow != Flow::Rows(axis) => {
                coordinate.is_none_or(|affine| affine.steps.iter().all(|step| step.0 != rows))
            }
            Some(affine) => {
                let run = self.many.ty(source).shape()[axis] / REFERENCE_ROWS;
                stays_in_row(affine, node.ty.shape(), rows, run as i64)
            }
            None => false,
        };
        coordinates(&node.prim).iter().enumerate().all(is_right)
    }
}

/// Whether a coordinate takes each row of `shape` to that row's `run` of coordinates in a source.
fn stays_in_row(affine: &Affine, shape: &[usize], rows: usize, run: i64) -> bool {
    let (mut row_step, mut low, mut high) = (0, affine.offset, affine.offset);
    for &(axis, step) in &affine.steps {
        let own = if axis == rows { shape[axis] / REFERENCE_ROWS } else { shape[axis] } as i64;
        row_step += if axis == rows { step * own } else { 0 };
        let reach = step * (own - 1);
        (low, high) = (low + reach.min(0), high + reach.max(0));
    }
    row_step == run && low >= 0 && high < run
}

/// Whether two nodes are one primitive. A view has no steps on axes of extent 1.
fn are_alike(few: &Node, many: &Node) -> bool {
    let is_alike = |(a, b): (&Option<&Affine>, &Option<&Affine>)| match (a, b) {
        (Some(a), Some(b)) => {
            let steps = b.steps.iter().filter(|(axis, _)| few.ty.shape().get(*axis) != Some(&1));
            a.offset == b.offset && a.steps.iter().eq(steps)
        }
        _ => a.is_none() && b.is_none(),
    };
    match (&few.prim, &many.prim) {
        (Prim::View { .. }, Prim::View { .. }) | (Prim::Gather { .. }, Prim::Gather { .. }) => {
            coordinates(&few.prim).iter().zip(&coordinates(&many.prim)).all(is_alike)
        }
        (few, many) => few == many,
    }
}

/// A view's or gather's coordinates, with `None` for those that are data.
fn coordinates(prim: &Prim) -> Vec<Option<&Affine>> {
    match prim {
        Prim::View { coordinates, .. } => coordinates.iter().map(Some).collect(),
        Prim::Gather { coordinates, .. } => coordinates
            .iter()
            .map(|coordinate| match coordinate {
                Coordinate::Affine(affine) => Some(affine),
                Coordinate::Data(_) => None,
            })
            .collect(),
        _ => Vec::new(),
    }
}

/// The elements that the axes before `axis` span.
fn outer(ty: &TensorType, axis: usize) -> usize {
    ty.shape()[..axis].iter().product()
}

fn require(holds: bool, reason: Reason) -> Result<(), Reason> {
    if holds { Ok(()) } else { Err(reason) }
}
