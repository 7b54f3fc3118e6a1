//! Kernels for loop nests: maps, and rows that reduce.

use std::ops::Range;

use smallvec::smallvec;
use wavegate_wave::program::Combine;
use wavegate_wave::{Dtype, Scalar};

use super::Tier;
use super::scheduler::Scheduler;
use super::spread::Spread;
use super::steps::NARROW_ELEMENTS;
use super::team::Member;
use super::terms::{Point, Terms};
use crate::fuse::axes::indices_mut;
use crate::fuse::renumber;
use crate::ir::{Builder, VECTOR_BYTES, Val};
use crate::plan::{Access, BufferId, Index, Nest, Stage, Store, Term, TermId, TermKind};

/// A smaller nest gains more from extra work-items than from vector loads.
const VECTOR_POINTS: usize = 1024;
/// The most points that a work-item takes at once.
const WIDEST: usize = 8;
/// From this length on, a map's last few points get their own launch, so that the rest are vectors.
const LONG_MAP: usize = 1 << 20;
/// Bounds the code of one kernel: terms, times the points that a work-item takes at once.
pub const VECTOR_TERMS: usize = 512;
/// If lanes took more of a row that is read several times, the rows at work would not stay cached.
const CACHED_POINTS: usize = 16;
/// A lane's loop is not cut shorter than this to fill a GPU.
const SHORT_LOOP: usize = 16;
/// A GPU's compiler starts no load of a later turn early, so a long loop takes so many in each.
const STEPS_AT_ONCE: usize = 4;
/// A longer loop is always cut, which also bounds a sum's rounding error.
const LONG_LOOP: usize = 4096;
/// A turn of a ready-built program takes microseconds, and nothing interrupts a workgroup.
const LONG_PROGRAM_LOOP: usize = 256;

pub fn schedule(scheduler: &mut Scheduler, nest: &Nest) {
    let width = width(scheduler, nest);
    if !nest.columns.is_empty() {
        return reduce(scheduler, nest, width);
    }
    if scheduler.tier == Tier::Generated
        && let [points @ (LONG_MAP..)] = nest.rows[..]
        && !points.is_multiple_of(WIDEST)
    {
        let whole = points - points % WIDEST;
        schedule(scheduler, &part(nest, 0..whole));
        return schedule(scheduler, &part(nest, whole..points));
    }
    if let Some(spread) = Spread::new(scheduler, nest, width) {
        return spread.launch(scheduler);
    }
    scheduler.each("map", (nest.row_count() / width, nest.terms.len() * width), |b, task| {
        let terms = Terms::new(b, nest);
        let mut point = terms.point((task * width).coordinates(&nest.rows), width);
        terms.store(&mut point, &nest.stores.iter().collect::<Vec<_>>());
    });
}

/// Some of the points of a nest with one axis.
fn part(nest: &Nest, points: Range<usize>) -> Nest {
    let mut part = Nest { rows: smallvec![points.len()], ..nest.clone() };
    indices_mut(&mut part).for_each(|index| index.offset += index.strides[0] * points.start as i64);
    part
}

/// How many neighbouring points a work-item takes at once.
fn width(scheduler: &Scheduler, nest: &Nest) -> usize {
    let axes = nest.axes();
    let stores = nest.stores.iter().map(|store| &store.to);
    let dense = nest.loads().chain(stores).filter(|to| to.index.strides.last() == Some(&1));
    let Some(bytes) = dense.map(|to| scheduler.dtype(to.buffer).bytes()).max() else { return 1 };
    if scheduler.tier == Tier::ReadyBuilt || axes.iter().product::<usize>() < VECTOR_POINTS {
        return 1;
    }
    let fits = |&width: &usize| {
        width * bytes <= VECTOR_BYTES
            && width * nest.terms.len() <= VECTOR_TERMS
            && axes[axes.len() - 1].is_multiple_of(width)
    };
    [WIDEST, 4, 2].into_iter().find(fits).unwrap_or(1)
}

