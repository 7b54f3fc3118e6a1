//! Attention over 16-bit floats on matrix units, for any number of keys. A subgroup takes sixteen
//! queries through the keys a tile at a time, and rescales its sums whenever a greater score comes.
//!
//! A sum may take its terms in any order, so the units are fed whole vectors, as in `tiled`.

use std::f64::consts::LOG2_E;

use wavegate_wave::program::{Combine, Op};
use wavegate_wave::{Dtype, Scalar};

use super::attention::{are_chained, loads, supply};
use super::operand::{Operand, Rows};
use crate::ir::{Builder, Expression, Intrinsic, Pointer, Val};
use crate::plan::{MatMul, Nest, Store, TermId, TermKind};
use crate::schedule::scheduler::Scheduler;
use crate::schedule::terms::{Point, Terms};

const WORKGROUP: usize = 256;
const SUBGROUP: usize = 32;
const QUERIES: usize = WORKGROUP / SUBGROUP * 16;
const KEYS: usize = 64;
/// The elements of a vector, and its 32-bit words.
const VECTOR: usize = 8;
const WORDS: usize = 4;
/// The words of a row that its four lanes load at once. Rows an odd number of these apart lie in
/// different banks.
const CHUNK: usize = 4 * WORDS;
const VALUES_PITCH: usize = KEYS / 2 + CHUNK;
const LEAST_ROWS: usize = 16;
const WIDEST_HEAD: usize = 128;
/// The terms that make a score are written out for each of a lane's scores.
const MOST_TERMS: usize = 40;
/// So many keys take too little time to be worth sharing among workgroups.
const FEW_KEYS: usize = 1024;

#[derive(Clone, Copy)]
pub struct Flash<'p> {
    scoring: &'p MatMul,
    weighing: &'p Nest,
    /// The term of `weighing` whose softmax it stores.
    score: TermId,
    mixing: &'p MatMul,
    dtype: Dtype,
}

/// What a lane knows of one of its two queries.
#[derive(Clone, Copy)]
struct Running<'b> {
    greatest: Val<'b>,
    /// The lane's share of the sum of the weights.
    total: Val<'b>,
}

impl<'p> Flash<'p> {
    pub fn find(
        scheduler: &Scheduler,
        scoring: &'p MatMul,
        weighing: &'p Nest,
        mixing: &'p MatMul,
    ) -> Option<Self> {
        let (dtype, score) = (scheduler.dtype(scoring.left.buffer), under_softmax(weighing)?);
        let flash = Self { scoring, weighing, score, mixing, dtype };
        let ([queries, keys], [_, values]) = (Operand::both(scoring), Operand::both(mixing));
        let fills = flash.groups() >= scheduler.target.compute_units / 4;
        let suits = scheduler.target.matrix_units
            && scheduler.workgroup() == WORKGROUP
            && flash.dtype.is_half()
            && scheduler.dtype(mixing.left.buffer) == flash.dtype
            && scoring.m >= LEAST_ROWS
            && (fills || scoring.n <= FEW_KEYS)
            && scoring.k.max(mixing.n) <= WIDEST_HEAD
            && scoring.k.is_multiple_of(VECTOR)
            && scoring.epilogue.terms.len() + weighing.terms.len() <= MOST_TERMS
            && [queries, keys].iter().all(|side| side.has_vectors_in_rows(VECTOR))
            && values.has_vectors_across_rows(VECTOR)
            && are_chained(scheduler, scoring, weighing, mixing);
        suits.then_some(flash)
    }

    pub fn launch(self, scheduler: &mut Scheduler) {
        scheduler.launch("attention", self.groups(), |b| self.build(b));
    }

    fn grid(self) -> [usize; 2] {
        [self.scoring.batch.iter().product(), self.scoring.m.div_ceil(QUERIES)]
    }

    fn groups(self) -> usize {
        self.grid().iter().product()
    }

