//! Fourier transforms that fit in a workgroup's memory, by Stockham's passes: each is a batch of
//! short transforms, which the lanes of a signal's team make in their registers.

use std::f64::consts::TAU;

use wavegate_wave::program::Op;
use wavegate_wave::{Dtype, HostTensor, Scalar, TensorType};

use super::scheduler::Scheduler;
use super::team::{Lanes, Member};
use crate::ir::{Pointer, Val};
use crate::plan::{Fourier, Role};

/// The numbers that a lane holds, and so the longest of the even radices.
const SHARE: usize = 8;
/// Workgroup memory has a gap after so many numbers, to spread strided ones over its banks.
const BANKS: usize = 16;

pub fn schedule(scheduler: &mut Scheduler, step: &Fourier) {
    let &Fourier { signals, length, sign, .. } = step;
    let turn = |at: usize| {
        let (sin, cos) = (sign * TAU * at as f64 / length as f64).sin_cos();
        [cos, sin].map(|part| Scalar::from_f64(Dtype::F32, part))
    };
    let ty = TensorType::new(Dtype::F32, &[2 * length]).expect("a signal here is short");
    let table = HostTensor::from_scalars(ty, (0..length).flat_map(turn)).expect("it is as long");
    let table = scheduler.add_buffer(Role::Literal(table), Dtype::F32, 2 * length);
    let count = length.div_ceil(SHARE).next_power_of_two().min(scheduler.workgroup());
    let lanes = Lanes { count, spacing: 1, subgroup: None };
    scheduler.teams("fourier", (signals, length), lanes, |b, member| {
        let pitch = length + length / BANKS;
        let team = Team {
            step,
            member,
            twiddles: b.buffer(table, Dtype::F32),
            shared: b.array(Dtype::F32, 2 * pitch * b.workgroup() / count),
            own: b.item() / count * pitch,
        };
        let mut done = 1;
        while done < length {
            let left = length / done;
            let radices = [SHARE, 4].into_iter().chain(2..);
            let radix =
                { radices }.find(|&radix| left.is_multiple_of(radix)).expect("`left` is one");
            team.pass(done, radix);
            done *= radix;
        }
    });
}

struct Team<'s, 'b> {
    step: &'s Fourier,
    member: Member<'b>,
    twiddles: Pointer<'b>,
    shared: Pointer<'b>,
    /// Where the team's signal starts in workgroup memory.
    own: Val<'b>,
}

impl<'b> Team<'_, 'b> {
    /// Joins transforms of `done` numbers, `radix` at a time. The first pass reads the source, and
    /// the last writes the result.
    fn pass(&self, done: usize, radix: usize) {
        let (Member { task, lane, active, lanes }, step) = (self.member, self.step);
        let (b, joins, is_last) =
            (lane.builder(), step.length / radix, done * radix == step.length);
        let in_signal = |buffer, at| (b.buffer(buffer, Dtype::F32), task * step.length + at);
        let in_shared = |at: Val<'b>| (self.shared, self.own + at + at / BANKS);
        let transform = |first: usize| {
            let join = (lane + first).min(joins - 1);
            let input = |part: usize| {
                let at = join + part * joins;
                let number = Complex::load(if done == 1 {
                    in_signal(step.source, at)
                } else {
                    in_shared(at)
                });
                let twiddle =
                    || Complex::load((self.twiddles, join % done * (part * joins / done)));
                if done == 1 || part == 0 { number } else { number.times(twiddle()) }
            };
            (lane + first, short_transform(&Vec::from_iter((0..radix).map(input)), step.sign))
        };
        let results: Vec<_> = (0..joins).step_by(lanes.count).map(transform).collect();
        if done > 1 && !is_last {
            b.barrier();
        }
        for (join, numbers) in results {
            b.when(join.lt(joins) & active, || {
                for (part, number) in numbers.into_iter().enumerate() {
                    let at = join / done * (done * radix) + join % done + part * done;
                    number.store(if is_last { in_signal(step.result, at) } else { in_shared(at) });
                }
            });
        }
        if !is_last {
            b.barrier();
        }
    }
}

/// By halves while the length is even, and then by the definition.
fn short_transform<'b>(numbers: &[Complex<'b>], sign: f64) -> Vec<Complex<'b>> {
    let length = numbers.len();
    if length % 2 == 1 {
        let sum = |to: usize| {
            let terms = (1..length).map(|at| numbers[at].turned(at * to % length, length, sign));
            terms.fold(numbers[0], |sum, term| sum.with(Op::Add, term))
        };
        return (0..length).map(sum).collect();
    }
    let half = |first: usize| Vec::from_iter(numbers[first..].iter().copied().step_by(2));
    let [even, mut odd] = [0, 1].map(|first| short_transform(&half(first), sign));
    odd.iter_mut().enumerate().for_each(|(at, number)| *number = number.turned(at, length, sign));
    let joined = |op| even.iter().zip(&odd).map(move |(a, &b)| a.with(op, b));
    joined(Op::Add).chain(joined(Op::Sub)).collect()
}

#[derive(Clone, Copy)]
struct Complex<'b>(Val<'b>, Val<'b>);

impl<'b> Complex<'b> {
    fn load((from, at): (Pointer<'b>, Val<'b>)) -> Self {
        let parts = from.load_vector(at * 2, 2);
        Self(parts[0], parts[1])
    }

    fn store(self, (to, at): (Pointer<'b>, Val<'b>)) {
        to.store_vector(at * 2, &[self.0, self.1]);
    }

    fn with(self, op: Op, other: Self) -> Self {
        Self(self.0.binary(op, other.0), self.1.binary(op, other.1))
    }

    fn times(self, other: Self) -> Self {
        let real = self.0.multiply_add(other.0, negated(self.1) * other.1);
        Self(real, self.0.multiply_add(other.1, self.1 * other.0))
    }

    /// Turned by `steps` of a whole turn's `length`.
    fn turned(self, steps: usize, length: usize, sign: f64) -> Self {
        let (sin, cos) = (sign * TAU * steps as f64 / length as f64).sin_cos();
        let part = |value| self.0.builder().constant(Scalar::from_f64(Dtype::F32, value));
        match steps {
            0 => self,
            _ if 4 * steps == length && sin > 0.0 => Self(negated(self.1), self.0),
            _ if 4 * steps == length => Self(self.1, negated(self.0)),
            _ => self.times(Self(part(cos), part(sin))),
        }
    }
}

fn negated(value: Val) -> Val {
    Val::map(Op::Neg, value.dtype(), &[value])
}
