//! Stable sorts and top-k, in which each element works out its own rank.
//!
//! Short runs are ranked by counting, and then merged in pairs by binary search, unless
//! [`merge_sort`] takes them. A top-k first
//! narrows a long line to `k` blocks: the best `k` elements lie in the blocks whose own best
//! elements are the best `k`.

use wavegate_wave::program::{Combine, Op};
use wavegate_wave::{Dtype, Scalar};

use super::merge_sort;
use super::scheduler::Scheduler;
use crate::ir::{Val, unsigned};
use crate::plan::{BufferId, Lines, Sort};

/// The elements in a block of a top-k.
const BLOCK: usize = 64;
/// The runs that merging starts from.
const FIRST_RUN: usize = 16;
/// Whole lines are ranked by counting if each work-item then makes no more comparisons than this.
const COUNTED: usize = 32;

pub fn schedule(scheduler: &mut Scheduler, step: &Sort) {
    let keys = Keys::new(step.source, scheduler.dtype(step.source), step.lines, step.descending);
    sort(scheduler, &keys, Ranked::of(step));
}

/// What is sorted.
#[derive(Clone, Copy)]
pub struct Keys {
    pub source: BufferId,
    pub dtype: Dtype,
    pub lines: Lines,
    pub descending: bool,
    /// The only parts of each line that take part.
    pub blocks: Option<Blocks>,
    /// Integers that are not below this, or are negative, all come last.
    pub bound: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct Blocks {
    /// Their numbers: `count` of `i64` for each line.
    pub chosen: BufferId,
    pub count: usize,
    pub width: usize,
    /// Whether the source holds only these blocks, one after another.
    pub packed: bool,
}

/// Where the first `keep` of each line go.
#[derive(Clone, Copy)]
pub struct Ranked {
    pub keep: usize,
    pub origins: BufferId,
    pub values: Option<BufferId>,
}

impl Ranked {
    pub fn of(step: &Sort) -> Self {
        Self { keep: step.keep, origins: step.origins, values: Some(step.values) }
    }

    /// Writes an element's origin and value at its line and rank, if it is kept.
    pub fn store<'b>(
        self,
        keys: &Keys,
        (line, rank): (Val<'b>, Val<'b>),
        origin: Val<'b>,
        value: impl FnOnce() -> Val<'b>,
    ) {
        let b = rank.builder();
        b.when(rank.lt(b.size(self.keep)), || {
            let at = element(Lines { length: self.keep, ..keys.lines }, line, rank);
            b.buffer(self.origins, Dtype::I64).store(at, origin.cast(Dtype::I64));
            if let Some(values) = self.values {
                b.buffer(values, keys.dtype).store(at, value());
            }
        });
    }
}

/// Whether narrowing a line to blocks of `width` saves work.
pub fn narrows(length: usize, keep: usize, width: usize) -> bool {
    4 * keep * width <= length
}

pub fn key_dtype(dtype: Dtype) -> Dtype {
    unsigned(dtype.bytes().max(4))
}

/// An unsigned integer that is less for an element that comes earlier.
pub fn key(element: Val, descending: bool) -> Val {
    let (b, dtype) = (element.builder(), key_dtype(element.dtype()));
    let sign = b.constant(Scalar::from_bits(dtype, 1 << (8 * dtype.bytes() - 1)));
    let ascending = if element.dtype().is_float() {
        let number = element.cast(element.dtype().widened());
        let bits = number.bitcast(dtype);
        // Both zeros become `sign`.
        let ordered = bits.lt(sign).select(bits + sign, b.zero(dtype) - bits);
        number.eq(number).select(ordered, !b.zero(dtype))
    } else if element.dtype().is_signed_integer() {
        element.cast(dtype) ^ sign
    } else {
        element.cast(dtype)
    };
    if descending { !ascending } else { ascending }
}

pub fn sort(scheduler: &mut Scheduler, keys: &Keys, ranked: Ranked) {
    if !narrows(keys.lines.length, ranked.keep, BLOCK) {
        return rank(scheduler, keys, ranked);
    }
    let best = best_of_blocks(scheduler, keys);
    let chosen = choose_blocks(scheduler, &best, ranked.keep);
    let blocks = Blocks { chosen, count: ranked.keep, width: BLOCK, packed: false };
    rank(scheduler, &Keys { blocks: Some(blocks), ..*keys }, ranked);
}

