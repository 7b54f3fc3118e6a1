//! The devices of this machine, each opened once.

use std::io::Write;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use wavegate_device::Device;
use wavegate_protocol::DeviceKind;

const KINDS: [DeviceKind; 3] = [DeviceKind::Cpu, DeviceKind::Cuda, DeviceKind::Opencl];

/// The environment variable `WAVEGATE_TEST_<name>`.
pub fn setting(name: &str) -> Option<String> {
    std::env::var(format!("WAVEGATE_TEST_{name}")).ok()
}

pub fn devices() -> impl Iterator<Item = &'static dyn Device> {
    KINDS.into_iter().flat_map(devices_of)
}

/// `WAVEGATE_TEST_DEVICES`, such as `cuda,opencl`, names the kinds that must be there, and leaves
/// out the others. Without it, a kind that is absent is skipped with a message.
pub fn devices_of(kind: DeviceKind) -> impl Iterator<Item = &'static dyn Device> {
    static OPEN: [OnceLock<Vec<Arc<dyn Device>>>; 3] = [const { OnceLock::new() }; 3];
    let open = OPEN[kind as usize].get_or_init(|| {
        let named =
            setting("DEVICES").map(|kinds| kinds.split(',').any(|named| named == kind.to_string()));
        let reason = match (named, named.unwrap_or(true).then(|| open(kind))) {
            (_, Some(Ok(devices))) => return devices,
            (Some(true), Some(Err(reason))) => panic!("{kind} is unavailable: {reason}"),
            (_, Some(Err(reason))) => reason,
            (_, None) => "WAVEGATE_TEST_DEVICES leaves it out".into(),
        };
        skip(&format!("on {kind}: {reason}"));
        Vec::new()
    });
    open.iter().map(|device| &**device)
}

fn open(kind: DeviceKind) -> Result<Vec<Arc<dyn Device>>, String> {
    let cache = std::env::temp_dir().join("wavegate-conformance");
    let (listed, open): (_, fn(usize, &std::path::Path) -> _) = match kind {
        DeviceKind::Cpu => return Ok(vec![wavegate_cpu::open()]),
        DeviceKind::Cuda => (wavegate_cuda::describe()?, wavegate_cuda::open),
        DeviceKind::Opencl => (wavegate_opencl::describe()?, wavegate_opencl::open),
    };
    let opened = (0..listed.len()).map(|ordinal| open(ordinal, &cache));
    Ok(opened.map(|device| device.expect("a device that is listed opens")).collect())
}

/// Says that something was skipped. The test harness would hide what `eprintln!` prints.
pub fn skip(what: &str) {
    _ = writeln!(std::io::stderr(), "skipped {what}");
}

/// An OpenCL device on the CPU takes most of a second to compile each kernel.
pub fn compiles_slowly(device: &dyn Device) -> bool {
    device.info().id.kind == DeviceKind::Opencl && device.info().memory == "host"
}

/// `WAVEGATE_TEST_SEEDS`, or else so many.
pub fn seeds(default: u64) -> Range<u64> {
    let Some(range) = setting("SEEDS") else { return 0..default };
    let (start, end) = range.split_once("..").expect("WAVEGATE_TEST_SEEDS is START..END");
    start.parse().unwrap()..end.parse().unwrap()
}
