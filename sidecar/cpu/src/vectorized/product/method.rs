//! Chooses the code that multiplies a block, and compiles it for the dtype and the CPU.

use bytemuck::{cast_slice, cast_slice_mut, pod_read_unaligned};
use pulp::{Arch, Simd, WithSimd};
use wavegate_wave::arithmetic::Number;
use wavegate_wave::{Dtype, Scalar};

use super::dots::{self, Large};
use super::patches::Patches;
use super::{BLOCK_ROWS, Block, Extents, Products, direct, library, tiles, winograd};
use crate::run::Outcome;
use crate::simd::{Bf16, F16, Floats, Integers, MOST_LANES, Stored, Vectors, arch};
use crate::span::with_width;

/// Skinny products have up to so many rows, or columns. Few rows are worth more, since the general
/// product would have to transpose the large operand.
const FEW_ROWS: usize = 12;
const FEW_COLUMNS: usize = 8;
const LEAST_DOT: usize = 16;

#[derive(Clone, Copy)]
pub enum Method {
    Tiles,
    TurnedTiles,
    Dots(Large),
    Winograd,
    Direct,
    Library,
    /// Only copies the right operand.
    Turn,
}

/// Which operands are dense along the summed axis, if both are matrices.
#[derive(Clone, Copy, Default)]
pub struct DenseLines {
    pub left: bool,
    pub right: bool,
}

/// Leaves a block's sums in the first memory, and may use the second.
pub type Multiply = Box<dyn Fn(&Block, &mut [u8], &mut [u8]) -> Outcome + Send + Sync>;

impl Method {
    pub fn choose(
        products: Products,
        dtype: Dtype,
        Extents { m, n, k }: Extents,
        dense: DenseLines,
        patches: Option<&Patches>,
    ) -> Self {
        let by_right = dense.right && m <= FEW_ROWS && k >= LEAST_DOT.max(2 * m);
        let by_left = dense.left && n <= FEW_COLUMNS && k >= LEAST_DOT;
        match products {
            Products::Library if dtype.is_float() => Self::Library,
            _ if dtype.widened() == Dtype::F32
                && patches.is_some_and(|patches| winograd::suits(patches, Extents { m, n, k })) =>
            {
                Self::Winograd
            }
            _ if dtype.widened() == Dtype::F32 && patches.is_some_and(direct::suits) => {
                Self::Direct
            }
            _ if by_left && (n <= m || !by_right) => Self::Dots(Large::Left),
            _ if by_right => Self::Dots(Large::Right),
            _ if dense.right && m > FEW_ROWS && 2 * m <= n.min(k).min(BLOCK_ROWS) => {
                Self::TurnedTiles
            }
            _ => Self::Tiles,
        }
    }

    /// A guess at the time of one matrix product on one core.
    pub fn cost_ns(self, dtype: Dtype, Extents { m, n, k }: Extents, dense: DenseLines) -> f64 {
        let lanes = match dtype {
            _ if !dtype.is_float() => 1,
            _ => arch().dispatch(SingleLanes) * size_of::<f32>() / dtype.widened().bytes(),
        };
        let (lanes, padded) = (lanes.max(1) as f64, n.next_multiple_of(lanes.max(1)) as f64);
        let (m, n, k) = (m as f64, n as f64, k as f64);
        let reading = (m + n) * k * dtype.bytes() as f64 / 40.0;
        let (summing, transposing) =
            (0.2 * m * k / lanes, if dense.right { 0.15 * n * k } else { 0.0 });
        match self {
            Self::Dots(_) => 80.0 + reading + n * summing + m * n * (1.0 + k % lanes),
            Self::Tiles | Self::Direct => 80.0 + reading + padded * summing + transposing,
            Self::TurnedTiles => 80.0 + reading + n * summing + 0.4 * m * n,
            Self::Turn => 80.0 + 0.1 * m * n,
            Self::Winograd => 80.0 + 0.5 * (reading + n * summing),
            Self::Library => {
                let widening = if dtype.is_half() { 3.0 * reading } else { 0.0 };
                300.0
                    + 1.3 * reading
                    + widening
                    + 1.1 * padded * summing
                    + if m > 1.0 { transposing } else { 0.0 }
            }
        }
    }

    pub fn fetches_ahead(self) -> bool {
        matches!(self, Self::Tiles | Self::Direct | Self::Winograd)
    }

