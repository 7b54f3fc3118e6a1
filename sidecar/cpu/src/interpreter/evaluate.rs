//! The definition of each primitive.

use smallvec::SmallVec;
use wavegate_compiler::plan::Lines;
use wavegate_wave::arithmetic::apply;
use wavegate_wave::program::{Affine, Combine, Coordinate, Op, Prim, Value};
use wavegate_wave::{Dtype, Scalar, Shape, TensorType};

use super::{Interpreter, arrange, copy};
use crate::lines::scan::scan;
use crate::lines::scatter::Scatter;
use crate::lines::sort::Sort;
use crate::run::{Outcome, Run};
use crate::span::Span;
use crate::total::total_dtype;

/// A node's elements. Only the thread that goes through the actions makes one.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    ty: &'a TensorType,
    span: Span,
}

impl Tensor<'_> {
    pub fn get(self, position: usize) -> Scalar {
        let width = self.ty.dtype().bytes();
        assert!(position < self.ty.elements());
        // SAFETY: one thread uses tensors, and keeps no slice.
        let bytes = unsafe { self.span.read(position * width..(position + 1) * width) };
        Scalar::from_le_bytes(self.ty.dtype(), bytes)
    }

    pub fn set_bits(self, position: usize, bits: u64) {
        let width = self.ty.dtype().bytes();
        // SAFETY: as above.
        let bytes = unsafe { self.span.write(position * width..(position + 1) * width) };
        Scalar::from_bits(self.ty.dtype(), bits).write_le_bytes(bytes);
    }

    fn at(self, point: impl Iterator<Item = usize>) -> Scalar {
        self.get(
            point.zip(self.ty.shape()).fold(0, |position, (at, extent)| position * extent + at),
        )
    }

    /// Sets each element from its position and its coordinates.
    fn fill(self, run: &Run, element: impl Fn(usize, &[usize]) -> Outcome<Scalar>) -> Outcome {
        let mut point = Shape::from_elem(0, self.ty.rank());
        for position in 0..self.ty.elements() {
            run.check()?;
            self.set_bits(position, element(position, &point)?.bits());
            advance(&mut point, self.ty.shape());
        }
        Ok(())
    }
}

/// Moves to the next point in row-major order.
fn advance(point: &mut [usize], shape: &[usize]) {
    for (at, &extent) in point.iter_mut().zip(shape).rev() {
        *at += 1;
        if *at < extent {
            return;
        }
        *at = 0;
    }
}

impl Interpreter {
    pub(super) fn tensor(&self, run: &Run, value: Value) -> Tensor<'_> {
        Tensor { ty: self.program.ty(value), span: self.span(run, value) }
    }

    pub(super) fn evaluate(&self, run: &Run, value: Value, extra: [Span; 2]) -> Outcome {
        let of = |value: &Value| self.tensor(run, *value);
        let (own, dtype) = (of(&value), self.program.ty(value).dtype());
        match &self.program.node(value).prim {
            Prim::Fill(element) => own.fill(run, |_, _| Ok(*element)),
            Prim::Iota { axis } => {
                own.fill(run, |_, point| Ok(Scalar::from_bits(dtype, point[*axis] as u64)))
            }
            Prim::Map { op, args } => {
                let args: SmallVec<[_; 3]> = args.iter().map(of).collect();
                own.fill(run, |position, _| {
                    let args: SmallVec<[_; 3]> = args.iter().map(|arg| arg.get(position)).collect();
                    Ok(apply(*op, dtype, &args))
                })
            }
            Prim::View { source, coordinates } => own.fill(run, |_, point| {
                Ok(of(source).at(coordinates.iter().map(|affine| follow(affine, point))))
            }),
            Prim::Gather { source, coordinates } => own.fill(run, |position, point| {
                let axes = coordinates.iter().zip(of(source).ty.shape());
                Ok(of(source).at(axes.map(|(coordinate, &extent)| match coordinate {
                    Coordinate::Affine(affine) => follow(affine, point),
                    Coordinate::Data(data) => {
                        of(data).get(position).to_i128().clamp(0, extent as i128 - 1) as usize
                    }
                })))
            }),
            Prim::Reduce { op, source, axes } => {
                own.fill(run, |_, point| reduce(run, *op, of(source), axes, point))
            }
            Prim::MatMul { left, right } => {
                own.fill(run, |position, _| product(run, of(left), of(right), position))
            }
            Prim::Scan { source, axis } => {
                scan(run, dtype, Lines::along(own.ty, *axis), of(source).span, own.span)
            }
            Prim::Scatter { base, positions, updates, combine, .. } => {
                if of(base).span.address() != own.span.address() {
                    copy(run, of(base).span, own.span, own.ty.bytes())?;
                }
                let scatter = Scatter {
                    dtype,
                    target: own.span,
                    target_elements: own.ty.elements(),
                    positions: of(positions).span,
                    updates: of(updates).span,
                    update_count: of(updates).ty.elements(),
                    combine: *combine,
                };
                scatter.run(run)
            }
            Prim::Sort { source, .. } => {
                let (order, [origins, entries]) = (arrange::order(&self.program, value), extra);
                Sort { order, source: of(source).span, values: own.span, origins, entries }.run(run)
            }
            prim => unreachable!("{prim:?} has no work of its own"),
        }
    }
}

fn follow(affine: &Affine, point: &[usize]) -> usize {
    let moved: i64 = affine.steps.iter().map(|&(axis, step)| point[axis] as i64 * step).sum();
    (affine.offset + moved) as usize
}

fn reduce(
    run: &Run,
    op: Combine,
    source: Tensor,
    axes: &[usize],
    point: &[usize],
) -> Outcome<Scalar> {
    let mut window = Shape::from_elem(1, point.len());
    axes.iter().for_each(|&axis| window[axis] = source.ty.shape()[axis]);
    let mut within = Shape::from_elem(0, point.len());
    let wide = total_dtype(op, source.ty.dtype());
    let mut total = op.identity(wide);
    for _ in 0..window.iter().product() {
        run.check()?;
        let element = source.at(point.iter().zip(&within).map(|(start, step)| start + step));
        total = apply(op.op(), wide, &[total, cast(element, wide)]);
        advance(&mut within, &window);
    }
    Ok(cast(total, source.ty.dtype()))
}

fn product(run: &Run, left: Tensor, right: Tensor, position: usize) -> Outcome<Scalar> {
    let (&[.., m, k], &[.., n]) = (left.ty.shape(), right.ty.shape()) else {
        unreachable!("operands are matrices")
    };
    let (row, column) = (position / n, position % n);
    let dtype = left.ty.dtype().widened();
    let (mut real, mut whole) = (0.0, 0u64);
    for step in 0..k {
        run.check()?;
        let (a, b) = (left.get(row * k + step), right.get((row / m * k + step) * n + column));
        if dtype.is_float() {
            real += a.to_f64() * b.to_f64();
        } else {
            whole = whole.wrapping_add(a.bits().wrapping_mul(b.bits()));
        }
    }
    Ok(if dtype.is_float() {
        Scalar::from_f64(dtype, real)
    } else {
        Scalar::from_bits(dtype, whole)
    })
}

fn cast(element: Scalar, dtype: Dtype) -> Scalar {
    if element.dtype() == dtype { element } else { apply(Op::Cast, dtype, &[element]) }
}
