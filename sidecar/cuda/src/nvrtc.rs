//! Compiles CUDA C++ to machine code. This needs NVRTC, but no GPU and no driver.

use std::ffi::{CString, c_int};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;

use cudarc::nvrtc::result::{self as nvrtc, NvrtcError};
use cudarc::nvrtc::sys;
use wavegate_device::{DeviceError, apart};
use wavegate_provider::native::FILE;

use crate::driver;

#[derive(Clone, Debug)]
pub struct Nvrtc {
    options: Vec<String>,
}

/// A program, and the source that it borrows.
struct Program {
    handle: sys::nvrtcProgram,
    _source: CString,
}

impl Nvrtc {
    pub(crate) fn find() -> Result<(), String> {
        static RELEASE: OnceLock<Option<c_int>> = OnceLock::new();
        // SAFETY: loading NVRTC runs only its initialisers.
        let find = || unsafe { sys::is_culib_present() }.then(|| version().0);
        let advice = "install the CUDA 13 toolkit, or PyPI's nvidia-cuda-nvrtc, and put its lib \
                      folder first on LD_LIBRARY_PATH";
        match *RELEASE.get_or_init(find) {
            Some(driver::RELEASE) => Ok(()),
            // The bindings take whichever `libnvrtc.so` they find.
            Some(other) => Err(format!("the NVRTC that was found is CUDA {other}'s: {advice}")),
            None => Err(format!("libnvrtc.so.13 was not found: {advice}")),
        }
    }

    /// A compiler for one compute capability, such as 90.
    pub fn new(architecture: u32) -> Result<Self, String> {
        Self::find()?;
        Ok(Self { options: vec![format!("--gpu-architecture=sm_{architecture}")] })
    }

    /// For a tenant's CUDA C++, which names its own target.
    pub(crate) fn with_options(options: Vec<String>) -> Self {
        Self { options }
    }

    /// Everything besides the source that decides a binary.
    pub fn identity(&self) -> String {
        let (major, minor) = version();
        format!("NVRTC {major}.{minor} {}", self.options.join(" "))
    }

    /// Compiles a tenant's kernel, in a capped child process that runs [`serve_nvrtc`].
    pub(crate) fn compile_apart(&self, source: &str) -> Result<Vec<u8>, DeviceError> {
        // NVRTC would start the driver in each new process, only to find its cache.
        let options = [&self.options[..], &["--no-cache".into()]].concat();
        apart::compile("NVRTC", &(options, source))
    }

    /// A cubin, or the compiler's log.
    pub fn compile(&self, source: &str) -> Result<Vec<u8>, String> {
        let failed = |error: NvrtcError| format!("NVRTC failed with {:?}", error.0);
        let source = CString::new(source).map_err(|error| error.to_string())?;
        let handle =
            nvrtc::create_program(&source, Some(&CString::new(FILE).expect("it has no NUL")))
                .map_err(failed)?;
        let program = Program { handle, _source: source };
        // SAFETY: the program lives to the end of the block, and the buffer has the size asked for.
        unsafe {
            if let Err(error) = nvrtc::compile_program(program.handle, &self.options) {
                let log = nvrtc::get_program_log(program.handle).map_err(failed)?;
                let log = std::ffi::CStr::from_ptr(log.as_ptr()).to_string_lossy();
                return Err(format!("{}: {log}", failed(error)));
            }
            let mut bytes = 0;
            sys::nvrtcGetCUBINSize(program.handle, &mut bytes).result().map_err(failed)?;
            let mut cubin = vec![0u8; bytes];
            sys::nvrtcGetCUBIN(program.handle, cubin.as_mut_ptr().cast())
                .result()
                .map_err(failed)?;
            Ok(cubin)
        }
    }
}

/// The library has been found.
fn version() -> (c_int, c_int) {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the call writes the two numbers.
    unsafe { sys::nvrtcVersion(&mut major, &mut minor) };
    (major, minor)
}

/// The child's side of one compilation.
pub fn serve_nvrtc(sidecar: &UnixStream) -> std::io::Result<()> {
    apart::serve(sidecar, |(options, source): &(Vec<String>, String)| {
        Nvrtc::find().and_then(|()| Nvrtc { options: options.clone() }.compile(source))
    })
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again. The call fails only for an invalid one.
        let _ = unsafe { sys::nvrtcDestroyProgram(&mut self.handle) };
    }
}
