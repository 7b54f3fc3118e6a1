//! Attention in `f32` by plain arithmetic, whatever its mask and softmax. A workgroup keeps the
//! scores of its rows in its own memory.

use wavegate_wave::Dtype;

use super::chain::Chain;
use super::operand::{Operand, Rows};
use super::skinny::multiply;
use crate::ir::{Builder, Pointer, Val};
use crate::plan::{MatMul, TermId, TermKind};
use crate::schedule::scheduler::Scheduler;
use crate::schedule::team::Lanes;
use crate::schedule::terms::{Point, Terms};

/// The work-items across a tile, and down it.
const GRID: usize = 16;
const VECTOR: usize = 4;
/// The terms of the first product that are staged at once.
const DEPTH: usize = 32;
/// With fewer rows most of a tile is idle.
const LEAST_ROWS: usize = 8;

#[derive(Clone, Copy)]
pub struct Attention<'p> {
    chain: Chain<'p>,
    rows: usize,
    /// The keys that are scored at once.
    keys: usize,
    lanes: Lanes,
}

impl<'p> Attention<'p> {
    pub fn find(scheduler: &Scheduler, chain: Chain<'p>) -> Option<Self> {
        let Chain { scoring, mixing, .. } = chain;
        let suits = scheduler.workgroup() == GRID * GRID
            && scoring.m >= LEAST_ROWS
            && [scoring, mixing].iter().all(|it| scheduler.dtype(it.left.buffer) == Dtype::F32);
        if !suits {
            return None;
        }
        let heads: usize = scoring.batch.iter().product();
        let fills = heads * (scoring.m / (2 * GRID)) >= 2 * scheduler.target.compute_units;
        let lanes = Lanes { count: GRID, spacing: 1, subgroup: scheduler.target.subgroup };
        let tiles = [(2 * GRID, 128), (2 * GRID, 64), (GRID, 128), (GRID, 64)].into_iter();
        tiles
            .filter(|&(rows, keys)| (fills || rows == GRID) && (keys == 64 || scoring.n > 64))
            .map(|(rows, keys)| Self { chain, rows, keys, lanes })
            .find(|tile| tile.workgroup_bytes() <= scheduler.target.workgroup_bytes)
    }

    pub fn launch(self, scheduler: &mut Scheduler) {
        let groups = self.grid().iter().product();
        scheduler.launch("attention", groups, |b| self.build(b));
    }

    fn grid(self) -> [usize; 2] {
        [self.chain.scoring.batch.iter().product(), self.chain.scoring.m.div_ceil(self.rows)]
    }

    /// Of a row of scores. One vector more spreads neighbouring rows over the memory's banks.
    fn pitch(self) -> usize {
        self.chain.scoring.n.next_power_of_two().max(self.keys) + VECTOR
    }

    /// The elements of the scores, and of a slab of queries and of keys or values.
    fn arrays(self) -> [usize; 3] {
        [self.rows * self.pitch(), self.rows * (DEPTH + VECTOR), self.keys * (DEPTH + VECTOR)]
    }

    /// With room for lanes that cannot shuffle to combine their values.
    fn workgroup_bytes(self) -> usize {
        self.arrays().iter().sum::<usize>() * size_of::<f32>() + GRID * GRID * size_of::<u64>()
    }

    fn build(self, b: &Builder) {
        let [scores, queries, slab] = self.arrays().map(|elements| b.array(Dtype::F32, elements));
        let place = b.group().coordinates(&self.grid());
        let scores = Slab { memory: scores, rows: self.rows, pitch: self.pitch() };
        let tile = Tile { b, head: place[0], first_row: place[1] * self.rows, scores };
        self.score(tile, queries, slab);
        self.weigh(tile);
        self.mix(tile, slab);
    }

