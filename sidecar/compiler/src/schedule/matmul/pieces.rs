//! Large `f32` products on matrix units, at full precision.
//!
//! An `f32` is exactly the sum of three `bf16` pieces, and the product of two pieces is exact. Six of
//! the nine such products count: the others together are about as large as one rounding. A matrix
//! unit rounds towards zero, so it adds up only one slab at a time, and ordinary additions do the
//! rest. A tile that meets an infinity, a NaN, or a number too small to be cut up, is computed again
//! by plain arithmetic.

use wavegate_wave::Dtype;
use wavegate_wave::program::Op;

use super::operand::{Operand, Rows};
use super::output::Tile;
use crate::ir::{Builder, Pointer, Val};
use crate::plan::MatMul;
use crate::schedule::scheduler::Scheduler;
use crate::schedule::team::Lanes;
use crate::schedule::terms::{Point, Terms};

const WORKGROUP: usize = 256;
const SUBGROUP: usize = 32;
/// A block has so many rows of an operand, and a slab so many terms of a sum.
const BLOCK: usize = 16;
/// A lane has two neighbouring rows of a block, and so many neighbouring terms or columns of each.
const RUN: usize = 4;
pub const PIECES: usize = 3;
/// The 32-bit words of one piece of a block.
const PIECE_WORDS: usize = SUBGROUP * RUN;
/// The pieces that are multiplied, from the least product to the greatest.
pub const PAIRS: [(usize, usize); 6] = [(2, 0), (0, 2), (1, 1), (1, 0), (0, 1), (0, 0)];
/// The epilogue is written out for each of a lane's sums.
const MOST_TERMS: usize = 32;

/// How a tile is shared out: the subgroups down it and across it, and the blocks that each has.
#[derive(Clone, Copy)]
pub struct Pieces {
    subgroups: [usize; 2],
    blocks: [usize; 2],
}

const SHAPES: [Pieces; 12] = [
    Pieces { subgroups: [2, 4], blocks: [4, 2] },
    Pieces { subgroups: [4, 2], blocks: [2, 3] },
    Pieces { subgroups: [4, 2], blocks: [2, 2] },
    Pieces { subgroups: [2, 4], blocks: [2, 2] },
    Pieces { subgroups: [2, 4], blocks: [2, 1] },
    Pieces { subgroups: [8, 1], blocks: [1, 8] },
    Pieces { subgroups: [8, 1], blocks: [1, 6] },
    Pieces { subgroups: [8, 1], blocks: [1, 4] },
    Pieces { subgroups: [8, 1], blocks: [2, 8] },
    Pieces { subgroups: [8, 1], blocks: [2, 6] },
    Pieces { subgroups: [8, 1], blocks: [2, 4] },
    Pieces { subgroups: [8, 1], blocks: [2, 3] },
];

impl Pieces {
    pub fn find(scheduler: &Scheduler, product: &MatMul) -> Option<Self> {
        let suits = scheduler.target.matrix_units
            && scheduler.workgroup() == WORKGROUP
            && scheduler.dtype(product.left.buffer) == Dtype::F32
            && product.epilogue.terms.len() <= MOST_TERMS
            && product.m.min(product.n).min(product.k) >= 64;
        let units = scheduler.target.compute_units;
        let cost = |shape: &Self| {
            let Tile { rows, columns } = shape.tile();
            shape.tile().count(product).div_ceil(units) * (rows * columns + 24 * (rows + columns))
        };
        match crate::knob("PIECES", 0) {
            _ if !suits => None,
            0 => None,
            99 => SHAPES[..2]
                .iter()
                .copied()
                .min_by_key(cost)
                .filter(|it| it.tile().count(product) > 64),
            at => Some(SHAPES[at - 1]),
        }
    }

    fn tile(self) -> Tile {
        let [rows, columns] = [0, 1].map(|side| self.subgroups[side] * self.blocks[side] * BLOCK);
        Tile { rows, columns }
    }

    pub fn launch(self, scheduler: &mut Scheduler, product: &MatMul) {
        scheduler
            .launch("matmul in pieces", self.tile().count(product), |b| self.build(b, product));
    }

