//! Attention on matrix units, for any number of keys. A subgroup takes sixteen queries through the
//! keys a tile at a time, and rescales its sums whenever a greater score comes. An `f32` is
//! multiplied in [`pieces`].
//!
//! A sum may take its terms in any order, so the units are fed whole vectors, as in `tiled`.

use std::f64::consts::LOG2_E;

use wavegate_wave::Dtype;

use super::chain::Chain;
use super::operand::{Operand, Rows};
use super::pieces::{self, PAIRS, PIECES, in_pairs};
use super::softmax::Softmax;
use crate::ir::{Builder, Intrinsic, Pointer, SUBGROUP, Val};
use crate::plan::MatMul;
use crate::schedule::scheduler::Scheduler;
use crate::schedule::terms::{Point, Terms};

const WORKGROUP: usize = 256;
const QUERIES: usize = WORKGROUP / SUBGROUP * 16;
/// The keys of a tile: the first number for which workgroup memory has room.
const KEYS: [usize; 2] = [64, 32];
/// The elements of a vector, and the 32-bit words of each of its pieces.
const VECTOR: usize = 8;
const WORDS: usize = 4;
/// The words of a row that its four lanes load at once. Rows an odd number of these apart lie in
/// different banks.
const CHUNK: usize = 4 * WORDS;
/// Up to this width, 16-bit heads leave registers for a second workgroup.
const LIGHT_HEAD: usize = 64;
const LEAST_ROWS: usize = 16;
/// The terms that make a score are written out for each of a lane's scores.
const MOST_TERMS: usize = 40;
/// So many keys take too little time to be worth sharing among workgroups.
const FEW_KEYS: usize = 1024;

#[derive(Clone, Copy)]
pub struct Flash<'p> {
    chain: Chain<'p>,
    softmax: Softmax,
    dtype: Dtype,
    keys: usize,
}

/// What a lane knows of one of its two queries.
#[derive(Clone, Copy)]
struct Running<'b> {
    greatest: Val<'b>,
    /// The lane's share of the sum of the weights.
    total: Val<'b>,
}

impl<'p> Flash<'p> {
    pub fn find(scheduler: &Scheduler, chain: Chain<'p>) -> Option<Self> {
        let Chain { scoring, weighing, mixing } = chain;
        let dtype = scheduler.dtype(scoring.left.buffer);
        let softmax = Softmax::of(weighing, dtype)?;
        let fits = |flash: &Self| {
            flash.words().iter().sum::<usize>() * 4 <= scheduler.target.workgroup_bytes
        };
        let flash = KEYS.map(|keys| Self { chain, softmax, dtype, keys }).into_iter().find(fits)?;
        let ([queries, keys], [_, values]) = (Operand::both(scoring), Operand::both(mixing));
        let has_vectors = [queries, keys].iter().all(|side| side.has_vectors_in_rows(VECTOR));
        let suits = scheduler.target.matrix_units
            && scheduler.workgroup() == WORKGROUP
            && (dtype.is_half() && has_vectors
                || dtype == Dtype::F32 && scheduler.target.multiplies_in_pieces)
            && scheduler.dtype(mixing.left.buffer) == dtype
            && scoring.m >= LEAST_ROWS
            && (flash.fills(scheduler) || scoring.n <= FEW_KEYS)
            && scoring.k.is_multiple_of(VECTOR)
            && scoring.epilogue.terms.len() + weighing.terms.len() <= MOST_TERMS
            && values.has_vectors_across_rows(VECTOR);
        suits.then_some(flash)
    }

    pub fn fills(self, scheduler: &Scheduler) -> bool {
        self.groups() >= scheduler.target.compute_units / 4
    }

    pub fn launch(self, scheduler: &mut Scheduler) {
        scheduler.launch("attention", self.groups(), |b| self.build(b));
    }

    fn grid(self) -> [usize; 2] {
        [self.chain.scoring.batch.iter().product(), self.chain.scoring.m.div_ceil(QUERIES)]
    }

    fn groups(self) -> usize {
        self.grid().iter().product()
    }

    fn pieces(self) -> usize {
        if self.dtype.is_half() { 1 } else { PIECES }
    }

