//! Seeded random waves. Nodes are proposed blindly; validation refuses those that make no sense,
//! and the interpreter shows how large each result is.
//!
//! Every tensor carries a bound on its rounding error. One with none holds whole numbers, and must
//! come out exactly. Only such a tensor meets an operator with a jump, such as a comparison.

mod propose;

use fastrand::Rng;
use serde_json::{Map, Value, json};
use wavegate_wave::{Dtype, HostTensor};

use crate::{Case, Tolerance, whole};

const NODES: std::ops::RangeInclusive<usize> = 2..=12;
const ATTEMPTS: usize = 200;
const TENSOR_ELEMENTS: usize = 40_000;
/// Whole numbers below this are exact in `f32`.
const EXACT_BELOW: f64 = (1 << 24) as f64;
/// A result whose error could pass this share of its size would prove nothing.
const USEFUL_ERROR: f64 = 0.03;
/// Around vector widths, subgroups, tiles and workgroups.
const EXTENTS: [usize; 20] =
    [1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 8, 16, 17, 32, 33, 64, 129, 260, 1030];

#[derive(Clone)]
struct Tensor {
    name: String,
    value: HostTensor,
    /// The largest magnitude, or 1.
    size: f64,
    error: f64,
}

/// A node, and how it treats the errors of its inputs.
struct Proposal {
    op: &'static str,
    inputs: Vec<String>,
    attributes: Value,
    outputs: usize,
    rounding: Rounding,
}

#[derive(Clone, Copy)]
enum Rounding {
    /// Takes only exact inputs.
    Jumps,
    /// Exact on whole numbers; multiplies errors and sizes by at most this.
    Sums(f64),
    /// Never exact; multiplies errors by at most this.
    Curves(f64),
}

struct Grower {
    rng: Rng,
    tensors: Vec<Tensor>,
    inputs: Vec<(String, HostTensor)>,
    constants: Map<String, Value>,
    nodes: Vec<Value>,
}

pub fn wave(seed: u64) -> Case {
    let mut grower = Grower {
        rng: Rng::with_seed(seed),
        tensors: Vec::new(),
        inputs: Vec::new(),
        constants: Map::new(),
        nodes: Vec::new(),
    };
    let nodes = grower.rng.usize(NODES);
    let mut results = vec![grower.first_input()];
    for _ in 0..ATTEMPTS {
        // Mostly the latest, so that chains grow long enough to fuse.
        let from = if grower.rng.u8(..4) > 0 {
            results.len() - 1
        } else {
            grower.rng.usize(..results.len())
        };
        let proposal = grower.propose(&results[from]);
        results.extend(proposal.and_then(|proposal| grower.add(proposal)).unwrap_or_default());
        if grower.nodes.len() == nodes {
            break;
        }
    }
    grower.finish(results)
}

impl Grower {
    fn first_input(&mut self) -> Tensor {
        let mut shape: Vec<_> = (0..self.rng.usize(0..=4)).map(|_| self.extent()).collect();
        while shape.iter().product::<usize>() > TENSOR_ELEMENTS {
            shape.remove(0);
        }
        let dtype = self.dtype();
        self.input(dtype, &shape)
    }

    fn extent(&mut self) -> usize {
        if self.rng.u8(..100) == 0 { 0 } else { self.pick(&EXTENTS) }
    }

