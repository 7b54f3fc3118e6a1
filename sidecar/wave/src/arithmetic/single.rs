//! Elementary functions of `f32`, each within 3 ulp. They choose between values instead of
//! branching, so that a loop over any of them vectorises.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};
use std::f64::consts::{self as wide, TAU};

/// ln 2 in two parts. The first has few enough bits that its product with an exponent is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (wide::LN_2 - LN_2_HIGH as f64) as f32;
const FRACTION_BITS: u32 = 23;

/// Coefficients go from the constant term up.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[N - 1];
    for degree in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[degree]);
    }
    sum
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) as u32) << FRACTION_BITS)
}

/// Gives `n` and `p` such that eˣ = 2ⁿ (1 + p).
#[inline(always)]
fn split_exponential(x: f32) -> (i32, f32) {
    // Adding this rounds to an integer, and leaves that integer in the low bits.
    const ROUNDER: f32 = (3 << (FRACTION_BITS - 1)) as f32;
    const TAYLOR: [f32; 6] = [0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];
    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    let rest = n.mul_add(-LN_2_LOW, n.mul_add(-LN_2_HIGH, x));
    let exponent = shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
    (exponent, (rest * rest).mul_add(polynomial(rest, TAYLOR), rest))
}

#[inline(always)]
pub fn exp(x: f32) -> f32 {
    let (n, p) = split_exponential(x.clamp(-104.0, 89.0));
    // Two factors reach the subnormals and infinity, which one cannot.
    (1.0 + p) * power_of_two(n >> 1) * power_of_two(n - (n >> 1))
}

#[inline(always)]
pub fn expm1(x: f32) -> f32 {
    let (n, p) = split_exponential(x.clamp(-20.0, 89.0));
    let half = power_of_two(n.wrapping_sub(1));
    let scaled = 2.0 * half.mul_add(p, half - 0.5);
    if n == 0 { p.copysign(x) } else { scaled }
}

#[inline(always)]
pub fn log(x: f32) -> f32 {
    const ATANH: [f32; 4] = [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0];
    let subnormal = x < f32::MIN_POSITIVE;
    let bits = if subnormal { x * power_of_two(24) } else { x }.to_bits();
    // x = 2ⁿ (1 + f), with 1 + f between √½ and √2.
    let n = bits.wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> FRACTION_BITS;
    let f = f32::from_bits(bits.wrapping_sub((n as u32) << FRACTION_BITS)) - 1.0;
    let n = if subnormal { n - 24 } else { n } as f32;
    // ln(1 + f) = 2 atanh(s), and 2s = f - sf.
    let s = f / (2.0 + f);
    let near_one = s.mul_add((s * s).mul_add(polynomial(s * s, ATANH), -f), f);
    let finite = n.mul_add(LN_2_HIGH, n.mul_add(LN_2_LOW, near_one));
    let positive = if x == f32::INFINITY { x } else { finite };
    let otherwise = if x == 0.0 { f32::NEG_INFINITY } else { f32::NAN };
    if x > 0.0 { positive } else { otherwise }
}

#[inline(always)]
pub fn log1p(x: f32) -> f32 {
    let sum = 1.0 + x;
    // What rounding took from the sum, put back by the logarithm's slope.
    let lost = (x - (sum - 1.0)) / sum;
    let corrected = log(sum) + if lost.is_nan() { 0.0 } else { lost };
    if sum == 1.0 { x } else { corrected }
}

#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let grown = expm1((2.0 * x.abs()).clamp(0.0, 20.0));
    (grown / (grown + 2.0)).copysign(x)
}

#[inline(always)]
pub fn erf(x: f32) -> f32 {
    // Chebyshev interpolants: of erf(x)/x - 1 in x² below 1, and of ln erfc(x) in x - 1 up to 4.
    const NEAR: [f32; 7] = [
        1.2837917e-1,
        -3.7612626e-1,
        1.1283594e-1,
        -2.6854211e-2,
        5.1890872e-3,
        -8.0168643e-4,
        7.875875e-5,
    ];
    const FAR: [f32; 9] = [
        -1.8496056,
        -2.6389678,
        -8.431047e-1,
        -4.157574e-2,
        1.0077808e-2,
        -2.0543009e-3,
        3.2023957e-4,
        -3.296083e-5,
        1.6371514e-6,
    ];
    let size = x.abs().clamp(0.0, 4.0);
    let near = size.mul_add(polynomial(size * size, NEAR), size);
    let (n, p) = split_exponential(polynomial(size - 1.0, FAR));
    let far = (1.0 + p).mul_add(-power_of_two(n), 1.0);
    if size >= 1.0 { far } else { near }.copysign(x)
}

