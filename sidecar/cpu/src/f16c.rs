//! Casts between `f16` and `f32` over a tile, by the CPU's own instructions for them.

use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

use bytemuck::{Pod, cast};
use wavegate_wave::arithmetic::halves;

const LANES: usize = 8;

#[target_feature(enable = "avx,f16c")]
pub fn widen(to: &mut [f32], from: &[u16]) {
    convert(to, from, |lanes| cast(_mm256_cvtph_ps(cast(lanes))), halves::widen_f16);
}

#[target_feature(enable = "avx,f16c")]
pub fn narrow(to: &mut [u16], from: &[f32]) {
    let together = |lanes| cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(lanes)));
    convert(to, from, together, halves::narrow_f16);
}

#[inline(always)]
fn convert<A: Pod, R: Pod>(
    to: &mut [R],
    from: &[A],
    together: impl Fn([A; LANES]) -> [R; LANES],
    alone: impl Fn(A) -> R,
) {
    let ((to, to_end), (from, from_end)) = (to.as_chunks_mut(), from.as_chunks());
    for (to, &from) in to.iter_mut().zip(from) {
        *to = together(from);
    }
    for (to, &from) in to_end.iter_mut().zip(from_end) {
        *to = alone(from);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_give_the_bits_of_the_plain_casts() {
        if !crate::simd::has_f16c() {
            return eprintln!("skipped: F16C, which this CPU lacks");
        }
        let narrows = Vec::from_iter(0..=u16::MAX);
        // Each of these is at, or next to, an `f16` or a tie between two.
        let near = |high: u32| [0, 1, 0xfff].map(|low| f32::from_bits(high << 12 | low));
        let wides = Vec::from_iter((0..1 << 20).flat_map(near).skip(1));
        let (mut widened, mut narrowed) = (vec![0.0; narrows.len()], vec![0; wides.len()]);
        // SAFETY: the CPU has F16C.
        unsafe {
            widen(&mut widened, &narrows);
            narrow(&mut narrowed, &wides);
        }
        for (found, given) in widened.into_iter().zip(narrows) {
            assert_eq!(found.to_bits(), halves::widen_f16(given).to_bits(), "{given:#x}");
        }
        for (found, given) in narrowed.into_iter().zip(wides) {
            assert_eq!(found, halves::narrow_f16(given), "{:#x}", given.to_bits());
        }
    }
}
