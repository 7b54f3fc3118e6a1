//! Builds a [`Program`] from primitives that check their dtypes and shapes, so that an operator's
//! lowering is also its shape rule.
//!
//! No primitive decides anything by whether an extent is 1, and nothing is merged or simplified
//! away. A wave so lowers to the same nodes for any number of rows, which [`crate::Rows`] needs.

mod affine;
mod combine;
mod finish;
mod host;
mod kernel;
mod layout;
mod map;
mod repeat;

use std::cell::{Cell, RefCell};

use foldhash::{HashMap, HashSet};

pub use self::finish::Built;
#[cfg(test)]
pub use self::host::compute;
pub use self::layout::{Place, along, common_shape, with_extent};
use crate::program::{Combine, Node, Prim, Value};
use crate::{Code, Dtype, Error, HostTensor, Input, Result, Scalar, Shape, TensorType, limits};

#[derive(Default)]
pub struct Builder {
    /// Starts with one node for each operand.
    nodes: RefCell<Vec<Node>>,
    /// For each node, the position of the wave's node that it was lowered from.
    origins: RefCell<Vec<Option<usize>>>,
    origin: Cell<Option<usize>>,
    operands: Vec<TensorType>,
    inputs: usize,
    host_values: RefCell<HashMap<Value, HostTensor>>,
    /// The constants that follow from shapes.
    measures: RefCell<HashSet<Value>>,
    host_elements: Cell<usize>,
    kernel_bytes: Cell<usize>,
    wanted_input: Cell<Option<usize>>,
    has_branched: Cell<bool>,
    /// What each run-time check reports when it fails.
    checks: RefCell<Vec<Error>>,
    /// The greatest fault word of the checks so far.
    fault: Cell<Option<Value>>,
}

/// A node of the program that is being built.
#[derive(Clone, Copy)]
pub struct Tensor<'b> {
    builder: &'b Builder,
    value: Value,
}

impl Builder {
    pub fn new(inputs: &[Input], residents: &[TensorType]) -> Self {
        let operands: Vec<_> = inputs.iter().map(|i| &i.ty).chain(residents).cloned().collect();
        let node =
            |(index, ty): (usize, &TensorType)| Node { prim: Prim::Operand(index), ty: ty.clone() };
        let value =
            |(index, input): (usize, &Input)| Some((Value(index as u32), input.value.clone()?));
        Self {
            nodes: RefCell::new(operands.iter().enumerate().map(node).collect()),
            origins: RefCell::new(vec![None; operands.len()]),
            host_values: RefCell::new(inputs.iter().enumerate().filter_map(value).collect()),
            inputs: inputs.len(),
            operands,
            ..Self::default()
        }
    }

    pub fn set_origin(&self, position: usize) {
        self.origin.set(Some(position));
    }

    /// The input for lack of whose value lowering has failed.
    pub fn wanted_input(&self) -> Option<usize> {
        self.wanted_input.get()
    }

    /// Notes that some of the wave was passed over, and could be lowered at other shapes.
    pub fn note_branch(&self) {
        self.has_branched.set(true);
    }

    pub fn has_branched(&self) -> bool {
        self.has_branched.get()
    }

    /// Runs `build`, and passes its error, and those of the checks it makes, through `locate`.
    pub fn locating<T>(
        &self,
        build: impl FnOnce() -> Result<T>,
        locate: impl Fn(Error) -> Error,
    ) -> Result<T> {
        let earlier = self.checks.borrow().len();
        let built = build().map_err(&locate)?;
        for check in &mut self.checks.borrow_mut()[earlier..] {
            *check = locate(check.clone());
        }
        Ok(built)
    }