    fn dtype(&mut self) -> Dtype {
        if self.rng.bool() { Dtype::F32 } else { self.pick(Dtype::ALL) }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn input(&mut self, dtype: Dtype, shape: &[usize]) -> Tensor {
        let value = whole(&mut self.rng, dtype, shape);
        self.given(value)
    }

    fn given(&mut self, value: HostTensor) -> Tensor {
        let name = format!("x{}", self.tensors.len());
        self.inputs.push((name.clone(), value.clone()));
        self.tensors.push(Tensor { name, size: size(&value), value, error: 0.0 });
        self.tensors[self.tensors.len() - 1].clone()
    }

    fn constant(&mut self, value: Value) -> String {
        let name = format!("c{}", self.constants.len());
        self.constants.insert(name.clone(), value);
        name
    }

    /// A wave of some nodes, with the constants that they use.
    fn document(&self, nodes: &[Value], outputs: &[String]) -> Value {
        let text = json!(nodes).to_string();
        let used = self.constants.iter().filter(|(name, _)| text.contains(&format!("\"{name}\"")));
        let used: Value = used.map(|(name, value)| (name, value.clone())).collect();
        json!({"constants": used, "nodes": nodes, "outputs": outputs})
    }

    /// Adds a node if it is valid and its results are worth checking.
    fn add(&mut self, proposal: Proposal) -> Option<Vec<Tensor>> {
        let Proposal { op, inputs, attributes, outputs, rounding } = proposal;
        let names: Vec<_> =
            (0..outputs).map(|at| format!("t{}", self.tensors.len() + at)).collect();
        let node = json!({"op": op, "in": inputs, "out": names, "attrs": attributes});
        let known: Vec<_> =
            self.tensors.iter().map(|tensor| (&tensor.name, tensor.value.clone())).collect();
        let alone = Case::new(self.document(std::slice::from_ref(&node), &names), &known).ok()?;
        if alone.program().nodes.iter().any(|node| node.ty.elements() > 8 * TENSOR_ELEMENTS) {
            return None;
        }
        let sources: Vec<_> =
            self.tensors.iter().filter(|tensor| inputs.contains(&tensor.name)).collect();
        let results = names.into_iter().zip(alone.expected()).map(|(name, value)| {
            let (size, error) = (size(value), rounding.error(&sources, value)?);
            let useful = value.ty().elements() <= TENSOR_ELEMENTS && error < USEFUL_ERROR * size;
            useful.then(|| Tensor { name, value: value.clone(), size, error })
        });
        let results: Vec<_> = results.collect::<Option<_>>()?;
        self.nodes.push(node);
        self.tensors.extend(results.iter().cloned());
        Some(results)
    }

    /// The outputs are the results that nothing uses, and a few that something does.
    fn finish(mut self, mut results: Vec<Tensor>) -> Case {
        let used: Value = self.nodes.iter().map(|node| node["in"].clone()).collect();
        let used = used.to_string();
        results.retain(|result| {
            !used.contains(&format!("\"{}\"", result.name)) || self.rng.u8(..8) == 0
        });
        let names: Vec<_> = results.iter().map(|result| result.name.clone()).collect();
        let mut case = Case::new(self.document(&self.nodes, &names), &self.inputs)
            .expect("each node is valid");
        let tolerances =
            results.iter().map(|result| Tolerance { absolute: result.error, relative: 0.0 });
        case.tolerances = tolerances.chain([Tolerance::default()]).collect();
        case
    }
}

impl Rounding {
    /// A bound on a result's error, if there is one.
    fn error(self, sources: &[&Tensor], result: &HostTensor) -> Option<f64> {
        let inherited: f64 = sources.iter().map(|source| source.error).sum();
        let largest = sources.iter().map(|source| source.size).fold(1.0, f64::max);
        let dtype = result.ty().dtype();
        let is_whole = result.scalars().all(|element| element.to_f64().fract() == 0.0);
        let gain = match self {
            Self::Jumps => return (inherited == 0.0 && is_whole).then_some(0.0),
            _ if !dtype.is_float() => return (inherited == 0.0).then_some(0.0),
            Self::Sums(gain) if inherited == 0.0 && is_whole && gain * largest < EXACT_BELOW => {
                return Some(0.0);
            }
            Self::Sums(gain) | Self::Curves(gain) => gain,
        };
        let (computing, storing) = match dtype {
            Dtype::F64 => (1e-14, 1e-14),
            Dtype::F16 => (1e-6, 2e-3),
            Dtype::Bf16 => (1e-6, 1.6e-2),
            _ => (1e-6, 1e-6),
        };
        let error = gain * (inherited + computing * largest) + storing * size(result);
        result.scalars().all(|element| element.to_f64().is_finite()).then_some(error)
    }
}

fn size(tensor: &HostTensor) -> f64 {
    tensor.scalars().map(|element| element.to_f64().abs()).fold(1.0, f64::max)
}
