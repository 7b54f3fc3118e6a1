//! Computes the small tensors that decide shapes, when an operator asks for one.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Builder, Tensor};
use crate::arithmetic::apply;
use crate::program::{Affine, Coordinate, Node, Op, Prim, Value};
use crate::{Code, Dtype, Error, HostTensor, Result, Scalar, Shape, TensorType, limits};

impl Tensor<'_> {
    /// The elements, if they follow from constants, shapes and the inputs' given values.
    pub fn on_host(self) -> Result<HostTensor> {
        let builder = self.builder;
        let (nodes, mut known) = (builder.nodes.borrow(), builder.host_values.borrow_mut());
        let mut pending = vec![self.value];
        while let Some(&value) = pending.last() {
            if known.contains_key(&value) {
                pending.pop();
                continue;
            }
            let node = &nodes[value.index()];
            builder.check_computable(node)?;
            let waiting = pending.len();
            pending.extend(node.prim.sources().iter().filter(|source| !known.contains_key(source)));
            if pending.len() == waiting {
                let read = node.prim.sources().iter().map(|s| known[s].ty().elements()).max();
                builder.spend(node.ty.elements().max(read.unwrap_or(0)))?;
                let tensor = HostTensor::from_scalars(node.ty.clone(), compute(node, &known))?;
                known.insert(value, tensor);
            }
        }
        Ok(known[&self.value].clone())
    }

    /// Marks a constant as following from a shape.
    pub fn measured(self) -> Self {
        self.builder.measures.borrow_mut().insert(self.value);
        self
    }

    pub fn is_measure(self) -> bool {
        self.builder.measures.borrow().contains(&self.value)
    }

    pub fn is_constant(self) -> bool {
        self.inspect(|node| matches!(node.prim, Prim::Fill(_) | Prim::Literal(_)))
    }

    /// A result of arithmetic on shapes as a constant, which keeps nothing of the extents that it
    /// does not depend on. One that is longer than a list of pads stays as it is.
    pub fn folded(self) -> Result<Self> {
        match (self.elements() <= 2 * limits::RANK).then(|| self.on_host()) {
            Some(Ok(value)) => Ok(self.builder.literal(value)?.measured()),
            _ => Ok(self),
        }
    }
}

impl Builder {
    fn check_computable(&self, node: &Node) -> Result<()> {
        let is_large = match node.prim {
            Prim::Operand(_) => node.ty.bytes() > limits::HOST_VALUE_BYTES,
            _ => node.ty.elements() > limits::HOST_VALUE_BYTES,
        };
        let cause = match node.prim {
            _ if is_large => format!("a tensor as large as {}", node.ty),
            Prim::Operand(input) => {
                self.wanted_input.set(Some(input).filter(|&input| input < self.inputs));
                "a tensor that is only on the device".to_owned()
            }
            Prim::MatMul { .. } | Prim::Conv { .. } | Prim::Fourier { .. } => {
                "a matrix product".to_owned()
            }
            Prim::Sort { .. } | Prim::SortOrigins(_) => "a sort".to_owned(),
            Prim::Kernel(_) | Prim::Written { .. } => "a kernel".to_owned(),
            Prim::Turn | Prim::Carried { .. } | Prim::Repeat { .. } | Prim::Final { .. } => {
                "the turns of a loop".to_owned()
            }
            _ => return Ok(()),
        };
        let detail = format!("this input must be known on the host, but it depends on {cause}");
        Err(Error::new(Code::NotKnownOnHost, detail))
    }
}

/// The elements of a node whose sources are known.
pub fn compute(node: &Node, known: &HashMap<Value, HostTensor>) -> Vec<Scalar> {
    let (ty, dtype) = (&node.ty, node.ty.dtype());
    let each = |element: &dyn Fn(usize) -> Scalar| (0..ty.elements()).map(element).collect();
    match &node.prim {
        Prim::Fill(element) => each(&|_| *element),
        Prim::Literal(tensor) => tensor.scalars().collect(),
        Prim::Reshape(source) => known[source].scalars().collect(),
        Prim::Iota { axis } => {
            each(&|at| Scalar::from_bits(Dtype::I64, point(ty, at)[*axis] as u64))
        }
        Prim::Map { op, args } => each(&|at| {
            let args: SmallVec<[Scalar; 3]> = args.iter().map(|arg| known[arg].get(at)).collect();
            apply(*op, dtype, &args)
        }),
        Prim::View { source, coordinates } => each(&|at| {
            let point = point(ty, at);
            read(&known[source], coordinates.iter().map(|affine| locate(affine, &point)))
        }),
        Prim::Gather { source, coordinates } => each(&|at| {
            let point = point(ty, at);
            let place = |coordinate: &Coordinate| match coordinate {
                Coordinate::Affine(affine) => locate(affine, &point),
                Coordinate::Data(data) => known[data].get(at).to_i128() as i64,
            };
            read(&known[source], coordinates.iter().map(place))
        }),
        Prim::Reduce { op, source, .. } => {
            let (source, mut results): (_, Vec<_>) =
                (&known[source], each(&|_| op.identity(dtype)));
            for (at, element) in source.scalars().enumerate() {
                let into = position(ty, point(source.ty(), at).iter().map(|&c| c as i64));
                results[into] = apply(op.op(), dtype, &[results[into], element]);
            }
            results
        }
        Prim::Scan { source, axis } => {
            let (mut sums, stride) =
                (known[source].scalars().collect::<Vec<_>>(), ty.strides()[*axis]);
            for at in (0..sums.len()).filter(|&at| point(ty, at)[*axis] > 0) {
                sums[at] = apply(Op::Add, dtype, &[sums[at - stride], sums[at]]);
            }
            sums
        }
        Prim::Scatter { base, positions, updates, combine, .. } => {
            let mut results: Vec<_> = known[base].scalars().collect();
            for (at, update) in known[positions].scalars().zip(known[updates].scalars()) {
                if let Some(old) = results.get_mut(at.bits() as usize) {
                    *old = combine.map_or(update, |op| apply(op.op(), dtype, &[*old, update]));
                }
            }
            results
        }
        _ => unreachable!("the other primitives are refused as not computable"),
    }
}

/// The coordinates of a row-major position.
fn point(ty: &TensorType, mut position: usize) -> Shape {
    let mut point = Shape::from(ty.shape());
    for coordinate in point.iter_mut().rev() {
        (*coordinate, position) = (position % *coordinate, position / *coordinate);
    }
    point
}

/// The row-major position of coordinates, each clamped to its axis.
fn position(ty: &TensorType, point: impl Iterator<Item = i64>) -> usize {
    let nest = |outer, (at, &extent): (i64, &usize)| {
        outer * extent + at.clamp(0, extent as i64 - 1) as usize
    };
    point.zip(ty.shape()).fold(0, nest)
}

fn locate(affine: &Affine, point: &[usize]) -> i64 {
    affine.offset + affine.steps.iter().map(|&(axis, step)| point[axis] as i64 * step).sum::<i64>()
}

fn read(source: &HostTensor, point: impl Iterator<Item = i64>) -> Scalar {
    source.get(position(source.ty(), point))
}
