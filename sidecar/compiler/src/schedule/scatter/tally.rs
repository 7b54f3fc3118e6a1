//! Scatters of many updates, by atomics on integers, whose results no order can change.
//!
//! Each position has a *mark*, the greatest of some number that each of its updates gives, or a
//! *sum* of such numbers. To add floats it has both: the mark is their greatest magnitude, which
//! sets the scale at which they are summed in fixed point.
//!
//! Atomics on device memory are slow unless they are neighbours. So a workgroup first tallies in
//! its own memory, over a *window* that starts at the least position that it meets.

use wavegate_wave::program::{Combine, Op};
use wavegate_wave::{Dtype, Scalar};

use crate::ir::{Atomic, Pointer, Val};
use crate::plan::{BufferId, Scatter};
use crate::schedule::Tier;
use crate::schedule::scheduler::Scheduler;
use crate::schedule::team::Lanes;

/// Fewer are sorted as soon. More would leave too few bits for each in a sum.
const UPDATES: std::ops::RangeInclusive<usize> = 2048..=1 << 26;
/// With more positions than this for each update, visiting them all costs more than sorting.
const MOST_POSITIONS: usize = 8;
/// The updates of a work-item, and the positions that it clears and hands on in a window.
const SHARE: usize = 8;
const WINDOW_SHARE: usize = 16;
/// A window starts at a multiple of so many positions, as a line of the cache does.
const LINE: usize = 32;
const COST: usize = 8;
const FRACTION_BITS: usize = 23;
const SIGN: usize = 1 << 31;
const INFINITY: usize = 0xff << FRACTION_BITS;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Last,
    Greatest,
    Least,
    IntegerSum,
    FloatSum,
}

struct Tally<'s> {
    scatter: &'s Scatter,
    kind: Kind,
    dtype: Dtype,
    count: usize,
    room: usize,
    marks: Option<BufferId>,
    sums: Option<BufferId>,
}

/// Returns false, and schedules nothing, if the updates are better sorted.
pub fn schedule(scheduler: &mut Scheduler, scatter: &Scatter) -> bool {
    let [count, room] =
        [scatter.updates, scatter.target].map(|id| scheduler.buffers[id.0].elements);
    let (dtype, adds) = (scheduler.dtype(scatter.target), scheduler.target.wide_atomics);
    let kind = match scatter.combine {
        None => Kind::Last,
        Some(Combine::Max) if dtype == Dtype::F32 => Kind::Greatest,
        Some(Combine::Min) if dtype == Dtype::F32 => Kind::Least,
        Some(Combine::Add) if adds && dtype == Dtype::F32 => Kind::FloatSum,
        Some(Combine::Add) if adds && !dtype.is_float() => Kind::IntegerSum,
        Some(_) => return false,
    };
    let pays = scheduler.tier == Tier::Generated
        && scheduler.workgroup() > 1
        && !scatter.distinct
        && UPDATES.contains(&count)
        && (1..=count * MOST_POSITIONS).contains(&room);
    if !pays {
        return false;
    }
    let marks = (kind != Kind::IntegerSum).then(|| scheduler.temporary(Dtype::U32, room));
    let sums = matches!(kind, Kind::IntegerSum | Kind::FloatSum)
        .then(|| scheduler.temporary(Dtype::U64, room));
    Tally { scatter, kind, dtype, count, room, marks, sums }.launch(scheduler);
    true
}