    /// The numbers that it packs while it multiplies a block of these extents, or a smaller one.
    pub fn workspace_numbers(
        self,
        block: Extents,
        patches: Option<&Patches>,
        stack: usize,
    ) -> usize {
        match self {
            Self::Turn => 0,
            Self::Winograd => {
                patches.map_or(0, |patches| winograd::workspace_numbers(patches, block, stack))
            }
            Self::Direct => {
                patches.map_or(0, |patches| direct::workspace_numbers(patches, block, stack))
            }
            Self::Tiles => tiles::workspace_numbers(block.m, block.k),
            Self::TurnedTiles => tiles::turned_workspace_numbers(block),
            Self::Dots(Large::Left) => dots::workspace_numbers(block.n, block.k),
            Self::Dots(Large::Right) => dots::workspace_numbers(block.m, block.k),
            Self::Library => library::workspace_numbers(block),
        }
    }

    pub fn compile(self, dtype: Dtype, arch: Arch) -> Multiply {
        if dtype.is_float() {
            return arch.dispatch(ForFloats(self, dtype));
        }
        with_width!(dtype.bytes(), Bits => self.compile_as::<Bits, _>(Integers::default(), dtype))
    }

    fn compile_for_singles<E: Stored<Number = f32>, S: Simd>(
        self,
        simd: S,
        dtype: Dtype,
    ) -> Multiply {
        let vectors = Floats::<S, f32>::new(simd);
        let multiply = match self {
            Self::Direct => direct::multiply::<E, S>,
            Self::Winograd => winograd::multiply::<E, S>,
            _ => return self.compile_as::<E, _>(vectors, dtype),
        };
        Box::new(move |block, sums, memory| {
            multiply(vectors, block, cast_slice_mut(sums), cast_slice_mut(memory))
        })
    }

    fn compile_as<E: Stored, V: Vectors<Number = E::Number>>(
        self,
        vectors: V,
        dtype: Dtype,
    ) -> Multiply {
        let one = E::Number::from_word(Scalar::from_f64(dtype.widened(), 1.0).bits());
        Box::new(move |block, sums, memory| {
            let (sums, memory) =
                (&mut cast_slice_mut(sums)[..block.sums()], cast_slice_mut(memory));
            match self {
                Self::Tiles => tiles::multiply::<E, V>(vectors, block, sums, memory),
                Self::TurnedTiles => tiles::multiply_turned::<E, V>(vectors, block, sums, memory),
                Self::Dots(large) => dots::multiply::<E, V>(vectors, block, large, sums, memory),
                Self::Direct | Self::Winograd => unreachable!("it is only for singles"),
                Self::Turn => {
                    block.right.pack::<E, V>(vectors, &block.area, sums, block.pitch);
                    if E::IS_HALF {
                        vectors.enabled(
                            #[inline(always)]
                            || keep_high_halves(cast_slice_mut(sums)),
                        );
                    }
                    Ok(())
                }
                Self::Library => library::multiply::<E, V>(vectors, block, one, sums, memory),
            }
        })
    }
}

/// Moves them to the front, in pieces that come out whole.
#[inline(always)]
fn keep_high_halves(halves: &mut [u16]) {
    for piece in 0..halves.len() / (2 * MOST_LANES) {
        let words: [u32; MOST_LANES] =
            pod_read_unaligned(cast_slice(&halves[2 * MOST_LANES * piece..][..2 * MOST_LANES]));
        for (half, word) in halves[MOST_LANES * piece..][..MOST_LANES].iter_mut().zip(words) {
            *half = (word >> 16) as u16;
        }
    }
}

struct SingleLanes;

impl WithSimd for SingleLanes {
    type Output = usize;

    fn with_simd<S: Simd>(self, _: S) -> usize {
        S::F32_LANES
    }
}

struct ForFloats(Method, Dtype);

impl WithSimd for ForFloats {
    type Output = Multiply;

