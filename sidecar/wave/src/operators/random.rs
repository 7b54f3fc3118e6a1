//! Counter-based random numbers: SplitMix64, whose state at any place in its stream is known.

use std::f64::consts::TAU;

use super::entry::Class::{Any, Float, Integer};
use super::entry::{Kind, Operator, choice, operator, optional, port};
use super::site::Site;
use crate::builder::Tensor;
use crate::program::Op;
use crate::{Dtype, Result};

const INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;
const MIXING_ROUNDS: [(i64, u64); 2] = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb)];
const LAST_SHIFT: i64 = 31;

pub const OPERATORS: &[Operator] = &[operator(
    "Random",
    Any,
    "Draws from the stream that `seed` names, one for each element, starting at draw `offset`. \
     Uniform draws are in [0, 1), with the same bits on every device. `dtype` is `f32` unless \
     given. The generator is SplitMix64, which is not fit for secrets.",
    random,
)
.takes(&[
    port("shape", Integer).on_host(),
    port("seed", Integer),
    port("offset", Integer).optional(),
])
.gives(&[port("Y", Float)])
.with(&[choice("distribution", &["uniform", "normal"]), optional("dtype", Kind::Dtype)])];

fn random<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let dtype = n.float_dtype("dtype")?.unwrap_or(Dtype::F32);
    let mut draws = n.builder().positions(&n.host_shape(0)?)?.cast(Dtype::U64)?.add(1)?;
    if n.optional(2).is_some() {
        draws = draws.add(n.scalar(2)?.cast(Dtype::U64)?)?;
    }
    // Unmixed, seeds that differ by the increment would give one stream, shifted.
    let start = mix(n.scalar(1)?.cast(Dtype::U64)?)?;
    let words = mix(draws.mul(INCREMENT as i64)?.add(start)?)?;
    match n.text("distribution") {
        "uniform" => fraction(words, significant_bits(dtype), dtype)?.cast(dtype),
        _ => normal(words, dtype.widened())?.cast(dtype),
    }
}

fn mix(mut word: Tensor) -> Result<Tensor> {
    for (shift, factor) in MIXING_ROUNDS {
        word = word.xor(word.binary(Op::ShiftRight, shift)?)?.mul(factor as i64)?;
    }
    word.xor(word.binary(Op::ShiftRight, LAST_SHIFT)?)
}

/// With no more bits than these a fraction is exact, and so cannot round up to 1.
fn significant_bits(dtype: Dtype) -> i32 {
    match dtype {
        Dtype::Bf16 => 8,
        Dtype::F16 => 11,
        Dtype::F32 => 24,
        _ => 53,
    }
}

/// The top `bits` of each word, after a binary point.
fn fraction(words: Tensor, bits: i32, dtype: Dtype) -> Result<Tensor> {
    let top = words.binary(Op::ShiftRight, i64::from(64 - bits))?;
    top.cast(dtype.widened())?.mul(0.5f64.powi(bits))
}

/// The Box-Muller transform.
fn normal(words: Tensor, dtype: Dtype) -> Result<Tensor> {
    // The set bit keeps the logarithm finite.
    let uniform = fraction(words.or(2)?, 63, dtype)?;
    let radius = uniform.unary(Op::Log)?.mul(-2)?.max(0)?.sqrt()?;
    let angle = fraction(mix(words)?, significant_bits(dtype), dtype)?.sub(0.5)?.mul(TAU)?;
    radius.mul(angle.unary(Op::Cos)?)
}
