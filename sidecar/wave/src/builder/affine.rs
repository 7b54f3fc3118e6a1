//! Recognises indices that only count along their own axes. Exporters write plain slices and
//! broadcasts as gathers with such indices, which need neither a check nor a gather.

use smallvec::SmallVec;

use super::Tensor;
use crate::program::{Affine, Coordinate, Node, Op, Prim, Value};
use crate::{Dtype, limits};

impl Tensor<'_> {
    /// These integers as a function of their coordinates, if it is affine and in `0..extent`.
    pub fn counts_within(self, extent: usize) -> Option<Affine> {
        let (nodes, shape) = (self.builder.nodes.borrow(), self.shape());
        let mut trace = Trace { nodes: &nodes, shape: &shape, fuel: limits::TRACED_INDEX_NODES };
        let own = |axis: usize| trace.line(0, |other| i128::from(other == axis && shape[axis] > 1));
        let at: Vec<_> = (0..shape.len()).map(own).collect();
        let line = trace.read(self.value, &at).filter(|line| trace.is_within(line, extent))?;
        let steps = line.steps.iter().enumerate().filter(|(_, step)| **step != 0);
        let steps = steps.map(|(axis, &step)| (axis, step as i64)).collect();
        Some(Affine { offset: line.offset as i64, steps })
    }
}

/// An affine function of the traced tensor's coordinates, with a step for each of its axes.
#[derive(Clone)]
struct Line {
    offset: i128,
    steps: SmallVec<[i128; 4]>,
}

impl Line {
    fn constant(&self) -> Option<i128> {
        self.steps.iter().all(|&step| step == 0).then_some(self.offset)
    }

    fn plus(mut self, other: &Self, factor: i128) -> Self {
        self.offset += other.offset * factor;
        self.steps.iter_mut().zip(&other.steps).for_each(|(step, other)| *step += other * factor);
        self
    }
}

struct Trace<'a> {
    nodes: &'a [Node],
    shape: &'a [usize],
    fuel: usize,
}

impl Trace<'_> {
    fn line(&self, offset: i128, step: impl Fn(usize) -> i128) -> Line {
        Line { offset, steps: (0..self.shape.len()).map(step).collect() }
    }

    fn number(&self, offset: i128) -> Line {
        self.line(offset, |_| 0)
    }

    fn range(&self, line: &Line) -> (i128, i128) {
        let reaches = line.steps.iter().zip(self.shape).map(|(step, &n)| step * (n as i128 - 1));
        reaches.fold((line.offset, line.offset), |(low, high), reach| {
            (low + reach.min(0), high + reach.max(0))
        })
    }

    fn is_within(&self, line: &Line, extent: usize) -> bool {
        let (low, high) = self.range(line);
        low >= 0 && high < extent as i128
    }

    /// A value's element at coordinates that lie inside it.
    fn read(&mut self, value: Value, at: &[Line]) -> Option<Line> {
        self.fuel = self.fuel.checked_sub(1)?;
        let nodes = self.nodes;
        let Node { prim, ty } = &nodes[value.index()];
        let fitting = ty.dtype().integer_range().filter(|_| ty.elements() > 0)?;
        let line = match prim {
            Prim::Fill(element) => self.number(element.to_i128()),
            Prim::Iota { axis } => at[*axis].clone(),
            Prim::Map { op, args } => self.map(*op, args, at, ty.dtype())?,
            Prim::Reshape(source) => {
                let strides = at.iter().zip(ty.strides());
                let flat = strides.fold(self.number(0), |sum, (at, by)| sum.plus(at, by as i128));
                self.read(*source, &self.split(flat, nodes[source.index()].ty.shape())?)?
            }
            Prim::View { source, coordinates } => {
                let at: Vec<_> = coordinates.iter().map(|affine| self.moved(affine, at)).collect();
                self.read(*source, &at)?
            }
            Prim::Gather { source, coordinates } => {
                let extents = nodes[source.index()].ty.shape();
                let place = |(coordinate, &extent): (&Coordinate, _)| match coordinate {
                    Coordinate::Affine(affine) => Some(self.moved(affine, at)),
                    Coordinate::Data(data) => {
                        self.read(*data, at).filter(|line| self.is_within(line, extent))
                    }
                };
                let at = coordinates.iter().zip(extents).map(place).collect::<Option<Vec<_>>>()?;
                self.read(*source, &at)?
            }
            _ => return None,
        };
        // Nothing wraps on the device, and no product of two lines overflows here.
        let (low, high) = self.range(&line);
        let is_small = low.abs().max(high.abs()) <= limits::TENSOR_ELEMENTS as i128;
        (is_small && fitting.contains(&low) && fitting.contains(&high)).then_some(line)
    }

    fn map(&mut self, op: Op, args: &[Value], at: &[Line], dtype: Dtype) -> Option<Line> {
        let first = self.read(args[0], at)?;
        match op {
            Op::Cast if dtype != Dtype::Bool => Some(first),
            Op::Select => self.read(args[if first.constant()? == 1 { 1 } else { 2 }], at),
            Op::Add => Some(first.plus(&self.read(args[1], at)?, 1)),
            Op::Sub => Some(first.plus(&self.read(args[1], at)?, -1)),
            Op::Mul => {
                let second = self.read(args[1], at)?;
                let (line, factor) = match first.constant() {
                    Some(factor) => (second, factor),
                    None => (first, second.constant()?),
                };
                Some(self.number(0).plus(&line, factor))
            }
            Op::Less => {
                let difference = first.plus(&self.read(args[1], at)?, -1);
                let (low, high) = self.range(&difference);
                ((low < 0) == (high < 0)).then(|| self.number((low < 0).into()))
            }
            _ => None,
        }
    }

    fn moved(&self, affine: &Affine, at: &[Line]) -> Line {
        let start = self.number(affine.offset.into());
        affine.steps.iter().fold(start, |sum, &(axis, step)| sum.plus(&at[axis], step.into()))
    }

    /// The coordinates in `shape` of a row-major position, if none of them carries.
    fn split(&self, mut flat: Line, shape: &[usize]) -> Option<Vec<Line>> {
        let mut stride: i128 = shape.iter().product::<usize>() as i128;
        let coordinate = |&extent: &usize| {
            stride /= extent as i128;
            let line = self.line(flat.offset / stride, |axis| flat.steps[axis] / stride);
            flat = flat.clone().plus(&line, -stride);
            self.is_within(&line, extent).then_some(line)
        };
        shape.iter().map(coordinate).collect()
    }
}