    fn build(self, b: &Builder, product: &MatMul) {
        b.keep_resident(crate::knob("RESIDENT", 1) as u32);
        let (corner, subgroup) = (self.tile().place(b, product).corner, b.item() / SUBGROUP);
        let staged = [0, 1].map(|side| self.subgroups[side] * self.blocks[side]);
        let slabs = crate::knob("SLABS", 2);
        let slab_words =
            if self.subgroups[1] == 1 { slabs * staged[1] } else { staged[0] + staged[1] }
                * PIECES
                * PIECE_WORDS;
        let memory = b.passing_array(Dtype::U32, 2 * slab_words);
        let places = [subgroup / self.subgroups[1], subgroup % self.subgroups[1]];
        let sides = [0, 1].map(|side| {
            let operand = Operand::both(product)[side];
            Side {
                rows: operand.bind(Dtype::F32, &corner),
                operand,
                is_left: side == 0,
                first_row: corner[corner.len() - 2 + side],
                memory,
                first_word: side * staged[0] * PIECES * PIECE_WORDS,
                staged: subgroup % staged[side],
                first_block: places[side] * self.blocks[side],
                blocks: self.blocks[side],
            }
        });
        let lane = Lane { b, product, k: b.size(product.k), sides, slab_words };
        let (sums, is_doubtful) =
            if self.subgroups[1] == 1 { lane.direct(slabs) } else { lane.sum_in_pieces() };
        let everyone = Lanes { count: WORKGROUP, spacing: 1, subgroup: Some(SUBGROUP as u32) };
        let is_sound = everyone.combine(Op::Or, is_doubtful.cast(Dtype::U32)).eq(0);
        let sums = b.choose(is_sound, || sums, || lane.sum_plainly());
        lane.store(&corner[..corner.len() - 2], &sums);
    }
}

/// One operand, as a lane sees it.
struct Side<'m, 'b> {
    operand: Operand<'m>,
    rows: Rows<'b>,
    is_left: bool,
    first_row: Val<'b>,
    memory: Pointer<'b>,
    /// Where its blocks start in a slab.
    first_word: usize,
    /// The block that the subgroup stages. If there are too few, two stage the same.
    staged: Val<'b>,
    /// The blocks that the subgroup multiplies.
    first_block: Val<'b>,
    blocks: usize,
}

impl<'b> Side<'_, 'b> {
    /// Of one piece of a block, the words that the lane gives a matrix unit.
    fn word(&self, slab: Val<'b>, block: Val<'b>, piece: usize) -> Val<'b> {
        let lane = slab.builder().item() % SUBGROUP;
        slab + block * (PIECES * PIECE_WORDS) + lane * RUN + (self.first_word + piece * PIECE_WORDS)
    }

    /// The lane's two runs of the slab that starts at `first`, with zeros from `k` on.
    fn fetch(&self, first: Val<'b>, k: Val<'b>, depth: usize) -> Vec<Val<'b>> {
        self.fetch_block(self.staged, first, k, depth, BLOCK)
    }

    fn fetch_block(
        &self,
        block: Val<'b>,
        first: Val<'b>,
        k: Val<'b>,
        depth: usize,
        step: usize,
    ) -> Vec<Val<'b>> {
        let (b, rows) = (first.builder(), self.rows);
        let row = self.first_row + (block * BLOCK + b.item() % SUBGROUP / 4 * 2);
        let is_whole = depth.is_multiple_of(step);
        // The slabs that are fetched after the last are never multiplied.
        let place = if is_whole { first.min(k - BLOCK) } else { first } + b.item() % 4 * RUN;
        let load = |row, place: Val<'b>, count| {
            let is_inside = if is_whole { b.flag(true) } else { place.lt(k) };
            let load = || rows.buffer.load_vector(rows.at(row, place), count);
            b.choose(is_inside, load, || vec![b.zero(Dtype::F32); count])
        };
        if depth.is_multiple_of(RUN) && self.operand.has_vectors_in_rows(RUN) {
            return [0, 1].map(|next| load(row + next, place, RUN)).concat();
        }
        let pair = |term: usize| match self.operand.has_vectors_across_rows(2) {
            true => load(row, place + term, 2),
            false => [0, 1].map(|next| load(row + next, place + term, 1)).concat(),
        };
        let pairs: Vec<_> = (0..RUN).map(pair).collect();
        (0..2 * RUN).map(|at| pairs[at % RUN][at / RUN]).collect()
    }

    /// Cuts up what was fetched. The low half of the result has the bits that no piece holds.
    fn stage(&self, slab: Val<'b>, fetched: &[Val<'b>]) -> Val<'b> {
        let cut: Vec<_> = fetched.iter().map(|&number| cut(number)).collect();
        let order = if self.is_left { [0, 4, 2, 6] } else { [0, 2, 4, 6] };
        for piece in 0..PIECES {
            let words = order.map(|at| paired(cut[at][piece], cut[at + 1][piece]));
            self.memory.store_vector(self.word(slab, self.staged, piece), &words);
        }
        cut[1..].iter().fold(cut[0][2], |lost, pieces| lost | pieces[2])
    }

    fn load(&self, slab: Val<'b>, block: usize) -> [Vec<Val<'b>>; PIECES] {
        let block = self.first_block + block;
        std::array::from_fn(|piece| self.memory.load_vector(self.word(slab, block, piece), RUN))
    }

    /// The product's rows, or its columns, at which the lane has sums.
    fn owned(&self) -> Vec<Val<'b>> {
        let lane = self.staged.builder().item() % SUBGROUP;
        let (first, count) = if self.is_left { (lane / 4 * 2, 2) } else { (lane % 4 * RUN, RUN) };
        let first = self.first_row + (self.first_block * BLOCK + first);
        (0..self.blocks * count).map(|at| first + (at / count * BLOCK + at % count)).collect()
    }
}

