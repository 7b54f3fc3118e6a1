//! Scatters of many updates, by atomics on integers, whose results no order can change.
//!
//! Each position has a *mark*, the greatest of some number that each of its updates gives, or a
//! *sum* of such numbers. To add floats it has both: the mark is their greatest magnitude, which
//! sets the scale at which they are summed in fixed point.

use wavegate_wave::program::{Combine, Op};
use wavegate_wave::{Dtype, Scalar};

use crate::ir::{Atomic, Builder, Val};
use crate::plan::{BufferId, Scatter};
use crate::schedule::Tier;
use crate::schedule::scheduler::Scheduler;

/// Fewer are sorted as soon. More would leave too few bits for each in a sum.
const UPDATES: std::ops::RangeInclusive<usize> = 2048..=1 << 26;
/// With more positions than this for each update, visiting them all costs more than sorting.
const MOST_POSITIONS: usize = 8;
/// Atomics on one place wait for each other, so few positions are tallied in several copies.
const UPDATES_PER_PLACE: usize = 64;
const MOST_COPIES: usize = 32;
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
    copies: usize,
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
    let copies = 1 << (count / room / UPDATES_PER_PLACE).clamp(1, MOST_COPIES).ilog2();
    let marks = (kind != Kind::IntegerSum).then(|| scheduler.temporary(Dtype::U32, copies * room));
    let sums = matches!(kind, Kind::IntegerSum | Kind::FloatSum)
        .then(|| scheduler.temporary(Dtype::U64, copies * room));
    Tally { scatter, kind, dtype, count, room, copies, marks, sums }.launch(scheduler);
    true
}

impl Tally<'_> {
    fn launch(&self, scheduler: &mut Scheduler) {
        let tallies = [(self.marks, Dtype::U32), (self.sums, Dtype::U64)];
        scheduler.each("clear tallies", (self.copies * self.room, 1), |b, place| {
            for (buffer, dtype) in tallies {
                buffer.into_iter().for_each(|it| b.buffer(it, dtype).store(place, b.zero(dtype)));
            }
        });
        if let Some(marks) = self.marks {
            self.each_update(scheduler, "mark updates", |b, number, place, update| {
                b.buffer(marks, Dtype::U32).atomic(Atomic::Max, place, self.mark(number, update));
            });
        }
        if let (Some(marks), Some(_), 2..) = (self.marks, self.sums, self.copies) {
            scheduler.each("share marks", (self.room, self.copies), |b, position| {
                let (marks, mark) = (b.buffer(marks, Dtype::U32), self.greatest_mark(position));
                self.places(position).for_each(|place| marks.store(place, mark));
            });
        }
        if let Some(sums) = self.sums {
            self.each_update(scheduler, "sum updates", |b, _, place, update| {
                let term = match self.marks {
                    Some(marks) => self.fixed(update, b.buffer(marks, Dtype::U32).load(place)),
                    None => update.cast(Dtype::U64),
                };
                b.buffer(sums, Dtype::U64).atomic(Atomic::Add, place, term);
            });
        }
        scheduler
            .each("scatter", (self.room, self.copies * COST), |_, position| self.apply(position));
    }

    /// Gives each update that is in range, after its number and its place in a tally.
    fn each_update(
        &self,
        scheduler: &mut Scheduler,
        label: &'static str,
        body: impl for<'b> FnOnce(&'b Builder, Val<'b>, Val<'b>, Val<'b>),
    ) {
        scheduler.each(label, (self.count, COST), |b, number| {
            let position = b.buffer(self.scatter.positions, Dtype::U64).load(number);
            let (update, room) = (self.update(number), b.size(self.room));
            let place = b.group() % self.copies * room + position.cast(room.dtype());
            // A negative position is a large unsigned one.
            b.when(position.lt(room), || body(b, number, place, update));
        });
    }

    fn update<'b>(&self, number: Val<'b>) -> Val<'b> {
        number.builder().buffer(self.scatter.updates, self.dtype).load(number)
    }

    fn places<'b>(&self, position: Val<'b>) -> impl Iterator<Item = Val<'b>> + use<'b> {
        let room = position.builder().size(self.room);
        (0..self.copies).map(move |copy| position + room * copy)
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

    fn greatest_mark<'b>(&self, position: Val<'b>) -> Val<'b> {
        self.gather(position, (self.marks, Dtype::U32), Op::Max)
    }

    /// Combines the copies of a tally.
    fn gather<'b>(
        &self,
        position: Val<'b>,
        (tally, dtype): (Option<BufferId>, Dtype),
        op: Op,
    ) -> Val<'b> {
        let tally = position.builder().buffer(tally.expect("its kind has one"), dtype);
        let copies = self.places(position).map(|place| tally.load(place));
        copies.reduce(|all, copy| all.binary(op, copy)).expect("there is a copy")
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
        let sum = || self.gather(position, (self.sums, Dtype::U64), Op::Add);
        if self.kind == Kind::IntegerSum {
            return target.store(position, target.load(position) + sum().cast(self.dtype));
        }
        let mark = self.greatest_mark(position);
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

/// Of a positive float's bits. A subnormal number has that of the least normal one.
fn exponent(size: Val) -> Val {
    (size >> FRACTION_BITS).binary(Op::Max, 1)
}
