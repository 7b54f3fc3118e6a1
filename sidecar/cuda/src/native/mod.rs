//! Tenants' CUDA C++ and PTX, which only a sidecar of the tenant's own is asked to run.

mod build;

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUfunction_attribute as Attribute, CUlimit};
use wavegate_compiler::schedule::{NativeLaunch, Place};
use wavegate_device::Result;
use wavegate_protocol::NativeEnqueue;
use wavegate_provider::native::{Programs, check_parameters, choose_entry, refuse};
use wavegate_provider::{RESIDENT_ITEMS_PER_UNIT, STANDING_PRIVATE_BYTES};

use crate::driver::{Card, Context, Stream, call, written};
use crate::kernel::Module;
use crate::library::Addresses;

/// What the device runtime keeps for itself, and for each launch that can wait, as measured on Hopper.
const RUNTIME_BYTES: usize = 100 << 20;
const PENDING_LAUNCH_BYTES: usize = 10 << 10;
/// The most workgroups on a grid's second and third axes.
const MINOR_GROUPS: u32 = 65_535;

/// Every GPU that the driver supports has dynamic parallelism, if its library is installed.
pub fn enqueue() -> Vec<NativeEnqueue> {
    build::device_runtime().map(|_| NativeEnqueue::Supported).into_iter().collect()
}

pub struct Natives {
    context: Context,
    architecture: u32,
    resident_threads: usize,
    kernels: Programs<Kernel>,
}

struct Kernel {
    handle: sys::CUfunction,
    stack_bytes: usize,
    _module: Arc<Module>,
}

// SAFETY: the driver lets any thread launch a function.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

pub struct Launch {
    kernel: Arc<Kernel>,
    launch: NativeLaunch,
}

impl Natives {
    pub fn new(context: Context, card: Card) -> Result<Self> {
        let resident_threads = card.multiprocessors()? * RESIDENT_ITEMS_PER_UNIT;
        Ok(Self {
            context,
            architecture: card.architecture()?,
            resident_threads,
            kernels: Programs::default(),
        })
    }

    /// A kernel that does not build takes none, and is refused when it is prepared.
    pub fn driver_bytes(&self, launch: &NativeLaunch) -> usize {
        let stack_bytes = self.kernel(launch).map_or(0, |kernel| kernel.stack_bytes);
        let runtime = |capacity| RUNTIME_BYTES + capacity as usize * PENDING_LAUNCH_BYTES;
        stack_bytes.saturating_sub(STANDING_PRIVATE_BYTES) * self.resident_threads
            + launch.native().capacity.map_or(0, runtime)
    }

    pub fn prepare(&self, launch: &NativeLaunch) -> Result<Launch> {
        let kernel = self.kernel(launch)?;
        if launch.groups[1..].iter().any(|&count| count > MINOR_GROUPS) {
            let detail = format!("on CUDA the second and third counts are at most {MINOR_GROUPS}");
            return Err(refuse(launch, "workgroups", detail));
        }
        let (limit, capacity) =
            (CUlimit::CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT, launch.native().capacity);
        // SAFETY: the calls read and write one number.
        unsafe {
            if let Some(capacity) = capacity.map(|capacity| capacity as usize)
                && written(|now| call!(cuCtxGetLimit(now, limit)))? < capacity
            {
                call!(cuCtxSetLimit(limit, capacity))?;
            }
        }
        Ok(Launch { kernel, launch: launch.clone() })
    }

    fn kernel(&self, launch: &NativeLaunch) -> Result<Arc<Kernel>> {
        self.context.enter()?;
        let kernel = self.kernels.get(launch, || {
            let module = Module::load(self.context, &build::cubin(launch, self.architecture)?)?;
            Kernel::new(module, launch)
        })?;
        kernel.check_parameters(launch).map(|()| kernel)
    }
}

