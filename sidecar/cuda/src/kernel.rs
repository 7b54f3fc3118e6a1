//! Loaded kernels, and launching them.

use std::ffi::{CString, c_void};
use std::sync::Arc;

use cudarc::driver::sys;
use smallvec::SmallVec;
use wavegate_device::Result;
use wavegate_device::gap::GAPS;

use crate::driver::{Context, Stream, call, log_failure, written};

pub struct Module {
    context: Context,
    handle: sys::CUmodule,
}

pub struct Function {
    handle: sys::CUfunction,
    workgroup: u32,
    /// Whether it takes the stop flag.
    pub polls: bool,
    _module: Arc<Module>,
}

// SAFETY: the driver lets any thread use a module.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}
// SAFETY: the driver lets any thread launch a function.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

impl Module {
    pub fn load(context: Context, cubin: &[u8]) -> Result<Arc<Self>> {
        context.enter()?;
        // SAFETY: the bytes are NVRTC's or the linker's own, or a copy whose checksum matched.
        let load = || unsafe { written(|at| call!(cuModuleLoadData(at, cubin.as_ptr().cast()))) };
        let handle = GAPS.stall(load)?;
        Ok(Arc::new(Self { context, handle }))
    }

    pub fn raw(&self) -> sys::CUmodule {
        self.handle
    }

    pub fn function(self: &Arc<Self>, name: &str, workgroup: u32) -> Result<Function> {
        let name = CString::new(name).expect("entry points have plain names");
        // SAFETY: the module is loaded, and the first call writes the handle.
        let handle = unsafe {
            let handle = written(|at| call!(cuModuleGetFunction(at, self.handle, name.as_ptr())))?;
            // Otherwise its first launch would load it, and wait for the whole device.
            GAPS.stall(|| call!(cuFuncLoad(handle)))?;
            handle
        };
        Ok(Function { handle, workgroup, polls: false, _module: self.clone() })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: no function of it is left, and runs and graphs hold the functions they use.
        let unload = |()| GAPS.stall(|| unsafe { call!(cuModuleUnload(self.handle)) });
        log_failure(self.context.enter().and_then(unload));
    }
}

/// A kernel with its grid and parameters.
pub struct Invocation<'a> {
    pub function: &'a Function,
    pub groups: u32,
    /// A narrower parameter is the low bytes of its word.
    pub parameters: SmallVec<[u64; 16]>,
}

impl Invocation<'_> {
    /// With `early`, the kernel may start while the one before it runs, which hides the gap
    /// between them. Every kernel waits for its predecessor before it touches memory.
    ///
    /// # Safety
    /// The parameters must be the kernel's, and the memory they name must outlive its run.
    pub unsafe fn launch(&self, stream: Stream, early: bool) -> Result<()> {
        // SAFETY: the attribute is plain data.
        let mut overlap: sys::CUlaunchAttribute = unsafe { std::mem::zeroed() };
        overlap.id =
            sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        overlap.value.programmaticStreamSerializationAllowed = 1;
        let config = sys::CUlaunchConfig {
            gridDimX: self.groups,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: self.function.workgroup,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            hStream: stream.raw(),
            attrs: &mut overlap,
            numAttrs: early.into(),
        };
        let (function, mut pointers) = (self.function.handle, self.pointers());
        let no_extra = std::ptr::null_mut();
        // SAFETY: the caller's promise. The driver copies the parameters before it returns.
        unsafe { call!(cuLaunchKernelEx(&config, function, pointers.as_mut_ptr(), no_extra)) }
    }

    /// Makes this what a node of an instantiated graph launches from now on.
    ///
    /// # Safety
    /// As for [`Self::launch`]. The node must be of the graph that `graph` was instantiated from.
    pub unsafe fn replace(&self, graph: sys::CUgraphExec, node: sys::CUgraphNode) -> Result<()> {
        let mut pointers = self.pointers();
        let launch = sys::CUDA_KERNEL_NODE_PARAMS {
            func: self.function.handle,
            gridDimX: self.groups,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: self.function.workgroup,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            kernelParams: pointers.as_mut_ptr(),
            extra: std::ptr::null_mut(),
            kern: std::ptr::null_mut(),
            ctx: std::ptr::null_mut(),
        };
        // SAFETY: the caller's promise. The driver copies the parameters before it returns.
        unsafe { call!(cuGraphExecKernelNodeSetParams_v2(graph, node, &launch)) }
    }

    fn pointers(&self) -> SmallVec<[*mut c_void; 16]> {
        self.parameters.iter().map(|word| std::ptr::from_ref(word).cast_mut().cast()).collect()
    }
}
