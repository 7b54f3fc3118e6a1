//! Scatters. Updates that may meet are tallied, or else sorted by position. Then one
//! work-item applies all those for a position, in their order. It takes whole blocks of them from
//! a tree of totals, so its time stays short however many there are.

mod tally;

use wavegate_wave::Dtype;
use wavegate_wave::program::Op;

use super::scheduler::Scheduler;
use super::sort::{self, Keys, Ranked};
use crate::ir::Val;
use crate::plan::{BufferId, Lines, Scatter};

/// The blocks of one level of the tree in a block of the next.
const FAN: usize = 64;
const COST: usize = 8;

pub fn schedule(scheduler: &mut Scheduler, scatter: &Scatter) {
    if tally::schedule(scheduler, scatter) {
        return;
    }
    let (count, dtype) =
        (scheduler.buffers[scatter.updates.0].elements, scheduler.dtype(scatter.target));
    let room = scheduler.buffers[scatter.target.0].elements;
    let is_sorted = !scatter.distinct && count > 1;
    let (positions, values) = match is_sorted {
        true => by_position(scheduler, scatter, count, room),
        false => (scatter.positions, scatter.updates),
    };
    let mut updates = Updates { scatter, dtype, count, is_sorted, positions, values, totals: None };
    if let Some(combine) = scatter.combine.filter(|_| is_sorted && count >= FAN) {
        updates.add_totals(scheduler, combine.op());
    }
    scheduler.each("scatter", (count, COST), |b, rank| {
        let position = updates.position(rank);
        // A negative position is a large unsigned one.
        b.when(position.lt(b.size(room)), || updates.apply(rank, position));
    });
}

/// The positions and the updates, in a stable order of the positions.
fn by_position(
    scheduler: &mut Scheduler,
    scatter: &Scatter,
    count: usize,
    room: usize,
) -> (BufferId, BufferId) {
    let dtype = scheduler.dtype(scatter.updates);
    let [origins, positions, values] =
        [Dtype::I64, Dtype::I64, dtype].map(|dtype| scheduler.temporary(dtype, count));
    let lines = Lines { outer: 1, length: count, inner: 1 };
    let keys = Keys { bound: Some(room), ..Keys::new(scatter.positions, Dtype::I64, lines, false) };
    sort::sort(scheduler, &keys, Ranked { keep: count, origins, values: Some(positions) });
    scheduler.each("sort updates", (count, COST), |b, rank| {
        let origin = b.buffer(origins, Dtype::U64).load(rank);
        b.buffer(values, dtype).store(rank, b.buffer(scatter.updates, dtype).load(origin));
    });
    (positions, values)
}

struct Updates<'s> {
    scatter: &'s Scatter,
    dtype: Dtype,
    count: usize,
    /// Whether two may share a position, so that these buffers have them in the order of those.
    is_sorted: bool,
    positions: BufferId,
    values: BufferId,
    /// The combination of each aligned block of ranks whose size is a power of [`FAN`].
    totals: Option<BufferId>,
}

/// Where a block's total is kept. No two blocks have the same middle.
fn slot<'b>(first: Val<'b>, size: Val<'b>) -> Val<'b> {
    (first + size / 2) / (FAN / 2)
}

impl Updates<'_> {
    fn add_totals(&mut self, scheduler: &mut Scheduler, op: Op) {
        let totals = *self.totals.insert(scheduler.temporary(self.dtype, self.count / (FAN / 2)));
        for size in (1..=self.count.ilog(FAN)).map(|level| FAN.pow(level)) {
            scheduler.each("scatter totals", (self.count / size, FAN * COST), |b, block| {
                let (size, part) = (b.size(size), b.size(size / FAN));
                let first = block * size;
                let total =
                    b.fold((b.word(1), b.word(FAN), 1), &[self.block(first, part)], |at, total| {
                        vec![total[0].binary(op, self.block(first + at * part, part))]
                    });
                b.buffer(totals, self.dtype).store(slot(first, size), total[0]);
            });
        }
    }

    fn position<'b>(&self, rank: Val<'b>) -> Val<'b> {
        rank.builder().buffer(self.positions, Dtype::U64).load(rank)
    }

    fn update<'b>(&self, rank: Val<'b>) -> Val<'b> {
        rank.builder().buffer(self.values, self.dtype).load(rank)
    }

    /// The combination of `size` updates.
    fn block<'b>(&self, first: Val<'b>, size: Val<'b>) -> Val<'b> {
        let b = first.builder();
        let Some(totals) = self.totals else { return self.update(first) };
        let total = || vec![b.buffer(totals, self.dtype).load(slot(first, size))];
        b.choose(size.eq(1), || vec![self.update(first)], total)[0]
    }

    fn apply<'b>(&self, rank: Val<'b>, position: Val<'b>) {
        let b = rank.builder();
        let target = b.buffer(self.scatter.target, self.dtype);
        // The rank before the first wraps around, and so is out of range too.
        let shares_position = |other: Val<'b>| {
            if !self.is_sorted {
                return b.flag(false);
            }
            let exists = other.lt(b.size(self.count));
            exists & self.position(exists.select(other, rank)).eq(position)
        };
        let Some(combine) = self.scatter.combine else {
            return b
                .when(!shares_position(rank + 1), || target.store(position, self.update(rank)));
        };
        // Blocks grow whenever they can, and shrink where they would reach the next position.
        let advance = |state: &[Val<'b>]| {
            let (next, size, total) = (state[0], state[1], state[2]);
            let take = || {
                let (after, wider) = (next + size, size * FAN);
                let grows = (after & (wider - 1)).eq(0) & size.lt(b.size(self.count / FAN));
                vec![
                    after,
                    grows.select(wider, size),
                    total.binary(combine.op(), self.block(next, size)),
                ]
            };
            b.choose(shares_position(next + size - 1), take, || vec![next, size / FAN, total])
        };
        b.when(!shares_position(rank - 1), || {
            let first = target.load(position).binary(combine.op(), self.update(rank));
            let one = b.zero(rank.dtype()) + 1;
            let last = b.repeat(&[rank + 1, one, first], |state| !state[1].eq(0), advance);
            target.store(position, last[2]);
        });
    }
}
