//! A device as its driver lists it, and what it can do.

use std::time::Duration;

use ocl::core::{self as cl, Context, ContextProperties, DeviceId as Handle, PlatformId};
use ocl::ffi::*;
use wavegate_compiler::target::Target;
use wavegate_protocol::{DeviceId, DeviceInfo, DeviceKind, Enqueue, NativeEnqueue};
use wavegate_provider::{Features, Graphs, Rates};

use crate::{clblast, loader};

// Queries that are newer than `ocl`, or belong to extensions.
const ENQUEUE_CAPABILITIES: u32 = 0x1070;
const COMMAND_BUFFER_CAPABILITIES: u32 = 0x12A9;
const PCI_BUS_INFO: u32 = 0x410F;

#[derive(Clone, Copy)]
pub struct Adapter {
    pub platform: PlatformId,
    pub handle: Handle,
}

impl Adapter {
    /// Those that can run Wavegate's kernels, GPUs first.
    pub fn all() -> Result<Vec<Self>, String> {
        loader::find()?;
        let platforms = cl::get_platform_ids().map_err(|error| crate::failed(error).to_string())?;
        let listed = platforms.into_iter().flat_map(|platform| {
            // A platform with no device answers with an error.
            let handles = cl::get_device_ids(platform, Some(cl::DeviceType::ALL), None);
            handles.unwrap_or_default().into_iter().map(move |handle| Self { platform, handle })
        });
        let mut adapters: Vec<_> = listed.filter(|adapter| adapter.is_usable()).collect();
        adapters.sort_by_key(|adapter| adapter.is_cpu());
        if adapters.is_empty() {
            return Err("no OpenCL driver has a device with OpenCL 1.2 and a compiler".into());
        }
        Ok(adapters)
    }

    pub fn numbered(ordinal: usize) -> Result<Self, String> {
        Self::all()?.get(ordinal).copied().ok_or_else(|| format!("there is no opencl:{ordinal}"))
    }

    pub fn context(self) -> cl::Result<Context> {
        let properties = ContextProperties::new().platform(self.platform);
        cl::create_context(Some(&properties), &[self.handle], None, None)
    }

    fn is_usable(self) -> bool {
        let version = self.text(CL_DEVICE_VERSION);
        !["OpenCL 1.0", "OpenCL 1.1"].iter().any(|old| version.starts_with(old))
            && [CL_DEVICE_AVAILABLE, CL_DEVICE_COMPILER_AVAILABLE, CL_DEVICE_ENDIAN_LITTLE]
                .iter()
                .all(|&query| self.number(query) != 0)
            && self.number(CL_DEVICE_LOCAL_MEM_SIZE) >= Target::opencl(1).workgroup_bytes as u64
    }

    pub fn is_cpu(self) -> bool {
        self.number(CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU != 0
    }

    pub fn is_pocl(self) -> bool {
        self.text(CL_DEVICE_VERSION).to_lowercase().contains("pocl")
    }

    /// Division and square roots are approximate unless this is asked for.
    pub fn build_options(self) -> &'static str {
        match self.number(CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT {
            0 => "-w",
            _ => "-w -cl-fp32-correctly-rounded-divide-sqrt",
        }
    }

    /// Everything besides the source that decides a binary.
    pub fn identity(self) -> String {
        let texts = [CL_DEVICE_NAME, CL_DEVICE_VERSION, CL_DRIVER_VERSION].map(|at| self.text(at));
        format!("{} {}", texts.join(" "), self.build_options())
    }

    /// What its command buffers can do, if it has them.
    pub fn command_buffers(self) -> Option<u64> {
        self.has("cl_khr_command_buffer").then(|| self.number(COMMAND_BUFFER_CAPABILITIES))
    }

    pub fn features(self) -> Features {
        let units = self.number(CL_DEVICE_MAX_COMPUTE_UNITS).max(1) as usize;
        let mut target = Target::opencl(units);
        let workgroup = self.number(CL_DEVICE_MAX_WORK_GROUP_SIZE).max(1);
        target.workgroup = 1 << workgroup.min(target.workgroup.into()).ilog2();
        target.f64 = self.has("cl_khr_fp64");
        target.wide_atomics = self.has("cl_khr_int64_base_atomics");
        target.stops = self.is_cpu() || self.has("cl_nv_create_buffer");
        target.libraries.matmul = clblast::dtypes(target.f64);
        Features {
            target,
            convolves: None,
            graphs: self.command_buffers().map_or(Graphs::Nothing, |_| Graphs::Kernels),
            block_bytes: self.number(CL_DEVICE_MAX_MEM_ALLOC_SIZE) as usize,
            runner_bytes: 0,
            rates: rates(self.is_cpu(), units as f64),
        }
    }

    pub fn native_enqueue(self) -> Vec<NativeEnqueue> {
        // OpenCL 2 has no such query: there, a device enqueues if it has room for a queue.
        let is_older = self.text(CL_DEVICE_VERSION).starts_with("OpenCL 2");
        match self.number(ENQUEUE_CAPABILITIES) & 0b11 {
            0b01 => vec![NativeEnqueue::Supported],
            0b11 => vec![NativeEnqueue::Supported, NativeEnqueue::ReplaceableDefault],
            _ if is_older && self.number(CL_DEVICE_MAX_ON_DEVICE_QUEUES) > 0 => {
                vec![NativeEnqueue::Supported]
            }
            _ => Vec::new(),
        }
    }

    /// For a tenant's own code, which gets the newest OpenCL C that the device has.
    pub fn native_options(self) -> &'static str {
        if self.text(CL_DEVICE_VERSION).starts_with("OpenCL 3") {
            return "-w -cl-std=CL3.0";
        }
        if self.text(CL_DEVICE_OPENCL_C_VERSION).starts_with("OpenCL C 2") {
            "-w -cl-std=CL2.0"
        } else {
            "-w"
        }
    }

