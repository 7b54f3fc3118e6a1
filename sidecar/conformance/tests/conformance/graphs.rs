//! Updating CUDA graphs in place, with the real driver.

use fastrand::Rng;
use serde_json::json;
use wavegate_conformance::workloads::{list, nodes, price, score};
use wavegate_conformance::{Bound, Case, devices_of, whole};
use wavegate_device::{Device, Frame};
use wavegate_protocol::{Candidate, DeviceKind, GraphUpdate};
use wavegate_wave::Dtype;

use crate::{DEVICES, loops};

/// Runs a case in a frame made from `donor`, checks its results, and says how the update went.
fn run_after(
    device: &dyn Device,
    donor: Option<Box<dyn Frame>>,
    case: &Case,
) -> (Box<dyn Frame>, Option<GraphUpdate>) {
    let staging = case.staging(|_| true);
    let mut frame = case.route(device, &staging, Candidate::ProviderGraph).frame(donor).unwrap();
    let mut bound = Bound::new(device, case.program(), &staging, &case.operands);
    bound.run(&mut *frame, false);
    case.compare(case.expected(), &bound.outputs(&*frame)).unwrap();
    let update = bound.update;
    bound.run(&mut *frame, false);
    assert_eq!(bound.update, None, "an unchanged graph is only replayed");
    case.compare(case.expected(), &bound.outputs(&*frame)).unwrap();
    (frame, update)
}

fn assert_update(from: &Case, to: &Case, expected: impl Fn(GraphUpdate) -> bool) {
    let _shared = DEVICES.read();
    for device in devices_of(DeviceKind::Cuda) {
        let (frame, first) = run_after(device, None, from);
        assert_eq!(first, None);
        let (_, update) = run_after(device, Some(frame), to);
        assert!(update.is_some_and(&expected), "{update:?}");
    }
}

fn row_sums(rows: usize, columns: usize) -> Case {
    let wave = json!({"constants": {"axes": list(&[1])}, "nodes": nodes("y ReduceSum x axes"), "outputs": ["y"]});
    Case::new(wave, &[("x", whole(&mut Rng::with_seed(0), Dtype::F32, &[rows, columns]))]).unwrap()
}

#[test]
fn other_shapes_with_the_same_launches_update_in_place() {
    assert_update(&price(100), &price(3000), |update| update == GraphUpdate::Success);
    assert_update(&loops::counting(3), &loops::counting(40), |update| {
        update == GraphUpdate::Success
    });
}

/// One long row takes a second kernel.
#[test]
fn another_number_of_launches_is_a_changed_topology() {
    assert_update(&row_sums(4, 8), &row_sums(1, 1 << 20), |update| {
        update == GraphUpdate::TopologyChanged
    });
}

/// Many sums leave by a copy node, which stands where the long row had its second kernel.
#[test]
fn a_node_of_another_type_is_refused_for_another_reason() {
    assert_update(&row_sums(1, 1 << 20), &row_sums(1 << 16, 4), |update| {
        matches!(update, GraphUpdate::Other(_))
    });
}

#[test]
fn a_graph_follows_a_resident_tensor_that_moves() {
    let _shared = DEVICES.read();
    let case = score(3);
    let staging = case.staging(|_| false);
    for device in devices_of(DeviceKind::Cuda) {
        let mut frame = case.route(device, &staging, Candidate::ProviderGraph).frame(None).unwrap();
        let mut places =
            [(); 2].map(|()| Bound::new(device, case.program(), &staging, &case.operands));
        for (bound, update) in places.iter_mut().zip([None, Some(GraphUpdate::Success)]) {
            bound.run(&mut *frame, false);
            assert_eq!(bound.update, update);
            case.compare(case.expected(), &bound.outputs(&*frame)).unwrap();
        }
    }
}
