//! `f32` arithmetic on matrix units, at full precision.
//!
//! An `f32` is exactly the sum of three `bf16` pieces, and the product of two pieces is exact. Six
//! of the nine such products count: the others together are about as large as one rounding. A
//! matrix unit rounds towards zero, so it adds only a few terms, and ordinary additions do the rest.

use wavegate_wave::Dtype;

use crate::ir::Val;

pub const PIECES: usize = 3;
/// The pieces that are multiplied, from the least product to the greatest.
pub const PAIRS: [(usize, usize); 6] = [(2, 0), (0, 2), (1, 1), (1, 0), (0, 1), (0, 0)];
const UPPER_HALF: usize = 0xffff_0000;

/// The bits of three `f32` that add up to a number. Their lower halves are zero, unless the number
/// is not finite or has bits below 2⁻¹³³. The first is cut short, so that it cannot overflow. The
/// second is rounded, so that the products that are left out have either sign.
pub fn cut(number: Val) -> [Val; PIECES] {
    let high = number.bitcast(Dtype::U32) & UPPER_HALF;
    let rest = number - high.bitcast(Dtype::F32);
    let middle = (rest.bitcast(Dtype::U32) + 0x8000) & UPPER_HALF;
    [high, middle, (rest - middle.bitcast(Dtype::F32)).bitcast(Dtype::U32)]
}

/// Like [`cut`], but what is not finite is all in the last piece, which meets only the other
/// side's first. Its own first piece is then 1, with its sign.
pub fn cut_any(number: Val) -> [Val; PIECES] {
    let [high, middle, low] = cut(number);
    let is_finite = low.bitcast(Dtype::F32).eq(low.bitcast(Dtype::F32));
    let one = number.bitcast(Dtype::U32) & (-1f32).to_bits() as usize;
    // Arithmetic makes a NaN quiet, so that its upper half shows it.
    let quiet = (number + number).bitcast(Dtype::U32);
    [is_finite.select(high, one), is_finite.select(middle, 0), is_finite.select(low, quiet)]
}

/// The upper halves of two words, in one.
pub fn paired<'b>(first: Val<'b>, second: Val<'b>) -> Val<'b> {
    first >> 16 | second & UPPER_HALF
}

/// For each piece, the words that hold it for each two numbers.
pub fn in_pairs<'b>(numbers: impl IntoIterator<Item = [Val<'b>; PIECES]>) -> Vec<Vec<Val<'b>>> {
    let numbers = Vec::from_iter(numbers);
    let words = |piece: usize| numbers.chunks(2).map(move |it| paired(it[0][piece], it[1][piece]));
    (0..PIECES).map(|piece| words(piece).collect()).collect()
}