fn reduce(scheduler: &mut Scheduler, nest: &Nest, width: usize) {
    let mut passes = Passes::new(nest, width);
    let (rows, steps) = (nest.row_count(), nest.column_count() / width);
    let mut lanes = scheduler.lanes(rows, steps, is_contiguous(nest));
    if passes.count > 1 && lanes.spacing == 1 {
        let to_cache = (nest.column_count() / CACHED_POINTS).next_power_of_two();
        lanes.count = lanes.count.max(to_cache.min(scheduler.workgroup()));
    }
    let cost = |steps: usize| steps * width * nest.terms.len();
    let turns = steps.div_ceil(lanes.count);
    let shortest = if scheduler.is_serial() { LONG_LOOP } else { SHORT_LOOP };
    let to_fill = (scheduler.capacity() / (rows * lanes.count)).min(turns / shortest);
    let longest = if scheduler.tier == Tier::ReadyBuilt { LONG_PROGRAM_LOOP } else { LONG_LOOP };
    let slices = to_fill.max(turns.div_ceil(longest));
    let waits_for_loads = scheduler.workgroup() > 1
        && nest.columns.len() == 1
        && turns >= 2 * STEPS_AT_ONCE
        && (width < STEPS_AT_ONCE || rows * lanes.count < scheduler.capacity());
    if waits_for_loads && cost(STEPS_AT_ONCE) <= VECTOR_TERMS {
        passes.steps = STEPS_AT_ONCE;
    }
    if slices == 1 || passes.count != 1 {
        return scheduler.teams("reduce", (rows, cost(steps)), lanes, |b, member| {
            passes.whole_row(b, member);
        });
    }
    let slice = turns.div_ceil(slices) * lanes.count;
    let slices = steps.div_ceil(slice);
    let tasks = rows * slices;
    let results = tasks * passes.reductions(0).count();
    if results > NARROW_ELEMENTS / size_of::<u64>() {
        scheduler.index = Dtype::U64;
    }
    let buffer = scheduler.temporary(Dtype::U64, results);
    let partials = Partials { buffer, rows, slices };
    scheduler.teams("partial reduce", (tasks, cost(slice)), lanes, |b, member| {
        passes.slice(b, member, slice * width, &partials);
    });
    let rest = passes.after(&partials);
    if !rest.stores.is_empty() {
        reduce(scheduler, &rest, 1);
    }
}

/// Whether most loads move less from column to column than from row to row.
fn is_contiguous(nest: &Nest) -> bool {
    let vote = |load: &Access| {
        let (rows, columns) = load.index.strides.split_at(nest.rows.len());
        match (rows.last().map_or(0, |stride| stride.abs()), columns[columns.len() - 1].abs()) {
            (0, _) | (_, 0) => 0,
            (row, column) => (row - column).signum(),
        }
    };
    nest.loads().map(vote).sum::<i64>() >= 0
}

/// The result of each reduction over each slice of each row.
struct Partials {
    /// Has eight bytes for each result, whatever its dtype.
    buffer: BufferId,
    rows: usize,
    slices: usize,
}

impl Partials {
    /// Where the results of the `number`th reduction start, in elements.
    fn start(&self, number: usize, dtype: Dtype) -> usize {
        number * self.rows * self.slices * (size_of::<u64>() / dtype.bytes())
    }
}

/// A nest as passes over its columns. Each computes the reductions whose inputs are known.
struct Passes<'n> {
    nest: &'n Nest,
    stages: Vec<Stage>,
    width: usize,
    count: usize,
    /// That a lane takes in each turn.
    steps: usize,
}

