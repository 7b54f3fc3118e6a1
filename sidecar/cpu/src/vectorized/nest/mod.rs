//! Runs a nest a tile at a time. Each term is one SIMD loop over the tile, which is large enough
//! to hide the choice of loop and small enough to stay in the cache.

mod code;
mod machine;
mod moves;
mod narrow;
mod registers;
mod rewrite;
mod softmax;
mod walk;

use std::ops::Range;

use wavegate_compiler::plan::{Index, Nest};

use self::code::{Action, Code, Instruction, Pass};
use self::machine::{Machine, Tile};
pub use self::walk::{Points, Walk};
use super::Buffers;
use crate::ahead::Region;
use crate::folds::Grid;
use crate::lines::top::Top;
use crate::run::{Outcome, TASK_NS, piece, split};
use crate::span::Span;

/// The most points in a tile, and a quarter of that for a nest with few terms.
const TILE: usize = 1024;
const FEW_TERMS: usize = 3;
/// With fewer groups of rows than this, long rows are cut into parts to make up the number.
const ENOUGH_TASKS: usize = 64;
/// A tile has a whole row up to this long if it is passed over again, so that nothing is redone.
const KEPT_ROW: usize = 8192;
/// With up to so many rows, a tile that goes by column has several columns.
const FEW_ROWS: usize = 128;
const INSTRUCTION_NS: f64 = 12.0;
const SHORT_LOOP_NS: f64 = 5.0;
const START_NS: f64 = 60.0;

/// The most rows and columns in a tile. It has one row or whole rows, or the same of columns.
type Tiling = Grid;

impl Tiling {
    fn points(self) -> usize {
        self.rows * self.columns
    }

    fn of(nest: &Nest) -> Self {
        let tile = if nest.terms.len() <= FEW_TERMS { 4 * TILE } else { TILE };
        let (rows, columns) = (nest.row_count(), nest.column_count());
        let cost_ns = |by_column: bool| {
            let stores = nest.stores.iter().map(|store| &store.to.index);
            let indices = nest.terms.iter().filter_map(|term| term.kind.index()).chain(stores);
            // What is the same in every row is loaded once, if tiles have whole rows.
            let is_kept = |index: &Index| {
                !by_column
                    && columns <= tile
                    && rows > 1
                    && index.strides[..nest.rows.len()].iter().all(|&it| it == 0)
            };
            let moving = indices.filter(|index| nest.follows_columns(index) && !is_kept(index));
            let moves: f64 =
                moving.map(|index| walk_points(nest, index, by_column).cost_ns()).sum();
            let overhead = match by_column {
                true if rows <= FEW_ROWS => 2.0 * SHORT_LOOP_NS / rows as f64,
                true => nest.terms.len() as f64 * INSTRUCTION_NS / rows as f64,
                false => SHORT_LOOP_NS / columns as f64,
            };
            moves + overhead
        };
        let is_passed_again = nest.stages().iter().any(|it| it.varies && it.reductions > 0);
        if columns == 1 || cost_ns(true) < cost_ns(false) {
            // Smaller tiles leave more of them to share out, where each has many columns to go
            // and they cannot be cut into parts.
            let most = if columns >= TILE && is_passed_again { TILE / 4 } else { tile };
            let columns = if rows <= FEW_ROWS { columns.min(TILE / rows) } else { 1 };
            return Self { rows: rows.min(most), columns, by_column: true };
        }
        let most = if is_passed_again && columns <= KEPT_ROW { KEPT_ROW } else { tile };
        Self { rows: (tile / columns).clamp(1, rows), columns: columns.min(most), by_column: false }
    }
}

/// An index over a nest's points, a row after another or else a column after another.
fn walk_points(nest: &Nest, index: &Index, by_column: bool) -> Walk {
    let mut axes: Vec<_> = nest.axes().into_iter().zip(index.strides.iter().copied()).collect();
    if by_column {
        axes.rotate_left(nest.rows.len());
    }
    Walk::new(index.offset, axes.into_iter())
}

pub struct TiledNest {
    code: Code,
    rows: usize,
    columns: usize,
    tiling: Tiling,
    /// A guess at the time on one core.
    pub cost_ns: f64,
}

