//! Running sums. Long lines are cut into pieces, whose totals are scanned in turn.

use wavegate_wave::Dtype;
use wavegate_wave::program::Op;

use super::scheduler::Scheduler;
use super::team::{Lanes, Member};
use crate::ir::{VECTOR_BYTES, Val};
use crate::plan::{BufferId, Lines, Scan};

const SHORTEST_PIECE: usize = 32;
/// The loads that each lane of a team makes before it needs the first.
const LOADS_AT_ONCE: usize = 4;

pub fn schedule(scheduler: &mut Scheduler, scan: &Scan) {
    let Scan { lines, source, sums } = *scan;
    let (dtype, count) = (scheduler.dtype(source), lines.outer * lines.inner);
    let walk = Walk::new(scheduler, scan);
    let (tasks, cost) = (count * walk.pieces.length, walk.length);

    let before = (walk.pieces.length > 1).then(|| {
        let (totals, running) =
            (scheduler.temporary(dtype, tasks), scheduler.temporary(dtype, tasks));
        scheduler.teams("scan totals", (tasks, cost), walk.lanes, |b, member| {
            let total = walk.add_up(member, |_| b.zero(dtype), None);
            member.once(|| b.buffer(totals, dtype).store(member.task, total));
        });
        schedule(scheduler, &Scan { lines: walk.pieces, source: totals, sums: running });
        running
    });
    scheduler.teams("scan", (tasks, cost), walk.lanes, |b, member| {
        let start = |piece| {
            let Some(before) = before else { return b.zero(dtype) };
            let previous =
                || vec![b.buffer(before, dtype).load(member.task - b.stride(lines.inner as i64))];
            b.choose(Val::eq(piece, 0), || vec![b.zero(dtype)], previous)[0]
        };
        walk.add_up(member, start, Some(sums));
    });
}

struct Walk<'s> {
    scan: &'s Scan,
    pieces: Lines,
    /// Of each piece but the last.
    length: usize,
    dtype: Dtype,
    /// A subgroup, where neighbours in a line are neighbours in memory, or else one.
    lanes: Lanes,
    /// In each turn, a lane loads so many vectors of so many elements.
    loads: usize,
    width: usize,
}

impl<'s> Walk<'s> {
    fn new(scheduler: &Scheduler, scan: &'s Scan) -> Self {
        let (lines, dtype) = (scan.lines, scheduler.dtype(scan.source));
        let subgroup = scheduler.target.subgroup.filter(|_| {
            scheduler.workgroup() > 1 && lines.inner == 1 && lines.length > SHORTEST_PIECE
        });
        let lanes = Lanes { count: subgroup.unwrap_or(1) as usize, spacing: 1, subgroup };
        let loads = if scheduler.workgroup() > 1 { LOADS_AT_ONCE } else { 1 };
        let vector = (VECTOR_BYTES / dtype.bytes()).min(4);
        let width =
            if subgroup.is_some() && lines.length.is_multiple_of(vector) { vector } else { 1 };
        let (count, teams) = (lines.outer * lines.inner, scheduler.capacity() / lanes.count);
        // Cutting lines costs another pass, which a device that is half full does not earn back.
        let cuts = if subgroup.is_some() && count >= teams / 2 { 1 } else { teams.div_ceil(count) };
        let turn = lanes.count * loads * width;
        let length = lines.length.div_ceil(cuts).max(SHORTEST_PIECE.max(2 * turn));
        let length = length.next_multiple_of(turn);
        let pieces = Lines { length: lines.length.div_ceil(length), ..lines };
        Self { scan, pieces, length, dtype, lanes, loads, width }
    }

    /// Adds a piece's elements to `start(piece)`, and writes each sum on the way to `sums`.
    fn add_up<'b>(
        &self,
        Member { task, lane, active, lanes }: Member<'b>,
        start: impl FnOnce(Val<'b>) -> Val<'b>,
        sums: Option<BufferId>,
    ) -> Val<'b> {
        let (b, width) = (task.builder(), self.width);
        let (lines, Lines { outer, length, inner }) = (self.scan.lines, self.pieces);
        let [outer, piece, inner] = task.coordinates(&[outer, length, inner])[..] else {
            unreachable!("there is a coordinate for each axis")
        };
        let (whole, length, stride) =
            (b.size(lines.length), b.size(self.length), b.stride(lines.inner as i64));
        let (line, first) = (outer * whole * stride + inner, piece * length);
        let (source, end) = (b.buffer(self.scan.source, self.dtype), (first + length).min(whole));
        let turns = (first, end, lanes.count * self.loads * width);
        b.fold(turns, &[start(piece)], |position, carried| {
            let load = |number: usize| {
                let own = position + (lane + number * lanes.count) * width;
                let at = line + own.min(end - width) * stride;
                (own.lt(end), at, source.load_vector(at, width))
            };
            let loaded: Vec<_> = (0..self.loads).map(load).collect();
            let add = |carried: Val<'b>, (is_real, at, mut own): (Val<'b>, _, Vec<Val<'b>>)| {
                (1..width).for_each(|next| own[next] = own[next - 1] + own[next]);
                let share = is_real.select(own[width - 1], b.zero(self.dtype));
                let Some(sums) = sums else { return carried + lanes.combine(Op::Add, share) };
                let (before, total) = lanes.running_sum(carried, share);
                own.iter_mut().for_each(|sum| *sum = before + *sum);
                b.when(is_real & active, || b.buffer(sums, self.dtype).store_vector(at, &own));
                carried + total
            };
            vec![loaded.into_iter().fold(carried[0], add)]
        })[0]
    }
}
