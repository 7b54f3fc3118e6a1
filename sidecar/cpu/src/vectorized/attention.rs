//! A product, a nest over its rows and a product of the result, as in attention. A worker takes a
//! few rows through all three, so what lies between them stays in its cache and needs no buffer.

use wavegate_compiler::plan::{Access, Buffer, BufferId, MatMul, Nest, Role, Step};

use super::Buffers;
use super::nest::{TiledNest, Walk};
use super::product::{Product, Products, TILE_ROWS};
use crate::run::{Outcome, piece};
use crate::span::Span;
use crate::workspace::{carve, room};

/// The scores that a worker should hold at once, and the most rows of them.
const SCORES: usize = 96 << 10;
const ROWS: usize = 192;
/// Packing the keys and values for some rows takes as long as so many more.
const PACKING_ROWS: usize = 16;
/// With fewer such groups of rows, three steps would keep more workers busy.
const LEAST_PIECES: usize = 8;
/// The steps that may come before the second product, such as the one that makes the values.
const BETWEEN: usize = 2;

pub struct Attention {
    scores: Product,
    weights: TiledNest,
    mixture: Product,
    /// The buffers of the scores and of the weights, and the bytes in a row of each.
    inner: [(BufferId, usize); 2],
    batches: usize,
    queries: usize,
    /// Those that are taken together.
    rows: usize,
    keys: usize,
}

/// What it replaces at the front of some steps.
pub struct Found<'a> {
    pub attention: Attention,
    /// The buffers that it needs.
    pub used: Vec<BufferId>,
    /// These must now come before it.
    pub between: &'a [Step],
    pub rest: &'a [Step],
}

/// `reads` is how often the plan reads each buffer.
pub fn find<'a>(
    steps: &'a [Step],
    buffers: &[Buffer],
    reads: &[usize],
    products: Products,
) -> Option<Found<'a>> {
    let [Step::MatMul(first), Step::Nest(nest), later @ ..] = steps else { return None };
    let ([scores], [weights]) = (&first.epilogue.stores[..], &nest.stores[..]) else { return None };
    let inner = [scores.to.buffer, weights.to.buffer];
    let (at, second) =
        later.iter().take(BETWEEN + 1).enumerate().find_map(|(at, step)| match step {
            Step::MatMul(second) if second.left.buffer == inner[1] => Some((at, second)),
            _ => None,
        })?;
    let loads = || nest.loads().filter(|load| load.buffer == inner[0]);
    let is_own = inner.iter().all(|buffer| matches!(buffers[buffer.0].role, Role::Temporary))
        && inner.map(|buffer| reads[buffer.0]) == [loads().count(), 1]
        && loads().count() > 0;
    let is_dense = |it: &Access, axes: &[usize]| Walk::dense_start(&it.index, axes) == Some(0);
    let is_in_order = is_dense(&scores.to, &first.epilogue.rows)
        && loads().chain([&weights.to]).all(|access| is_dense(access, &nest.axes()))
        && is_dense(&second.left, &[&second.batch[..], &[second.m, second.k]].concat());
    let read: Vec<_> = steps[..2].iter().flat_map(Step::reads).collect();
    let may_wait = later[..=at].iter().flat_map(Step::writes).all(|buffer| !read.contains(&buffer));
    let attention = (is_own && is_in_order && may_wait)
        .then(|| Attention::new(first, nest, second, buffers, products))??;
    let used = [read, later[at].reads(), later[at].writes()].concat();
    let used = used.into_iter().filter(|buffer| !inner.contains(buffer)).collect();
    Some(Found { attention, used, between: &later[..at], rest: &later[at + 1..] })
}

impl Attention {
    fn new(
        first: &MatMul,
        nest: &Nest,
        second: &MatMul,
        buffers: &[Buffer],
        products: Products,
    ) -> Option<Self> {
        let (batches, queries, keys) = (first.batch.iter().product::<usize>(), first.m, first.n);
        let fits = (nest.row_count(), nest.column_count()) == (batches * queries, keys)
            && (second.batch.iter().product(), second.m, second.k) == (batches, queries, keys)
            && keys * TILE_ROWS <= SCORES
            && batches * queries.div_ceil(PACKING_ROWS) >= LEAST_PIECES
            && batches > 1
            && nest.loads().all(|load| load.index.terms.is_empty());
        let inner = [first.epilogue.stores[0].to.buffer, nest.stores[0].to.buffer];
        let weights = fits.then(|| TiledNest::new(nest)).filter(TiledNest::goes_by_row)?;
        Some(Self {
            scores: Product::of_matrices(first, buffers, products),
            weights,
            mixture: Product::of_matrices(second, buffers, products),
            inner: inner.map(|buffer| (buffer, keys * buffers[buffer.0].dtype.bytes())),
            batches,
            queries,
            rows: queries,
            keys,
        })
    }

    /// A guess at the time on one core.
    pub fn cost_ns(&self) -> f64 {
        self.scores.cost_ns + self.weights.cost_ns + self.mixture.cost_ns
    }

    /// The most workers that can share it.
    pub fn pieces(&self) -> usize {
        self.batches * self.queries.div_ceil(TILE_ROWS)
    }

    /// Chooses the rows to take together, which it must before it runs.
    pub fn share(&mut self, workers: usize) {
        let choices = (TILE_ROWS..=ROWS.min(SCORES / self.keys))
            .step_by(2)
            .map(|rows| rows.min(self.queries));
        let end = |&rows: &usize| {
            (self.batches * self.queries.div_ceil(rows)).div_ceil(workers) * (rows + PACKING_ROWS)
        };
        self.rows = choices.min_by_key(end).expect("a tile's rows fit");
        self.scores.take_rows(self.rows);
        self.mixture.take_rows(self.rows);
    }

    pub fn workspace_bytes(&self) -> usize {
        let own = self.scores.workspace_bytes().max(self.mixture.workspace_bytes());
        let inner = self.inner.map(|(_, row_bytes)| room::<u8>(self.rows * row_bytes));
        own.max(self.weights.workspace_bytes()) + inner[0] + inner[1]
    }

    pub fn run(&self, buffers: Buffers) -> Outcome {
        let down = self.queries.div_ceil(self.rows);
        let count = self.batches * down;
        buffers.run.pieces(count, buffers.run.grain(count, self.cost_ns()), &|groups| {
            // SAFETY: this task starts no other.
            let mut memory = unsafe { buffers.run.workspace() };
            let inner = self.inner.map(|(buffer, row_bytes)| {
                (buffer, row_bytes, Span::of(carve::<u8>(&mut memory, self.rows * row_bytes)))
            });
            for group in groups {
                let (before, own) =
                    (group / down * self.queries, piece(self.queries, self.rows, group % down));
                let rows = before + own.start..before + own.end;
                let parts = inner
                    .map(|(buffer, row_bytes, part)| (buffer, part.after(rows.start * row_bytes)));
                let buffers = Buffers { parts: &parts, ..buffers };
                self.scores.run_rows(buffers, group, memory)?;
                self.weights.run_rows(buffers, rows, memory)?;
                self.mixture.run_rows(buffers, group, memory)?;
            }
            Ok(())
        })
    }
}