/// The numbers of the `keep` best blocks of each line, given each block's least key.
pub fn choose_blocks(scheduler: &mut Scheduler, best: &Keys, keep: usize) -> BufferId {
    let origins = scheduler.temporary(Dtype::I64, best.line_count() * keep);
    sort(scheduler, best, Ranked { keep, origins, values: None });
    origins
}

fn best_of_blocks(scheduler: &mut Scheduler, keys: &Keys) -> Keys {
    let best = keys.of_blocks(scheduler, BLOCK);
    let tasks = keys.line_count() * best.lines.length;
    let lanes = scheduler.lanes(tasks, BLOCK, true);
    scheduler.teams("best of blocks", (tasks, BLOCK), lanes, |b, member| {
        let (line, block) = member.task.divide(best.lines.length);
        let end = (block * BLOCK + BLOCK).min(b.size(keys.lines.length));
        let worst = b.constant(Combine::Min.identity(best.dtype));
        let own = b.fold((block * BLOCK + member.lane, end, lanes.count), &[worst], |at, least| {
            vec![least[0].min(keys.entry(line, at).key)]
        });
        let least = lanes.combine(Op::Min, own[0]);
        member.once(|| b.buffer(best.source, best.dtype).store(member.task, least));
    });
    best
}

/// A line as sorted runs. Each holds the positions of its first `kept` elements.
#[derive(Clone, Copy)]
struct Runs {
    buffer: BufferId,
    /// The positions that each run but the last covers.
    span: usize,
    kept: usize,
    /// The slots of a line.
    slots: usize,
}

/// Where ranked elements go.
#[derive(Clone, Copy)]
enum Output {
    Runs(Runs),
    Whole(Ranked),
}

/// Sorts all that take part.
pub fn rank(scheduler: &mut Scheduler, keys: &Keys, ranked: Ranked) {
    let (lines, length) = (keys.line_count(), keys.length());
    let output = |scheduler: &mut Scheduler, span: usize| {
        if span >= length {
            return Output::Whole(ranked);
        }
        let kept = span.min(ranked.keep);
        let slots = length / span * kept + kept.min(length % span);
        let buffer = scheduler.temporary(scheduler.index, lines * slots);
        Output::Runs(Runs { buffer, span, kept, slots })
    };
    let lanes = scheduler.lanes(lines * length, length, true);
    let comparisons = (lines * length).saturating_mul(length);
    let whole =
        length <= COUNTED * lanes.count && comparisons <= 4 * COUNTED * scheduler.capacity();
    let is_narrow = key_dtype(keys.dtype) == Dtype::U32 || keys.bound.is_some();
    if !whole
        && is_narrow
        && length > FIRST_RUN
        && scheduler.index == Dtype::U32
        && scheduler.workgroup() == merge_sort::WORKGROUP
        && keys.blocks.is_none_or(|blocks| !blocks.packed)
    {
        return merge_sort::schedule(scheduler, keys, ranked);
    }
    let span = if whole { length } else { FIRST_RUN };
    let mut latest = output(scheduler, span);
    count(scheduler, keys, span, latest);
    while let Output::Runs(runs) = latest {
        latest = output(scheduler, 2 * runs.span);
        merge(scheduler, keys, runs, latest);
    }
}

fn count(scheduler: &mut Scheduler, keys: &Keys, span: usize, output: Output) {
    let tasks = keys.line_count() * keys.length();
    let lanes = scheduler.lanes(tasks, span, true);
    scheduler.teams("sort runs", (tasks, 8 * span), lanes, |b, member| {
        let (line, position) = member.task.divide(keys.length());
        let (run, within) = position.divide(span);
        let (own, first) = (keys.entry(line, position), position - within);
        let end = (first + b.size(span)).min(b.size(keys.length()));
        let earlier = b.fold((first + member.lane, end, lanes.count), &[b.word(0)], |at, sum| {
            vec![sum[0] + keys.entry(line, at).precedes(&own).cast(Dtype::U32)]
        });
        let rank = lanes.combine(Op::Add, earlier[0]).cast(b.index_dtype());
        member.once(|| output.store(keys, &own, run, rank));
    });
}

