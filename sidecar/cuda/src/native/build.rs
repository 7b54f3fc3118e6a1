//! Makes a cubin of a tenant's source, with the device runtime if it launches kernels itself.

use std::ffi::{CStr, CString, c_void};
use std::path::PathBuf;
use std::ptr::{null_mut, without_provenance_mut};
use std::{env, fs};

use cudarc::driver::sys::{self, CUjit_option, CUjitInputType};
use wavegate_compiler::schedule::NativeLaunch;
use wavegate_device::{DeviceError, Result};
use wavegate_provider::native::{FILE, compile_error, refuse};
use wavegate_wave::kernel::Language;
use wavegate_wave::limits;

use crate::driver::{call, written};
use crate::nvrtc::Nvrtc;

/// From this compute capability on, the fastest instructions need a target of exactly one chip.
const SPECIFIC_ARCHITECTURE: u32 = 90;

/// A file of the CUDA toolkit's, or of PyPI's packages of it, relative to its libraries' folder.
fn in_toolkit(name: &str) -> Option<PathBuf> {
    let listed = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let usual = ["/usr/local/cuda/lib64", "/usr/lib/x86_64-linux-gnu"].map(PathBuf::from);
    env::split_paths(&listed).chain(usual).find_map(|folder| folder.join(name).canonicalize().ok())
}

pub fn device_runtime() -> Option<PathBuf> {
    in_toolkit("libcudadevrt.a")
}

/// The calling thread has a context.
pub fn cubin(launch: &NativeLaunch, architecture: u32) -> Result<Vec<u8>> {
    let (native, code) = (launch.native(), &launch.kernel.code);
    let (kind, input) = match native.language {
        Language::Cuda if native.capacity.is_none() => return compile(launch, architecture),
        Language::Cuda => (CUjitInputType::CU_JIT_INPUT_CUBIN, compile(launch, architecture)?),
        _ => (CUjitInputType::CU_JIT_INPUT_PTX, [code, &b"\0"[..]].concat()),
    };
    let mut inputs = vec![(kind, input)];
    if native.capacity.is_some() {
        let library = device_runtime().and_then(|path| fs::read(path).ok());
        let library =
            library.ok_or_else(|| refuse(launch, "enqueue", "libcudadevrt.a cannot be read"))?;
        inputs.push((CUjitInputType::CU_JIT_INPUT_LIBRARY, library));
    }
    let mut log = vec![0; limits::NATIVE_DETAIL_BYTES];
    link(inputs, &mut log).map_err(|error| {
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        compile_error(launch, &format!("{log}\n{error}"))
    })
}

fn compile(launch: &NativeLaunch, architecture: u32) -> Result<Vec<u8>> {
    let enqueues = launch.native().capacity.is_some();
    let suffix = if architecture >= SPECIFIC_ARCHITECTURE && !enqueues { "a" } else { "" };
    let mut options =
        vec![format!("--gpu-architecture=sm_{architecture}{suffix}"), "--disable-warnings".into()];
    options.extend(enqueues.then(|| "--relocatable-device-code=true".into()));
    if let Some(headers) =
        in_toolkit("../include/cuda_fp16.h").as_deref().and_then(|it| it.parent())
    {
        options.extend(
            [headers, &headers.join("cccl")].map(|it| format!("--include-path={}", it.display())),
        );
    }
    let source = String::from_utf8_lossy(&launch.kernel.code);
    Nvrtc::with_options(options).compile_apart(&source).map_err(|error| match error {
        DeviceError::NotSubmitted(log) => compile_error(launch, &log),
        error => error,
    })
}

fn link(inputs: Vec<(CUjitInputType, Vec<u8>)>, log: &mut [u8]) -> Result<Vec<u8>> {
    let name = CString::new(FILE).expect("it has no NUL");
    let mut options =
        [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values: [*mut c_void; 2] =
        [log.as_mut_ptr().cast(), without_provenance_mut(log.len() - 1)];
    // SAFETY: the options and the log outlive the linker, and its cubin is copied before it ends.
    unsafe {
        let linker =
            written(|at| call!(cuLinkCreate_v2(2, options.as_mut_ptr(), values.as_mut_ptr(), at)))?;
        let finish = || {
            for (kind, mut input) in inputs {
                let (data, bytes) = (input.as_mut_ptr().cast(), input.len());
                call!(cuLinkAddData_v2(
                    linker,
                    kind,
                    data,
                    bytes,
                    name.as_ptr(),
                    0,
                    null_mut(),
                    null_mut()
                ))?;
            }
            let mut bytes = 0;
            let cubin = written(|at| call!(cuLinkComplete(linker, at, &mut bytes)))?;
            Ok(std::slice::from_raw_parts(cubin.cast::<u8>(), bytes).to_vec())
        };
        let cubin = finish();
        sys::cuLinkDestroy(linker);
        cubin
    }
}
