//! Matrix products through CLBlast, where it is installed.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::LazyLock;

use libloading::Library;
use ocl::core::{self as cl, CommandQueue};
use ocl::ffi::{cl_command_queue, cl_event, cl_mem};
use wavegate_compiler::schedule::{Base, LibraryMatMul, Matrix, Place};
use wavegate_device::Result;
use wavegate_provider::Layout;
use wavegate_wave::Dtype;

use crate::kernel::Addresses;
use crate::memory::Heap;
use crate::{check, failed};

/// Only the call for one product takes a workspace that has been reserved. So a batch is a call
/// for each, and this bounds the host's time for them.
const BATCH_PRODUCTS: usize = 64;
/// The extents of the product that makes CLBlast compile its kernels.
const REHEARSAL_EXTENT: usize = 8;
const ROW_MAJOR: c_int = 101;
const PLAIN: c_int = 111;
const TRANSPOSED: c_int = 112;

/// Layout, transposes, extents, `alpha`, A, B, `beta`, C, queue, event and workspace. Each matrix
/// is a memory object, an offset and a leading extent.
#[rustfmt::skip]
type Gemm<T> = unsafe extern "C" fn(
    c_int, c_int, c_int, usize, usize, usize,
    T, cl_mem, usize, usize, cl_mem, usize, usize, T, cl_mem, usize, usize,
    *mut cl_command_queue, *mut cl_event, cl_mem,
) -> i32;

/// As [`Gemm`], without factors or memory objects. It writes the size in bytes.
#[rustfmt::skip]
type WorkspaceSize = unsafe extern "C" fn(
    c_int, c_int, c_int, usize, usize, usize,
    usize, usize, usize, usize, usize, usize,
    *mut cl_command_queue, *mut usize,
) -> i32;

struct ClBlast {
    single: (Gemm<f32>, WorkspaceSize),
    double: (Gemm<f64>, WorkspaceSize),
    _library: Library,
}

// SAFETY: loading CLBlast runs only its initialisers, and the types are those of `clblast_c.h`.
static INSTALLED: LazyLock<Option<ClBlast>> = LazyLock::new(|| unsafe {
    let library = Library::new("libclblast.so.1").ok()?;
    let size = |name: &str| library.get(name).ok().map(|function| *function);
    let single = *library.get("CLBlastSgemmWithTempBuffer").ok()?;
    let double = *library.get("CLBlastDgemmWithTempBuffer").ok()?;
    let single = (single, size("CLBlastSGemmTempBufferSize")?);
    let double = (double, size("CLBlastDGemmTempBufferSize")?);
    Some(ClBlast { single, double, _library: library })
});

/// Its 16-bit products also sum in 16 bits, so they are left out.
pub fn dtypes(f64: bool) -> Vec<Dtype> {
    let dtypes = [Dtype::F32].into_iter().chain(f64.then_some(Dtype::F64));
    dtypes.filter(|_| INSTALLED.is_some()).collect()
}

fn installed() -> &'static ClBlast {
    INSTALLED.as_ref().expect("only a target that has the library schedules a call")
}

/// The workspace that a product needs, or why CLBlast cannot make it.
pub fn workspace_bytes(
    product: &LibraryMatMul,
    layout: &Layout,
    queue: &CommandQueue,
) -> Result<usize, String> {
    let &LibraryMatMul { batch, m, n, k, ref left, ref right, ref output, .. } = product;
    if batch > BATCH_PRODUCTS {
        return Err(format!("CLBlast is given {BATCH_PRODUCTS} products at most, not {batch}"));
    }
    let end = |matrix: &Matrix, rows: usize, columns: usize| {
        let offset = layout.locate(matrix.place).offset();
        let lines = if matrix.transposed { columns } else { rows };
        offset / matrix.dtype.bytes() + (batch - 1) * matrix.batch_stride + lines * matrix.leading
    };
    let size = if left.dtype == Dtype::F64 { installed().double.1 } else { installed().single.1 };
    let (a, b, mut bytes) = (transpose(left), transpose(right), 0);
    // An offset other than 0 gives the most that any needs.
    // SAFETY: the queue is live, and the call writes the size.
    #[rustfmt::skip]
    let status = unsafe {
        size(
            ROW_MAJOR, a, b, m, n, k, 1, left.leading, 1, right.leading, 1, output.leading,
            &mut queue.as_ptr(), &mut bytes,
        )
    };
    check("CLBlast", status).map_err(|error| error.to_string())?;
    let ends = [end(left, m, k), end(right, k, n), end(output, m, n), bytes / left.dtype.bytes()];
    if ends.into_iter().any(|end| c_int::try_from(end).is_err()) {
        return Err("CLBlast counts elements in 31 bits".into());
    }
    Ok(bytes)
}

/// Makes a small product of the same kind, since CLBlast compiles its kernels in the first call.
pub fn rehearse(product: &LibraryMatMul, heap: &'static Heap, queue: &CommandQueue) -> Result<()> {
    let (extent, matrix_bytes) = (REHEARSAL_EXTENT, REHEARSAL_EXTENT.pow(2) * size_of::<f64>());
    let small = |matrix: Matrix, position: usize| {
        let place = Place { base: Base::Scratch, offset: position * matrix_bytes };
        Matrix { place, leading: extent, ..matrix }
    };
    let (left, right, output) =
        (small(product.left, 0), small(product.right, 0), small(product.output, 1));
    let product = LibraryMatMul {
        batch: 1,
        m: extent,
        n: extent,
        k: extent,
        left,
        right,
        output,
        ..*product
    };
    let zeros = heap.load(&vec![0; 2 * matrix_bytes])?;
    let at = |place: Place| (zeros.buffer().memory.as_ptr(), place.offset);
    // SAFETY: the memory lasts until the queue has finished. CLBlast makes its own workspace.
    let launched = unsafe { launch(&product, queue, &at, null_mut()) };
    cl::finish(queue).map_err(failed).and(launched)
}

/// # Safety
/// The product's places and the workspace must outlive its run.
pub unsafe fn launch(
    product: &LibraryMatMul,
    queue: &CommandQueue,
    at: Addresses,
    workspace: cl_mem,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match product.left.dtype {
            Dtype::F64 => launch_each(installed().double.0, product, queue, at, workspace),
            _ => launch_each(installed().single.0, product, queue, at, workspace),
        }
    }
}

/// # Safety
/// As for [`launch`].
unsafe fn launch_each<T: From<f32>>(
    gemm: Gemm<T>,
    product: &LibraryMatMul,
    queue: &CommandQueue,
    at: Addresses,
    workspace: cl_mem,
) -> Result<()> {
    let &LibraryMatMul { batch, m, n, k, ref left, ref right, ref output, .. } = product;
    (0..batch).try_for_each(|position| {
        let [a, b, c] = [left, right, output].map(|matrix| {
            let (memory, offset) = at(matrix.place);
            (memory, offset / size_of::<T>() + position * matrix.batch_stride, matrix.leading)
        });
        // SAFETY: the caller's promise. With a zero `beta` the old output is not used.
        #[rustfmt::skip]
        let status = unsafe {
            gemm(
                ROW_MAJOR, transpose(left), transpose(right), m, n, k,
                1.0.into(), a.0, a.1, a.2, b.0, b.1, b.2, 0.0.into(), c.0, c.1, c.2,
                &mut queue.as_ptr(), null_mut(), workspace,
            )
        };
        check("CLBlast", status)
    })
}

fn transpose(matrix: &Matrix) -> c_int {
    if matrix.transposed { TRANSPOSED } else { PLAIN }
}
