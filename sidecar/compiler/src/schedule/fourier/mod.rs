//! Fourier transforms by Stockham's passes, each of which joins short transforms into longer ones.
//!
//! A launch is one pass over device memory, or the only one if a signal fits in a workgroup's. A
//! team makes each of its joins by smaller passes, from workgroup memory to its lanes' registers.

mod complex;

use std::f64::consts::TAU;

use wavegate_wave::{Dtype, HostTensor, Scalar, TensorType};

use self::complex::{Complex, short_transform};
use super::scheduler::Scheduler;
use super::team::Lanes;
use crate::ir::{Pointer, Val};
use crate::plan::{BufferId, Fourier};

/// The most numbers that a lane holds, if workgroup memory has room for them.
const SHARE: usize = 16;
/// Workgroup memory has a gap after so many numbers, to spread strided ones over its banks.
const BANKS: usize = 16;
/// The neighbouring numbers in one memory transaction.
const BAND: usize = 4;

pub fn schedule(scheduler: &mut Scheduler, step: &Fourier) {
    let &Fourier { signals, length, .. } = step;
    let has_room = scheduler.target.workgroup_bytes > scheduler.workgroup() * SHARE * 9;
    let share = if has_room { SHARE } else { SHARE / 2 };
    let room = scheduler.workgroup() * share;
    let radices = if length <= room { vec![length] } else { even_factors(length, room / BAND) };
    let (mut done, mut source) = (1, step.source);
    for radix in radices {
        let result = match done * radix == length {
            true => step.result,
            false => scheduler.temporary(Dtype::F32, 2 * signals * length),
        };
        Launch { step: Fourier { source, result, ..*step }, done, radix }.add(scheduler, share);
        (done, source) = (done * radix, result);
    }
}

/// Few factors of a length, of like sizes and none above `most`, unless that is a prime.
fn even_factors(length: usize, most: usize) -> Vec<usize> {
    let primes = factors(length, 1);
    let dealt = |count: usize| {
        let mut hands = vec![1; count];
        for prime in primes.iter().rev() {
            *hands.iter_mut().min().expect("there are several") *= prime;
        }
        hands
    };
    let fitting = (2..primes.len()).map(dealt).find(|hands| hands.iter().all(|&hand| hand <= most));
    fitting.unwrap_or(primes)
}

/// Each is the greatest up to `widest` that divides what is left, or else the least.
fn factors(mut length: usize, widest: usize) -> Vec<usize> {
    let next = || {
        let factor = (2..=widest).rev().chain(2..=length).find(|&it| length.is_multiple_of(it))?;
        length /= factor;
        Some(factor)
    };
    std::iter::from_fn(next).collect()
}

/// Joins transforms of `done` numbers, `radix` at a time. Each join is a team's task.
struct Launch {
    step: Fourier,
    done: usize,
    radix: usize,
}

impl Launch {
    fn joins(&self) -> usize {
        self.step.length / self.radix
    }

    fn add(&self, scheduler: &mut Scheduler, share: usize) {
        let radices = factors(self.radix, share);
        let twiddles = self.twiddles(scheduler, &radices);
        let most = (scheduler.workgroup() / if self.joins() > 1 { BAND } else { 1 }).max(1);
        let lanes = (self.radix / radices[0]).next_power_of_two().min(most);
        let (teams, tasks) = (scheduler.workgroup() / lanes, self.step.signals * self.joins());
        scheduler.launch("fourier", tasks.div_ceil(teams), |b| {
            let pitch = (self.radix + self.radix / BANKS) | 1;
            let (shared, twiddles) =
                (b.array(Dtype::F32, 2 * pitch * teams), b.buffer(twiddles, Dtype::F32));
            let (mut done, last) = (1, b.size(tasks - 1));
            for &radix in &radices {
                // Where a team's numbers lie apart in device memory, its neighbours' lie between.
                let is_strided =
                    done == 1 && self.joins() > 1 || done * radix == self.radix && self.done > 1;
                let spacing = if is_strided { teams } else { 1 };
                let (team, lane) = Lanes { count: lanes, spacing, subgroup: None }.locate(b);
                let task = b.group() * teams + team;
                let team = Team {
                    launch: self,
                    task: task.min(last),
                    is_active: !last.lt(task),
                    lane,
                    lanes,
                    twiddles,
                    shared,
                    own: team * pitch,
                };
                team.pass(done, radix);
                done *= radix;
            }
        });
    }