impl Kernel {
    fn new(module: Arc<Module>, launch: &NativeLaunch) -> Result<Self> {
        let (handles, names): (Vec<_>, Vec<_>) = kernels(&module)?.into_iter().unzip();
        let names: Vec<_> = names.iter().map(|name| plain_name(name)).collect();
        let (handle, native) = (handles[choose_entry(launch, &names)?], launch.native());
        // SAFETY: the module is loaded, and each call reads or writes one number.
        let get = |what| unsafe { written(|value| call!(cuFuncGetAttribute(value, what, handle))) };
        // SAFETY: as above.
        unsafe {
            call!(cuFuncLoad(handle))?;
            let (what, bytes) = (
                Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                native.workgroup_bytes,
            );
            call!(cuFuncSetAttribute(handle, what, bytes.try_into().unwrap_or(i32::MAX))).map_err(
                |_| {
                    refuse(
                        launch,
                        "workgroup_bytes",
                        format!("a workgroup cannot have {bytes} more bytes"),
                    )
                },
            )?;
        }
        let most = get(Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)? as u32;
        if native.workgroup.is_some_and(|size| size.iter().product::<u32>() > most) {
            let detail = format!("a workgroup of this kernel has at most {most} items");
            return Err(refuse(launch, "workgroup_size", detail));
        }
        let stack_bytes = get(Attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)? as usize;
        Ok(Self { handle, stack_bytes, _module: module })
    }

    /// The driver copies as many bytes for each parameter as the kernel declares.
    fn check_parameters(&self, launch: &NativeLaunch) -> Result<()> {
        // SAFETY: the call writes two numbers, and fails past the last parameter.
        let size = |at| unsafe {
            written(|bytes| call!(cuFuncGetParamInfo(self.handle, at, &mut 0, bytes)))
        };
        let sizes: Vec<usize> = (0..).map_while(|at| size(at).ok()).collect();
        check_parameters(launch, sizes.len())?;
        let is_pointer = |at| at < launch.buffers.len();
        match (0..sizes.len()).find(|&at| sizes[at] != 8 && (sizes[at] != 4 || is_pointer(at))) {
            Some(at) => {
                let wanted =
                    if is_pointer(at) { "a pointer" } else { "an integer of 32 or 64 bits" };
                Err(refuse(launch, "source", format!("parameter {at} must be {wanted}")))
            }
            None => Ok(()),
        }
    }
}

/// A module's kernels and their names, less those that the device runtime brings.
fn kernels(module: &Module) -> Result<Vec<(sys::CUfunction, String)>> {
    // SAFETY: the module is loaded, there is room for its functions, and a name is a C string.
    unsafe {
        let count = written(|count| call!(cuModuleGetFunctionCount(count, module.raw())))?;
        let mut handles = vec![null_mut(); count as usize];
        if count > 0 {
            call!(cuModuleEnumerateFunctions(handles.as_mut_ptr(), count, module.raw()))?;
        }
        let named = handles.into_iter().map(|handle| {
            let name = written(|name| call!(cuFuncGetName(name, handle)))?;
            Ok((handle, CStr::from_ptr(name).to_string_lossy().into_owned()))
        });
        let all: Vec<_> = named.collect::<Result<_>>()?;
        Ok(all.into_iter().filter(|(_, name)| !name.starts_with("__nv_static")).collect())
    }
}

/// A C++ function's name without its parameters, if it stands in no namespace.
fn plain_name(symbol: &str) -> &str {
    let plain = symbol.strip_prefix("_Z").and_then(|sized| {
        let name = sized.trim_start_matches(|c: char| c.is_ascii_digit());
        name.get(..sized[..sized.len() - name.len()].parse().ok()?)
    });
    plain.unwrap_or(symbol)
}

impl Launch {
    pub fn places(&self) -> Vec<Place> {
        self.launch.buffers.iter().map(|&(place, _)| place).collect()
    }

    /// # Safety
    /// None: the kernel can do anything to this process's memory, which is why it has its own.
    pub unsafe fn launch(&self, stream: Stream, at: Addresses) -> Result<()> {
        let (NativeLaunch { groups: [x, y, z], buffers, arguments, .. }, native) =
            (&self.launch, self.launch.native());
        let addresses = buffers.iter().map(|&(place, _)| at(place));
        let mut words: Vec<u64> =
            addresses.chain(arguments.iter().map(|&word| word.into())).collect();
        let mut pointers: Vec<*mut c_void> =
            words.iter_mut().map(|word| std::ptr::from_mut(word).cast()).collect();
        let ([width, height, depth], bytes) =
            (native.workgroup.unwrap_or([1; 3]), native.workgroup_bytes);
        let (kernel, stream, parameters) =
            (self.kernel.handle, stream.raw(), pointers.as_mut_ptr());
        // SAFETY: the kernel has been found to take this many parameters, of a word or less each.
        unsafe {
            call!(cuLaunchKernel(
                kernel,
                *x,
                *y,
                *z,
                width,
                height,
                depth,
                bytes,
                stream,
                parameters,
                null_mut()
            ))
        }
    }
}
