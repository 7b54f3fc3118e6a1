//! Every route of every device that is present, against the interpreter.
//!
//! `WAVEGATE_TEST_DEVICES=cuda,opencl` chooses devices, and `WAVEGATE_TEST_SEEDS=0..500` the
//! random waves.

mod arithmetic;
mod frames;
mod graphs;
mod loops;
mod nvrtc;
mod schedules;
mod waves;

use std::ops::Range;

use parking_lot::RwLock;
use wavegate_conformance::{Case, devices, setting, skip};
use wavegate_device::Device;
use wavegate_protocol::DeviceKind;

/// Tests share it, except one that counts a device's memory.
static DEVICES: RwLock<()> = RwLock::new(());

/// An OpenCL device on the CPU takes most of a second to compile each kernel.
fn compiles_slowly(device: &dyn Device) -> bool {
    device.info().id.kind == DeviceKind::Opencl && device.info().memory == "host"
}

fn seeds(default: u64) -> Range<u64> {
    let Some(range) = setting("SEEDS") else { return 0..default };
    let (start, end) = range.split_once("..").expect("WAVEGATE_TEST_SEEDS is START..END");
    start.parse().unwrap()..end.parse().unwrap()
}

fn assert_no_faults(faults: &[String]) {
    assert!(
        faults.is_empty(),
        "{} faults:\n{}",
        faults.len(),
        faults[..faults.len().min(25)].join("\n")
    );
}

/// Checks each case on each device, with its small tensors staged.
fn check_everywhere(cases: impl IntoIterator<Item = Case>) {
    let _shared = DEVICES.read();
    let mut faults = Vec::new();
    for (position, case) in cases.into_iter().enumerate() {
        let staging = case.staging(|ty| ty.bytes() <= 4096);
        let found = devices().flat_map(|device| case.check(device, &staging));
        faults.extend(found.map(|fault| format!("case {position}: {fault}")));
    }
    assert_no_faults(&faults);
}
