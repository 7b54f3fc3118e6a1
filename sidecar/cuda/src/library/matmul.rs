//! Matrix products through cuBLASLt.
//!
//! Its matrices are column-major, so it is asked for the transposed product: its A is our right
//! operand, and its B our left.

use cudarc::cublaslt::result::{self as blas, CublasError};
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::*;
use cudarc::cublaslt::sys::{self, cublasComputeType_t as Compute, cublasLtEpilogue_t as Epilogue};
use parking_lot::Mutex;
use wavegate_compiler::schedule::{LibraryMatMul, Matrix, Place};
use wavegate_device::{DeviceError, Result};
use wavegate_wave::Dtype;

use super::{Addresses, Owned, factor};
use crate::driver::Stream;

pub const DTYPES: [Dtype; 4] = [Dtype::F16, Dtype::Bf16, Dtype::F32, Dtype::F64];
/// What NVIDIA recommends for its largest GPUs.
const WORKSPACE_BYTES: usize = 32 << 20;
/// A small product needs room only for this many partial sums of each element.
const PARTIAL_SUMS: usize = 16;

type Status = sys::cublasStatus_t;
type Layout = Owned<sys::cublasLtMatrixLayoutOpaque_t, Status>;
type Operation = Owned<sys::cublasLtMatmulDescOpaque_t, Status>;
type Preference = Owned<sys::cublasLtMatmulPreferenceOpaque_t, Status>;

pub struct Blas(Owned<sys::cublasLtContext, Status>);

pub struct MatMul {
    blas: &'static Blas,
    pub product: LibraryMatMul,
    /// Holds the bias's address, so it changes with each launch.
    operation: Mutex<Operation>,
    /// A, B and the output.
    layouts: [Layout; 3],
    algorithm: sys::cublasLtMatmulAlgo_t,
}

pub fn workspace_bytes(product: &LibraryMatMul) -> usize {
    let sums = product.batch * product.m * product.n * product.output.dtype.widened().bytes();
    sums.saturating_mul(PARTIAL_SUMS).min(WORKSPACE_BYTES)
}

pub fn places(product: &LibraryMatMul) -> Vec<Place> {
    let LibraryMatMul { left, right, output, bias, .. } = *product;
    [left.place, right.place, output.place].into_iter().chain(bias).collect()
}

impl Blas {
    pub fn new() -> Result<Self> {
        Ok(Self(Owned(blas::create_handle().map_err(failed)?, sys::cublasLtDestroy)))
    }

    /// `at` need only give addresses that are aligned as the real ones will be.
    pub fn choose(&'static self, product: &LibraryMatMul, at: Addresses) -> Result<MatMul> {
        let choose = || {
            let &LibraryMatMul { batch, m, n, k, .. } = product;
            let operation = operation(product)?;
            point_to_bias(&operation, product, at)?;
            let layouts = [
                layout(&product.right, batch, k, n)?,
                layout(&product.left, batch, m, k)?,
                layout(&product.output, batch, m, n)?,
            ];
            let ([a, b, output], preference) = (&layouts, preference(product)?);
            let (handle, d) = (self.0.0, output.0);
            // SAFETY: all the descriptors are live.
            let best = unsafe {
                blas::get_matmul_algo_heuristic(handle, operation.0, a.0, b.0, d, d, preference.0)?
            };
            let (product, operation) = (product.clone(), Mutex::new(operation));
            Ok(MatMul { blas: self, product, operation, layouts, algorithm: best.algo })
        };
        choose().map_err(failed)
    }
}

impl MatMul {
    /// # Safety
    /// As for [`Call::launch`](super::Call::launch).
    pub unsafe fn launch(&self, stream: Stream, at: Addresses, workspace: u64) -> Result<()> {
        let LibraryMatMul { left, right, output, .. } = &self.product;
        let operation = self.operation.lock();
        point_to_bias(&operation, &self.product, at).map_err(failed)?;
        let (one, zero) = (factor(1.0, left.dtype), factor(0.0, left.dtype));
        let [a, b, d] = &self.layouts;
        // SAFETY: the caller's promise. With a zero factor the old output is not read.
        let status = unsafe {
            sys::cublasLtMatmul(
                self.blas.0.0,
                operation.0,
                (&raw const one).cast(),
                at(right.place) as _,
                a.0,
                at(left.place) as _,
                b.0,
                (&raw const zero).cast(),
                at(output.place) as _,
                d.0,
                at(output.place) as _,
                d.0,
                &self.algorithm,
                workspace as _,
                workspace_bytes(&self.product),
                stream.raw().cast(),
            )
        };
        status.result().map_err(failed)
    }
}

