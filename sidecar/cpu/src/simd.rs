//! The vectors that sums are kept in, and the elements that they are loaded from.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, pod_read_unaligned};
use pulp::{Arch, Simd};
use wavegate_wave::arithmetic::{Number, halves};

/// Rows have room for a multiple of this, where vectors are written whole.
pub const MOST_LANES: usize = 16;

pub fn arch() -> Arch {
    if has_f16c() { Arch::new() } else { Arch::Scalar }
}

/// One number type on one instruction set.
pub trait Vectors: Copy + Send + Sync + 'static {
    type Number: Number;
    type Vector: Pod;
    const LANES: usize = size_of::<Self::Vector>() / size_of::<Self::Number>();
    const REGISTERS: usize;

    fn splat(self, number: Self::Number) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn multiply_add(self, a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector;
    fn sum(self, vector: Self::Vector) -> Self::Number;
    /// Runs `work`, which is inlined, with the instruction set enabled.
    fn enabled<T>(self, work: impl FnOnce() -> T) -> T;
}

#[derive(Clone, Copy)]
pub struct Floats<S, F>(S, PhantomData<F>);

impl<S: Simd, F> Floats<S, F> {
    /// The compiler is also allowed F16C, which AVX2 does not imply: see [`has_f16c`].
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        assert!(S::F32_LANES < 8 || has_f16c());
        Self(simd, PhantomData)
    }

    #[inline(always)]
    pub fn simd(self) -> S {
        self.0
    }
}

/// Every CPU with AVX2 has it, but a hypervisor might hide it.
pub fn has_f16c() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("f16c");
    #[cfg(not(target_arch = "x86_64"))]
    true
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,f16c")]
fn with_f16c<T>(work: impl FnOnce() -> T) -> T {
    work()
}

macro_rules! floats {
    ($float:ty, $vector:ident, $splat:ident, $add:ident, $multiply_add:ident, $sum:ident) => {
        impl<S: Simd> Vectors for Floats<S, $float> {
            type Number = $float;
            type Vector = S::$vector;
            const REGISTERS: usize = S::REGISTER_COUNT;

            #[inline(always)]
            fn splat(self, number: $float) -> S::$vector {
                self.0.$splat(number)
            }

            #[inline(always)]
            fn add(self, a: S::$vector, b: S::$vector) -> S::$vector {
                self.0.$add(a, b)
            }

            #[inline(always)]
            fn multiply_add(self, a: S::$vector, b: S::$vector, sum: S::$vector) -> S::$vector {
                self.0.$multiply_add(a, b, sum)
            }

            #[inline(always)]
            fn sum(self, vector: S::$vector) -> $float {
                self.0.$sum(vector)
            }

            #[inline(always)]
            fn enabled<T>(self, work: impl FnOnce() -> T) -> T {
                #[cfg(target_arch = "x86_64")]
                if const { S::F32_LANES == 8 } {
                    // SAFETY: eight lanes are AVX2 with FMA, and `new` has checked for F16C.
                    return unsafe { with_f16c(work) };
                }
                self.0.vectorize(work)
            }
        }
    };
}

floats!(f32, f32s, splat_f32s, add_f32s, mul_add_e_f32s, reduce_sum_f32s);
floats!(f64, f64s, splat_f64s, add_f64s, mul_add_e_f64s, reduce_sum_f64s);

/// Wrapping integers, a lane at a time.
#[derive(Clone, Copy, Default)]
pub struct Integers<N>(PhantomData<N>);

impl<N: Number> Vectors for Integers<N> {
    type Number = N;
    type Vector = N;
    const REGISTERS: usize = 16;

    fn splat(self, number: N) -> N {
        number
    }

    fn add(self, a: N, b: N) -> N {
        a.plus(b)
    }

    fn multiply_add(self, a: N, b: N, sum: N) -> N {
        a.times(b).plus(sum)
    }

    fn sum(self, vector: N) -> N {
        vector
    }

    fn enabled<T>(self, work: impl FnOnce() -> T) -> T {
        work()
    }
}