    fn score<'b>(self, tile: Tile<'b>, queries: Pointer<'b>, keys: Pointer<'b>) {
        let (b, product) = (tile.b, self.chain.scoring);
        let queries = Slab { memory: queries, rows: self.rows, pitch: DEPTH + VECTOR };
        let keys = Slab { memory: keys, rows: self.keys, ..queries };
        let (start, k) = (b.zero(b.index_dtype()), b.size(product.k));
        let [left, right] = [0, 1].map(|side| tile.bind(product, side));
        let (terms, value) = (Terms::new(b, &product.epilogue), product.epilogue.stores[0].value);
        b.each((start, b.size(product.n), self.keys), |first_key| {
            let sums = b.fold((start, k, DEPTH), &tile.zeros(keys), |first, sums| {
                b.barrier();
                queries.stage(left, tile.first_row, (first, k));
                keys.stage(right, first_key, (first, k));
                b.barrier();
                queries.multiply(b.word(0), keys, b.word(DEPTH), sums)
            });
            tile.finish(product, &terms, first_key, &sums, |mut point, row, column| {
                terms.compute(&mut point, [value]);
                tile.scores.memory.store(tile.scores.at(row, column), point.value(value, 0));
            });
        });
    }

    /// Each work-item reads and replaces the scores that it has written itself.
    fn weigh<'b>(self, tile: Tile<'b>) {
        let (b, nest, MatMul { m, n, .. }) = (tile.b, self.chain.weighing, self.chain.scoring);
        let (terms, stages) = (Terms::new(b, nest), nest.stages());
        let (team, lane) = self.lanes.locate(b);
        let (rows, length) = (b.size(*m), b.size(*n).cast(Dtype::U32));
        let mut reductions =
            Vec::from_iter(nest.terms.iter().enumerate().filter_map(|(at, term)| {
                let TermKind::Reduce(op, of) = term.kind else { return None };
                Some((at, op, of, term.dtype))
            }));
        reductions.sort_by_key(|&(at, ..)| stages[at].reductions);
        b.times(self.rows / GRID, |turn| {
            let row = turn * GRID + team;
            let line = tile.head * rows + (tile.first_row + row).min(rows - 1);
            let mut known = terms.point(line.coordinates(&nest.rows), 1);
            let compute = |known: &Point<'b>, column, wanted: TermId| {
                let mut point = known.clone();
                point.coordinates.push(Val::cast(column, b.index_dtype()));
                let score = tile.scores.memory.load(tile.scores.at(row, column));
                terms.supply(&mut point, |kind| self.chain.reads_scores(kind), &[score]);
                terms.compute(&mut point, [wanted]);
                point.value(wanted, 0)
            };
            for &(at, op, of, dtype) in &reductions {
                let start = [b.constant(op.identity(dtype))];
                let own = b.fold((lane, length, GRID), &start, |column, total| {
                    vec![total[0].binary(op.op(), compute(&known, column, of))]
                });
                known.values[at] = vec![self.lanes.combine(op.op(), own[0])];
            }
            b.each((lane, length, GRID), |column| {
                let weight = compute(&known, column, nest.stores[0].value);
                tile.scores.memory.store(tile.scores.at(row, column), weight);
            });
            // The second product reads whole vectors.
            b.when(lane.lt(VECTOR), || {
                b.when((length + lane).lt(self.pitch()), || {
                    tile.scores
                        .memory
                        .store(tile.scores.at(row, length + lane), b.zero(Dtype::F32));
                });
            });
        });
    }

    fn mix<'b>(self, tile: Tile<'b>, memory: Pointer<'b>) {
        let (b, product) = (tile.b, self.chain.mixing);
        let columns = product.n.next_power_of_two().clamp(2 * GRID, self.keys);
        let depth = self.keys * DEPTH / columns;
        let values = Slab { memory, rows: columns, pitch: depth + VECTOR };
        let (start, k, right) = (b.zero(b.index_dtype()), b.size(product.k), tile.bind(product, 1));
        let (terms, stores) =
            (Terms::new(b, &product.epilogue), Vec::from_iter(&product.epilogue.stores));
        b.each((start, b.size(product.n), columns), |first_column| {
            let sums = b.fold((start, k, depth), &tile.zeros(values), |first, sums| {
                b.barrier();
                values.stage(right, first_column, (first, k));
                b.barrier();
                let count = (k - first).min(depth).cast(Dtype::U32);
                tile.scores.multiply(first.cast(Dtype::U32), values, count, sums)
            });
            tile.finish(product, &terms, first_column, &sums, |mut point, _, _| {
                terms.store(&mut point, &stores);
            });
        });
    }
}

