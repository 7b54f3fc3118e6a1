//! Scatters with no atomics. Updates that may meet are sorted by position, and then one
//! work-item applies all those for a position, in their order.

use wavegate_wave::Dtype;

use super::scheduler::Scheduler;
use super::sort::{self, Keys, Ranked};
use crate::ir::{Builder, Val};
use crate::plan::{BufferId, Lines, Scatter};

const COST: usize = 8;

pub fn schedule(scheduler: &mut Scheduler, scatter: &Scatter) {
    let count = scheduler.buffers[scatter.updates.0].elements;
    let (dtype, room) =
        (scheduler.dtype(scatter.target), scheduler.buffers[scatter.target.0].elements);
    let order = (!scatter.distinct && count > 1).then(|| {
        let origins = scheduler.temporary(Dtype::I64, count);
        let lines = Lines { outer: 1, length: count, inner: 1 };
        let keys = Keys::new(scatter.positions, Dtype::I64, lines, false);
        sort::sort(scheduler, &keys, Ranked { keep: count, origins, values: None });
        origins
    });
    let updates = Updates { scatter, dtype, order, count };
    scheduler.each("scatter", (count, COST), |b, rank| {
        let position = updates.position(rank);
        // A negative position is a large unsigned one.
        let inside = position.lt(b.size(room));
        b.when(inside, || updates.apply(b, rank, position));
    });
}

struct Updates<'s> {
    scatter: &'s Scatter,
    dtype: Dtype,
    /// The updates by position, if two may share one.
    order: Option<BufferId>,
    count: usize,
}

impl Updates<'_> {
    fn load<'b>(&self, buffer: BufferId, dtype: Dtype, rank: Val<'b>) -> Val<'b> {
        let b = rank.builder();
        let update = self.order.map_or(rank, |order| b.buffer(order, Dtype::U64).load(rank));
        b.buffer(buffer, dtype).load(update)
    }

    fn position<'b>(&self, rank: Val<'b>) -> Val<'b> {
        self.load(self.scatter.positions, Dtype::U64, rank)
    }

    fn apply<'b>(&self, b: &'b Builder, rank: Val<'b>, position: Val<'b>) {
        let target = b.buffer(self.scatter.target, self.dtype);
        let update = |rank| self.load(self.scatter.updates, self.dtype, rank);
        // The rank before the first wraps around, and so is out of range too.
        let shares_position = |other: Val<'b>| {
            if self.order.is_none() {
                return b.flag(false);
            }
            let exists = other.lt(b.size(self.count));
            exists & self.position(exists.select(other, rank)).eq(position)
        };
        let Some(combine) = self.scatter.combine else {
            return b.when(!shares_position(rank + 1), || target.store(position, update(rank)));
        };
        b.when(!shares_position(rank - 1), || {
            let first = target.load(position).binary(combine.op(), update(rank));
            let last = b.repeat(
                &[rank + 1, first],
                |state| shares_position(state[0]),
                |state| vec![state[0] + 1, state[1].binary(combine.op(), update(state[0]))],
            );
            target.store(position, last[1]);
        });
    }
}
