//! The devices of this machine, each opened once.

use std::io::Write;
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