    /// Of a query.
    fn chunks(self) -> usize {
        self.chain.scoring.k.div_ceil(2 * CHUNK)
    }

    /// The rows and the pitch of a tile of keys, and of one of values, whose rows are their columns.
    fn tiles(self) -> [(usize, usize); 2] {
        [(self.keys, self.chunks()), (self.chain.mixing.n, self.keys / (2 * CHUNK))]
            .map(|(rows, chunks)| (rows, (chunks | 1) * CHUNK))
    }

    fn words(self) -> [usize; 2] {
        self.tiles().map(|(rows, pitch)| self.pieces() * rows * pitch)
    }

    fn build(self, b: &Builder) {
        let is_light =
            self.dtype.is_half() && self.chain.scoring.k.max(self.chain.mixing.n) <= LIGHT_HEAD;
        b.keep_resident(if is_light { 2 } else { 1 });
        let Chain { scoring, mixing, .. } = self.chain;
        let [head, tile] = b.group().coordinates(&self.grid())[..] else { unreachable!() };
        let first = tile * QUERIES + (b.item() / SUBGROUP * 16 + b.item() % SUBGROUP / 4);
        let [keys, values] = self.tiles().map(|(rows, pitch)| {
            let array = |_| b.array(Dtype::U32, rows * pitch);
            Staged { pieces: (0..self.pieces()).map(array).collect(), pitch }
        });
        let (depth, length) = (b.size(scoring.k), b.size(scoring.n));
        let lane =
            Lane { flash: self, b, head, rows: [first, first + 8], depth, length, keys, values };
        let bind = |product: &MatMul, side: usize| {
            let corner = [head.coordinates(&product.batch), vec![head; 2]].concat();
            Operand::both(product)[side].bind(self.dtype, &corner)
        };
        let (queries, keys, values) = (bind(scoring, 0), bind(scoring, 1), bind(mixing, 1));
        let (start, zero, carried) =
            (b.zero(b.index_dtype()), b.zero(Dtype::F32), 4 + mixing.n / 2);
        let mut state = vec![b.float(f64::NEG_INFINITY); 2];
        state.resize(carried, zero);
        state.extend(lane.fetch(keys, values, start));
        let queries = lane.queries(queries);
        let state = b.fold((start, length, self.keys), &state, |first, state| {
            let mut running =
                [0, 1].map(|row| Running { greatest: state[row], total: state[2 + row] });
            lane.stage(&state[carried..]);
            let next = lane.fetch(keys, values, first + self.keys);
            let (mut scores, mut sums) = (lane.scores(&queries, first), state[4..carried].to_vec());
            for (row, running) in running.iter_mut().enumerate() {
                running.weigh(of_row(&mut scores, row), of_row(&mut sums, row));
            }
            let [a, b] = running;
            [vec![a.greatest, b.greatest, a.total, b.total], lane.mix(&scores, sums), next].concat()
        });
        lane.store(&state[2..4], &state[4..carried]);
    }
}

/// A matrix unit leaves a lane two neighbours in each of two rows, for each eight columns.
fn of_row<'v, 'b>(sums: &'v mut [Val<'b>], row: usize) -> Vec<&'v mut Val<'b>> {
    sums.chunks_mut(2).skip(row).step_by(2).flatten().collect()
}

impl<'b> Running<'b> {
    /// Turns a tile's scores into weights, and scales what has been summed so far to suit them.
    fn weigh(&mut self, scores: Vec<&mut Val<'b>>, sums: Vec<&mut Val<'b>>) {
        let b = self.total.builder();
        let greater = |a, b| Val::intrinsic(Intrinsic::MaxNumber, &[a, b]);
        let own = scores.iter().map(|score| **score).fold(self.greatest, greater);
        let greatest = across_row(own, greater);
        // While all scores are masked, they weigh nothing.
        let base = greatest.eq(b.float(f64::NEG_INFINITY)).select(b.float(0.0), greatest);
        let weight = |score| Val::intrinsic(Intrinsic::Exp2, &[(score - base) * b.float(LOG2_E)]);
        let scale = weight(self.greatest);
        sums.into_iter().for_each(|sum| *sum = *sum * scale);
        (self.greatest, self.total) = (greatest, self.total * scale);
        for score in scores {
            *score = weight(*score);
            self.total = self.total + *score;
        }
    }
}