    /// For the pass after `done`, the turn of a join's `part` lies at `part * done + join`.
    fn twiddles(&self, scheduler: &mut Scheduler, radices: &[usize]) -> BufferId {
        let mut turns = vec![0.0];
        for &radix in radices {
            let (done, whole) = (turns.len(), turns.len() * radix);
            turns.extend((done..whole).map(|at| (at / done * (at % done)) as f64 / whole as f64));
        }
        let parts = turns.into_iter().flat_map(|turns| {
            let (sin, cos) = (self.step.sign * TAU * turns).sin_cos();
            [cos, sin].map(|part| Scalar::from_f64(Dtype::F32, part))
        });
        let ty = TensorType::new(Dtype::F32, &[2 * self.radix]).expect("a radix is short");
        scheduler.literal(HostTensor::from_scalars(ty, parts).expect("it is as long"))
    }

    /// Reads each part of a task's join.
    fn reader<'b>(&self, task: Val<'b>) -> impl Fn(Val<'b>) -> Complex<'b> {
        let (b, (signal, join)) = (task.builder(), task.divide(self.joins()));
        let (first, stride) =
            (signal * b.size(self.step.length) + join, b.stride(self.joins() as i64));
        let quarters = 4.0 * self.step.sign / (self.done * self.radix) as f64;
        let turn = (self.done > 1).then(|| {
            (join.divide(self.done).1, b.argument(Scalar::from_f64(Dtype::F32, quarters)))
        });
        let source = b.buffer(self.step.source, Dtype::F32);
        move |part| {
            let number = Complex::load((source, first + part * stride));
            turn.map_or(number, |(steps, step)| number.times(Complex::unit(steps * part, step)))
        }
    }

    /// Where each part of a task's result goes.
    fn places<'b>(&self, task: Val<'b>) -> impl Fn(Val<'b>) -> (Pointer<'b>, Val<'b>) {
        let (b, (joined, within)) = (task.builder(), task.divide(self.done));
        let (result, done) = (b.buffer(self.step.result, Dtype::F32), b.stride(self.done as i64));
        let first = joined * done * self.radix + within;
        move |part| (result, first + part * done)
    }
}

struct Team<'s, 'b> {
    launch: &'s Launch,
    task: Val<'b>,
    is_active: Val<'b>,
    lane: Val<'b>,
    lanes: usize,
    twiddles: Pointer<'b>,
    shared: Pointer<'b>,
    /// Where the team's numbers start in workgroup memory.
    own: Val<'b>,
}

impl<'b> Team<'_, 'b> {
    /// The first pass reads the source, and the last writes the result.
    fn pass(&self, done: usize, radix: usize) {
        let (b, launch) = (self.lane.builder(), self.launch);
        let (joins, is_last) = (launch.radix / radix, done * radix == launch.radix);
        let in_shared = |at: Val<'b>| (self.shared, self.own + at + at / BANKS);
        let read = (done == 1).then(|| launch.reader(self.task));
        let transform = |first: usize| {
            let join = (self.lane + first).min(joins - 1);
            let input = |part: usize| {
                let at = join + part * joins;
                let twiddle = || Complex::load((self.twiddles, join % done + part * done));
                match &read {
                    Some(read) => read(at),
                    None if part == 0 => Complex::load(in_shared(at)),
                    None => Complex::load(in_shared(at)).times(twiddle()),
                }
            };
            let inputs = Vec::from_iter((0..radix).map(input));
            (self.lane + first, short_transform(&inputs, launch.step.sign))
        };
        let results: Vec<_> = (0..joins).step_by(self.lanes).map(transform).collect();
        if done > 1 && !is_last {
            b.barrier();
        }
        let in_result = is_last.then(|| launch.places(self.task));
        for (join, numbers) in results {
            b.when(join.lt(joins) & self.is_active, || {
                for (part, number) in numbers.into_iter().enumerate() {
                    let at = join / done * (done * radix) + join % done + part * done;
                    number
                        .store(in_result.as_ref().map_or_else(|| in_shared(at), |place| place(at)));
                }
            });
        }
        if !is_last {
            b.barrier();
        }
    }
}
