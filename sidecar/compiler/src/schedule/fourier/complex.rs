//! Complex numbers in a work-item's registers, and the transforms of a few of them.

use std::f64::consts::{FRAC_PI_2, TAU};

use wavegate_wave::Dtype;
use wavegate_wave::program::Op;

use crate::ir::{Pointer, Val};

/// By halves while the length is even.
pub fn short_transform<'b>(numbers: &[Complex<'b>], sign: f64) -> Vec<Complex<'b>> {
    let length = numbers.len();
    if length % 2 == 1 {
        return odd_transform(numbers, sign);
    }
    let half = |first: usize| Vec::from_iter(numbers[first..].iter().copied().step_by(2));
    let [even, mut odd] = [0, 1].map(|first| short_transform(&half(first), sign));
    odd.iter_mut().enumerate().for_each(|(at, number)| *number = number.turned(at, length, sign));
    let joined = |op| even.iter().zip(&odd).map(move |(a, &b)| a.with(op, b));
    joined(Op::Add).chain(joined(Op::Sub)).collect()
}

/// By the definition. Opposite numbers share their cosines and sines, and so do opposite results.
fn odd_transform<'b>(numbers: &[Complex<'b>], sign: f64) -> Vec<Complex<'b>> {
    let (length, zero) = (numbers.len(), numbers[0].0.builder().float(0.0));
    let half = || 1..=length / 2;
    let [sums, differences] = [Op::Add, Op::Sub]
        .map(|op| Vec::from_iter(half().map(|at| numbers[at].with(op, numbers[length - at]))));
    let mut results =
        vec![sums.iter().fold(numbers[0], |all, &sum| all.with(Op::Add, sum)); length];
    for to in half() {
        let (mut even, mut odd) = (numbers[0], Complex(zero, zero));
        for at in half() {
            let (sin, cos) = (sign * TAU * (at * to) as f64 / length as f64).sin_cos();
            (even, odd) = (even.plus(cos, sums[at - 1]), odd.plus(sin, differences[at - 1]));
        }
        let odd = odd.turned(1, 4, 1.0);
        (results[to], results[length - to]) = (even.with(Op::Add, odd), even.with(Op::Sub, odd));
    }
    results
}

#[derive(Clone, Copy)]
pub struct Complex<'b>(Val<'b>, Val<'b>);

impl<'b> Complex<'b> {
    /// One, turned by `steps` times `step` quarter turns. This is Taylor's series from the nearest
    /// axis, since a device's sine takes far more code, to allow for huge angles.
    pub fn unit(steps: Val<'b>, step: Val<'b>) -> Self {
        let (b, steps) = (step.builder(), steps.cast(Dtype::F32));
        let nearest = (steps * step).unary(Op::Round);
        let rest = steps.multiply_add(step, -nearest);
        let square = rest * rest;
        let series = |first: usize| {
            let terms = (0..5).rev().map(|term| {
                let size: f64 =
                    (1..=first + 2 * term).map(|power| FRAC_PI_2 / power as f64).product();
                b.float(if term % 2 == 0 { size } else { -size })
            });
            terms.reduce(|sum, term| sum.multiply_add(square, term)).expect("there are terms")
        };
        let (cos, sin, quarters) = (series(0), series(1) * rest, nearest.cast(Dtype::I32));
        let [is_upright, is_ahead] = [1, 2].map(|bit| (quarters & bit).eq(0));
        let parts = [is_upright.select(cos, -sin), is_upright.select(sin, cos)];
        let [real, imaginary] = parts.map(|part| is_ahead.select(part, -part));
        Self(real, imaginary)
    }

    pub fn load((from, at): (Pointer<'b>, Val<'b>)) -> Self {
        let parts = from.load_vector(at * 2, 2);
        Self(parts[0], parts[1])
    }

    pub fn store(self, (to, at): (Pointer<'b>, Val<'b>)) {
        to.store_vector(at * 2, &[self.0, self.1]);
    }

    fn with(self, op: Op, other: Self) -> Self {
        Self(self.0.binary(op, other.0), self.1.binary(op, other.1))
    }

    fn plus(self, factor: f64, other: Self) -> Self {
        let factor = self.0.builder().float(factor);
        Self(other.0.multiply_add(factor, self.0), other.1.multiply_add(factor, self.1))
    }

    pub fn times(self, other: Self) -> Self {
        let real = self.0.multiply_add(other.0, -self.1 * other.1);
        Self(real, self.0.multiply_add(other.1, self.1 * other.0))
    }

    /// Turned by `steps` of a whole turn's `length`.
    fn turned(self, steps: usize, length: usize, sign: f64) -> Self {
        let (sin, cos) = (sign * TAU * steps as f64 / length as f64).sin_cos();
        let part = |value| self.0.builder().float(value);
        match steps {
            0 => self,
            _ if 4 * steps == length && sin > 0.0 => Self(-self.1, self.0),
            _ if 4 * steps == length => Self(self.1, -self.0),
            _ => self.times(Self(part(cos), part(sin))),
        }
    }
}
