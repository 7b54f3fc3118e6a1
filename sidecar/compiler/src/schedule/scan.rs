//! Running sums. Long lines are cut into pieces, whose totals are scanned in turn.

use wavegate_wave::Dtype;

use super::scheduler::Scheduler;
use crate::ir::{Builder, Val};
use crate::plan::{BufferId, Lines, Scan};

const SHORTEST_PIECE: usize = 32;

pub fn schedule(scheduler: &mut Scheduler, scan: &Scan) {
    let Scan { lines, source, sums } = *scan;
    let (dtype, count) = (scheduler.dtype(source), lines.outer * lines.inner);
    let length = (count * lines.length).div_ceil(scheduler.capacity()).max(SHORTEST_PIECE);
    let pieces = Lines { length: lines.length.div_ceil(length), ..lines };
    let tasks = count * pieces.length;
    let walk = Walk { scan, pieces, length, dtype };

    let before = (pieces.length > 1).then(|| {
        let (totals, running) =
            (scheduler.temporary(dtype, tasks), scheduler.temporary(dtype, tasks));
        scheduler.each("scan totals", (tasks, length), |b, task| {
            let total = walk.add_up(b, task, |_| b.zero(dtype), None);
            b.buffer(totals, dtype).store(task, total);
        });
        schedule(scheduler, &Scan { lines: pieces, source: totals, sums: running });
        running
    });
    scheduler.each("scan", (tasks, length), |b, task| {
        let start = |piece| {
            let Some(before) = before else { return b.zero(dtype) };
            let previous =
                || vec![b.buffer(before, dtype).load(task - b.stride(lines.inner as i64))];
            b.choose(Val::eq(piece, 0), || vec![b.zero(dtype)], previous)[0]
        };
        walk.add_up(b, task, start, Some(sums));
    });
}

struct Walk<'s> {
    scan: &'s Scan,
    pieces: Lines,
    /// Of each piece but the last.
    length: usize,
    dtype: Dtype,
}

impl Walk<'_> {
    /// Adds a piece's elements to `start(piece)`, and writes each sum on the way to `sums`.
    fn add_up<'b>(
        &self,
        b: &'b Builder,
        task: Val<'b>,
        start: impl FnOnce(Val<'b>) -> Val<'b>,
        sums: Option<BufferId>,
    ) -> Val<'b> {
        let (lines, Lines { outer, length, inner }) = (self.scan.lines, self.pieces);
        let [outer, piece, inner] = task.coordinates(&[outer, length, inner])[..] else {
            unreachable!("there is a coordinate for each axis")
        };
        let (whole, length, stride) =
            (b.size(lines.length), b.size(self.length), b.stride(lines.inner as i64));
        let (line, first) = (outer * whole * stride + inner, piece * length);
        b.fold((first, (first + length).min(whole), 1), &[start(piece)], |position, sum| {
            let at = line + position * stride;
            let sum = sum[0] + b.buffer(self.scan.source, self.dtype).load(at);
            if let Some(sums) = sums {
                b.buffer(sums, self.dtype).store(at, sum);
            }
            vec![sum]
        })[0]
    }
}
