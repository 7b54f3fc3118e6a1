//! Compiled kernels. Each is freed once it has left the cache and no route has it.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};
use hashlink::LruCache;
use parking_lot::Mutex;
use wavegate_compiler::ir::Kernel;
use wavegate_device::{DeviceError, apart};
use wavegate_wave::Scalar;
use wavegate_wave::limits::CACHED_KERNELS;

use super::emit;
use super::items::Frames;
use super::operation::Functions;
use crate::workspace::carve;

/// Workgroup memory is on the stack, where a large frame must not step over the guard page.
const SETTINGS: [(&str, &str); 3] =
    [("opt_level", "speed"), ("enable_probestack", "true"), ("probestack_strategy", "inline")];

#[derive(PartialEq, Eq, Hash)]
pub struct Source {
    pub kernel: Arc<Kernel>,
    /// The kernel's arguments, if it is specialized for them.
    pub constants: Option<Vec<Scalar>>,
}

pub struct Kernels(Mutex<LruCache<Source, Arc<Compiled>>>);

impl Default for Kernels {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(CACHED_KERNELS)))
    }
}

impl Kernels {
    pub fn has(&self, source: &Source) -> bool {
        self.0.lock().contains_key(source)
    }

    pub fn get(&self, source: Source) -> Result<Arc<Compiled>, DeviceError> {
        if let Some(compiled) = self.0.lock().get(&source) {
            return Ok(compiled.clone());
        }
        if source.kernel.polls {
            // Code holds this process's addresses, so the child's is of no use. But Cranelift is
            // deterministic: here it only repeats what has kept within the caps there.
            apart::compile::<()>("Cranelift", &(&*source.kernel, &source.constants))?;
        }
        let compiled = Arc::new(compile(&source).map_err(DeviceError::NotSubmitted)?);
        self.0.lock().insert(source, compiled.clone());
        Ok(compiled)
    }
}

/// The child's side of trying a tenant's kernel.
pub fn serve_compiler(sidecar: &UnixStream) -> std::io::Result<()> {
    apart::serve(sidecar, |(kernel, constants): &(Kernel, Option<Vec<Scalar>>)| {
        compile(&Source { kernel: Arc::new(kernel.clone()), constants: constants.clone() })
            .map(drop)
    })
}

fn compile(source: &Source) -> Result<Compiled, String> {
    Compiled::new(source).map_err(|error| format!("Cranelift failed: {error}"))
}

/// Takes the buffers' addresses, the arguments' bits, the stop flag, the work-items' frames and
/// the workgroup's index.
type Entry = unsafe extern "C" fn(*const usize, *const u64, *const AtomicBool, *mut u64, u32);

pub struct Compiled {
    entry: Entry,
    frame_words: usize,
    _code: Mutex<Code>,
    _functions: Functions,
}

/// Dropping a module alone would leave its code mapped.
struct Code(Option<JITModule>);

impl Drop for Code {
    fn drop(&mut self) {
        if let Some(module) = self.0.take() {
            // SAFETY: the entry point is only called through the `Compiled` that owned this.
            unsafe { module.free_memory() };
        }
    }
}

impl Compiled {
    fn new(source: &Source) -> Result<Self, Box<dyn std::error::Error>> {
        let mut code = Code(None);
        let module = code
            .0
            .insert(JITModule::new(JITBuilder::with_flags(&SETTINGS, default_libcall_names())?));
        let (mut context, mut scratch) = (module.make_context(), FunctionBuilderContext::new());
        let mut builder = FunctionBuilder::new(&mut context.func, &mut scratch);
        let frames = Frames::of(&source.kernel);
        let functions = emit::kernel(&mut builder, source, frames.as_ref());
        let frame_words = frames.map_or(0, |frames| frames.bytes.div_ceil(size_of::<u64>()));
        builder.finalize(module.target_config());
        let id = module.declare_anonymous_function(&context.func.signature)?;
        module.define_function(id, &mut context)?;
        module.finalize_definitions()?;
        // SAFETY: `emit::kernel` gives the function this signature.
        let entry =
            unsafe { std::mem::transmute::<*const u8, Entry>(module.get_finalized_function(id)) };
        Ok(Self { entry, frame_words, _code: Mutex::new(code), _functions: functions })
    }

    /// The memory that one call at a time needs, cleared of what other runs left there.
    pub fn frames<'a>(&self, mut workspace: &'a mut [u8]) -> &'a mut [u64] {
        let frames = carve(&mut workspace, self.frame_words);
        frames.fill(0);
        frames
    }

    /// Runs one workgroup, which returns early if `stop` is set while it loops.
    ///
    /// # Safety
    /// The buffers and arguments are those of a launch of this kernel, which has this workgroup.
    /// `frames` came from [`Self::frames`].
    pub unsafe fn call(
        &self,
        buffers: &[usize],
        arguments: &[u64],
        stop: &AtomicBool,
        frames: &mut [u64],
        group: u32,
    ) {
        // SAFETY: the code lives as long as `self`, and the caller vouches for its arguments.
        unsafe {
            (self.entry)(buffers.as_ptr(), arguments.as_ptr(), stop, frames.as_mut_ptr(), group)
        }
    }
}