    fn build(self, b: &Builder) {
        b.keep_resident(2);
        let (scoring, mixing) = (self.scoring, self.mixing);
        let [head, tile] = b.group().coordinates(&self.grid())[..] else { unreachable!() };
        let first = tile * QUERIES + (b.item() / SUBGROUP * 16 + b.item() % SUBGROUP / 4);
        let chunks = scoring.k.div_ceil(2 * CHUNK);
        let lane = Lane {
            flash: self,
            b,
            head,
            rows: [first, first + 8],
            depth: b.size(scoring.k),
            length: b.size(scoring.n),
            chunks,
            keys: b.array(Dtype::U32, KEYS * (chunks | 1) * CHUNK),
            values: b.array(Dtype::U32, mixing.n * VALUES_PITCH),
        };
        let bind = |product: &MatMul, side: usize| {
            let corner = [head.coordinates(&product.batch), vec![head; 2]].concat();
            Operand::both(product)[side].bind(self.dtype, &corner)
        };
        let (queries, keys, values) = (bind(scoring, 0), bind(scoring, 1), bind(mixing, 1));
        let (queries, zero) = (lane.queries(queries), b.zero(Dtype::F32));
        let mut state = vec![number(b, f64::NEG_INFINITY); 2];
        state.resize(4 + mixing.n / 2, zero);
        let tiles = (b.zero(b.index_dtype()), lane.length, KEYS);
        let state = b.fold(tiles, &state, |first, state| {
            let mut running =
                [0, 1].map(|row| Running { greatest: state[row], total: state[2 + row] });
            lane.stage(keys, values, first);
            let (mut scores, mut sums) = (lane.scores(&queries, first), state[4..].to_vec());
            for (row, running) in running.iter_mut().enumerate() {
                running.weigh(of_row(&mut scores, row), of_row(&mut sums, row));
            }
            let [a, b] = running;
            [vec![a.greatest, b.greatest, a.total, b.total], lane.mix(&scores, sums)].concat()
        });
        lane.store(&state[2..4], &state[4..]);
    }
}

/// The term whose softmax is all that a nest stores, narrowed.
fn under_softmax(nest: &Nest) -> Option<TermId> {
    let kind = |term: TermId| &nest.terms[term.0].kind;
    let args = |term, wanted| match kind(term) {
        TermKind::Map(op, args) if *op == wanted => Some(&args[..]),
        _ => None,
    };
    let quotient = args(args(nest.stores.first()?.value, Op::Cast)?[0], Op::Div)?;
    let difference = args(args(quotient[0], Op::Exp)?[0], Op::Sub)?;
    let is_softmax = *kind(quotient[1]) == TermKind::Reduce(Combine::Add, quotient[0])
        && *kind(difference[1]) == TermKind::Reduce(Combine::Max, difference[0])
        && nest.terms[difference[0].0].dtype == Dtype::F32
        && nest.stages()[difference[0].0].reductions == 0;
    is_softmax.then_some(difference[0])
}

/// A matrix unit leaves a lane two neighbours in each of two rows, for each eight columns.
fn of_row<'v, 'b>(sums: &'v mut [Val<'b>], row: usize) -> Vec<&'v mut Val<'b>> {
    sums.chunks_mut(2).skip(row).step_by(2).flatten().collect()
}

impl<'b> Running<'b> {
    /// Turns a tile's scores into weights, and scales what has been summed so far to suit them.
    fn weigh(&mut self, scores: Vec<&mut Val<'b>>, sums: Vec<&mut Val<'b>>) {
        let b = self.total.builder();
        let greater = |a, b| intrinsic(Intrinsic::MaxNumber, &[a, b]);
        let own = scores.iter().map(|score| **score).fold(self.greatest, greater);
        let greatest = across_row(own, greater);
        // While all scores are masked, they weigh nothing.
        let base = greatest.eq(number(b, f64::NEG_INFINITY)).select(number(b, 0.0), greatest);
        let weight = |score| intrinsic(Intrinsic::Exp2, &[(score - base) * number(b, LOG2_E)]);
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

fn intrinsic<'b>(intrinsic: Intrinsic, args: &[Val<'b>]) -> Val<'b> {
    let values = args.iter().map(|arg| arg.value()).collect();
    args[0].builder().define(Dtype::F32, Expression::Intrinsic(intrinsic, values))
}

fn number(b: &Builder, value: f64) -> Val<'_> {
    b.constant(Scalar::from_f64(Dtype::F32, value))
}

