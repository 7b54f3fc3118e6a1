//! Sorts long lines of 32-bit keys by merging, with every access to device memory coalesced.
//!
//! An entry is a key above its origin, in one `u64`, so no two are equal. A workgroup sorts a tile
//! in its own memory. Then each pass joins pairs of runs: one launch finds where each tile of the
//! result starts in the two runs, and the next merges those parts.

use wavegate_wave::Dtype;
use wavegate_wave::program::Op;

use super::scheduler::Scheduler;
use super::sort::{Keys, Ranked};
use super::team::Lanes;
use crate::ir::{Builder, Pointer, Val};
use crate::plan::BufferId;

pub const WORKGROUP: usize = 256;
/// The entries that a work-item holds.
const SHARE: usize = 8;
const TILE: usize = WORKGROUP * SHARE;
/// The places that a search tries at once.
const PROBES: usize = 32;

pub fn schedule(scheduler: &mut Scheduler, keys: &Keys, ranked: Ranked) {
    let sorter = Sorter { keys, ranked, length: keys.length() };
    let mut runs = sorter.room(scheduler, TILE);
    sorter.sort_tiles(scheduler, runs);
    let mut span = TILE;
    while let Some(from) = runs {
        runs = sorter.room(scheduler, 2 * span);
        let starts = sorter.find_starts(scheduler, from, span);
        sorter.merge_tiles(scheduler, (from, span), starts, runs);
        span *= 2;
    }
}

struct Sorter<'k> {
    keys: &'k Keys,
    ranked: Ranked,
    length: usize,
}

/// The two runs that a tile is merged from: where they lie in their line, and the tile's place.
struct Pair<'b> {
    line: Val<'b>,
    bounds: [Val<'b>; 3],
    tile_start: Val<'b>,
}

