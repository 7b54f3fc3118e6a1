//! Spreads independent tasks over a launch. Each task has a team of work-items, its *lanes*.

use wavegate_wave::program::Op;

use super::scheduler::{MOST_GROUPS, Scheduler};
use crate::ir::{Builder, Val};

/// The simple operations that make a task worth handing to a core.
const CORE_TASK: usize = 1 << 14;
/// Lanes that read neighbouring elements, so that their loads share memory transactions.
const COALESCED_LANES: usize = 32;
/// The most values that a work-item combines between two barriers.
const RADIX: usize = 16;

/// Which work-items of a workgroup form a team. Both numbers are powers of two.
#[derive(Clone, Copy)]
pub struct Lanes {
    pub count: usize,
    /// From one lane to the next: 1, or else the number of teams in a workgroup.
    pub spacing: usize,
    pub subgroup: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct Member<'b> {
    /// Always a real task, though a spare team repeats the last one.
    pub task: Val<'b>,
    pub lane: Val<'b>,
    /// False in a spare team, which must store nothing.
    pub active: Val<'b>,
    pub lanes: Lanes,
}

impl Scheduler<'_> {
    /// The lanes for `tasks` that take `steps` each. If `contiguous`, successive steps read
    /// neighbouring elements; otherwise successive tasks do.
    pub fn lanes(&self, tasks: usize, steps: usize, contiguous: bool) -> Lanes {
        let (workgroup, subgroup) = (self.workgroup(), self.target.subgroup);
        // Without shuffles, combining costs more than a short loop does.
        let short = if subgroup.is_some() { 2 } else { 2 * RADIX };
        let to_fill = self.capacity().div_ceil(tasks);
        let count = match contiguous {
            _ if steps <= short => 1,
            true => to_fill.max(COALESCED_LANES.min(steps / 4)).max(steps / RADIX),
            false => to_fill.min(workgroup / tasks.next_power_of_two().min(RADIX)),
        };
        let count = count.min(steps).next_power_of_two().min(workgroup);
        Lanes { count, spacing: if contiguous { 1 } else { workgroup / count }, subgroup }
    }

    /// Runs `tasks` of about `cost` operations each, one for each work-item.
    pub fn each(
        &mut self,
        label: &'static str,
        (tasks, cost): (usize, usize),
        body: impl for<'b> FnOnce(&'b Builder, Val<'b>),
    ) {
        let workgroup = self.workgroup();
        let least = if self.is_serial() { CORE_TASK.div_ceil(cost).max(2) } else { 1 };
        let run = tasks.div_ceil(workgroup).div_ceil(MOST_GROUPS).max(least);
        self.launch(label, tasks.div_ceil(workgroup * run), |b| {
            let (own, tasks) = (b.group() * workgroup + b.item(), b.size(tasks));
            if run == 1 {
                return b.when(own.lt(tasks), || body(b, own));
            }
            let run = b.size(run);
            let first = own * run;
            b.each((first, (first + run).min(tasks), 1), |task| body(b, task));
        });
    }

    /// Runs `tasks` of about `cost` operations each, one for each team.
    pub fn teams(
        &mut self,
        label: &'static str,
        (tasks, cost): (usize, usize),
        lanes: Lanes,
        body: impl for<'b> FnOnce(&'b Builder, Member<'b>),
    ) {
        if lanes.count == 1 {
            return self.each(label, (tasks, cost), |b, task| {
                body(b, Member { task, lane: b.word(0), active: b.flag(true), lanes });
            });
        }
        let teams = self.workgroup() / lanes.count;
        self.launch(label, tasks.div_ceil(teams), |b| {
            let (team, lane) = lanes.locate(b);
            let (own, last) = (b.group() * teams + team, b.size(tasks - 1));
            body(b, Member { task: own.min(last), lane, active: !last.lt(own), lanes });
        });
    }
}

impl Lanes {
    /// A work-item's team within its workgroup, and its lane.
    pub fn locate(self, b: &Builder) -> (Val<'_>, Val<'_>) {
        match self.spacing {
            1 => (b.item() / self.count, b.item() % self.count),
            teams => (b.item() % teams, b.item() / teams),
        }
    }

    /// Gives every lane the combination of all their values, in a fixed order. The whole
    /// workgroup must take part.
    pub fn combine<'b>(self, op: Op, mut value: Val<'b>) -> Val<'b> {
        let b = value.builder();
        let (mut spacing, end) = (self.spacing, self.spacing * self.count);
        while spacing < end.min(self.subgroup.unwrap_or(0) as usize) {
            value = value.binary(op, value.shuffle_xor(spacing));
            spacing *= 2;
        }
        while spacing < end {
            let radix = RADIX.min(end / spacing);
            let shared = b.passing_array(value.dtype(), b.workgroup());
            shared.store(b.item(), value);
            b.barrier();
            let first = b.item() - b.item() / spacing % radix * spacing;
            let other = |lane| shared.load(first + lane * spacing);
            value = (1..radix).fold(other(0), |total, lane| total.binary(op, other(lane)));
            b.barrier();
            spacing *= radix;
        }
        value
    }

    /// Gives each lane `start` plus the earlier lanes' values, and the sum of all their values.
    /// The team must be neighbours in a subgroup.
    pub fn running_sum<'b>(self, start: Val<'b>, value: Val<'b>) -> (Val<'b>, Val<'b>) {
        let item = value.builder().item();
        (0..self.count.ilog2()).fold((start, value), |(before, total), bit| {
            let other = total.shuffle_xor(1 << bit);
            ((item & 1 << bit).eq(0).select(before, before + other), total + other)
        })
    }
}

impl Member<'_> {
    /// Runs `body` in one lane of each team that has a task.
    pub fn once(self, body: impl FnOnce()) {
        self.task.builder().when(self.active & self.lane.eq(0), body);
    }
}
