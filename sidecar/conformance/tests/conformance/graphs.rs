//! Updating CUDA graphs in place, with the real driver.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::json;
use wavegate_conformance::workloads::{list, nodes, price};
use wavegate_conformance::{Bound, Case, devices_of, skip, whole};
use wavegate_device::{Device, Frame, Route, Staging};
use wavegate_protocol::{Candidate, DeviceKind, GraphUpdate};
use wavegate_wave::Dtype;

use crate::loops;

/// With library calls, if the case can have any.
fn graph_route(device: &dyn Device, case: &Case, staging: &Staging) -> Arc<dyn Route> {
    let mut routes = device.routes(case.program(), staging).routes.into_iter();
    let route =
        routes.rfind(|route| route.candidates().contains(Candidate::ProviderGraph)).unwrap();
    route.build().unwrap();
    route
}

/// Runs a case in a frame made from `donor`, checks its results, and says how the update went.
fn run_after(
    device: &dyn Device,
    donor: Option<Box<dyn Frame>>,
    case: &Case,
) -> (Box<dyn Frame>, Option<GraphUpdate>) {
    let staging = case.staging(|_| true);
    let mut frame = graph_route(device, case, &staging).frame(donor).unwrap();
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
    for device in devices_of(DeviceKind::Cuda) {
        let (frame, first) = run_after(device, None, from);
        assert_eq!(first, None);
        let (_, update) = run_after(device, Some(frame), to);
        assert!(update.is_some_and(&expected), "{update:?}");
    }
}

fn square(rng: &mut Rng) -> Case {
    let wave = json!({"nodes": nodes("a Neg x; y MatMul a x"), "outputs": ["y"]});
    Case::new(wave, &[("x", whole(rng, Dtype::F32, &[64, 64]))]).unwrap()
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

/// Many sums leave by a copy node, which stands where the other wave has the library's kernel.
#[test]
fn a_node_of_another_type_is_refused_for_another_reason() {
    if devices_of(DeviceKind::Cuda)
        .any(|device| !device.info().candidates.contains(Candidate::ProviderLibrary))
    {
        return skip("the update that changes a node's type: it needs cuBLASLt");
    }
    let product = square(&mut Rng::with_seed(0));
    assert_update(&product, &row_sums(1 << 16, 4), |update| {
        matches!(update, GraphUpdate::Other(_))
    });
}

#[test]
fn a_graph_follows_resident_tensors_that_move_back_and_forth() {
    let cases = [0, 1, 2].map(|seed| square(&mut Rng::with_seed(seed)));
    let (case, mut staging) = (&cases[0], cases[0].staging(|_| true));
    staging.operands.fill(false);
    for device in devices_of(DeviceKind::Cuda) {
        for route in [
            case.route(device, &staging, Candidate::ProviderGraph),
            graph_route(device, case, &staging),
        ] {
            let mut frame = route.frame(None).unwrap();
            let mut places = cases
                .each_ref()
                .map(|case| Bound::new(device, case.program(), &staging, &case.operands));
            for (run, place) in
                [[0, 1].repeat(8), [2, 1].repeat(8), vec![0, 2]].concat().into_iter().enumerate()
            {
                let (bound, case) = (&mut places[place], &cases[place]);
                bound.run(&mut *frame, false);
                assert!(
                    run != 1 || bound.update == Some(GraphUpdate::Success),
                    "{:?}",
                    bound.update
                );
                case.compare(case.expected(), &bound.outputs(&*frame)).unwrap();
            }
        }
    }
}
