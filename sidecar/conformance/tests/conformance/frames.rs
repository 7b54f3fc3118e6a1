//! A frame's memory: how much it takes, and what it keeps between runs.

use fastrand::Rng;
use serde_json::json;
use wavegate_conformance::workloads::nodes;
use wavegate_conformance::{Bound, Case, devices, name, random, whole};
use wavegate_device::{Bindings, Device, Source};
use wavegate_protocol::DeviceKind;
use wavegate_wave::Dtype;

use crate::{DEVICES, compiles_slowly, seeds, waves};

fn allocated_bytes(device: &dyn Device) -> u64 {
    match device.info().id.kind {
        DeviceKind::Cuda => wavegate_cuda::allocated_bytes(device.info().id.ordinal).unwrap(),
        _ => wavegate_opencl::allocated_bytes(),
    }
}

#[test]
fn a_frame_takes_no_more_than_its_reservation_and_gives_it_all_back() {
    let _alone = DEVICES.write();
    for device in devices().filter(|device| device.info().id.kind != DeviceKind::Cpu) {
        let random = seeds(if compiles_slowly(device) { 4 } else { 30 }).map(random::wave);
        for case in random.chain(waves::small_benchmarks()) {
            let staging = case.staging(|_| true);
            let mut bound = Bound::new(device, case.program(), &staging, &case.operands);
            for route in device.routes(case.program(), &staging).routes {
                route.build().unwrap();
                let before = allocated_bytes(device);
                let mut frame = route.frame(None).unwrap();
                bound.run(&mut *frame, false);
                let (taken, reserved) = (allocated_bytes(device) - before, route.frame_bytes());
                assert!(0 < taken && taken <= reserved, "{}: {taken} of {reserved}", name(&*route));
                drop(frame);
                assert_eq!(allocated_bytes(device), before);
            }
        }
    }
}

/// A batch that is smaller than its frame must not compute on the rows of the batch before.
#[test]
fn pieces_are_joined_and_zeros_replace_what_an_earlier_run_left() {
    let _shared = DEVICES.read();
    // Below and above what passes through mapped memory, and what a kernel copies out.
    for elements in [12, 30_000, 3 << 19] {
        let x = whole(&mut Rng::with_seed(0), Dtype::I32, &[elements]);
        let wave = json!({"nodes": nodes("y Max x x"), "outputs": ["y"]});
        let case = Case::new(wave, &[("x", x.clone())]).unwrap();
        let (third, staging) = (x.bytes().len() / 3, case.staging(|_| true));
        let pieces = [&x.bytes()[2 * third..], &x.bytes()[..third]];
        let expected = [&pieces.concat()[..], &vec![0; third]].concat();
        for device in devices() {
            for route in device.routes(case.program(), &staging).routes {
                let mut frame = route.build().and_then(|()| route.frame(None)).unwrap();
                let mut bound = Bound::new(device, case.program(), &staging, &case.operands);
                bound.run(&mut *frame, false);
                assert!(frame.output(0) == x.bytes(), "{}", name(&*route));
                let operands = &[Source::Host(&pieces)];
                frame.bind(Bindings { operands, outputs: &[None], profile: false }).unwrap();
                bound.launch(&mut *frame);
                bound.finish(&mut *frame);
                assert!(frame.output(0) == expected, "{}", name(&*route));
            }
        }
    }
}