/// An operand's element as it lies in memory.
pub trait Stored: Pod + Send + Sync {
    type Number: Number;
    const IS_HALF: bool = size_of::<Self>() < size_of::<Self::Number>();

    fn widen(self) -> Self::Number;

    /// Widens the first elements.
    #[inline(always)]
    fn load<V: Vectors<Number = Self::Number>>(_: V, elements: &[Self]) -> V::Vector {
        widen_lanes::<Self, V>(elements)
    }
}

#[inline(always)]
fn widen_lanes<E: Stored, V: Vectors<Number = E::Number>>(elements: &[E]) -> V::Vector {
    let mut vector = [V::Vector::zeroed()];
    let lanes: &mut [E::Number] = bytemuck::cast_slice_mut(&mut vector);
    for (lane, element) in lanes.iter_mut().zip(&elements[..V::LANES]) {
        *lane = element.widen();
    }
    vector[0]
}

impl<N: Number> Stored for N {
    type Number = N;

    #[inline(always)]
    fn widen(self) -> N {
        self
    }

    #[inline(always)]
    fn load<V: Vectors<Number = N>>(_: V, elements: &[N]) -> V::Vector {
        pod_read_unaligned(cast_slice(&elements[..V::LANES]))
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bf16(u16);

impl Stored for Bf16 {
    type Number = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        halves::widen_bf16(self.0)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct F16(u16);

impl Stored for F16 {
    type Number = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        halves::widen_f16(self.0)
    }

    #[inline(always)]
    fn load<V: Vectors<Number = f32>>(_: V, elements: &[Self]) -> V::Vector {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{_mm256_cvtph_ps, _mm512_cvtph_ps};
            let bytes = cast_slice(&elements[..V::LANES]);
            // SAFETY: there is a `V` of 16 lanes only with AVX-512, and of 8 only with F16C.
            unsafe {
                match V::LANES {
                    16 => return bytemuck::cast(_mm512_cvtph_ps(pod_read_unaligned(bytes))),
                    8 => return bytemuck::cast(_mm256_cvtph_ps(pod_read_unaligned(bytes))),
                    _ => {}
                }
            }
        }
        widen_lanes::<Self, V>(elements)
    }
}

#[inline(always)]
pub fn store<V: Vectors>(vector: V::Vector, to: &mut [V::Number]) {
    bytemuck::cast_slice_mut(&mut to[..V::LANES]).copy_from_slice(bytemuck::bytes_of(&vector));
}

/// Loads vectors that lie `pitch` apart, with one check of the bounds.
#[inline(always)]
pub fn load_rows<E: Stored, V: Vectors<Number = E::Number>>(
    vectors: V,
    from: &[E],
    pitch: usize,
    rows: &mut [V::Vector],
) {
    assert!((rows.len() - 1) * pitch + V::LANES <= from.len());
    for (row, vector) in rows.iter_mut().enumerate() {
        // SAFETY: the assertion covers the last row.
        *vector =
            E::load(vectors, unsafe { from.get_unchecked(row * pitch..row * pitch + V::LANES) });
    }
}

#[inline(always)]
pub fn store_rows<V: Vectors>(rows: &[V::Vector], to: &mut [V::Number], pitch: usize) {
    assert!((rows.len() - 1) * pitch + V::LANES <= to.len());
    for (row, &vector) in rows.iter().enumerate() {
        // SAFETY: the assertion covers the last row.
        store::<V>(vector, unsafe { to.get_unchecked_mut(row * pitch..row * pitch + V::LANES) });
    }
}

/// Turns the square of the first `V::LANES` vectors, by shuffling them like a pack of cards.
#[inline(always)]
pub fn transpose<V: Vectors>(square: &mut [V::Vector; MOST_LANES]) {
    for _ in 0..V::LANES.ilog2() {
        let before = *square;
        for pair in 0..V::LANES / 2 {
            [square[2 * pair], square[2 * pair + 1]] =
                zip::<V>([before[pair], before[pair + V::LANES / 2]]);
        }
    }
}

/// Takes lanes from two vectors in turn.
#[inline(always)]
pub fn zip<V: Vectors>(pair: [V::Vector; 2]) -> [V::Vector; 2] {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: there is a `V` of 64 bytes only with AVX-512, and of 32 only with AVX2.
    unsafe {
        use std::arch::x86_64::*;

        use bytemuck::cast;
        match (size_of::<V::Vector>(), V::LANES) {
            (64, 16) => {
                let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
                let ([a, b], high) = (cast(pair), _mm512_add_epi32(low, _mm512_set1_epi32(8)));
                return cast([
                    _mm512_permutex2var_ps(a, low, b),
                    _mm512_permutex2var_ps(a, high, b),
                ]);
            }
            (32, 8) => {
                let [a, b] = cast(pair);
                let (a, b) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                return cast([
                    _mm256_permute2f128_ps::<0x20>(a, b),
                    _mm256_permute2f128_ps::<0x31>(a, b),
                ]);
            }
            _ => {}
        }
    }
    let (from, mut zipped): (&[V::Number], _) = (bytemuck::cast_slice(&pair), pair);
    for (at, lane) in bytemuck::cast_slice_mut(&mut zipped).iter_mut().enumerate() {
        *lane = from[at % 2 * V::LANES + at / 2];
    }
    zipped
}

/// Takes lanes from a few vectors, which are numbered through. `picks` should be constant.
#[inline(always)]
pub fn pick<V: Vectors, const FROM: usize>(
    from: [V::Vector; FROM],
    picks: [u32; MOST_LANES],
) -> V::Vector {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as in `zip`.
    unsafe {
        use std::arch::x86_64::*;

        use bytemuck::cast;
        match (size_of::<V::Vector>(), V::LANES) {
            (64, 16) => {
                let picks = cast(picks);
                let mut picked = _mm512_permutex2var_ps(cast(from[0]), picks, cast(from[1]));
                for (at, &later) in from.iter().enumerate().skip(2) {
                    let is_in = _mm512_cmpge_epi32_mask(picks, _mm512_set1_epi32(16 * at as i32));
                    picked = _mm512_mask_permutexvar_ps(picked, is_in, picks, cast(later));
                }
                return cast(picked);
            }
            (32, 8) => {
                let [picks, _] = cast::<_, [__m256i; 2]>(picks);
                let mut picked = _mm256_setzero_ps();
                for (at, &vector) in from.iter().enumerate() {
                    let is_in = _mm256_cmpgt_epi32(picks, _mm256_set1_epi32(8 * at as i32 - 1));
                    let lanes = _mm256_permutevar8x32_ps(cast(vector), picks);
                    picked = _mm256_blendv_ps(picked, lanes, cast(is_in));
                }
                return cast(picked);
            }
            _ => {}
        }
    }
    let (lanes, mut picked): (&[V::Number], _) = (cast_slice(&from), [from[0]]);
    for (lane, pick) in bytemuck::cast_slice_mut(&mut picked).iter_mut().zip(picks) {
        *lane = lanes[pick as usize];
    }
    picked[0]
}

/// Takes every other lane of two vectors.
#[inline(always)]
pub fn evens<V: Vectors>(pair: [V::Vector; 2]) -> V::Vector {
    pick::<V, 2>(pair, [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30])
}

/// A mask that keeps some lanes.
#[inline(always)]
pub fn lanes<S: Simd>(simd: S, kept: Range<usize>) -> S::f32s {
    static EDGES: [[u32; MOST_LANES]; 3] = [[0; MOST_LANES], [!0; MOST_LANES], [0; MOST_LANES]];
    let at = |first: usize| {
        pod_read_unaligned(cast_slice(&EDGES.as_flattened()[first..][..S::F32_LANES]))
    };
    let (from, before) = (kept.start.min(MOST_LANES), kept.end.min(MOST_LANES));
    simd.and_f32s(at(MOST_LANES - from), at(2 * MOST_LANES - before))
}

/// The maxima, which keep a NaN. The test for one does not wait for `most`.
#[inline(always)]
pub fn greater<S: Simd>(v: S, most: S::f32s, x: S::f32s) -> S::f32s {
    let ordered = v.select_f32s(v.greater_than_f32s(x, most), x, most);
    v.select_f32s(v.equal_f32s(x, x), ordered, x)
}