/// Combines the values of the four lanes that share a row.
fn across_row<'b>(own: Val<'b>, combine: impl Fn(Val<'b>, Val<'b>) -> Val<'b>) -> Val<'b> {
    [1, 2].into_iter().fold(own, |value, mask| combine(value, value.shuffle_xor(mask)))
}

/// A tile of a right operand in workgroup memory.
struct Staged<'b> {
    pieces: Vec<Pointer<'b>>,
    pitch: usize,
}

/// For each piece, its words.
type Vector<'b> = Vec<Vec<Val<'b>>>;

struct Lane<'p, 'b> {
    flash: Flash<'p>,
    b: &'b Builder,
    head: Val<'b>,
    rows: [Val<'b>; 2],
    /// Of a query.
    depth: Val<'b>,
    /// How many keys there are.
    length: Val<'b>,
    keys: Staged<'b>,
    values: Staged<'b>,
}

impl<'b> Lane<'_, 'b> {
    /// The lane's place among the four that share its rows, and the row of a right operand's
    /// eight that it supplies.
    fn place(&self) -> (Val<'b>, Val<'b>) {
        (self.b.item() % 4, self.b.item() % SUBGROUP / 4)
    }

    /// A vector's bits as words, or zeros if its place in the sum is not below `end`. It runs along
    /// the sum, unless it is whole.
    fn load(
        &self,
        from: Rows<'b>,
        [row, place, end]: [Val<'b>; 3],
        is_whole: bool,
    ) -> Vec<Val<'b>> {
        let (words, count) = (from.buffer.retyped(Dtype::U32), self.loaded_words());
        let load = || match is_whole {
            true => words.load_vector(from.at(row, place) / (VECTOR / count), count),
            false => (0..count).map(|next| words.load(from.at(row, place + next))).collect(),
        };
        self.b.choose(place.lt(end), load, || vec![self.b.word(0); count])
    }

    fn loaded_words(&self) -> usize {
        VECTOR * self.flash.dtype.bytes() / 4
    }

    /// Of the queries or the keys.
    fn has_vectors(&self, side: usize) -> bool {
        Operand::both(self.flash.chain.scoring)[side].has_vectors_in_rows(VECTOR)
    }