#[inline(always)]
pub fn pow(x: f32, y: f32) -> f32 {
    let size = wide_exp2(f64::from(y) * wide_log2(x.abs().into())) as f32;
    let size = if (x.abs() == 1.0) & y.is_infinite() { 1.0 } else { size };
    let is_whole = y.trunc() == y;
    let signed = if is_whole & ((0.5 * y).trunc() != 0.5 * y) { size.copysign(x) } else { size };
    let real = if !is_whole & (x < 0.0) & x.is_finite() { f32::NAN } else { signed };
    if (x == 1.0) | (y == 0.0) { 1.0 } else { real }
}

/// Of a number that is not negative or subnormal, to 13 digits.
#[inline(always)]
fn wide_log2(x: f64) -> f64 {
    let n = (x.to_bits().wrapping_sub(wide::FRAC_1_SQRT_2.to_bits()) >> 32) as i32 >> 20;
    let near_one = f64::from_bits(x.to_bits().wrapping_sub((n as u64) << 52));
    let s = (near_one - 1.0) / (near_one + 1.0);
    let mut atanh = 1.0 / 15.0;
    for degree in [13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        atanh = (s * s).mul_add(atanh, 1.0 / degree);
    }
    let finite = (s * atanh).mul_add(2.0 * wide::LOG2_E, n.into());
    let not_zero = if x.is_finite() { finite } else { x };
    if x == 0.0 { f64::NEG_INFINITY } else { not_zero }
}

/// To 11 digits, and only as far as `f32` reaches.
#[inline(always)]
fn wide_exp2(x: f64) -> f64 {
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let x = x.clamp(-160.0, 160.0);
    let shifted = x + ROUNDER;
    let rest = (x - (shifted - ROUNDER)) * wide::LN_2;
    let mut series = 1.0 / 362_880.0;
    for factorial in [40_320.0, 5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = rest.mul_add(series, 1.0 / factorial);
    }
    series * f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52)
}

#[inline(always)]
pub fn sin(x: f32) -> f32 {
    sine_after(x.abs(), 0.0) * 1f32.copysign(x)
}

#[inline(always)]
pub fn cos(x: f32) -> f32 {
    sine_after(x, 0.25)
}

/// The sine of `x` and a `phase`, which is in turns.
#[inline(always)]
fn sine_after(x: f32, phase: f64) -> f32 {
    // 1/2π, 29 bits at a time: each product with an `f32` is exact, and so is its fraction.
    const TURNS: [f64; 5] = [
        0.15915494272485375,
        3.6704158115630214e-10,
        5.690025167992954e-19,
        1.4703036846932608e-27,
        2.5867171752090537e-36,
    ];
    const REST: f64 = 9.458140970740169e-46;
    // The angle so far is `near`, at which the sine is zero, and so many `turns` more. Keeping
    // them apart keeps every bit of a small result.
    let (x, mut near, mut turns) = (f64::from(x), 0.0, 0.0);
    for part in TURNS {
        let fraction = x * part - (x * part).round_ties_even();
        let zero = (2.0 * (turns + near + fraction + phase)).round_ties_even().mul_add(0.5, -phase);
        (turns, near) = (fraction - (zero - near) + turns, zero);
    }
    let angle = TAU * x.mul_add(REST, turns);
    let mut series = 1.0;
    for degree in [12.0, 10.0, 8.0, 6.0, 4.0, 2.0] {
        series = (angle * angle * (-1.0 / (degree * (degree + 1.0)))).mul_add(series, 1.0);
    }
    let rises = (near + phase).round_ties_even() == near + phase;
    (angle * if rises { series } else { -series }) as f32
}
