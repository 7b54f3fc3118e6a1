//! A program with its repeated work removed, and with each node assigned to a loop.

use std::mem::Discriminant;

use foldhash::{HashMap, HashMapExt};
use smallvec::SmallVec;
use wavegate_wave::program::{Affine, Coordinate, Node, Prim, Program, Value};
use wavegate_wave::{Dtype, TensorType};

/// The [`Prim::Turn`] of the innermost loop whose body a node is in.
pub type Scope = Option<Value>;

/// Which of the primitives that have an expansion stay as they are.
#[derive(Clone, Copy)]
pub struct Keeps<'a> {
    /// Given the shape of the weights, and the groups.
    pub convolution: &'a dyn Fn(&[usize], usize) -> bool,
    pub transforms: bool,
}

pub struct Graph<'a> {
    pub program: &'a Program,
    /// For each node, the first that has the same elements.
    originals: Vec<Value>,
    /// The originals that an output needs, in order.
    pub live: Vec<Value>,
    scopes: Vec<Scope>,
}

impl<'a> Graph<'a> {
    pub fn new(program: &'a Program, keeps: Keeps) -> Self {
        let mut graph = Self { program, originals: vec![], live: vec![], scopes: vec![] };
        graph.find_originals(keeps);
        graph.find_live();
        graph.find_scopes();
        graph
    }

    pub fn original(&self, value: Value) -> Value {
        self.originals[value.index()]
    }

    pub fn prim(&self, value: Value) -> &'a Prim {
        &self.program.node(value).prim
    }

    pub fn ty(&self, value: Value) -> &'a TensorType {
        self.program.ty(value)
    }

    pub fn scope(&self, value: Value) -> Scope {
        self.scopes[value.index()]
    }

    /// The originals that a node reads, each once.
    pub fn sources(&self, value: Value) -> SmallVec<[Value; 3]> {
        let mut sources = match self.prim(value) {
            Prim::Conv { input, weights, .. } => smallvec::smallvec![*input, *weights],
            Prim::Fourier { source, .. } => smallvec::smallvec![*source],
            prim => prim.sources(),
        };
        sources.iter_mut().for_each(|source| *source = self.original(*source));
        sources.sort_unstable();
        sources.dedup();
        sources
    }

    fn find_originals(&mut self, keeps: Keeps) {
        let mut seen = HashMap::new();
        for (node, value) in self.program.nodes.iter().zip((0..).map(Value)) {
            let original = match &node.prim {
                Prim::Conv { weights, window, expanded, .. }
                    if !(keeps.convolution)(self.ty(*weights).shape(), window.groups) =>
                {
                    self.original(*expanded)
                }
                Prim::Fourier { expanded, .. } if !keeps.transforms => self.original(*expanded),
                _ if let Some(source) = self.unchanged_source(node) => self.original(source),
                _ if let Some(key) = self.key(node) => *seen.entry(key).or_insert(value),
                _ => value,
            };
            self.originals.push(original);
        }
    }

    /// The source of a primitive that does nothing.
    fn unchanged_source(&self, node: &Node) -> Option<Value> {
        let keeps = |(axis, coordinate): (usize, &Affine)| {
            node.ty.shape()[axis] == 1
                || coordinate.offset == 0 && coordinate.steps[..] == [(axis, 1)]
        };
        match &node.prim {
            Prim::Reshape(source) | Prim::Reduce { source, .. } => {
                (*self.ty(*source) == node.ty).then_some(*source)
            }
            Prim::View { source, coordinates } if *self.ty(*source) == node.ty => {
                coordinates.iter().enumerate().all(keeps).then_some(*source)
            }
            _ => None,
        }
    }

    /// Equal only for nodes with equal elements.
    fn key(&self, node: &'a Node) -> Option<Key<'a>> {
        let mut details = SmallVec::new();
        let mut describe = |affine: &Affine| {
            details.extend([affine.steps.len() as i64, affine.offset]);
            details.extend(affine.steps.iter().flat_map(|&(axis, step)| [axis as i64, step]));
        };
        match &node.prim {
            Prim::Reshape(_) | Prim::MatMul { .. } | Prim::SortOrigins(_) => {}
            Prim::View { coordinates, .. } => coordinates.iter().for_each(describe),
            Prim::Gather { coordinates, .. } => {
                let data = Affine { offset: i64::MIN, steps: SmallVec::new() };
                coordinates.iter().for_each(|coordinate| match coordinate {
                    Coordinate::Affine(affine) => describe(affine),
                    Coordinate::Data(_) => describe(&data),
                });
            }
            Prim::Fill(scalar) => details.push(scalar.bits() as i64),
            Prim::Iota { axis } | Prim::Scan { axis, .. } => details.push(*axis as i64),
            Prim::Map { op, .. } => details.push(*op as i64),
            // The two shapes say which axes are reduced.
            Prim::Reduce { op, .. } => details.push(*op as i64),
            _ => return None,
        }
        details.extend(node.prim.sources().iter().map(|&source| self.original(source).0.into()));
        Some((std::mem::discriminant(&node.prim), node.ty.dtype(), node.ty.shape(), details))
    }

    fn find_live(&mut self) {
        let mut needed = vec![false; self.originals.len()];
        self.program
            .outputs
            .iter()
            .for_each(|&output| needed[self.original(output).index()] = true);
        for value in (0..needed.len() as u32).rev().map(Value) {
            if needed[value.index()] {
                self.sources(value).iter().for_each(|source| needed[source.index()] = true);
                self.live.push(value);
            }
        }
        self.live.reverse();
    }

    fn find_scopes(&mut self) {
        let repeats = self.live.iter().filter_map(|&value| match self.prim(value) {
            Prim::Repeat { turn, .. } => Some((*turn, value)),
            _ => None,
        });
        let repeats: HashMap<Value, Value> = repeats.collect();
        let mut turns = vec![SmallVec::<[Value; 2]>::new(); self.originals.len()];
        for &value in &self.live {
            let sources = self.sources(value);
            let mut open: SmallVec<[Value; 2]> =
                sources.iter().flat_map(|source| turns[source.index()].iter().copied()).collect();
            match self.prim(value) {
                Prim::Turn => open.push(value),
                Prim::Repeat { turn, .. } => open.retain(|other| other != turn),
                _ => {}
            }
            // An inner loop ends before the loop around it does.
            open.sort_unstable_by_key(|turn| repeats[turn]);
            open.dedup();
            turns[value.index()] = open;
        }
        self.scopes = turns.iter().map(|open| open.first().copied()).collect();
    }
}

type Key<'a> = (Discriminant<Prim>, Dtype, &'a [usize], SmallVec<[i64; 4]>);