const UPPER_HALF: usize = 0xffff_0000;

/// The bits of three `f32` that add up to a number. Their lower halves are zero, unless the number
/// is not finite or is tiny. The first is cut short, so that it cannot overflow. The second is
/// rounded, so that the products that are left out have either sign.
pub fn cut(number: Val) -> [Val; PIECES] {
    let high = number.bitcast(Dtype::U32) & UPPER_HALF;
    let rest = number - high.bitcast(Dtype::F32);
    let middle = (rest.bitcast(Dtype::U32) + 0x8000) & UPPER_HALF;
    [high, middle, (rest - middle.bitcast(Dtype::F32)).bitcast(Dtype::U32)]
}

/// Like [`cut`], where nothing can be computed again. What is not finite is all in the last piece,
/// which meets only the other side's first, and the first keeps its sign.
pub fn cut_any(number: Val) -> [Val; PIECES] {
    let (bits, [high, middle, low]) = (number.bitcast(Dtype::U32), cut(number));
    let is_finite = low.bitcast(Dtype::F32).eq(low.bitcast(Dtype::F32));
    let (one, quiet) = (bits & (-1f32).to_bits() as usize, (number + number).bitcast(Dtype::U32));
    [is_finite.select(high, one), is_finite.select(middle, 0), is_finite.select(low, quiet)]
}

/// Two pieces in one word.
pub fn paired<'b>(first: Val<'b>, second: Val<'b>) -> Val<'b> {
    first >> 16 | second & UPPER_HALF
}

/// A work-item. Its sums are in row-major order of the rows and columns that it owns.
struct Lane<'m, 'b> {
    b: &'b Builder,
    product: &'m MatMul,
    k: Val<'b>,
    sides: [Side<'m, 'b>; 2],
    slab_words: usize,
}

