//! What a frame keeps between runs.

use fastrand::Rng;
use serde_json::json;
use wavegate_conformance::workloads::nodes;
use wavegate_conformance::{Bound, Case, devices, name, whole};
use wavegate_device::{Bindings, Source};
use wavegate_wave::Dtype;

/// A batch that is smaller than its frame must not compute on the rows of the batch before.
#[test]
fn pieces_are_joined_and_zeros_replace_what_an_earlier_run_left() {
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