fn operation(product: &LibraryMatMul) -> Result<Operation, CublasError> {
    let dtype = product.left.dtype;
    let compute = match dtype {
        Dtype::F64 => Compute::CUBLAS_COMPUTE_64F,
        Dtype::F32 if product.fast_math => Compute::CUBLAS_COMPUTE_32F_FAST_TF32,
        _ => Compute::CUBLAS_COMPUTE_32F,
    };
    let handle = blas::create_matmul_desc(compute, data_type(dtype.widened()))?;
    let operation = Owned(handle, sys::cublasLtMatmulDescDestroy);
    let epilogue = match (product.bias.is_some(), product.relu) {
        (false, false) => Epilogue::CUBLASLT_EPILOGUE_DEFAULT,
        (true, false) => Epilogue::CUBLASLT_EPILOGUE_BIAS,
        (false, true) => Epilogue::CUBLASLT_EPILOGUE_RELU,
        (true, true) => Epilogue::CUBLASLT_EPILOGUE_RELU_BIAS,
    };
    let set = sys::cublasLtMatmulDescSetAttribute;
    // `CUBLAS_OP_N` is 0 and `CUBLAS_OP_T` is 1.
    set_attribute(&operation, set, CUBLASLT_MATMUL_DESC_TRANSA, product.right.transposed as i32)?;
    set_attribute(&operation, set, CUBLASLT_MATMUL_DESC_TRANSB, product.left.transposed as i32)?;
    set_attribute(&operation, set, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue)?;
    Ok(operation)
}

fn point_to_bias(
    operation: &Operation,
    product: &LibraryMatMul,
    at: Addresses,
) -> Result<(), CublasError> {
    let Some(bias) = product.bias else { return Ok(()) };
    let set = sys::cublasLtMatmulDescSetAttribute;
    set_attribute(operation, set, CUBLASLT_MATMUL_DESC_BIAS_POINTER, at(bias))
}

fn layout(
    matrix: &Matrix,
    batch: usize,
    rows: usize,
    columns: usize,
) -> Result<Layout, CublasError> {
    let (dense, strided) = if matrix.transposed { (rows, columns) } else { (columns, rows) };
    let (dtype, leading) = (data_type(matrix.dtype), matrix.leading as i64);
    let handle = blas::create_matrix_layout(dtype, dense as u64, strided as u64, leading)?;
    let layout = Owned(handle, sys::cublasLtMatrixLayoutDestroy);
    if batch > 1 {
        let (set, stride) = (sys::cublasLtMatrixLayoutSetAttribute, matrix.batch_stride as i64);
        set_attribute(&layout, set, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch as i32)?;
        set_attribute(&layout, set, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stride)?;
    }
    Ok(layout)
}

fn preference(product: &LibraryMatMul) -> Result<Preference, CublasError> {
    let preference = Owned(blas::create_matmul_pref()?, sys::cublasLtMatmulPreferenceDestroy);
    let set = sys::cublasLtMatmulPreferenceSetAttribute;
    let room = workspace_bytes(product) as u64;
    set_attribute(&preference, set, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, room)?;
    // The other schemes keep partial sums in the output's dtype, which may be narrower.
    let sums = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    set_attribute(&preference, set, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, sums)?;
    for (attribute, matrix) in [
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, &product.right),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, &product.left),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, &product.output),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, &product.output),
    ] {
        let stride = if product.batch > 1 { matrix.batch_stride * matrix.dtype.bytes() } else { 0 };
        let offsets = matrix.place.offset | stride | wavegate_compiler::memory::ALIGNMENT;
        set_attribute(&preference, set, attribute, 1u32 << offsets.trailing_zeros())?;
    }
    Ok(preference)
}

fn set_attribute<Descriptor, Attribute, Value>(
    descriptor: &Owned<Descriptor, Status>,
    set: unsafe fn(*mut Descriptor, Attribute, *const std::ffi::c_void, usize) -> Status,
    attribute: Attribute,
    value: Value,
) -> Result<(), CublasError> {
    // SAFETY: the library copies the value, and refuses one of the wrong size.
    unsafe { set(descriptor.0, attribute, (&raw const value).cast(), size_of::<Value>()).result() }
}

fn data_type(dtype: Dtype) -> sys::cudaDataType {
    match dtype {
        Dtype::F16 => sys::cudaDataType::CUDA_R_16F,
        Dtype::Bf16 => sys::cudaDataType::CUDA_R_16BF,
        Dtype::F64 => sys::cudaDataType::CUDA_R_64F,
        _ => sys::cudaDataType::CUDA_R_32F,
    }
}

fn failed(error: CublasError) -> DeviceError {
    super::failed("cuBLASLt", error.0)
}