    fn with_simd<S: Simd>(self, simd: S) -> Multiply {
        let Self(method, dtype) = self;
        match dtype {
            Dtype::F16 => method.compile_for_singles::<F16, S>(simd, dtype),
            Dtype::Bf16 => method.compile_for_singles::<Bf16, S>(simd, dtype),
            Dtype::F32 => method.compile_for_singles::<f32, S>(simd, dtype),
            _ => method.compile_as::<f64, _>(Floats::<S, f64>::new(simd), dtype),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use wavegate_wave::{HostTensor, TensorType};

    use super::super::operand::{Area, Matrix, Operand};
    use super::super::patches::Axis;
    use super::*;
    use crate::memory;
    use crate::run::Run;
    use crate::span::Span;

    const M: usize = 11;
    const N: usize = 53;
    const K: usize = 37;
    const CHANNELS: usize = 19;
    const PLACES: usize = 45;
    const PITCH: usize = N.next_multiple_of(MOST_LANES);

    fn element(position: usize) -> i128 {
        (position * position % 7) as i128 - 3
    }

    /// Both operands are from one tensor: rows of `K`, or filters and the patches of an image.
    fn product(multiply: &Multiply, dtype: Dtype, patches: Option<&Patches>) -> Vec<i128> {
        let elements = (0..N * K).map(|position| Scalar::from_i128(dtype, element(position)));
        let tensor = HostTensor::from_scalars(TensorType::new(dtype, &[N, K]).unwrap(), elements);
        let operand = memory::Block::copy_of(tensor.unwrap().bytes());
        let left =
            Matrix { span: operand.span(), first: 0, row_stride: K as i64, column_stride: 1 };
        let (none, stop) = (Span::default(), &AtomicBool::new(false));
        let run = &Run {
            operands: &[],
            outputs: &[],
            literals: none,
            scratch: none,
            stop,
            pacer: &Default::default(),
            workspaces: none,
            team: None,
            workers: 1,
            profile: None,
        };
        let (right, depth, columns, pitch) = match patches {
            Some(patches) => (Operand::Patches(patches, left.span), CHANNELS * 9, PLACES, PLACES),
            None => (Operand::Matrix(left.transposed()), K, N, PITCH),
        };
        let (area, width) = (Area::new(&(0..M), &(0..columns)), dtype.widened().bytes());
        let [mut sums, mut memory] =
            [M * PITCH * width, 1 << 20].map(|bytes| memory::Block::new(bytes).unwrap());
        let block = Block { run, left, right, depth, area, pitch, stack: 1, afterwards: &[] };
        multiply(&block, sums.bytes_mut(), memory.bytes_mut()).unwrap();
        let rows = sums.bytes_mut().chunks(pitch * width).take(M);
        let sums = rows.flat_map(|row| row.chunks(width).take(columns));
        sums.map(|bytes| Scalar::from_le_bytes(dtype.widened(), bytes).to_i128()).collect()
    }

    /// Whole waves only ever meet the widest that this machine has.
    fn instruction_sets() -> Vec<Arch> {
        let mut sets = vec![Arch::Scalar, arch()];
        #[cfg(target_arch = "x86_64")]
        sets.extend(pulp::x86::V3::try_new().map(Arch::V3));
        sets
    }

    #[test]
    fn narrower_instruction_sets_convolve_too() {
        let axis = |output, stride| Axis {
            input: output * stride,
            output,
            taps: 3,
            stride,
            dilation: 1,
            pad: 1,
        };
        for (method, stride) in [(Method::Winograd, 1), (Method::Direct, 1), (Method::Direct, 2)] {
            let axes = vec![axis(9, stride), axis(5, 1)];
            let patches = Some(&Patches { axes, taps: 9, channel: PLACES * stride });
            let expected =
                product(&Method::Library.compile(Dtype::F32, arch()), Dtype::F32, patches);
            for dtype in [Dtype::F16, Dtype::F32] {
                for set in instruction_sets() {
                    let found = product(&method.compile(dtype, set), dtype, patches);
                    assert_eq!(found, expected, "{dtype} on {set:?}");
                }
            }
        }
    }

    #[test]
    fn narrower_instruction_sets_multiply_too() {
        let dot =
            |at: usize| (0..K).map(|k| element(at / N * K + k) * element(at % N * K + k)).sum();
        let expected: Vec<i128> = (0..M * N).map(dot).collect();
        for method in [
            Method::Tiles,
            Method::TurnedTiles,
            Method::Dots(Large::Left),
            Method::Dots(Large::Right),
            Method::Library,
        ] {
            for dtype in [Dtype::F16, Dtype::Bf16, Dtype::F32, Dtype::F64] {
                for set in instruction_sets() {
                    assert_eq!(
                        product(&method.compile(dtype, set), dtype, None),
                        expected,
                        "{dtype} on {set:?}"
                    );
                }
            }
        }
    }
}
