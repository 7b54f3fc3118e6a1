//! Puts a program's nodes into their loops, and gives each a buffer.

use std::collections::HashMap;

use wavegate_compiler::plan::Lines;
use wavegate_compiler::schedule::Base;
use wavegate_wave::program::{Carry, Prim, Program, Value};

use crate::layout::{Laid, Layout};
use crate::lines::sort::Order;
use crate::route::Cost;

const ACTION_NS: f64 = 100.0;
const ELEMENT_NS: f64 = 20.0;

/// Buffers are named by their numbers in the layout.
pub enum Action {
    /// `extra` is a sort's origins and workspace, and is not used by other primitives.
    Evaluate {
        value: Value,
        extra: [usize; 2],
    },
    Copy {
        from: usize,
        to: usize,
        bytes: usize,
    },
    Repeat {
        turn: Value,
        max_turns: Value,
        go_on: usize,
        body: Vec<Action>,
    },
}

pub struct Arrangement {
    pub actions: Vec<Action>,
    pub buffers: Vec<usize>,
    pub laid: Laid,
    pub cost: Cost,
}

pub fn arrange(program: &Program) -> Arrangement {
    let mut arranger = Arranger {
        program,
        bodies: bodies(program),
        layout: Layout::default(),
        buffers: Vec::new(),
        origins: HashMap::new(),
        cost: Cost::default(),
    };
    for value in (0..program.nodes.len() as u32).map(Value) {
        let buffer = arranger.buffer(value);
        arranger.buffers.push(buffer);
    }
    let mut actions = arranger.body(None);
    for (position, &output) in program.outputs.iter().enumerate() {
        let to = arranger.layout.whole(Base::Output(position));
        actions.push(arranger.copy(output, arranger.buffers[output.index()], to));
    }
    let Arranger { buffers, layout, cost, .. } = arranger;
    Arrangement { actions, buffers, laid: layout.finish(), cost }
}

/// The nodes of each loop, by its turn. An inner loop ends first, and so chooses first.
fn bodies(program: &Program) -> HashMap<Option<Value>, Vec<Value>> {
    let mut loops = vec![None; program.nodes.len()];
    for (end, node) in program.nodes.iter().enumerate() {
        let Prim::Repeat { turn, .. } = node.prim else { continue };
        let mut depends = vec![true];
        for node in &program.nodes[turn.index() + 1..end] {
            let inside = |source: &Value| *source >= turn && depends[source.index() - turn.index()];
            depends.push(node.prim.sources().iter().any(inside));
        }
        for (own, _) in
            loops[turn.index()..].iter_mut().zip(depends).filter(|(_, depends)| *depends)
        {
            own.get_or_insert(turn);
        }
    }
    let mut bodies = HashMap::<_, Vec<_>>::new();
    for (turn, value) in loops.into_iter().zip((0..).map(Value)) {
        bodies.entry(turn).or_default().push(value);
    }
    bodies
}

struct Arranger<'a> {
    program: &'a Program,
    bodies: HashMap<Option<Value>, Vec<Value>>,
    layout: Layout,
    buffers: Vec<usize>,
    /// For each sort, the buffer of its origins.
    origins: HashMap<Value, usize>,
    cost: Cost,
}