impl Sorter<'_> {
    fn tiles(&self) -> usize {
        self.keys.line_count() * self.length.div_ceil(TILE)
    }

    /// For runs of `span` entries, unless one is the whole line.
    fn room(&self, scheduler: &mut Scheduler, span: usize) -> Option<BufferId> {
        let entries = self.keys.line_count() * self.length;
        (span < self.length).then(|| scheduler.temporary(Dtype::U64, entries))
    }

    /// Short lines share a workgroup.
    fn sort_tiles(&self, scheduler: &mut Scheduler, to: Option<BufferId>) {
        let count = self.length.div_ceil(SHARE).next_power_of_two().clamp(2, WORKGROUP);
        let lanes = Lanes { count, spacing: 1, subgroup: None };
        scheduler.teams("sort tiles", (self.tiles(), TILE), lanes, |b, member| {
            let (line, tile) = member.task.divide(self.length.div_ceil(TILE));
            let (first, length) = (tile * TILE, b.size(self.length));
            let fetch = |at: usize| {
                let position = first + member.lane + at * count;
                let entry = self.keys.entry(line, position.min(length - 1));
                let packed = entry.key.cast(Dtype::U64) << 32 | entry.origin;
                position.lt(length).select(packed, last(b))
            };
            let (shared, own) = (Shared::new(b), sorted((0..SHARE).map(fetch).collect()));
            let rounds = (b.word(0), b.word(count.ilog2() as usize), 1);
            let own = b.fold(rounds, &own, |round, own| {
                shared.put(own);
                let (half, place) = (b.word(SHARE) << round, b.item() * SHARE);
                let start = place & !(half * 2 - 1);
                shared.merge([start, start + half, start + half * 2], place - start)
            });
            shared.put(&own);
            for at in 0..SHARE {
                let rank = first + member.lane + at * count;
                let entry =
                    shared.load((b.item() - member.lane) * SHARE + member.lane + at * count);
                b.when(member.active, || self.store(to, line, rank, entry));
            }
        });
    }

    fn pair<'b>(&self, tile: Val<'b>, span: usize) -> Pair<'b> {
        let (line, tile) = tile.divide(self.length.div_ceil(TILE));
        let [span, length] = [span, self.length].map(|size| tile.builder().size(size));
        let start = (tile * TILE) & !(span * 2 - 1);
        let bounds = [start, (start + span).min(length), (start + span * 2).min(length)];
        Pair { line, bounds, tile_start: tile * TILE }
    }

    /// For each tile, how many of the first run's entries come before it.
    fn find_starts(&self, scheduler: &mut Scheduler, runs: BufferId, span: usize) -> BufferId {
        let starts = scheduler.temporary(Dtype::U32, self.tiles());
        let lanes = Lanes { count: PROBES, spacing: 1, subgroup: scheduler.target.subgroup };
        scheduler.teams("find merges", (self.tiles(), PROBES), lanes, |b, member| {
            let Pair { line, bounds, tile_start } = self.pair(member.task, span);
            let (runs, base) = (b.buffer(runs, Dtype::U64), line * b.size(self.length));
            let cut = Cut { bounds, before: tile_start - bounds[0] };
            let steps = (b.word(0), b.size(span.ilog(PROBES) as usize + 1), 1);
            let found = b.fold(steps, &cut.range(), |_, range| {
                let stride = (range[1] - range[0]) / PROBES + 1;
                let probe = range[0] + (member.lane + 1) * stride - 1;
                let test = || vec![cut.takes(probe, |at| runs.load(base + at)).cast(Dtype::U32)];
                let is_taken = b.choose(probe.lt(range[1]), test, || vec![b.word(0)])[0];
                let least = range[0] + lanes.combine(Op::Add, is_taken) * stride;
                vec![least, range[1].min(least + stride - 1)]
            });
            member.once(|| b.buffer(starts, Dtype::U32).store(member.task, found[0]));
        });
        starts
    }

    fn merge_tiles(
        &self,
        scheduler: &mut Scheduler,
        (runs, span): (BufferId, usize),
        starts: BufferId,
        to: Option<BufferId>,
    ) {
        scheduler.launch("merge tiles", self.tiles(), |b| {
            let Pair { line, bounds: [start, middle, end], tile_start } =
                self.pair(b.group(), span);
            let (runs, base) = (b.buffer(runs, Dtype::U64), line * b.size(self.length));
            let (starts, left) = (b.buffer(starts, Dtype::U32), end - tile_start);
            let is_last = left.lt(TILE + 1);
            let [own, next] =
                [b.group(), b.group() + (!is_last).cast(Dtype::U32)].map(|at| starts.load(at));
            let firsts = is_last.select(middle - start, next) - own;
            let second = middle + (tile_start - start - own);
            let places = || (0..SHARE).map(|at| b.item() + at * WORKGROUP);
            let fetch = |place| {
                let place = Val::min(place, left - 1);
                runs.load(base + place.lt(firsts).select(start + own, second - firsts) + place)
            };
            let (shared, fetched) = (Shared::new(b), Vec::from_iter(places().map(fetch)));
            for (place, entry) in places().zip(fetched) {
                shared.store(place, place.lt(left).select(entry, last(b)));
            }
            b.barrier();
            shared.put(&shared.merge([b.word(0), firsts, b.word(TILE)], b.item() * SHARE));
            for place in places() {
                self.store(to, line, tile_start + place, shared.load(place));
            }
        });
    }

    fn store<'b>(&self, to: Option<BufferId>, line: Val<'b>, rank: Val<'b>, entry: Val<'b>) {
        let b = rank.builder();
        let Some(runs) = to else {
            let origin = entry.cast(Dtype::U32);
            let value = || self.keys.value_at(line, origin);
            return self.ranked.store(self.keys, (line, rank), origin, value);
        };
        let length = b.size(self.length);
        b.when(rank.lt(length), || b.buffer(runs, Dtype::U64).store(line * length + rank, entry));
    }
}