impl<'b> Lane<'_, 'b> {
    fn zeros(&self) -> Vec<Val<'b>> {
        let [left, right] = &self.sides;
        vec![self.b.zero(Dtype::F32); left.blocks * right.blocks * 2 * RUN]
    }

    /// Multiplies one slab, while it stages the next and fetches the one after that. Also says
    /// whether the sums may be wrong.
    fn sum_in_pieces(&self) -> (Vec<Val<'b>>, Val<'b>) {
        let (b, [left, right], start) = (self.b, &self.sides, self.b.zero(self.k.dtype()));
        let fetch = |side: &Side<'_, 'b>, first| side.fetch(first, self.k, self.product.k);
        let [first, second] =
            [start, start + BLOCK].map(|at| self.sides.each_ref().map(|side| fetch(side, at)));
        let lost = left.stage(b.word(0), &first[0]) | right.stage(b.word(0), &first[1]);
        b.barrier();
        let state = [vec![b.word(0), lost], second.concat(), self.zeros()].concat();
        let state = b.fold((start, self.k, BLOCK), &state, |first, state| {
            let (slab, mut lost, (fetched, sums)) = (
                (first / BLOCK % 2).cast(Dtype::U32) * self.slab_words,
                state[1],
                state[2..].split_at(4 * RUN),
            );
            let other = ((first / BLOCK + 1) % 2).cast(Dtype::U32) * self.slab_words;
            let rights: Vec<_> = (0..right.blocks).map(|block| right.load(slab, block)).collect();
            let (mut added, mut following) = (Vec::new(), Vec::new());
            let mut lefts = left.load(slab, 0);
            let late = crate::knob("LATE", 0);
            for (block, sums) in sums.chunks(sums.len() / left.blocks).enumerate() {
                let own = lefts.clone();
                if block + 1 < left.blocks {
                    lefts = left.load(slab, block + 1);
                }
                added.extend(self.multiply(&own, &rights, sums));
                for (at, side) in self.sides.iter().enumerate() {
                    if block == [at, left.blocks - 2 + at, left.blocks - 1, 0][late] {
                        lost = lost | side.stage(other, &fetched[at * 2 * RUN..][..2 * RUN]);
                        following.extend(fetch(side, first + 2 * BLOCK));
                    }
                }
            }
            b.barrier();
            [vec![other, lost], following, added].concat()
        });
        let (sums, zero) = (state[2 + 4 * RUN..].to_vec(), b.zero(Dtype::F32));
        let zero_if_finite = sums.iter().fold(zero, |all, sum| sum.multiply_add(zero, all));
        (sums, !((state[1] & 0xffff).eq(0) & zero_if_finite.eq(zero)))
    }

    fn direct(&self, slabs: usize) -> (Vec<Val<'b>>, Val<'b>) {
        let (b, [left, right], start) = (self.b, &self.sides, self.b.zero(self.k.dtype()));
        let (depth, subgroup, lane) = (slabs * BLOCK, b.item() / SUBGROUP, b.item() % SUBGROUP);
        let (merge, early) = (crate::knob("MERGE", 0) == 1, crate::knob("EARLY", 0) == 1);
        let units = slabs * right.blocks;
        let staged = Vec::from_iter((0..units).step_by(8).map(|first| (subgroup + first) % units));
        let word = |first: Val<'b>, unit: Val<'b>, piece: usize| {
            (lane * RUN + (first / depth % 2).cast(Dtype::U32) * PIECE_WORDS)
                + (unit * PIECES + piece) * (2 * PIECE_WORDS)
        };
        let fetch_left = |first: Val<'b>, slab: usize| {
            Vec::from_iter((0..left.blocks).flat_map(|block| {
                left.fetch_block(
                    left.first_block + block,
                    first + slab * BLOCK,
                    self.k,
                    self.product.k,
                    depth,
                )
            }))
        };
        let fetch_right = |first: Val<'b>| {
            Vec::from_iter(staged.iter().flat_map(|&unit| {
                right.fetch_block(
                    unit % right.blocks,
                    first + unit / right.blocks * BLOCK,
                    self.k,
                    self.product.k,
                    depth,
                )
            }))
        };
        let words = |fetched: &[Val<'b>],
                     order: [usize; 4],
                     lost: &mut Val<'b>|
         -> [Vec<Val<'b>>; PIECES] {
            let cut: Vec<_> = fetched.iter().map(|&number| cut(number)).collect();
            *lost = cut.iter().fold(*lost, |lost, pieces| lost | pieces[2]);
            std::array::from_fn(|piece| {
                order.map(|at| paired(cut[at][piece], cut[at + 1][piece])).to_vec()
            })
        };
        let stage = |first: Val<'b>, fetched: &[Val<'b>], lost: &mut Val<'b>| {
            for (&unit, fetched) in staged.iter().zip(fetched.chunks(2 * RUN)) {
                for (piece, words) in words(fetched, [0, 2, 4, 6], lost).iter().enumerate() {
                    right.memory.store_vector(word(first, unit, piece), words);
                }
            }
        };
        let mut lost = b.word(0);
        let (opening, lefts) = (
            fetch_right(start),
            Vec::from_iter((0..slabs).flat_map(|slab| fetch_left(start, slab))),
        );
        let rights = fetch_right(start + depth);
        stage(start, &opening, &mut lost);
        b.barrier();
        let (of_left, of_right) = (lefts.len(), rights.len());
        let state = [vec![lost], lefts, rights, self.zeros()].concat();
        let state = b.fold((start, self.k, depth), &state, |first, state| {
            let (mut lost, (lefts, rest)) = (state[0], state[1..].split_at(of_left));
            let (rights, mut sums) = (&rest[..of_right], rest[of_right..].to_vec());
            let (mut next_lefts, mut next_rights) = (Vec::new(), Vec::new());
            let together = if merge { slabs } else { 1 };
            for group in (0..slabs).step_by(together) {
                let cuts = Vec::from_iter((group..group + together).map(|slab| {
                    let own = &lefts[slab * of_left / slabs..][..of_left / slabs];
                    let cut = Vec::from_iter(
                        own.chunks(2 * RUN).map(|it| words(it, [0, 4, 2, 6], &mut lost)),
                    );
                    next_lefts.extend(fetch_left(first + depth, slab));
                    cut
                }));
                for block in 0..right.blocks {
                    let loaded = Vec::from_iter((group..group + together).map(|slab| {
                        [0, 1, 2].map(|piece| {
                            right.memory.load_vector(
                                word(first, b.word(slab * right.blocks + block), piece),
                                RUN,
                            )
                        })
                    }));
                    if group == 0 && block == if early { 0 } else { 1 } {
                        stage(first + depth, rights, &mut lost);
                        next_rights = fetch_right(first + 2 * depth);
                    }
                    let mut parts = vec![[b.zero(Dtype::F32); 4]; 2 * left.blocks];
                    for (from_left, from_right) in PAIRS {
                        for (cuts, loaded) in cuts.iter().zip(&loaded) {
                            for (at, part) in parts.iter_mut().enumerate() {
                                let (left, right) =
                                    (&cuts[at / 2][from_left], &loaded[from_right][at % 2 * 2..]);
                                *part = b.matrix_step(
                                    Dtype::Bf16,
                                    ([left[0], left[1], left[2], left[3]], [right[0], right[1]]),
                                    part,
                                );
                            }
                        }
                    }
                    for row in 0..2 * left.blocks {
                        for column in 0..RUN {
                            let sum = &mut sums[(row * right.blocks + block) * RUN + column];
                            *sum = *sum + parts[row / 2 * 2 + column % 2][row % 2 * 2 + column / 2];
                        }
                    }
                }
            }
            b.barrier();
            [vec![lost], next_lefts, next_rights, sums].concat()
        });
        let (sums, zero) = (state[1 + of_left + of_right..].to_vec(), b.zero(Dtype::F32));
        let zero_if_finite = sums.iter().fold(zero, |all, sum| sum.multiply_add(zero, all));
        (sums, !((state[0] & 0xffff).eq(0) & zero_if_finite.eq(zero)))
    }

    /// Adds a slab's products to the sums of two rows. A unit takes the even columns of a block,
    /// and then the odd.
    fn multiply(
        &self,
        left: &[Vec<Val<'b>>; PIECES],
        rights: &[[Vec<Val<'b>>; PIECES]],
        sums: &[Val<'b>],
    ) -> Vec<Val<'b>> {
        let mut parts = vec![[self.b.zero(Dtype::F32); 4]; 2 * rights.len()];
        for (of_left, of_right) in PAIRS {
            for (at, part) in parts.iter_mut().enumerate() {
                let (left, right) = (&left[of_left], &rights[at / 2][of_right][at % 2 * 2..]);
                let operands = ([left[0], left[1], left[2], left[3]], [right[0], right[1]]);
                *part = self.b.matrix_step(Dtype::Bf16, operands, part);
            }
        }
        let add = |(at, &sum): (usize, &Val<'b>)| {
            let (row, column) = (at / (sums.len() / 2), at % (sums.len() / 2));
            sum + parts[column / RUN * 2 + column % 2][row * 2 + column % RUN / 2]
        };
        sums.iter().enumerate().map(add).collect()
    }

    fn sum_plainly(&self) -> Vec<Val<'b>> {
        let terms = (self.b.zero(self.k.dtype()), self.k, 1);
        self.b.fold(terms, &self.zeros(), |place, sums| {
            let [lefts, rights] = self.sides.each_ref().map(|side| {
                let load = |row| vec![side.rows.buffer.load(side.rows.at(row, place))];
                Vec::from_iter(side.owned().into_iter().map(load))
            });
            super::skinny::multiply(&lefts, &rights, sums)
        })
    }

    /// All the epilogue's loads are under way before its first store.
    fn store(&self, batch: &[Val<'b>], sums: &[Val<'b>]) {
        let (b, MatMul { m, n, epilogue, .. }) = (self.b, self.product);
        let width = if n.is_multiple_of(RUN) { RUN } else { 1 };
        let (terms, stores) = (Terms::new(b, epilogue), Vec::from_iter(&epilogue.stores));
        let (known, last_row, last_column) = (terms.constants(), b.size(m - 1), b.size(n - width));
        let [rows, columns] = self.sides.each_ref().map(Side::owned);
        let begin = |(at, sums): (usize, &[Val<'b>])| {
            let (row, column) =
                (rows[at * width / columns.len()], columns[at * width % columns.len()]);
            let coordinates = [batch, &[row.min(last_row), column.min(last_column)]].concat();
            let mut point = Point { coordinates, width, ..known.clone() };
            terms.supply_product(&mut point, sums);
            terms.compute_loads(&mut point, |_| true);
            (!(last_row.lt(row) | last_column.lt(column)), point)
        };
        let mut points: Vec<_> = sums.chunks(width).enumerate().map(begin).collect();
        for (is_real, point) in &mut points {
            terms.compute(point, stores.iter().map(|store| store.value));
            b.when(*is_real, || terms.store(point, &stores));
        }
    }
}