    pub fn info(self, ordinal: usize, features: &Features) -> DeviceInfo {
        let spirv = self.text(CL_DEVICE_IL_VERSION).contains("SPIR-V").then_some("spirv");
        let id = DeviceId { kind: DeviceKind::Opencl, ordinal };
        DeviceInfo {
            id,
            name: self.text(CL_DEVICE_NAME),
            memory: self.shared_memory().unwrap_or_else(|| id.to_string()),
            memory_bytes: self.number(CL_DEVICE_GLOBAL_MEM_SIZE),
            candidates: features.candidates(),
            enqueue: Enqueue { native: self.native_enqueue(), emulated: features.target.stops },
            native_languages: ["opencl"].into_iter().chain(spirv).map(Into::into).collect(),
        }
    }

    /// The name that other providers know its memory by.
    fn shared_memory(self) -> Option<String> {
        if self.is_cpu() || self.number(CL_DEVICE_HOST_UNIFIED_MEMORY) != 0 {
            return Some("host".into());
        }
        let address = self.bytes(PCI_BUS_INFO);
        let &[domain, bus, slot, _function] = address.as_chunks().0 else { return None };
        let [domain, bus, slot] = [domain, bus, slot].map(u32::from_ne_bytes);
        Some(format!("{domain:04x}:{bus:02x}:{slot:02x}"))
    }

    fn has(self, extension: &str) -> bool {
        self.text(CL_DEVICE_EXTENSIONS).split_whitespace().any(|name| name == extension)
    }

    /// Empty if the driver does not know the query.
    fn bytes(self, query: u32) -> Vec<u8> {
        cl::get_device_info_raw(self.handle, query).unwrap_or_default()
    }

    /// Drivers disagree on the width of some answers.
    pub fn number(self, query: u32) -> u64 {
        self.bytes(query).iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    fn text(self, query: u32) -> String {
        String::from_utf8_lossy(&self.bytes(query)).trim_end_matches('\0').trim().to_owned()
    }
}

fn rates(is_cpu: bool, units: f64) -> Rates {
    let gpu = Rates {
        run: Duration::from_micros(30),
        launch: Duration::from_micros(5),
        replayed_launch: Duration::from_micros(4),
        call: Duration::from_micros(60),
        compile: Duration::from_millis(150),
        prepare_call: Duration::from_secs(2),
        memory_bytes_per_ns: 15.0 * units,
        staged_bytes_per_ns: 8.0,
        operations_per_ns: 100.0 * units,
        library_operations_per_ns: 150.0 * units,
    };
    let cpu = Rates {
        run: Duration::from_micros(60),
        launch: Duration::from_micros(20),
        replayed_launch: Duration::from_micros(18),
        call: Duration::from_micros(400),
        compile: Duration::from_millis(400),
        prepare_call: Duration::from_secs(10),
        memory_bytes_per_ns: 3.0 * units,
        operations_per_ns: 3.0 * units,
        library_operations_per_ns: 5.0 * units,
        ..gpu
    };
    if is_cpu { cpu } else { gpu }
}