struct Lane<'p, 'b> {
    flash: Flash<'p>,
    b: &'b Builder,
    head: Val<'b>,
    rows: [Val<'b>; 2],
    /// Of a query, in elements and in chunks.
    depth: Val<'b>,
    chunks: usize,
    /// How many keys there are.
    length: Val<'b>,
    /// A tile of each in workgroup memory. A row of `values` is a column of theirs.
    keys: Pointer<'b>,
    values: Pointer<'b>,
}

impl<'b> Lane<'_, 'b> {
    /// The lane's place among the four that share its rows, and the row of a right operand's
    /// eight that it supplies.
    fn place(&self) -> (Val<'b>, Val<'b>) {
        (self.b.item() % 4, self.b.item() % SUBGROUP / 4)
    }

    /// A vector's words, or zeros if its place in the sum is not below `end`.
    fn fetch(&self, from: Rows<'b>, row: Val<'b>, place: Val<'b>, end: Val<'b>) -> Vec<Val<'b>> {
        let load = || from.buffer.retyped(Dtype::U32).load_vector(from.at(row, place) / 2, WORDS);
        self.b.choose(place.lt(end), load, || vec![self.b.word(0); WORDS])
    }

    /// For each chunk, a vector of each row.
    fn queries(&self, from: Rows<'b>) -> Vec<[Vec<Val<'b>>; 2]> {
        let place = |chunk: usize| (self.place().0 + chunk * 4) * VECTOR;
        let chunk = |chunk| self.rows.map(|row| self.fetch(from, row, place(chunk), self.depth));
        (0..self.chunks).map(chunk).collect()
    }

    fn stage(&self, keys: Rows<'b>, values: Rows<'b>, first: Val<'b>) {
        let (b, in_row, columns) = (self.b, 4 * self.chunks, self.flash.mixing.n);
        let of_keys = |piece: usize| {
            let at = b.item() + piece * WORKGROUP;
            let (key, vector) = (at / in_row, at % in_row);
            let to = key * ((self.chunks | 1) * CHUNK) + vector * WORDS;
            (to, self.fetch(keys, first + key, vector * VECTOR, self.depth))
        };
        // Neighbours take the two halves of a memory transaction.
        let of_values = |piece: usize| {
            let at = b.item() + piece * WORKGROUP;
            let (pair, column) = (at % KEYS / 2, (at / KEYS * 2 + at % 2) * VECTOR);
            let both =
                [0, 1].map(|key| self.fetch(values, column, first + (pair * 2 + key), self.length));
            (pair, column, both)
        };
        let keys: Vec<_> = (0..self.chunks).map(of_keys).collect();
        let values: Vec<_> =
            (0..columns.div_ceil(WORKGROUP / KEYS * 2 * VECTOR)).map(of_values).collect();
        b.barrier();
        keys.iter().for_each(|(to, words)| self.keys.store_vector(*to, words));
        for (pair, column, [even, odd]) in values {
            // The four pairs that a lane multiplies in turn make a vector.
            let to =
                column * VALUES_PITCH + (pair / CHUNK * CHUNK + pair % 4 * 4 + pair % CHUNK / 4);
            b.when(column.lt(columns), || {
                for (at, (even, odd)) in even.into_iter().zip(odd).enumerate() {
                    self.values.store(to + 2 * at * VALUES_PITCH, even & 0xffff | odd << 16);
                    self.values
                        .store(to + (2 * at + 1) * VALUES_PITCH, even >> 16 | odd & 0xffff_0000);
                }
            });
        }
        b.barrier();
    }

    /// Adds the products of a chunk of two rows and one of a right operand's eight.
    fn multiply(
        &self,
        [upper, lower]: &[Vec<Val<'b>>; 2],
        right: &[Val<'b>],
        sums: &mut [Val<'b>],
    ) {
        for at in [0, 2] {
            let left = [upper[at], lower[at], upper[at + 1], lower[at + 1]];
            let operands = (left, [right[at], right[at + 1]]);
            sums.copy_from_slice(&self.b.matrix_step(self.flash.dtype, operands, sums));
        }
    }

    /// Multiplies `left`, by chunks, with the rows of a tile that lie `pitch` apart.
    fn product(
        &self,
        left: &[[Vec<Val<'b>>; 2]],
        right: Pointer<'b>,
        pitch: usize,
        sums: &mut [Val<'b>],
    ) {
        let own = self.place().1 * pitch + self.place().0 * WORDS;
        for (chunk, left) in left.iter().enumerate() {
            for (eighth, sums) in sums.chunks_mut(4).enumerate() {
                let at = own + (eighth * 8 * pitch + chunk * CHUNK);
                self.multiply(left, &right.load_vector(at, WORDS), sums);
            }
        }
    }

    fn scores(&self, queries: &[[Vec<Val<'b>>; 2]], first: Val<'b>) -> Vec<Val<'b>> {
        let (b, Flash { scoring, weighing, score, .. }) = (self.b, self.flash);
        let mut sums = vec![b.zero(Dtype::F32); KEYS / 2];
        self.product(queries, self.keys, (self.chunks | 1) * CHUNK, &mut sums);

        let (m, Store { to, value }) = (b.size(scoring.m), &scoring.epilogue.stores[0]);
        let (batch, rows) =
            (self.head.coordinates(&scoring.batch), self.rows.map(|row| row.min(m - 1)));
        let lines = rows.map(|row| (self.head * m + row).coordinates(&weighing.rows));
        let (early, late) = (Terms::new(b, &scoring.epilogue), Terms::new(b, weighing));
        let (before, after) = (early.constants(), late.constants());
        let finish = |(at, sum): (usize, Val<'b>)| {
            let (row, key) = (at % 4 / 2, first + (self.place().0 * 2 + (at / 4 * 8 + at % 2)));
            let is_whole = scoring.n.is_multiple_of(KEYS);
            let is_real = if is_whole { b.flag(true) } else { key.lt(self.length) };
            let key = is_real.select(key, 0);
            let mut point =
                Point { coordinates: [&batch[..], &[rows[row], key]].concat(), ..before.clone() };
            supply(&mut point, &scoring.epilogue, |kind| *kind == TermKind::Product, &[sum]);
            early.compute(&mut point, [*value]);
            let stored = point.value(*value, 0);
            let mut point =
                Point { coordinates: [&lines[row][..], &[key]].concat(), ..after.clone() };
            supply(&mut point, weighing, |kind| loads(kind, to.buffer).is_some(), &[stored]);
            late.compute(&mut point, [score]);
            is_real.select(point.value(score, 0), number(b, f64::NEG_INFINITY))
        };
        sums.into_iter().enumerate().map(finish).collect()
    }

    fn mix(&self, weights: &[Val<'b>], mut sums: Vec<Val<'b>>) -> Vec<Val<'b>> {
        let bits =
            |weight: Val<'b>| weight.cast(self.flash.dtype).bitcast(Dtype::U16).cast(Dtype::U32);
        let chunk = |weights: &[Val<'b>]| {
            let pairs = |row| weights.chunks(2).skip(row).step_by(2);
            [0, 1].map(|row| pairs(row).map(|pair| bits(pair[0]) | bits(pair[1]) << 16).collect())
        };
        let weights: Vec<_> = weights.chunks(CHUNK).map(chunk).collect();
        self.product(&weights, self.values, VALUES_PITCH, &mut sums);
        sums
    }

    fn store(&self, totals: &[Val<'b>], sums: &[Val<'b>]) {
        let (b, MatMul { batch, m, epilogue, .. }) = (self.b, self.flash.mixing);
        let batch = self.head.coordinates(batch);
        let (terms, stores, m) =
            (Terms::new(b, epilogue), Vec::from_iter(&epilogue.stores), b.size(*m));
        let known = terms.constants();
        for (at, &row) in self.rows.iter().enumerate() {
            let scale = number(b, 1.0) / across_row(totals[at], |a, b| a + b);
            b.when(row.lt(m), || {
                for (eighth, pair) in sums.chunks(2).skip(at).step_by(2).enumerate() {
                    let column = (self.place().0 * 2 + eighth * 8).cast(b.index_dtype());
                    let coordinates = [&batch[..], &[row, column]].concat();
                    let mut point = Point { coordinates, width: 2, ..known.clone() };
                    let pair = [pair[0] * scale, pair[1] * scale];
                    supply(&mut point, epilogue, |kind| *kind == TermKind::Product, &pair);
                    terms.store(&mut point, &stores);
                }
            });
        }
    }
}