impl Arranger<'_> {
    fn buffer(&mut self, value: Value) -> usize {
        let node = self.program.node(value);
        match &node.prim {
            Prim::Operand(position) => self.layout.whole(Base::Operand(*position)),
            Prim::Literal(tensor) => self.layout.literal(tensor.bytes()),
            Prim::Reshape(same)
            | Prim::Conv { expanded: same, .. }
            | Prim::Fourier { expanded: same, .. }
            | Prim::Repeat { turn: same, .. } => self.buffers[same.index()],
            Prim::Final { repeat, carry } => match &self.program.node(*repeat).prim {
                Prim::Repeat { carries, .. } => self.buffers[carries[*carry].current.index()],
                _ => unreachable!("a final value belongs to a loop"),
            },
            Prim::SortOrigins(sort) => self.origins[sort],
            Prim::Sort { .. } => {
                self.origins
                    .insert(value, self.layout.temporary(node.ty.elements() * size_of::<i64>()));
                self.layout.temporary(node.ty.bytes())
            }
            _ => self.layout.temporary(node.ty.bytes()),
        }
    }

    fn body(&mut self, turn: Option<Value>) -> Vec<Action> {
        let mut actions = Vec::new();
        for value in self.bodies.remove(&turn).unwrap_or_default() {
            match &self.program.node(value).prim {
                Prim::Repeat { turn, max_turns, go_on, carries } => {
                    actions.extend(carries.iter().map(|carry| self.start(carry.current)));
                    actions.push(self.repeat(*turn, *max_turns, *go_on, carries));
                }
                Prim::Operand(_)
                | Prim::Literal(_)
                | Prim::Reshape(_)
                | Prim::Conv { .. }
                | Prim::Fourier { .. }
                | Prim::SortOrigins(_)
                | Prim::Turn
                | Prim::Carried { .. }
                | Prim::Final { .. } => {}
                _ => actions.push(self.evaluate(value)),
            }
        }
        actions
    }

    fn evaluate(&mut self, value: Value) -> Action {
        let node = self.program.node(value);
        let (sources, own) = (node.prim.sources(), self.buffers[value.index()]);
        let read = sources.iter().map(|&source| self.program.ty(source).elements());
        let (mut extra, mut elements) = ([own; 2], node.ty.elements() as f64);
        match node.prim {
            Prim::Sort { .. } => {
                let order = order(self.program, value);
                extra = [self.origins[&value], self.layout.temporary(order.entries_bytes())];
                self.layout.workspace(order.workspace_bytes());
                self.cost.add(order.cost_ns(), 1);
            }
            Prim::MatMul { left, .. } => {
                elements *= *self.program.ty(left).shape().last().expect("it is a matrix") as f64;
            }
            Prim::Reduce { .. } | Prim::Scatter { .. } => elements += read.sum::<usize>() as f64,
            _ => {}
        }
        self.cost.add(ACTION_NS + ELEMENT_NS * elements, 1);
        let sources = sources.iter().map(|source| self.buffers[source.index()]);
        self.layout.placer.step(sources.chain(extra).chain([own]));
        Action::Evaluate { value, extra }
    }

    fn copy(&mut self, like: Value, from: usize, to: usize) -> Action {
        let bytes = self.program.ty(like).bytes();
        self.cost.add(ACTION_NS + bytes as f64 / 8.0, 1);
        self.layout.placer.step([from, to]);
        Action::Copy { from, to, bytes }
    }

    fn start(&mut self, carried: Value) -> Action {
        let Prim::Carried { initial, .. } = self.program.node(carried).prim else {
            unreachable!("a carry's current value is carried")
        };
        self.copy(carried, self.buffers[initial.index()], self.buffers[carried.index()])
    }

    fn repeat(&mut self, turn: Value, max_turns: Value, go_on: Value, carries: &[Carry]) -> Action {
        let counters = [turn, max_turns].map(|value| self.buffers[value.index()]);
        self.layout.placer.step(counters);
        self.layout.placer.begin_loop();
        let mut body = self.body(Some(turn));
        // A next value may be another carry's current one, so all are set aside before any moves.
        let mut set_aside = |value: Value| {
            let aside = self.layout.temporary(self.program.ty(value).bytes());
            body.push(self.copy(value, self.buffers[value.index()], aside));
            aside
        };
        let go_on = set_aside(go_on);
        let nexts: Vec<_> = carries.iter().map(|carry| set_aside(carry.next)).collect();
        for (&Carry { current, .. }, next) in carries.iter().zip(nexts) {
            body.push(self.copy(current, next, self.buffers[current.index()]));
        }
        self.layout.placer.step(counters.into_iter().chain([go_on]));
        self.layout.placer.end_loop();
        Action::Repeat { turn, max_turns, go_on, body }
    }
}

pub fn order(program: &Program, sort: Value) -> Order {
    let node = program.node(sort);
    let Prim::Sort { source, axis, descending } = node.prim else { unreachable!("it is a sort") };
    let lines = Lines::along(program.ty(source), axis);
    Order { dtype: node.ty.dtype(), lines, keep: node.ty.shape()[axis], descending }
}