impl<'n> Passes<'n> {
    fn new(nest: &'n Nest, width: usize) -> Self {
        let stages = nest.stages();
        let stored = nest.stores.iter().filter(|store| nest.follows_columns(&store.to.index));
        let stored = stored.map(|store| stages[store.value.0].reductions + 1);
        let count = stages.iter().map(|stage| stage.reductions).chain(stored).max().unwrap_or(0);
        Self { nest, stages, width, count, steps: 1 }
    }

    /// Each reduction of a pass: its term, its operation and its source.
    fn reductions(&self, pass: usize) -> impl Iterator<Item = (TermId, Combine, TermId)> {
        let terms = self.nest.terms.iter().zip(&self.stages).enumerate();
        terms.filter_map(move |(position, (term, stage))| match term.kind {
            TermKind::Reduce(combine, source) if stage.reductions == pass + 1 => {
                Some((TermId(position), combine, source))
            }
            _ => None,
        })
    }

    fn row_stores(&self) -> impl Iterator<Item = &'n Store> {
        self.nest.stores.iter().filter(|store| !self.nest.follows_columns(&store.to.index))
    }

    fn row<'b>(&self, terms: &Terms<'b, 'n>, row: Val<'b>) -> Point<'b> {
        let mut coordinates = row.coordinates(&self.nest.rows);
        coordinates.extend(self.nest.columns.iter().map(|_| row.builder().zero(row.dtype())));
        terms.point(coordinates, 1)
    }

    fn whole_row<'b>(&self, b: &'b Builder, member: Member<'b>) {
        let terms = Terms::new(b, self.nest);
        let mut row = self.row(&terms, member.task);
        let columns = (b.zero(b.index_dtype()), b.size(self.nest.column_count()));
        for pass in 0..self.count {
            self.pass(&terms, member, &mut row, pass, columns);
        }
        let stores: Vec<_> = self.row_stores().collect();
        terms.compute(&mut row, stores.iter().map(|store| store.value));
        let is_loaded = |store: &&Store| self.nest.loads().any(|load| *load == store.to);
        if member.lanes.count > 1 && stores.iter().any(is_loaded) {
            b.barrier();
        }
        member.once(|| terms.store(&mut row, &stores));
    }

    /// The only pass, over `columns` of a row.
    fn slice<'b>(&self, b: &'b Builder, member: Member<'b>, columns: usize, partials: &Partials) {
        let terms = Terms::new(b, self.nest);
        // Neighbouring teams take neighbouring elements.
        let (row, slice) = match is_contiguous(self.nest) {
            true => member.task.divide(partials.slices),
            false => {
                let (slice, row) = member.task.divide(partials.rows);
                (row, slice)
            }
        };
        let (mut point, columns) = (self.row(&terms, row), b.size(columns));
        let first = slice * columns;
        let end = (first + columns).min(b.size(self.nest.column_count()));
        self.pass(&terms, member, &mut point, 0, (first, end));
        member.once(|| {
            let own = row * b.size(partials.slices) + slice;
            for (number, (term, ..)) in self.reductions(0).enumerate() {
                let value = point.value(term, 0);
                let start = b.stride(partials.start(number, value.dtype()) as i64);
                b.buffer(partials.buffer, value.dtype()).store(start + own, value);
            }
        });
    }

    /// Runs a pass over a range of columns, and adds its reductions to what `row` knows.
    fn pass<'b>(
        &self,
        terms: &Terms<'b, 'n>,
        member: Member<'b>,
        row: &mut Point<'b>,
        pass: usize,
        (first, end): (Val<'b>, Val<'b>),
    ) {
        let (b, nest, width) = (first.builder(), self.nest, self.width);
        let is_fixed = |&term: &TermId| {
            let Stage { reductions, varies } = self.stages[term.0];
            reductions <= pass && !varies
        };
        terms.compute(row, (0..nest.terms.len()).map(TermId).filter(is_fixed));
        let is_due = |store: &&Store| {
            nest.follows_columns(&store.to.index) && self.stages[store.value.0].reductions == pass
        };
        let stores: Vec<_> = nest.stores.iter().filter(is_due).collect();
        let reductions: Vec<_> = self.reductions(pass).collect();
        let identity = |&(term, combine, _): &(TermId, Combine, TermId)| {
            b.constant(combine.identity(nest.terms[term.0].dtype))
        };
        let identities: Vec<_> = reductions.iter().map(identity).collect();
        let (first, end) = (first + member.lane * width, member.active.select(end, 0));
        let start = |columns: Vec<Val<'b>>| {
            let mut point = Point { width, ..row.clone() };
            point.coordinates.splice(nest.rows.len().., columns);
            let sources = reductions.iter().map(|&(.., source)| source);
            terms.start(&mut point, sources.chain(stores.iter().map(|store| store.value)));
            point
        };
        let add = |totals: Vec<Val<'b>>, (is_real, mut point): (Val<'b>, Point<'b>)| {
            terms.compute(&mut point, reductions.iter().map(|&(.., source)| source));
            b.when(is_real, || terms.store(&mut point, &stores));
            let add = |(&(_, combine, source), total): (&(_, Combine, _), Val<'b>)| {
                let values = (0..width).map(|at| point.value(source, at));
                let step = values.reduce(|sum, value| sum.binary(combine.op(), value));
                is_real.select(total.binary(combine.op(), step.expect("there is a point")), total)
            };
            reductions.iter().zip(totals).map(add).collect::<Vec<_>>()
        };
        let stride = member.lanes.count * width;
        let totals = b.fold((first, end, stride * self.steps), &identities, |at, totals| {
            let points = (0..self.steps).map(|step| {
                let own = at + step * stride;
                let is_real = if step == 0 { b.flag(true) } else { own.lt(end) };
                (is_real, start(is_real.select(own, at).coordinates(&nest.columns)))
            });
            Vec::from_iter(points).into_iter().fold(totals.to_vec(), add)
        });
        for ((term, combine, _), total) in reductions.into_iter().zip(totals) {
            row.values[term.0] = vec![member.lanes.combine(combine.op(), total)];
        }
    }

    /// The nest that combines partial results, and makes the stores that are once in a row.
    fn after(&self, partials: &Partials) -> Nest {
        let rows = &self.nest.rows;
        let over_slices = |index: &mut Index| {
            index.strides.truncate(rows.len());
            index.strides.push(0);
        };
        let mut terms = self.nest.terms.clone();
        for (term, stage) in terms.iter_mut().zip(&self.stages) {
            if stage.varies {
                term.kind = TermKind::Constant(Scalar::from_bits(term.dtype, 0));
            }
        }
        let stores = self.row_stores().cloned().collect();
        let mut rest =
            Nest { rows: rows.clone(), columns: smallvec![partials.slices], terms, stores };
        indices_mut(&mut rest).for_each(over_slices);
        let load = |(number, (term, ..)): (usize, (TermId, Combine, TermId))| {
            let dtype = self.nest.terms[term.0].dtype;
            let index = Index::dense(&rest.axes(), partials.start(number, dtype));
            Term { kind: TermKind::Load(Access { buffer: partials.buffer, index }), dtype }
        };
        let loads = self.reductions(0).enumerate().map(load).collect::<Vec<_>>();
        let added = loads.len();
        prepend(&mut rest, loads);
        for (number, (term, combine, _)) in self.reductions(0).enumerate() {
            rest.terms[added + term.0].kind = TermKind::Reduce(combine, TermId(number));
        }
        rest
    }
}

/// Puts terms before a nest's own.
pub fn prepend(nest: &mut Nest, terms: Vec<Term>) {
    let moved: Vec<_> = (terms.len()..).take(nest.terms.len()).map(TermId).collect();
    nest.terms.iter_mut().for_each(|term| renumber(&mut term.kind, &moved));
    nest.stores.iter_mut().for_each(|store| store.value = moved[store.value.0]);
    nest.terms.splice(..0, terms);
}