    /// What has been loaded, as a matrix unit takes it.
    fn cut(&self, loaded: &[Val<'b>]) -> Vector<'b> {
        match self.flash.dtype.is_half() {
            true => vec![loaded.to_vec()],
            false => in_pairs(loaded.iter().map(|word| pieces::cut_any(word.bitcast(Dtype::F32)))),
        }
    }

    /// For each chunk, a vector of each row.
    fn queries(&self, from: Rows<'b>) -> Vec<[Vector<'b>; 2]> {
        let load = |row, chunk: usize| {
            let place = (self.place().0 + chunk * 4) * VECTOR;
            self.load(from, [row, place, self.depth], self.has_vectors(0))
        };
        let loaded = Vec::from_iter(
            (0..self.flash.chunks()).map(|chunk| self.rows.map(|row| load(row, chunk))),
        );
        loaded.iter().map(|rows| rows.each_ref().map(|row| self.cut(row))).collect()
    }

    /// Each vector of a tile of keys that the lane moves: its key, and its number there. If there
    /// are too few, two lanes move the same.
    fn key_vectors(&self) -> Vec<(Val<'b>, Val<'b>)> {
        let (keys, in_row) = (self.flash.keys, 4 * self.flash.chunks());
        let vector = |first: usize| {
            let at = self.b.item() + first;
            match self.has_vectors(1) {
                true => (at / in_row % keys, at % in_row),
                false => (at % keys, at / keys % in_row),
            }
        };
        (0..keys * in_row).step_by(WORKGROUP).map(vector).collect()
    }

    /// Likewise a pair of keys, and a first column. Neighbours take the halves of a memory transaction.
    fn value_vectors(&self) -> Vec<(Val<'b>, Val<'b>)> {
        let (keys, columns) = (self.flash.keys, self.flash.chain.mixing.n);
        let vectors = |first: usize| {
            let at = self.b.item() + first;
            (at % keys / 2, (at / keys * 2 + at % 2) * VECTOR)
        };
        (0..columns.div_ceil(2 * VECTOR) * keys).step_by(WORKGROUP).map(vectors).collect()
    }

    /// The lane's share of the tiles that start at the key `first`.
    fn fetch(&self, keys: Rows<'b>, values: Rows<'b>, first: Val<'b>) -> Vec<Val<'b>> {
        let of_keys = self.key_vectors().into_iter().map(|(key, vector)| {
            self.load(keys, [first + key, vector * VECTOR, self.depth], self.has_vectors(1))
        });
        let of_values = self.value_vectors().into_iter().flat_map(|(pair, column)| {
            [0, 1]
                .map(|key| self.load(values, [column, first + (pair * 2 + key), self.length], true))
        });
        of_keys.chain(of_values).flatten().collect()
    }

    fn stage(&self, fetched: &[Val<'b>]) {
        let (b, pitch) = (self.b, self.values.pitch);
        let mut vectors = fetched.chunks(self.loaded_words());
        let mut next = || self.cut(vectors.next().expect("it was fetched"));
        b.barrier();
        for (key, vector) in self.key_vectors() {
            for (tile, words) in self.keys.pieces.iter().zip(next()) {
                tile.store_vector(key * self.keys.pitch + vector * WORDS, &words);
            }
        }
        for (pair, column) in self.value_vectors() {
            // The four pairs that a lane multiplies in turn make a vector.
            let to = column * pitch + (pair / CHUNK * CHUNK + pair % 4 * 4 + pair % CHUNK / 4);
            b.when(column.lt(self.flash.chain.mixing.n), || {
                for (tile, (even, odd)) in
                    self.values.pieces.iter().zip(next().into_iter().zip(next()))
                {
                    for (at, (even, odd)) in even.into_iter().zip(odd).enumerate() {
                        tile.store(to + 2 * at * pitch, even & 0xffff | odd << 16);
                        tile.store(to + (2 * at + 1) * pitch, pieces::paired(even, odd));
                    }
                }
            });
        }
        b.barrier();
    }

    /// Adds the products of a chunk of two rows and one of a right operand's eight.
    fn multiply(&self, [upper, lower]: &[Vector<'b>; 2], right: &Vector<'b>, sums: &mut [Val<'b>]) {
        let add = |dtype, (of_left, of_right): (usize, usize), sums: [Val<'b>; 4]| {
            let (upper, lower, right) = (&upper[of_left], &lower[of_left], &right[of_right]);
            [0, 2].into_iter().fold(sums, |sums, at| {
                let left = [upper[at], lower[at], upper[at + 1], lower[at + 1]];
                self.b.matrix_step(dtype, (left, [right[at], right[at + 1]]), &sums)
            })
        };
        if self.flash.dtype.is_half() {
            return sums.copy_from_slice(&add(
                self.flash.dtype,
                (0, 0),
                std::array::from_fn(|at| sums[at]),
            ));
        }
        let zeros = [self.b.zero(Dtype::F32); 4];
        let parts = PAIRS.into_iter().fold(zeros, |parts, pair| add(Dtype::Bf16, pair, parts));
        sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum = *sum + part);
    }

    /// Multiplies `left`, by chunks, with the rows of a tile.
    fn product(&self, left: &[[Vector<'b>; 2]], right: &Staged<'b>, sums: &mut [Val<'b>]) {
        let own = self.place().1 * right.pitch + self.place().0 * WORDS;
        for (chunk, left) in left.iter().enumerate() {
            for (eighth, sums) in sums.chunks_mut(4).enumerate() {
                let at = own + (eighth * 8 * right.pitch + chunk * CHUNK);
                let right = right.pieces.iter().map(|tile| tile.load_vector(at, WORDS));
                self.multiply(left, &right.collect(), sums);
            }
        }
    }

    fn scores(&self, queries: &[[Vector<'b>; 2]], first: Val<'b>) -> Vec<Val<'b>> {
        let (b, Flash { chain, softmax: Softmax { score, .. }, keys, .. }) = (self.b, self.flash);
        let (scoring, weighing) = (chain.scoring, chain.weighing);
        let mut sums = vec![b.zero(Dtype::F32); keys / 2];
        self.product(queries, &self.keys, &mut sums);

        let (m, value) = (b.size(scoring.m), scoring.epilogue.stores[0].value);
        let (batch, rows) =
            (self.head.coordinates(&scoring.batch), self.rows.map(|row| row.min(m - 1)));
        let lines = rows.map(|row| (self.head * m + row).coordinates(&weighing.rows));
        let (early, late) = (Terms::new(b, &scoring.epilogue), Terms::new(b, weighing));
        let (before, after) = (early.constants(), late.constants());
        let finish = |(at, sum): (usize, Val<'b>)| {
            let (row, key) = (at % 4 / 2, first + (self.place().0 * 2 + (at / 4 * 8 + at % 2)));
            let is_whole = scoring.n.is_multiple_of(keys);
            let is_real = if is_whole { b.flag(true) } else { key.lt(self.length) };
            let key = is_real.select(key, 0);
            let mut point =
                Point { coordinates: [&batch[..], &[rows[row], key]].concat(), ..before.clone() };
            early.supply_product(&mut point, &[sum]);
            early.compute(&mut point, [value]);
            let stored = point.value(value, 0);
            let mut point =
                Point { coordinates: [&lines[row][..], &[key]].concat(), ..after.clone() };
            late.supply(&mut point, |kind| chain.reads_scores(kind), &[stored]);
            late.compute(&mut point, [score]);
            is_real.select(point.value(score, 0), b.float(f64::NEG_INFINITY))
        };
        sums.into_iter().enumerate().map(finish).collect()
    }

    fn mix(&self, weights: &[Val<'b>], mut sums: Vec<Val<'b>>) -> Vec<Val<'b>> {
        let bits =
            |weight: &Val<'b>| weight.cast(self.flash.dtype).bitcast(Dtype::U16).cast(Dtype::U32);
        let vector = |weights: &[Val<'b>], row| {
            let pairs = weights.chunks(2).skip(row).step_by(2);
            match self.flash.dtype.is_half() {
                true => vec![pairs.map(|pair| bits(&pair[0]) | bits(&pair[1]) << 16).collect()],
                false => in_pairs(pairs.flatten().map(|&weight| pieces::cut(weight))),
            }
        };
        let chunks = weights.chunks(CHUNK).map(|weights| [0, 1].map(|row| vector(weights, row)));
        self.product(&Vec::from_iter(chunks), &self.values, &mut sums);
        sums
    }

    fn store(&self, totals: &[Val<'b>], sums: &[Val<'b>]) {
        let (b, MatMul { batch, m, epilogue, .. }) = (self.b, self.flash.chain.mixing);
        let batch = self.head.coordinates(batch);
        let (terms, stores, m) =
            (Terms::new(b, epilogue), Vec::from_iter(&epilogue.stores), b.size(*m));
        let known = terms.constants();
        for (at, &row) in self.rows.iter().enumerate() {
            let total = across_row(totals[at], |a, b| a + b);
            let (scale, is_cleared) = (
                b.float(1.0) / total,
                b.flag(self.flash.softmax.clears_nan) & !b.float(0.0).lt(total),
            );
            b.when(row.lt(m), || {
                for (eighth, pair) in sums.chunks(2).skip(at).step_by(2).enumerate() {
                    let column = (self.place().0 * 2 + eighth * 8).cast(b.index_dtype());
                    let coordinates = [&batch[..], &[row, column]].concat();
                    let mut point = Point { coordinates, width: 2, ..known.clone() };
                    let pair =
                        [pair[0], pair[1]].map(|sum| is_cleared.select(b.float(0.0), sum * scale));
                    terms.supply_product(&mut point, &pair);
                    terms.store(&mut point, &stores);
                }
            });
        }
    }
}
