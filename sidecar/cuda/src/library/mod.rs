//! Calls to cuBLASLt and cuDNN, which are used where they are installed.

mod conv;
mod matmul;

use std::sync::OnceLock;

use parking_lot::Mutex;
use wavegate_compiler::schedule::{Command, Place};
use wavegate_compiler::target::Libraries as TargetLibraries;
use wavegate_device::{DeviceError, Result};
use wavegate_provider::Features;

use crate::driver::{Context, Stream};
use crate::graph::Graph;

/// A rehearsal is recorded but never run, so its addresses are made up: multiples of this.
const STAND_IN_ADDRESS: u64 = 1 << 40;

/// Gives each place its device address.
pub type Addresses<'a> = &'a dyn Fn(Place) -> u64;

pub struct Libraries {
    blas: Option<matmul::Blas>,
    /// A cuDNN handle serves one thread at a time, and preparing may hold one for long. So there
    /// is one for runs, and one for preparing.
    dnn: Option<[conv::Dnn; 2]>,
    rehearsals: Mutex<Stream>,
}

pub enum Call {
    MatMul(matmul::MatMul),
    Conv(conv::Conv),
    Native(crate::native::Launch),
}

/// Whether cuBLASLt and cuDNN are installed.
static INSTALLED: OnceLock<(bool, bool)> = OnceLock::new();

/// Has this process do without the libraries.
pub fn leave_out() {
    INSTALLED.get_or_init(|| (false, false));
}

/// Begins to load them, which takes about as long as starting the driver does.
pub fn load_meanwhile() {
    if INSTALLED.get().is_none() {
        std::thread::spawn(installed);
    }
}

fn installed() -> (bool, bool) {
    *INSTALLED.get_or_init(|| (load("cublasLt"), load("cudnn")))
}

/// cudarc's own test unloads a library again, and cuBLASLt takes 60 ms to load.
fn load(name: &str) -> bool {
    // SAFETY: loading a library runs only its initialisers.
    let open = |file| unsafe { libloading::Library::new(file) }.ok();
    cudarc::get_lib_name_candidates(name).into_iter().find_map(open).map(std::mem::forget).is_some()
}

/// Adds what the installed libraries offer.
pub fn add_features(features: &mut Features) {
    let (blas, dnn) = installed();
    if blas {
        features.target.libraries.matmul = matmul::DTYPES.into();
        features.target.libraries.matmul_epilogue = true;
    }
    if dnn {
        features.convolves = Some(conv::serves);
    }
}

pub fn workspace_bytes(call: &Command) -> usize {
    match call {
        Command::MatMul(product) => matmul::workspace_bytes(product),
        Command::Conv(conv) => conv::workspace_bytes(conv),
        Command::Launch(_) | Command::Native(_) | Command::Repeat(_) => 0,
    }
}

impl Libraries {
    /// A library that is installed but does not start is left out of `features`.
    pub fn open(context: Context, features: &mut Features) -> Result<Self> {
        context.enter()?;
        let warn = |error: &DeviceError| tracing::warn!(%error, "a CUDA library will not be used");
        let (blas, dnn) = installed();
        let blas = blas.then(matmul::Blas::new).and_then(|blas| blas.inspect_err(warn).ok());
        let dnn = dnn.then(|| Ok([conv::Dnn::new()?, conv::Dnn::new()?]));
        let dnn = dnn.and_then(|dnn| dnn.inspect_err(warn).ok());
        if blas.is_none() {
            features.target.libraries = TargetLibraries::default();
        }
        features.convolves = features.convolves.filter(|_| dnn.is_some());
        Ok(Self { blas, dnn, rehearsals: Mutex::new(context.stream()?) })
    }

    /// Chooses a call's algorithm and rehearses it: a library loads a kernel at its first launch,
    /// which waits for the whole device and so must not happen in a run.
    pub fn prepare(&'static self, command: &Command) -> Result<Call> {
        let stream = self.rehearsals.lock();
        match (command, &self.blas, &self.dnn) {
            (Command::MatMul(product), Some(blas), _) => {
                let at = stand_ins(matmul::places(product));
                let call = blas.choose(product, &at)?;
                // SAFETY: the graph never runs.
                Graph::record(*stream, || unsafe { call.launch(*stream, &at, STAND_IN_ADDRESS) })?;
                Ok(Call::MatMul(call))
            }
            (Command::Conv(conv), _, Some([running, preparing])) => {
                let call = preparing.choose(conv, running)?;
                let at = stand_ins(call.places());
                // SAFETY: the graph never runs.
                let launch = || unsafe { preparing.launch(&call, *stream, &at, STAND_IN_ADDRESS) };
                Graph::record(*stream, launch)?;
                Ok(Call::Conv(call))
            }
            _ => Err(DeviceError::NotSubmitted("no library makes this call".into())),
        }
    }
}

/// Addresses that are aligned as the real ones will be, and lie apart from each other and from
/// the workspace, as cuDNN demands.
fn stand_ins(places: Vec<Place>) -> impl Fn(Place) -> u64 {
    move |place| {
        let position = places.iter().take_while(|&&other| other != place).count() as u64;
        (position + 2) * STAND_IN_ADDRESS + place.offset as u64
    }
}

impl Call {
    pub fn places(&self) -> Vec<Place> {
        match self {
            Self::MatMul(call) => matmul::places(&call.product),
            Self::Conv(call) => call.places(),
            Self::Native(call) => call.places(),
        }
    }

    /// # Safety
    /// The call's places, and [`workspace_bytes`] at `workspace`, must outlive its run.
    pub unsafe fn launch(&self, stream: Stream, at: Addresses, workspace: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Native(call) => call.launch(stream, at),
                Self::MatMul(call) => call.launch(stream, at, workspace),
                Self::Conv(call) => call.runs_on.launch(call, stream, at, workspace),
            }
        }
    }
}

/// A library's descriptor, destroyed with this.
struct Owned<T, Status>(*mut T, unsafe fn(*mut T) -> Status);

// SAFETY: descriptors are plain host data, which is changed only under a lock.
unsafe impl<T, Status> Send for Owned<T, Status> {}
// SAFETY: as above.
unsafe impl<T, Status> Sync for Owned<T, Status> {}

impl<T, Status> Drop for Owned<T, Status> {
    fn drop(&mut self) {
        // SAFETY: the function is this descriptor's destructor, and it is not used again.
        unsafe { (self.1)(self.0) };
    }
}

fn failed(library: &str, status: impl std::fmt::Debug) -> DeviceError {
    DeviceError::NotSubmitted(format!("{library} failed with {status:?}"))
}

/// A scale factor as the libraries take it: `f64` for `f64` tensors, and otherwise `f32` in the
/// low bytes.
fn factor(value: f32, dtype: wavegate_wave::Dtype) -> u64 {
    wavegate_wave::Scalar::from_f64(dtype.widened(), value.into()).bits()
}