    pub fn operand(&self, index: usize) -> Tensor<'_> {
        self.tensor(Value(index as u32))
    }

    pub fn fill(&self, element: Scalar, shape: &[usize]) -> Result<Tensor<'_>> {
        self.push(Prim::Fill(element), element.dtype(), shape)
    }

    pub fn full(&self, dtype: Dtype, shape: &[usize], element: f64) -> Result<Tensor<'_>> {
        self.fill(Scalar::from_f64(dtype, element), shape)
    }

    pub fn literal(&self, tensor: HostTensor) -> Result<Tensor<'_>> {
        let ty = tensor.ty().clone();
        let prim =
            if ty.elements() == 1 { Prim::Fill(tensor.get(0)) } else { Prim::Literal(tensor) };
        self.push(prim, ty.dtype(), ty.shape())
    }

    /// A literal whose elements are computed from their row-major positions.
    pub fn table(
        &self,
        dtype: Dtype,
        shape: &[usize],
        element: impl Fn(usize) -> f64,
    ) -> Result<Tensor<'_>> {
        let ty = TensorType::of_any_rank(dtype, shape)?;
        self.spend(ty.elements())?;
        let elements = (0..ty.elements()).map(|at| Scalar::from_f64(dtype, element(at)));
        self.literal(HostTensor::from_scalars(ty, elements)?)
    }

    /// Each element's coordinate on `axis`.
    pub fn iota(&self, shape: &[usize], axis: usize) -> Result<Tensor<'_>> {
        self.push(Prim::Iota { axis }, Dtype::I64, shape)
    }

    /// Each element's row-major position.
    pub fn positions(&self, shape: &[usize]) -> Result<Tensor<'_>> {
        self.iota(&[TensorType::of_any_rank(Dtype::I64, shape)?.elements()], 0)?.reshape(shape)
    }

    /// Counts elements that are about to be computed on the host.
    pub fn spend(&self, elements: usize) -> Result<()> {
        self.host_elements.set(self.host_elements.get().saturating_add(elements));
        if self.host_elements.get() > limits::HOST_ELEMENTS {
            let detail = format!(
                "the wave needs over {} elements computed on the host",
                limits::HOST_ELEMENTS
            );
            return Err(Error::new(Code::LimitExceeded, detail));
        }
        Ok(())
    }

    fn push(&self, prim: Prim, dtype: Dtype, shape: &[usize]) -> Result<Tensor<'_>> {
        if shape.len() > limits::INNER_RANK {
            let detail = format!("rank {} is above the limit of {}", shape.len(), limits::RANK);
            return Err(Error::new(Code::RankMismatch, detail));
        }
        let ty = TensorType::of_any_rank(dtype, shape)?;
        let prim = if ty.elements() == 0 { Prim::Fill(Scalar::from_bits(dtype, 0)) } else { prim };
        let mut nodes = self.nodes.borrow_mut();
        if nodes.len() >= limits::PROGRAM_NODES {
            let detail = format!("the wave lowers to over {} primitives", limits::PROGRAM_NODES);
            return Err(Error::new(Code::LimitExceeded, detail));
        }
        nodes.push(Node { prim, ty });
        self.origins.borrow_mut().push(self.origin.get());
        Ok(self.tensor(Value(nodes.len() as u32 - 1)))
    }

    fn tensor(&self, value: Value) -> Tensor<'_> {
        Tensor { builder: self, value }
    }

    fn raise(&self, word: Tensor) -> Result<()> {
        let word = self.tensor(word.value);
        let greatest = self.fault.get().map_or(Ok(word), |fault| self.tensor(fault).max(word))?;
        self.fault.set(Some(greatest.value));
        Ok(())
    }
}

impl<'b> Tensor<'b> {
    pub fn builder(self) -> &'b Builder {
        self.builder
    }

    fn inspect<T>(self, read: impl FnOnce(&Node) -> T) -> T {
        read(&self.builder.nodes.borrow()[self.value.index()])
    }

    pub fn ty(self) -> TensorType {
        self.inspect(|node| node.ty.clone())
    }

    pub fn dtype(self) -> Dtype {
        self.inspect(|node| node.ty.dtype())
    }

    pub fn shape(self) -> Shape {
        self.inspect(|node| node.ty.shape().into())
    }

    pub fn rank(self) -> usize {
        self.inspect(|node| node.ty.rank())
    }

    pub fn extent(self, axis: usize) -> usize {
        self.inspect(|node| node.ty.shape()[axis])
    }

    pub fn elements(self) -> usize {
        self.inspect(|node| node.ty.elements())
    }

    /// The element that this tensor is filled with, if it is a fill.
    pub fn uniform(self) -> Option<Scalar> {
        self.inspect(|node| match node.prim {
            Prim::Fill(element) => Some(element),
            _ => None,
        })
    }

    /// The elements of a literal, or the one element of a fill.
    pub fn constant_elements(self) -> Result<Option<Vec<Scalar>>> {
        let elements = self.inspect(|node| match &node.prim {
            Prim::Fill(_) if node.ty.elements() == 0 => Some(Vec::new()),
            Prim::Fill(element) => Some(vec![*element]),
            Prim::Literal(tensor) => Some(tensor.scalars().collect()),
            _ => None,
        });
        self.builder.spend(elements.as_ref().map_or(0, Vec::len))?;
        Ok(elements)
    }

    /// Fails the run with `error` if any of these `bool`s is true.
    pub fn forbid(self, error: Error) -> Result<()> {
        let builder = self.builder;
        // Earlier checks get greater words, so that the first cause is the one reported.
        let word = u32::MAX - builder.checks.borrow().len() as u32;
        builder.checks.borrow_mut().push(error);
        let words = self.select(builder.full(Dtype::U32, &[], word.into())?, 0)?;
        let axes: Vec<_> = (0..self.rank()).collect();
        builder.raise(words.reduce(Combine::Max, &axes)?.reshape(&[])?)
    }
}

pub fn shape_mismatch(detail: impl Into<String>) -> Error {
    Error::new(Code::ShapeMismatch, detail)
}

fn check_same_dtype(a: Dtype, b: Dtype) -> Result<()> {
    match a == b {
        true => Ok(()),
        false => Err(Error::new(Code::DtypeMismatch, format!("{a} and {b} do not go together"))),
    }
}