impl TiledNest {
    pub fn new(nest: &Nest) -> Self {
        Self::as_it_is(&rewrite::rewritten(nest))
    }

    pub fn as_it_is(nest: &Nest) -> Self {
        let (rows, columns, tiling) = (nest.row_count(), nest.column_count(), Tiling::of(nest));
        let code = code::compile(nest, tiling);
        let cost = |list: &[Instruction], elements: usize, per_tile: usize| {
            let each: f64 =
                list.iter().map(|step| step.cost_ns + INSTRUCTION_NS / per_tile as f64).sum();
            each * elements as f64
        };
        let pass = |pass: &Pass| {
            cost(&pass.before, rows, tiling.rows)
                + cost(&pass.tile, rows * columns, tiling.points())
        };
        let cost_ns = START_NS
            + cost(&code.constants, tiling.points(), tiling.points())
            + code.passes.iter().map(pass).sum::<f64>()
            + cost(&code.after, rows, tiling.rows);
        Self { code, rows, columns, tiling, cost_ns }
    }

    pub fn label(&self) -> &'static str {
        if self.code.totals.is_empty() { "map" } else { "reduce" }
    }

    /// Whether [`Self::run_rows`] can be given any rows.
    pub fn goes_by_row(&self) -> bool {
        !self.tiling.by_column
    }

    /// The most workers that can share it.
    pub fn pieces(&self) -> usize {
        self.groups() * self.parts()
    }

    /// A group is the rows of one tile.
    fn groups(&self) -> usize {
        self.rows.div_ceil(self.tiling.rows)
    }

    /// It depends on the nest alone, so that sums round the same however many cores there are.
    fn parts(&self) -> usize {
        let worthwhile = (self.cost_ns / TASK_NS) as usize;
        let parts =
            (worthwhile.min(ENOUGH_TASKS) / self.groups()).min(self.columns / self.tiling.columns);
        if self.code.passes.len() == 1 { parts.max(1) } else { 1 }
    }

    pub fn workspace_bytes(&self) -> usize {
        self.code.registers * machine::register_bytes(self.tiling.points())
    }

    /// The room for the totals of all the parts of rows.
    pub fn parts_bytes(&self) -> usize {
        if self.parts() > 1 { self.pieces() * self.part_bytes() } else { 0 }
    }

    fn part_bytes(&self) -> usize {
        self.code.totals.len() * self.tiling.rows * size_of::<u64>()
    }

    /// # Safety
    /// As for [`crate::run::Run::workspace`].
    unsafe fn machine<'a>(&self, buffers: Buffers<'a>) -> Machine<'a> {
        // SAFETY: the caller has promised it.
        Machine::new(buffers, unsafe { buffers.run.workspace() }, &self.code, self.tiling.points())
    }

    pub fn run(&self, buffers: Buffers, parts: Span) -> Outcome {
        if self.parts() > 1 {
            return self.run_in_parts(buffers, parts);
        }
        let rows_in_task = buffers.run.grain(self.groups(), self.cost_ns) * self.tiling.rows;
        buffers.run.pieces(self.rows, rows_in_task, &|rows| {
            // SAFETY: this task starts no other.
            self.run_rows(buffers, rows, unsafe { buffers.run.workspace() })
        })
    }

    pub fn run_rows(&self, buffers: Buffers, rows: Range<usize>, memory: &mut [u8]) -> Outcome {
        let mut machine = Machine::new(buffers, memory, &self.code, self.tiling.points());
        for rows in split(rows, self.tiling.rows) {
            for pass in &self.code.passes {
                self.pass(buffers, &mut machine, pass, &rows, 0..self.columns)?;
            }
            machine.run(&self.code.after, &Tile { rows: rows.into(), ..Tile::default() });
        }
        Ok(())
    }

    fn pass(
        &self,
        buffers: Buffers,
        machine: &mut Machine,
        pass: &Pass,
        rows: &Range<usize>,
        columns: Range<usize>,
    ) -> Outcome {
        let mut tile = Tile { rows: rows.clone().into(), ..Tile::default() };
        machine.run(&pass.before, &tile);
        for columns in split(columns, self.tiling.columns) {
            buffers.run.check()?;
            let first = match self.tiling.by_column {
                true => columns.start * self.rows + rows.start,
                false => rows.start * self.columns + columns.start,
            };
            tile.points = (first..first + rows.len() * columns.len()).into();
            machine.run(&pass.tile, &tile);
        }
        Ok(())
    }

    /// Gives each part of the one pass to a task, and then merges their totals in order.
    fn run_in_parts(&self, buffers: Buffers, saved: Span) -> Outcome {
        let (pass, parts) = (&self.code.passes[0], self.parts());
        let part_columns = self.columns.div_ceil(parts).next_multiple_of(self.tiling.columns);
        let group_rows = |group| piece(self.rows, self.tiling.rows, group);
        let saved = |task: usize| {
            let (part, pitch) =
                (saved.skip(task * self.part_bytes()), self.tiling.rows * size_of::<u64>());
            self.code
                .totals
                .iter()
                .enumerate()
                .map(move |(at, total)| (total, part.skip(at * pitch)))
        };
        buffers.run.each(self.pieces(), &|task| {
            // SAFETY: this task starts no other.
            let (mut machine, rows) = (unsafe { self.machine(buffers) }, group_rows(task / parts));
            let columns = piece(self.columns, part_columns, task % parts);
            self.pass(buffers, &mut machine, pass, &rows, columns)?;
            for (total, saved) in saved(task) {
                let (from, bytes) = (machine.register(total.register), 0..rows.len() * total.width);
                // SAFETY: the register is this worker's, and the place is this task's.
                unsafe { saved.write::<u8>(bytes.clone()).copy_from_slice(from.read(bytes)) };
            }
            Ok(())
        })?;
        // SAFETY: the tasks have ended.
        let mut machine = unsafe { self.machine(buffers) };
        for group in 0..self.groups() {
            let tile = Tile { rows: group_rows(group).into(), ..Tile::default() };
            machine.run(&pass.before, &tile);
            for (total, saved) in (group * parts..(group + 1) * parts).flat_map(saved) {
                let grid = Grid { rows: tile.rows.count(), columns: 1, by_column: true };
                // SAFETY: the register is this worker's, and the tasks have ended.
                unsafe { total.merge.call(machine.register(total.register), saved, grid) };
            }
            machine.run(&self.code.after, &tile);
        }
        Ok(())
    }

    /// The memory that some points of an epilogue will load and store, if it is nearly dense.
    pub fn regions(&self, buffers: Buffers, points: Points) -> impl Iterator<Item = Region> {
        self.code.after.iter().filter_map(move |instruction| {
            let (buffer, walk, is_written) = match &instruction.action {
                Action::Load { buffer, walk, .. } => (buffer, walk, false),
                Action::Store(buffer, walk) => (buffer, walk, true),
                _ => return None,
            };
            let region = walk.region(buffers.span(*buffer), instruction.width, points)?;
            Some(Region { is_written, ..region })
        })
    }

    /// Keeps an epilogue from writing its one store, whose values will go to a [`Top`].
    pub fn divert(&mut self) {
        for instruction in &mut self.code.after {
            if let Action::Map(_, into) = &mut instruction.action {
                *into = None;
            }
        }
    }

    /// For a matmul's epilogue: a function that runs it on some points, given the product there.
    pub fn epilogue<'a>(
        &'a self,
        buffers: Buffers<'a>,
        memory: &'a mut [u8],
        width: usize,
        top: Option<&'a Top>,
    ) -> impl FnMut(Points, Span) {
        let mut machine = Machine::new(buffers, memory, &self.code, self.tiling.points());
        let (code, store) =
            self.code.after.split_at(self.code.after.len() - usize::from(top.is_some()));
        move |points: Points, mut product: Span| {
            for rows in points.tiles(self.tiling.rows) {
                machine.run(code, &Tile { rows, product, ..Tile::default() });
                product = product.skip(rows.count() * width);
                let Some(top) = top else { continue };
                let mut values = machine.register(store[0].args[0]);
                for line in rows.each_line() {
                    let bytes = line.len() * store[0].width;
                    // SAFETY: a register is this worker's, or lies in a buffer that is only read.
                    unsafe { top.offer(line, values) };
                    values = values.skip(bytes);
                }
            }
        }
    }
}