/// What comes after every entry.
fn last(b: &Builder) -> Val<'_> {
    !b.zero(Dtype::U64)
}

/// By Batcher's network.
fn sorted(mut entries: Vec<Val>) -> Vec<Val> {
    for run in (0..SHARE.ilog2()).map(|power| 1 << power) {
        for gap in (0..=usize::ilog2(run)).rev().map(|power| 1 << power) {
            let meets = |&low: &usize| {
                low / (2 * run) == (low + gap) / (2 * run) && (low / gap % 2 == 0) == (gap == run)
            };
            for low in (0..SHARE - gap).filter(meets) {
                let (a, b) = (entries[low], entries[low + gap]);
                let swaps = b.lt(a);
                (entries[low], entries[low + gap]) = (swaps.select(b, a), swaps.select(a, b));
            }
        }
    }
    entries
}

/// The place in two neighbouring runs that has so many of their entries `before` it.
struct Cut<'b> {
    bounds: [Val<'b>; 3],
    before: Val<'b>,
}

impl<'b> Cut<'b> {
    /// The least and the most of those that can be the first run's.
    fn range(&self) -> [Val<'b>; 2] {
        let [start, middle, end] = self.bounds;
        [self.before - self.before.min(end - middle), self.before.min(middle - start)]
    }

    /// Whether the first run's entry of this rank is among them.
    fn takes(&self, rank: Val<'b>, load: impl Fn(Val<'b>) -> Val<'b>) -> Val<'b> {
        !load(self.bounds[1] + self.before - 1 - rank).lt(load(self.bounds[0] + rank))
    }
}

/// A tile in workgroup memory, with a gap after each share to spread them over the banks.
#[derive(Clone, Copy)]
struct Shared<'b>(Pointer<'b>);

impl<'b> Shared<'b> {
    /// A merge loads, and ignores, up to a share beyond the end.
    fn new(b: &'b Builder) -> Self {
        Self(b.array(Dtype::U64, (WORKGROUP + 2) * (SHARE + 1)))
    }

    fn load(self, place: Val<'b>) -> Val<'b> {
        self.0.load(place + place / SHARE)
    }

    fn store(self, place: Val<'b>, entry: Val<'b>) {
        self.0.store(place + place / SHARE, entry);
    }

    /// Writes each work-item's share, and waits for all.
    fn put(self, own: &[Val<'b>]) {
        let b = own[0].builder();
        own.iter()
            .enumerate()
            .for_each(|(at, &entry)| self.0.store(b.item() * (SHARE + 1) + at, entry));
        b.barrier();
    }

    /// The share of two runs that has so many entries `before` it. Waits for all to have theirs.
    fn merge(self, bounds @ [start, middle, end]: [Val<'b>; 3], before: Val<'b>) -> Vec<Val<'b>> {
        let (b, cut) = (before.builder(), Cut { bounds, before });
        let halve = |range: &[Val<'b>]| {
            let probe = (range[0] + range[1]) / 2;
            let takes = cut.takes(probe, |at| self.load(at));
            vec![takes.select(probe + 1, range[0]), takes.select(range[1], probe)]
        };
        let taken = b.repeat(&cut.range(), |range| range[0].lt(range[1]), halve)[0];
        let head = |place: Val<'b>, end| place.lt(end).select(self.load(place), last(b));
        let mut places = [start + taken, middle + before - taken];
        let mut heads = [head(places[0], middle), head(places[1], end)];
        let mut next = || {
            let second = heads[1].lt(heads[0]);
            let (entry, place) =
                (second.select(heads[1], heads[0]), second.select(places[1], places[0]) + 1);
            let following = head(place, second.select(end, middle));
            places = [second.select(places[0], place), second.select(place, places[1])];
            heads = [second.select(heads[0], following), second.select(following, heads[1])];
            entry
        };
        let own = (0..SHARE).map(|_| next()).collect();
        b.barrier();
        own
    }
}