/// A workgroup's rows of one head.
#[derive(Clone, Copy)]
struct Tile<'b> {
    b: &'b Builder,
    head: Val<'b>,
    first_row: Val<'b>,
    scores: Slab<'b>,
}

impl<'b> Tile<'b> {
    fn coordinates(self, product: &MatMul, row: Val<'b>, column: Val<'b>) -> Vec<Val<'b>> {
        [self.head.coordinates(&product.batch), vec![row, column]].concat()
    }

    /// An operand, and whether neighbouring rows of it lie next to each other.
    fn bind(self, product: &MatMul, side: usize) -> (Rows<'b>, bool) {
        let corner = self.coordinates(product, self.head, self.head);
        let operand = Operand::both(product)[side];
        (operand.bind(Dtype::F32, &corner), operand.row_stride == 1)
    }

    /// A work-item's sums, for a product with this right side.
    fn zeros(self, right: Slab) -> Vec<Val<'b>> {
        vec![self.b.zero(Dtype::F32); self.scores.rows / GRID * right.rows / GRID]
    }

    /// Gives the epilogue's point at each of the sums that lies in the product, with its row in
    /// the tile and its column.
    fn finish(
        self,
        product: &MatMul,
        terms: &Terms<'b, '_>,
        first_column: Val<'b>,
        sums: &[Val<'b>],
        each: impl Fn(Point<'b>, Val<'b>, Val<'b>),
    ) {
        let (b, across) = (self.b, sums.len() * GRID / self.scores.rows);
        let (m, n, batch) =
            (b.size(product.m), b.size(product.n), self.head.coordinates(&product.batch));
        for (at, &sum) in sums.iter().enumerate() {
            let row = b.item() / GRID + at / across * GRID;
            let column = first_column + (b.item() % GRID + at % across * GRID);
            b.when((self.first_row + row).lt(m) & column.lt(n), || {
                let mut point =
                    terms.point([&batch[..], &[self.first_row + row, column]].concat(), 1);
                terms.supply_product(&mut point, &[sum]);
                each(point, row, column.cast(Dtype::U32));
            });
        }
    }
}

/// Rows in workgroup memory, each along a product's summed axis.
#[derive(Clone, Copy)]
struct Slab<'b> {
    memory: Pointer<'b>,
    rows: usize,
    pitch: usize,
}

impl<'b> Slab<'b> {
    fn at(self, row: Val<'b>, place: Val<'b>) -> Val<'b> {
        row * self.pitch + place
    }

    /// Copies an operand's rows from the term `first` on, with zeros from `k` on.
    fn stage(
        self,
        (source, across): (Rows<'b>, bool),
        first_row: Val<'b>,
        (first, k): (Val<'b>, Val<'b>),
    ) {
        let (b, depth) = (first.builder(), self.pitch - VECTOR);
        let fetch = |piece: usize| {
            let at = b.item() + piece * GRID * GRID;
            let (row, place) =
                if across { (at % self.rows, at / self.rows) } else { (at / depth, at % depth) };
            let term = first + place;
            let value = source.buffer.load(source.at(first_row + row, term.min(k - 1)));
            (self.at(row, place), term.lt(k).select(value, 0))
        };
        // All the loads are under way before the first is needed.
        let pieces = Vec::from_iter((0..self.rows * depth / (GRID * GRID)).map(fetch));
        pieces.into_iter().for_each(|(at, value)| self.memory.store(at, value));
    }

    /// Adds the products of `count` terms, which start at `first` here and at 0 in `right`.
    fn multiply(
        self,
        first: Val<'b>,
        right: Self,
        count: Val<'b>,
        sums: &[Val<'b>],
    ) -> Vec<Val<'b>> {
        let b = first.builder();
        let load = |slab: Self, row: Val<'b>, place| {
            let rows = (0..slab.rows).step_by(GRID);
            Vec::from_iter(
                rows.map(|next| slab.memory.load_vector(slab.at(row + next, place), VECTOR)),
            )
        };
        b.fold((b.word(0), count, VECTOR), sums, |place, sums| {
            let lefts = load(self, b.item() / GRID, first + place);
            multiply(&lefts, &load(right, b.item() % GRID, place), sums)
        })
    }
}