fn merge(scheduler: &mut Scheduler, keys: &Keys, runs: Runs, output: Output) {
    let cost = 16 * (runs.kept.ilog2() as usize + 1);
    scheduler.each("merge runs", (keys.line_count() * runs.slots, cost), |b, task| {
        let (line, slot) = task.divide(runs.slots);
        let (run, rank) = slot.divide(runs.kept);
        let positions = b.buffer(runs.buffer, b.index_dtype());
        let entry = |slot| keys.entry(line, positions.load(task + slot));
        let own = entry(b.zero(b.index_dtype()));
        let (kept, slots) = (b.size(runs.kept), b.size(runs.slots));
        let first = ((run ^ 1) * kept).min(slots);
        let found = b.repeat(
            &[first, (first + kept).min(slots)],
            |range| range[0].lt(range[1]),
            |range| {
                let middle = (range[0] + range[1]) >> 1;
                let precedes = entry(middle - slot).precedes(&own);
                vec![precedes.select(middle + 1, range[0]), precedes.select(range[1], middle)]
            },
        );
        output.store(keys, &own, run >> 1, rank + found[0] - first);
    });
}

impl Output {
    fn store<'b>(self, keys: &Keys, entry: &Entry<'b>, run: Val<'b>, rank: Val<'b>) {
        let b = rank.builder();
        match self {
            Self::Runs(Runs { buffer, kept, slots, .. }) => {
                let kept = b.size(kept);
                let at = entry.line * b.size(slots) + run * kept + rank;
                b.when(rank.lt(kept), || b.buffer(buffer, rank.dtype()).store(at, entry.position));
            }
            Self::Whole(ranked) => {
                ranked.store(keys, (entry.line, rank), entry.origin, || entry.value);
            }
        }
    }
}

pub struct Entry<'b> {
    line: Val<'b>,
    /// Among those that take part.
    position: Val<'b>,
    /// In the whole line.
    pub origin: Val<'b>,
    value: Val<'b>,
    pub key: Val<'b>,
}

impl<'b> Entry<'b> {
    fn precedes(&self, other: &Self) -> Val<'b> {
        self.key.lt(other.key) | self.key.eq(other.key) & self.origin.lt(other.origin)
    }
}

impl Keys {
    pub fn new(source: BufferId, dtype: Dtype, lines: Lines, descending: bool) -> Self {
        Self { source, dtype, lines, descending, blocks: None, bound: None }
    }

    /// Room for the least key of each block of `width`.
    pub fn of_blocks(&self, scheduler: &mut Scheduler, width: usize) -> Self {
        let (outer, length) = (self.line_count(), self.lines.length.div_ceil(width));
        let dtype = key_dtype(self.dtype);
        let source = scheduler.temporary(dtype, outer * length);
        Self::new(source, dtype, Lines { outer, length, inner: 1 }, false)
    }

    pub fn line_count(&self) -> usize {
        self.lines.outer * self.lines.inner
    }

    /// How many take part in each line.
    pub fn length(&self) -> usize {
        self.blocks.map_or(self.lines.length, |blocks| blocks.count * blocks.width)
    }

    pub fn value_at<'b>(&self, line: Val<'b>, origin: Val<'b>) -> Val<'b> {
        line.builder().buffer(self.source, self.dtype).load(element(self.lines, line, origin))
    }

    pub fn entry<'b>(&self, line: Val<'b>, position: Val<'b>) -> Entry<'b> {
        let b = line.builder();
        let source = b.buffer(self.source, self.dtype);
        let Some(Blocks { chosen, count, width, packed }) = self.blocks else {
            let value = self.value_at(line, position);
            let key = match self.bound {
                Some(bound) => value.cast(Dtype::U64).min(b.size(bound)).cast(b.index_dtype()),
                None => key(value, self.descending),
            };
            return Entry { line, position, origin: position, value, key };
        };
        let first = line * b.size(count);
        let block = b.buffer(chosen, Dtype::I64).load(first + position / width);
        let origin = block.cast(line.dtype()) * width + position % width;
        // The last block may reach past the end. What lies there comes after everything.
        let real = origin.lt(b.size(self.lines.length));
        let value = source.load(match packed {
            true => first * width + position,
            false => element(self.lines, line, real.select(origin, 0)),
        });
        let key = key(value, self.descending);
        Entry { line, position, origin, value, key: real.select(key, !b.zero(key.dtype())) }
    }
}

fn element<'b>(lines: Lines, line: Val<'b>, position: Val<'b>) -> Val<'b> {
    let b = line.builder();
    let (outer, inner) = line.divide(lines.inner);
    (outer * b.size(lines.length) + position) * b.stride(lines.inner as i64) + inner
}
