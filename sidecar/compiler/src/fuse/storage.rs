//! Decides which values get a buffer. The others are computed wherever they are read.
//!
//! A value that would be computed twice is stored, unless it is cheap. Merging later removes the
//! buffer if its readers turn out to visit it in the order in which it is written.

use wavegate_wave::program::{Op, Prim, Value};

use super::axes;
use super::graph::Graph;

/// The most work, in simple operations and loads, that is repeated rather than stored.
const CHEAP: u32 = 4;
/// A value is stored once its expression passes these. They bound the recursion that builds a
/// nest, and keep an expression over three such values inside a nest's limits.
const INLINE_TERMS: usize = 40;
const INLINE_LOADS: usize = 6;
/// Views get more room, since storing a broadcast would take more memory than storing its source.
const INLINE_VIEW_TERMS: usize = 64;
/// The terms that recover one coordinate by division, or clamp one that is data.
const COORDINATE_TERMS: usize = 4;

pub struct Storage {
    /// For each value that lies dense in a buffer, the value that the buffer belongs to.
    owners: Vec<Option<Value>>,
}

impl Storage {
    pub fn new(graph: &Graph, fused: bool) -> Self {
        let mut choice = Choice { graph, stored: vec![false; graph.program.nodes.len()] };
        choice.store_what_steps_need(fused);
        choice.store_repeated_work();
        choice.store_large_expressions();
        let mut owners = vec![None; choice.stored.len()];
        for &value in &graph.live {
            let shared = match graph.prim(value) {
                Prim::Reshape(source) => owners[graph.original(*source).index()],
                Prim::Repeat { turn, .. } => Some(*turn),
                Prim::Final { repeat, carry } => match graph.prim(*repeat) {
                    Prim::Repeat { carries, .. } => Some(carries[*carry].current),
                    _ => unreachable!("a final value belongs to a loop"),
                },
                _ => None,
            };
            owners[value.index()] = shared.or(choice.stored[value.index()].then_some(value));
        }
        Self { owners }
    }

    pub fn owner(&self, original: Value) -> Option<Value> {
        self.owners[original.index()]
    }
}

struct Choice<'a> {
    graph: &'a Graph<'a>,
    stored: Vec<bool>,
}

/// What a reader requires of a value's place in memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Nothing,
    Strided,
    Dense,
}

/// How a value's elements are read, through whatever is computed in place.
#[derive(Clone, Copy, Default)]
struct Reads {
    times: u8,
    in_deeper_loop: bool,
}

#[derive(Clone, Copy, Default)]
struct Size {
    terms: usize,
    loads: usize,
}

