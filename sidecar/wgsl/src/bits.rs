//! WGSL's built-in functions on bits, and those that pack vectors into words.

use naga::MathFunction::{self, *};
use wavegate_compiler::ir::{Intrinsic, Val, unsigned};
use wavegate_wave::Dtype;
use wavegate_wave::program::Op;

use crate::draft::number;
use crate::math::{clamp, max};
use crate::operators::{as_unsigned, dot, shift_right};

/// The same bits as scalars of another dtype, which may be wider or narrower.
pub fn bitcast<'b>(values: &[Val<'b>], to: Dtype) -> Vec<Val<'b>> {
    let (from_bytes, to_bytes) = (values[0].dtype().bytes(), to.bytes());
    let bits: Vec<_> = values.iter().map(|value| value.bitcast(unsigned(from_bytes))).collect();
    let bits: Vec<_> = if from_bytes < to_bytes {
        bits.chunks(to_bytes / from_bytes).map(|parts| join(parts, unsigned(to_bytes))).collect()
    } else {
        bits.into_iter().flat_map(|word| split(word, unsigned(to_bytes))).collect()
    };
    bits.into_iter().map(|bits| bits.bitcast(to)).collect()
}

/// The low bits of each integer, side by side.
fn join<'b>(parts: &[Val<'b>], word: Dtype) -> Val<'b> {
    let bytes = word.bytes() / parts.len();
    let placed = parts.iter().enumerate();
    let placed = placed.map(|(at, part)| part.cast(unsigned(bytes)).cast(word) << (8 * bytes * at));
    placed.reduce(|a, b| a | b).expect("there are parts")
}

fn split(word: Val, part: Dtype) -> Vec<Val> {
    let shifts = (0..8 * word.dtype().bytes()).step_by(8 * part.bytes());
    shifts.map(|shift| (word >> shift).cast(part)).collect()
}

pub fn packing<'b>(function: MathFunction, args: &[Vec<Val<'b>>]) -> Option<Vec<Val<'b>>> {
    let first = &args[0][..];
    let pack = |part: &dyn Fn(Val<'b>) -> Val<'b>| {
        vec![join(&first.iter().map(|&own| part(own)).collect::<Vec<_>>(), Dtype::U32)]
    };
    let between = |value, low, high| clamp(value, number(value, low), number(value, high));
    let quantize = |low: f64, steps: f64| {
        pack(&|own| {
            let scaled = between(own, low, 1.0) * number(own, steps) + number(own, 0.5);
            scaled.unary(Op::Floor).cast(Dtype::I32)
        })
    };
    let unpack = |word, part, to| split(word, part).into_iter().map(move |own| own.cast(to));
    let restore = |part, steps: f64| {
        let each = |own| max(own / number(own, steps), number(own, -1.0));
        unpack(first[0], part, Dtype::F32).map(each).collect()
    };
    let product = |part, to| {
        vec![dot(unpack(first[0], part, to), &unpack(args[1][0], part, to).collect::<Vec<_>>())]
    };
    Some(match function {
        Pack4x8snorm => quantize(-1.0, 127.0),
        Pack4x8unorm => quantize(0.0, 255.0),
        Pack2x16snorm => quantize(-1.0, 32767.0),
        Pack2x16unorm => quantize(0.0, 65535.0),
        Pack2x16float => pack(&|own| own.cast(Dtype::F16).bitcast(Dtype::U16)),
        Pack4xI8 | Pack4xU8 => pack(&|own| own),
        Pack4xI8Clamp => pack(&|own| between(own, -128.0, 127.0)),
        Pack4xU8Clamp => pack(&|own| between(own, 0.0, 255.0)),
        Unpack4x8snorm => restore(Dtype::I8, 127.0),
        Unpack4x8unorm => restore(Dtype::U8, 255.0),
        Unpack2x16snorm => restore(Dtype::I16, 32767.0),
        Unpack2x16unorm => restore(Dtype::U16, 65535.0),
        Unpack2x16float => {
            bitcast(first, Dtype::F16).iter().map(|own| own.cast(Dtype::F32)).collect()
        }
        Unpack4xI8 => unpack(first[0], Dtype::I8, Dtype::I32).collect(),
        Unpack4xU8 => unpack(first[0], Dtype::U8, Dtype::U32).collect(),
        Dot4I8Packed => product(Dtype::I8, Dtype::I32),
        Dot4U8Packed => product(Dtype::U8, Dtype::U32),
        _ => return None,
    })
}

pub fn component<'b>(function: MathFunction, args: &[Val<'b>]) -> Option<Val<'b>> {
    let (value, dtype) = (args[0], args[0].dtype());
    let (bits, width) = (as_unsigned(value), value.builder().word(8 * dtype.bytes()));
    let trailing_zeros = || count_ones(!bits & (bits - 1));
    // An offset and a count, cut to fit the integer.
    let field = || {
        let offset = args[args.len() - 2].min(width);
        (offset, args[args.len() - 1].min(width - offset))
    };
    let result = match function {
        CountOneBits => count_ones(bits),
        CountLeadingZeros => leading_zeros(bits),
        CountTrailingZeros => trailing_zeros(),
        FirstTrailingBit => {
            (!bits.eq(0)).select(trailing_zeros(), u32::MAX as usize).cast(Dtype::I32)
        }
        FirstLeadingBit => {
            let bits =
                if dtype.is_signed_integer() { value.lt(0).select(!bits, bits) } else { bits };
            (width - 1 - leading_zeros(bits)).cast(Dtype::I32)
        }
        ReverseBits => reverse(bits),
        ExtractBits => {
            let (offset, count) = field();
            let at_top = (bits << (width - offset - count).cast(bits.dtype())).cast(dtype);
            (!count.eq(0)).select(shift_right(at_top, width - count), 0)
        }
        InsertBits => {
            let (offset, count) = field();
            let [offset, count] = [offset, count].map(|own| own.cast(bits.dtype()));
            let mask = ((number(bits, 1.0) << count) - 1) << offset;
            bits & !mask | as_unsigned(args[1]) << offset & mask
        }
        _ => return None,
    };
    Some(result.cast(dtype))
}

fn count_ones(bits: Val) -> Val {
    let counts = split(bits, Dtype::U32).into_iter();
    let counts = counts.map(|word| Val::intrinsic(Intrinsic::CountOnes, &[word]));
    counts.reduce(|a, b| a + b).expect("there is a word")
}

pub fn leading_zeros(bits: Val) -> Val {
    let counts = split(bits, Dtype::U32).into_iter();
    let counts = counts.map(|word| Val::intrinsic(Intrinsic::LeadingZeros, &[word]));
    counts.reduce(|low, high| high.eq(32).select(low + 32, high)).expect("there is a word")
}

/// Exchanges neighbouring bits, then pairs, and so on.
fn reverse(bits: Val) -> Val {
    (0..(8 * bits.dtype().bytes()).ilog2()).fold(bits, |bits, step| {
        let reach = 1usize << step;
        let mask = (u64::MAX / ((1 << reach) + 1)) as usize;
        bits >> reach & mask | (bits & mask) << reach
    })
}