impl Tally<'_> {
    fn launch(&self, scheduler: &mut Scheduler) {
        let tallies = [(self.marks, Dtype::U32), (self.sums, Dtype::U64)];
        scheduler.each("clear tallies", (self.room, 1), |b, place| {
            for (buffer, dtype) in tallies {
                buffer.into_iter().for_each(|it| b.buffer(it, dtype).store(place, b.zero(dtype)));
            }
        });
        if let Some(marks) = self.marks {
            self.tally(scheduler, (marks, Dtype::U32, Atomic::Max), |number, _, update| {
                self.mark(number, update)
            });
        }
        if let Some(sums) = self.sums {
            self.tally(scheduler, (sums, Dtype::U64, Atomic::Add), |_, position, update| {
                let mark = |marks| update.builder().buffer(marks, Dtype::U32).load(position);
                self.marks.map_or_else(
                    || update.cast(Dtype::U64),
                    |marks| self.fixed(update, mark(marks)),
                )
            });
        }
        scheduler.each("scatter", (self.room, COST), |_, position| self.apply(position));
    }

    /// Tallies what `term` makes of each update's number, position and value.
    fn tally(
        &self,
        scheduler: &mut Scheduler,
        (buffer, dtype, atomic): (BufferId, Dtype, Atomic),
        term: impl for<'b> Fn(Val<'b>, Val<'b>, Val<'b>) -> Val<'b>,
    ) {
        let workgroup = scheduler.workgroup();
        let everyone = Lanes { count: workgroup, spacing: 1, subgroup: scheduler.target.subgroup };
        let share = if self.count < scheduler.capacity() { 1 } else { SHARE };
        scheduler.launch("tally updates", self.count.div_ceil(share * workgroup), |b| {
            let (tally, last, room) =
                (b.buffer(buffer, dtype), b.size(self.count - 1), b.size(self.room));
            let fetch = |at: usize| {
                let number = (b.group() * share + at) * workgroup + b.item();
                let position = b.buffer(self.scatter.positions, Dtype::U64).load(number.min(last));
                // A negative position is a large unsigned one.
                let position = last.lt(number).select(room, position.min(room).cast(room.dtype()));
                (number, position, self.update(number.min(last)))
            };
            let terms = Vec::from_iter((0..share).map(fetch)).into_iter().map(
                |(number, position, update)| {
                    (position, term(number, position.min(room - 1), update))
                },
            );
            let terms = Vec::from_iter(terms);
            let least = terms.iter().fold(room, |least, &(position, _)| least.min(position));
            let (start, span) =
                (everyone.combine(Op::Min, least) / LINE * LINE, share * WINDOW_SHARE / SHARE);
            let window = b.array(dtype, span * workgroup);
            let places = || (0..span).map(|at| b.item() + at * workgroup);
            places().for_each(|place| window.store(place, b.zero(dtype)));
            b.barrier();
            for (position, term) in terms {
                b.when(position.lt(room), || {
                    b.branch(
                        (position - start).lt(span * workgroup),
                        || in_halves(window, atomic, position - start, term),
                        || _ = tally.atomic(atomic, position, term),
                    );
                });
            }
            b.barrier();
            for place in places() {
                let total = window.load(place);
                b.when(!total.eq(0), || _ = tally.atomic(atomic, start + place, total));
            }
        });
    }

    fn update<'b>(&self, number: Val<'b>) -> Val<'b> {
        number.builder().buffer(self.scatter.updates, self.dtype).load(number)
    }

    /// Above 0, unless the update changes nothing.
    fn mark<'b>(&self, number: Val<'b>, update: Val<'b>) -> Val<'b> {
        if self.kind == Kind::Last {
            return number.cast(Dtype::U32) + 1;
        }
        let bits = update.bitcast(Dtype::U32);
        if self.kind == Kind::FloatSum {
            return bits & (SIGN - 1);
        }
        let rising = bits.lt(SIGN).select(bits + SIGN, !bits);
        update.eq(update).select(self.directed(rising), u32::MAX as usize)
    }

    fn directed<'b>(&self, key: Val<'b>) -> Val<'b> {
        if self.kind == Kind::Least { !key } else { key }
    }

    /// The bits of a sum below those of its greatest term, such that all the terms fit.
    fn spare_bits(&self) -> usize {
        i64::BITS as usize - 1 - (FRACTION_BITS + 1) - (self.count.ilog2() as usize + 1)
    }

    /// A float as a multiple of its position's unit. Beside an infinity only infinities count,
    /// and the negative ones do so in the upper half.
    fn fixed<'b>(&self, update: Val<'b>, mark: Val<'b>) -> Val<'b> {
        let (b, bits) = (update.builder(), update.bitcast(Dtype::U32));
        let (size, is_positive) = (bits & (SIGN - 1), bits.lt(SIGN));
        let digits = (size - ((exponent(size) - 1) << FRACTION_BITS)).cast(Dtype::U64);
        let doubled = digits << b.size(self.spare_bits() + 1) >> (exponent(mark) - exponent(size));
        let rounded = (doubled + 1) >> 1;
        let finite = is_positive.select(rounded, b.zero(Dtype::U64) - rounded);
        let infinite = size.eq(INFINITY).cast(Dtype::U64) << is_positive.select(b.word(0), 32);
        mark.lt(INFINITY).select(finite, infinite)
    }

    fn floating<'b>(&self, sum: Val<'b>, mark: Val<'b>) -> Val<'b> {
        let (b, unit) = (sum.builder(), 0.5f64.powi((FRACTION_BITS + self.spare_bits()) as i32));
        let scaled =
            sum.cast(Dtype::I64).cast(Dtype::F32) * b.argument(Scalar::from_f64(Dtype::F32, unit));
        let finite = scaled * (exponent(mark) << FRACTION_BITS).bitcast(Dtype::F32);
        let if_any = |count: Val<'b>, bits| count.eq(0).select(b.word(0), bits).bitcast(Dtype::F32);
        let infinite = if_any(sum.cast(Dtype::U32), INFINITY) + if_any(sum >> 32, INFINITY | SIGN);
        mark.lt(INFINITY)
            .select(finite, mark.eq(INFINITY).select(infinite, mark.bitcast(Dtype::F32)))
    }

    fn apply(&self, position: Val) {
        let b = position.builder();
        let target = b.buffer(self.scatter.target, self.dtype);
        let load = |tally: Option<_>, dtype| {
            b.buffer(tally.expect("its kind has one"), dtype).load(position)
        };
        let sum = || load(self.sums, Dtype::U64);
        if self.kind == Kind::IntegerSum {
            return target.store(position, target.load(position) + sum().cast(self.dtype));
        }
        let mark = load(self.marks, Dtype::U32);
        let Some(combine) = self.scatter.combine else {
            return b.when(!mark.eq(0), || target.store(position, self.update(mark - 1)));
        };
        let (before, rising) = (target.load(position), self.directed(mark));
        let update = match self.kind {
            Kind::FloatSum => self.floating(sum(), mark),
            _ => rising.lt(SIGN).select(!rising, rising - SIGN).bitcast(Dtype::F32),
        };
        target.store(position, mark.eq(0).select(before, before.binary(combine.op(), update)));
    }
}

/// An atomic on workgroup memory, where a GPU has only a slow loop for adding 64 bits at once.
fn in_halves<'b>(window: Pointer<'b>, atomic: Atomic, place: Val<'b>, term: Val<'b>) {
    if term.dtype() == Dtype::U32 {
        window.atomic(atomic, place, term);
        return;
    }
    let (halves, low) = (window.retyped(Dtype::U32), term.cast(Dtype::U32));
    let carry = (halves.atomic(atomic, place * 2, low) + low).lt(low).cast(Dtype::U32);
    halves.atomic(atomic, place * 2 + 1, (term >> 32).cast(Dtype::U32) + carry);
}

/// Of a positive float's bits. A subnormal number has that of the least normal one.
fn exponent(size: Val) -> Val {
    (size >> FRACTION_BITS).binary(Op::Max, 1)
}