impl Choice<'_> {
    fn store_what_steps_need(&mut self, fused: bool) {
        let graph = self.graph;
        let mut needs = vec![Need::Nothing; self.stored.len()];
        for &output in &graph.program.outputs {
            needs[graph.original(output).index()] = Need::Dense;
        }
        for &value in graph.live.iter().rev() {
            let need = needs[value.index()];
            let mut ask = |source: &Value, need: Need| {
                let held = &mut needs[graph.original(*source).index()];
                *held = need.max(*held);
            };
            match graph.prim(value) {
                Prim::Reshape(source) if !fused && self.joins_axes(value, *source) => {
                    ask(source, Need::Dense);
                }
                Prim::Reshape(source) => ask(source, need),
                Prim::View { source, .. } if need == Need::Strided => ask(source, need),
                Prim::MatMul { left, right } => {
                    ask(left, Need::Strided);
                    ask(right, Need::Strided);
                }
                Prim::Scan { source, .. }
                | Prim::Fourier { source, .. }
                | Prim::Sort { source, .. }
                | Prim::Repeat { max_turns: source, .. } => ask(source, Need::Dense),
                Prim::Conv { input: first, weights: second, .. }
                | Prim::Scatter { positions: first, updates: second, .. } => {
                    ask(first, Need::Dense);
                    ask(second, Need::Dense);
                }
                Prim::Kernel(dispatch) => {
                    let bound = dispatch.buffers.iter().zip(&dispatch.translation.bindings);
                    let read = bound.filter(|(_, binding)| !binding.is_written);
                    read.for_each(|(source, _)| ask(source, Need::Dense));
                }
                _ => {}
            }
            self.stored[value.index()] = match graph.prim(value) {
                Prim::Reshape(_) => false,
                Prim::View { .. } => need == Need::Dense,
                Prim::Fill(_) | Prim::Iota { .. } => need != Need::Nothing,
                Prim::Map { .. } | Prim::Gather { .. } => need != Need::Nothing || !fused,
                _ => true,
            };
        }
    }

    /// Whether a reshape's coordinates may need a division to become its source's.
    fn joins_axes(&self, reshape: Value, source: Value) -> bool {
        let cuts = axes::cuts(self.graph.ty(reshape).shape());
        !axes::cuts(self.graph.ty(source).shape()).iter().all(|cut| cuts.contains(cut))
    }

    fn store_repeated_work(&mut self) {
        let graph = self.graph;
        let costs = self.costs();
        let mut reads = vec![Reads::default(); self.stored.len()];
        for &value in graph.live.iter().rev() {
            let (prim, mut own) = (graph.prim(value), reads[value.index()]);
            let repeated = own.times > 1 && costs[value.index()] > CHEAP;
            if matches!(prim, Prim::Map { .. } | Prim::Gather { .. }) {
                self.stored[value.index()] |= repeated || own.in_deeper_loop;
            }
            if self.stored[value.index()] {
                own = Reads { times: 1, in_deeper_loop: false };
            }
            // A loop reads its next values inside itself, and its initial ones outside.
            let (scope, once) = match prim {
                Prim::Repeat { turn, .. } => (Some(*turn), false),
                _ => (graph.scope(value), matches!(prim, Prim::Carried { .. })),
            };
            for source in graph.sources(value) {
                let (read, held) = (graph.ty(value).elements(), graph.ty(source).elements());
                let spreads = match prim {
                    Prim::View { .. } => read > held,
                    // A pad reads a few elements twice, which is not worth a pass over them all.
                    Prim::Gather { .. } => read > held + held / 2,
                    _ => false,
                };
                let theirs = &mut reads[source.index()];
                theirs.times =
                    theirs.times.saturating_add(own.times).saturating_add(spreads.into());
                theirs.in_deeper_loop |=
                    own.in_deeper_loop || !once && graph.scope(source) != scope;
            }
        }
    }

    /// The work of computing one element of each value from those stored so far.
    fn costs(&self) -> Vec<u32> {
        let mut costs = vec![0u32; self.stored.len()];
        for &value in &self.graph.live {
            let own = match self.graph.prim(value) {
                Prim::Map { op, .. } if is_slow(*op) => CHEAP,
                Prim::Map { .. } | Prim::Gather { .. } => 1,
                _ => 0,
            };
            let sources = self.graph.sources(value).into_iter();
            let total = sources.map(|source| costs[source.index()]).fold(own, u32::saturating_add);
            costs[value.index()] = if self.stored[value.index()] { 1 } else { total };
        }
        costs
    }

    fn store_large_expressions(&mut self) {
        const LOAD: Size = Size { terms: 1, loads: 1 };
        let graph = self.graph;
        let mut sizes = vec![Size::default(); self.stored.len()];
        for &value in &graph.live {
            let (prim, sources) = (graph.prim(value), graph.sources(value));
            if matches!(prim, Prim::Gather { .. }) && sources.len() > 3 {
                for source in &sources {
                    (self.stored[source.index()], sizes[source.index()]) = (true, LOAD);
                }
            }
            let (own, limit) = match prim {
                Prim::Reshape(source) if self.joins_axes(value, *source) => {
                    let divisions = axes::cuts(graph.ty(*source).shape()).len() - 2;
                    let inline = !self.stored[sources[0].index()];
                    (1 + usize::from(inline) * divisions * COORDINATE_TERMS, INLINE_VIEW_TERMS)
                }
                Prim::Reshape(_) | Prim::View { .. } => (1, INLINE_VIEW_TERMS),
                Prim::Gather { .. } => (sources.len() * COORDINATE_TERMS, INLINE_TERMS),
                _ => (1, INLINE_TERMS),
            };
            let of_sources = || sources.iter().map(|source| sizes[source.index()]);
            let terms = own + of_sources().map(|size| size.terms).sum::<usize>();
            let loads = of_sources().map(|size| size.loads).sum();
            self.stored[value.index()] |= terms > limit || loads > INLINE_LOADS;
            sizes[value.index()] =
                if self.stored[value.index()] { LOAD } else { Size { terms, loads } };
        }
    }
}

fn is_slow(op: Op) -> bool {
    use Op::*;
    matches!(op, Sqrt | Exp | Expm1 | Log | Log1p | Erf | Div | Rem | Pow)
        || matches!(op, Sin | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh | Tanh)
}
