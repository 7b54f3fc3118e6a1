//! A node as its operator's lowering sees it. Errors made here point into the node.
//!
//! Asking for an input or attribute in a way that the operator's entry does not allow is a bug
//! in the lowering, and panics.

use std::sync::Arc;

use super::entry::{Kind, Port};
use crate::builder::{Builder, Tensor};
use crate::dimension::Dimension;
use crate::graph::{Graph, KernelSetting, Node, Setting};
use crate::kernel::Translation;
use crate::lower::Frame;
use crate::{Code, Dtype, Error, HostTensor, Result, Scalar, Shape, limits};

pub struct Site<'s, 'b> {
    frame: &'s Frame<'b>,
    node: &'b Node,
    inputs: &'s [Option<Tensor<'b>>],
}

impl<'s, 'b> Site<'s, 'b> {
    pub fn new(frame: &'s Frame<'b>, node: &'b Node, inputs: &'s [Option<Tensor<'b>>]) -> Self {
        Self { frame, node, inputs }
    }

    pub fn builder(&self) -> &'b Builder {
        self.frame.builder
    }

    pub fn output_count(&self) -> usize {
        self.node.outputs.len()
    }

    pub fn input(&self, index: usize) -> Tensor<'b> {
        self.optional(index).expect("the entry requires this input")
    }

    pub fn optional(&self, index: usize) -> Option<Tensor<'b>> {
        self.inputs.get(index).copied().flatten()
    }

    /// The inputs that are not skipped, with their positions.
    pub fn given_inputs(&self) -> impl Iterator<Item = (usize, Tensor<'b>)> {
        self.inputs.iter().enumerate().filter_map(|(index, input)| Some((index, (*input)?)))
    }

    pub fn inputs(&self) -> Vec<Tensor<'b>> {
        self.inputs.iter().flatten().copied().collect()
    }

    /// An input whose rank must be in `ranks`.
    pub fn ranked(
        &self,
        index: usize,
        ranks: std::ops::RangeInclusive<usize>,
    ) -> Result<Tensor<'b>> {
        let input = self.input(index);
        if ranks.contains(&input.rank()) {
            return Ok(input);
        }
        let wanted = match ranks.into_inner() {
            (least, most) if least == most => least.to_string(),
            (least, limits::RANK) => format!("{least} or more"),
            (least, most) => format!("{least} to {most}"),
        };
        Err(self.misfit(
            index,
            Code::RankMismatch,
            format!("have rank {wanted}, not {}", input.rank()),
        ))
    }

    /// An input that must have this shape.
    pub fn shaped(&self, index: usize, shape: &[usize]) -> Result<Tensor<'b>> {
        let input = self.ranked(index, shape.len()..=shape.len())?;
        if *input.shape() != *shape {
            return Err(self.misfit(
                index,
                Code::ShapeMismatch,
                format!("have the shape {shape:?}, not {:?}", input.shape()),
            ));
        }
        Ok(input)
    }

    pub fn broadcast(&self, index: usize, shape: &[usize]) -> Result<Tensor<'b>> {
        self.input(index).broadcast(shape).map_err(|error| at_input(index, error))
    }

    /// An input that must have so many elements.
    pub fn counted(&self, index: usize, count: usize) -> Result<Tensor<'b>> {
        let given = self.input(index).elements();
        if given != count {
            let noun = if count == 1 { "element" } else { "elements" };
            return Err(self.misfit(
                index,
                Code::ShapeMismatch,
                format!("have {count} {noun}, not {given}"),
            ));
        }
        Ok(self.input(index))
    }

    /// An input of one element, as rank 0.
    pub fn scalar(&self, index: usize) -> Result<Tensor<'b>> {
        self.counted(index, 1)?.reshape(&[])
    }

    fn port(&self, index: usize) -> Port {
        super::get(self.node.operator).input_port(index)
    }

    fn misfit(&self, index: usize, code: Code, demand: String) -> Error {
        at_input(index, Error::new(code, format!("{} must {demand}", self.port(index).name)))
    }

    fn on_host(&self, index: usize) -> Result<HostTensor> {
        debug_assert!(self.port(index).is_on_host, "the entry must mark this input");
        self.input(index).on_host().map_err(|error| at_input(index, error))
    }

    pub fn host_scalar(&self, index: usize) -> Result<Scalar> {
        self.counted(index, 1)?;
        Ok(self.on_host(index)?.get(0))
    }

    pub fn host_int(&self, index: usize) -> Result<i64> {
        self.host_scalar(index).map(saturate)
    }

    /// The elements of a list or a single number.
    pub fn host_list(&self, index: usize) -> Result<Vec<Scalar>> {
        self.ranked(index, 0..=1)?;
        let list = self.on_host(index)?;
        self.builder().spend(list.ty().elements())?;
        Ok(list.scalars().collect())
    }

    pub fn host_ints(&self, index: usize) -> Result<Vec<i64>> {
        Ok(self.host_list(index)?.into_iter().map(saturate).collect())
    }

    pub fn optional_host_ints(&self, index: usize) -> Result<Option<Vec<i64>>> {
        self.optional(index).map(|_| self.host_ints(index)).transpose()
    }

    pub fn host_shape(&self, index: usize) -> Result<Shape> {
        let extents = self.host_ints(index)?.into_iter().map(|value| extent(value.into()));
        extents.collect::<Result<_>>().map_err(|error| at_input(index, error))
    }

    /// The distinct axes that an optional input lists.
    pub fn host_axes(&self, index: usize, rank: usize) -> Result<Option<Vec<usize>>> {
        let listed = self.optional_host_ints(index)?;
        listed.map(|listed| axes(&listed, rank).map_err(|error| at_input(index, error))).transpose()
    }

    fn attribute(&self, name: &str) -> (Kind, Option<&'b Setting>) {
        let attributes = super::get(self.node.operator).attributes;
        let index = attributes.iter().position(|attribute| attribute.name == name);
        let index = index.expect("the entry lists this attribute");
        (attributes[index].kind, self.node.settings[index].as_ref())
    }

    pub fn optional_int(&self, name: &str) -> Option<i64> {
        match self.attribute(name) {
            (_, Some(Setting::Int(value))) => Some(*value),
            (Kind::Int(default), None) => default,
            (Kind::Flag(default), None) => Some(default.into()),
            _ => unreachable!("{name} is not an integer"),
        }
    }

    pub fn int(&self, name: &str) -> i64 {
        self.optional_int(name).expect("the attribute is required or has a default")
    }

    pub fn flag(&self, name: &str) -> bool {
        self.int(name) != 0
    }

    /// An integer attribute that counts something, and is at least 1.
    pub fn count(&self, name: &str) -> Result<usize> {
        match self.optional_int(name).map(usize::try_from) {
            Some(Ok(count @ 1..=limits::TENSOR_ELEMENTS)) => Ok(count),
            _ => Err(invalid_attribute(name, "must be a count of at least 1")),
        }
    }

    pub fn axis(&self, name: &str, rank: usize) -> Result<usize> {
        axis(self.int(name), rank).map_err(|error| at_attribute(name, error))
    }

    pub fn optional_float(&self, name: &str) -> Option<f64> {
        match self.attribute(name) {
            (_, Some(Setting::Float(value))) => Some(*value),
            (Kind::Float(default), None) => default,
            _ => unreachable!("{name} is not a float"),
        }
    }

    pub fn float(&self, name: &str) -> f64 {
        self.optional_float(name).expect("the attribute has a default")
    }

    pub fn ints(&self, name: &str) -> Option<&'b [i64]> {
        self.attribute(name).1.map(|setting| match setting {
            Setting::Ints(values) => values.as_slice(),
            _ => unreachable!("{name} is not a list"),
        })
    }

    pub fn text(&self, name: &str) -> &'b str {
        match self.attribute(name) {
            (_, Some(Setting::Text(text))) => text,
            (Kind::Choice(choices), None) => choices[0],
            _ => unreachable!("{name} is not a text"),
        }
    }

    pub fn dtype(&self, name: &str) -> Option<Dtype> {
        self.attribute(name).1.map(|setting| match setting {
            Setting::Dtype(dtype) => *dtype,
            _ => unreachable!("{name} is not a dtype"),
        })
    }

    pub fn float_dtype(&self, name: &str) -> Result<Option<Dtype>> {
        match self.dtype(name) {
            Some(dtype) if !dtype.is_float() => {
                Err(invalid_attribute(name, "must be a float dtype"))
            }
            dtype => Ok(dtype),
        }
    }

    /// The dtype to compute the first input in, which an attribute can raise but not lower.
    pub fn working_dtype(&self, name: &str) -> Result<Dtype> {
        let own = self.input(0).dtype().widened();
        let is_raised = self.float_dtype(name)? == Some(Dtype::F64) && own.is_float();
        Ok(if is_raised { Dtype::F64 } else { own })
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Tensor<'b>>> {
        let constant = |setting: &Setting| match setting {
            Setting::Tensor(index) => self.frame.constant(*index),
            _ => unreachable!("{name} is not a tensor"),
        };
        self.attribute(name).1.map(constant).transpose()
    }

    pub fn graph(&self, name: &str) -> &'b Graph {
        match self.attribute(name).1 {
            Some(Setting::Graph(graph)) => graph,
            _ => unreachable!("{name} is not a graph"),
        }
    }

    pub fn kernel(&self) -> (&'b KernelSetting, &'b Arc<Translation>) {
        match &self.node.settings[0] {
            Some(Setting::Kernel(setting)) => (setting, self.frame.translation(setting.kernel)),
            _ => unreachable!("the node is not a kernel"),
        }
    }

    /// The values of dimensions, at the symbols that the node sees.
    pub fn extents(&self, dimensions: &[Dimension]) -> Result<Shape> {
        let each = |(at, dimension)| self.frame.extent(dimension).map_err(|error| error.within(at));
        dimensions.iter().enumerate().map(each).collect()
    }

    /// Lowers the wave that an attribute holds or names.
    pub fn inline(&self, name: &str, inputs: &[Tensor<'b>]) -> Result<Vec<Tensor<'b>>> {
        match self.attribute(name).1 {
            Some(Setting::Callee(call)) => self.frame.call(*call, inputs),
            _ => self.builder().locating(
                || self.frame.graph(self.graph(name), inputs),
                |error| error.within(name).within("attrs"),
            ),
        }
    }
}

fn saturate(element: Scalar) -> i64 {
    element.to_i128().clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

pub fn at_input(index: usize, error: Error) -> Error {
    error.within(index).within("in")
}

pub fn at_attribute(name: &str, error: Error) -> Error {
    Error { code: Code::InvalidAttribute, ..error }.within(name).within("attrs")
}

pub fn invalid_attribute(name: &str, complaint: &str) -> Error {
    at_attribute(name, invalid(format!("{name} {complaint}")))
}

pub fn invalid(detail: impl Into<String>) -> Error {
    Error::new(Code::InvalidValue, detail)
}

/// An axis, which counts from the back if it is negative.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    let from_front = if axis < 0 { axis + rank as i64 } else { axis };
    let found = usize::try_from(from_front).ok().filter(|&found| found < rank);
    found.ok_or_else(|| invalid(format!("there is no axis {axis} at rank {rank}")))
}

pub fn axes(listed: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut found = Vec::new();
    for &listed in listed {
        let axis = axis(listed, rank)?;
        if found.contains(&axis) {
            return Err(invalid(format!("axis {axis} is listed twice")));
        }
        found.push(axis);
    }
    Ok(found)
}

/// An extent that was computed in a type wide enough not to overflow.
pub fn extent(value: i128) -> Result<usize> {
    match usize::try_from(value) {
        Ok(extent) if extent <= limits::TENSOR_ELEMENTS => Ok(extent),
        _ if value < 0 => Err(invalid(format!("an extent cannot be {value}"))),
        _ => Err(Error::new(Code::SizeOverflow, format!("an extent of {value} is too large"))),
    }
}
