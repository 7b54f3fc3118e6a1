//! Chooses the code that multiplies a block, and compiles it for the dtype and the CPU.

use pulp::{Arch, Simd, WithSimd};
use wavegate_wave::arithmetic::Number;
use wavegate_wave::{Dtype, Scalar};

use super::dots::{self, Large};
use super::simd::{self, Bf16, F16, Floats, Integers, Stored, Vectors};
use super::{Block, Extents, Products, library, tiles};
use crate::memory::Workspace;
use crate::run::Outcome;
use crate::span::with_width;

/// Skinny products have up to so many rows, or columns. Few rows are worth more, since the general
/// product would have to transpose the large operand.
const FEW_ROWS: usize = 32;
const FEW_COLUMNS: usize = 8;
const LEAST_DOT: usize = 16;

#[derive(Clone, Copy)]
pub enum Method {
    Tiles,
    Dots(Large),
    Library,
}

/// Which operands are dense along the summed axis, if both are matrices.
#[derive(Clone, Copy, Default)]
pub struct DenseLines {
    pub left: bool,
    pub right: bool,
}

/// Leaves a block's sums in the workspace.
pub type Multiply = Box<dyn Fn(&Block, &mut Workspace) -> Outcome + Send + Sync>;

impl Method {
    pub fn choose(
        products: Products,
        dtype: Dtype,
        Extents { m, n, k }: Extents,
        dense: DenseLines,
    ) -> Self {
        let by_right = dense.right && m <= FEW_ROWS && k >= LEAST_DOT.max(2 * m);
        let by_left = dense.left && n <= FEW_COLUMNS && k >= LEAST_DOT;
        match products {
            Products::Library if dtype.is_float() => Self::Library,
            _ if by_left && (n <= m || !by_right) => Self::Dots(Large::Left),
            _ if by_right => Self::Dots(Large::Right),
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
            (0.2 * m * k / lanes, if dense.right { 0.4 * n * k } else { 0.0 });
        match self {
            Self::Dots(_) => 80.0 + reading + n * summing + m * n * (1.0 + k % lanes),
            Self::Tiles => 80.0 + reading + padded * summing + transposing,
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

    pub fn compile(self, dtype: Dtype) -> Multiply {
        if dtype.is_float() {
            return arch().dispatch(ForFloats(self, dtype));
        }
        with_width!(dtype.bytes(), Bits => self.compile_as::<Bits, _>(Integers::default(), dtype))
    }

    fn compile_as<E: Stored, V: Vectors<Number = E::Number>>(
        self,
        vectors: V,
        dtype: Dtype,
    ) -> Multiply {
        let one = E::Number::from_word(Scalar::from_i128(dtype.widened(), 1).bits());
        Box::new(move |block, memory| {
            let sums = memory.elements(block.sums());
            match self {
                Self::Tiles => tiles::multiply::<E, V>(vectors, block, sums),
                Self::Dots(large) => dots::multiply::<E, V>(vectors, block, large, sums),
                Self::Library => library::multiply::<E, V>(vectors, block, one, sums),
            }
        })
    }
}

fn arch() -> Arch {
    if simd::has_f16c() { Arch::new() } else { Arch::Scalar }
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
        let (Self(method, dtype), singles) = (self, Floats::<S, f32>::new(simd));
        match dtype {
            Dtype::F16 => method.compile_as::<F16, _>(singles, dtype),
            Dtype::Bf16 => method.compile_as::<Bf16, _>(singles, dtype),
            Dtype::F32 => method.compile_as::<f32, _>(singles, dtype),
            _ => method.compile_as::<f64, _>(Floats::<S, f64>::new(simd), dtype),
        }
    }
}
