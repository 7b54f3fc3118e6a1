use std::time::Duration;

use serde_json::json;
use wavegate_conformance::workloads::{list, nodes, price, score};
use wavegate_conformance::{Bound, Case, name};
use wavegate_protocol::{Candidate, Candidates};
use wavegate_wave::Dtype::F32;

use crate::{CPU, case};

fn offered(case: &Case) -> (Candidates, Vec<Candidate>) {
    let offer = CPU.routes(case.program(), &case.staging(|_| true));
    let served = offer.routes.iter().flat_map(|route| route.candidates().iter());
    (served.collect(), offer.refused.iter().map(|(candidate, _)| *candidate).collect())
}

#[test]
fn all_five_candidates_serve_and_the_library_needs_a_product() {
    assert_eq!(CPU.info().candidates.iter().count(), 5);
    assert_eq!(offered(&score(1)), (CPU.info().candidates, vec![]));
    assert_eq!(offered(&price(10)).1, [Candidate::CpuLibrary]);
}

#[test]
fn a_tiny_run_is_over_when_it_has_been_submitted() {
    let case = price(4);
    let staging = case.staging(|_| true);
    let mut frame =
        case.route(&**CPU, &staging, Candidate::VectorizedNativeCpu).frame(None).unwrap();
    let mut bound = Bound::new(&**CPU, case.program(), &staging, &case.operands);
    bound.start(&mut *frame, false);
    assert!(bound.wait(&mut *frame, Duration::ZERO).is_some());
}

#[test]
fn generic_code_serves_other_shapes_and_specialized_code_does_not() {
    let routes = |length: usize| {
        let case = case(nodes("t Tan a; y Asin t"), json!({}), F32, &[&[length]]);
        let routes = CPU.routes(case.program(), &case.staging(|_| true)).routes;
        [Candidate::GenericNativeCpu, Candidate::SpecializedNativeCpu].map(|candidate| {
            routes.iter().find(|route| route.candidates().contains(candidate)).unwrap().clone()
        })
    };
    for route in routes(5001) {
        assert!(!route.preparation().is_zero());
        route.build().unwrap();
    }
    assert_eq!(routes(5001).map(|route| route.preparation().is_zero()), [true, true]);
    assert_eq!(routes(5003).map(|route| route.preparation().is_zero()), [true, false]);
}

/// Each of these would run for many minutes in little memory.
#[test]
fn a_long_step_stops() {
    let constants =
        || json!({"rows": list(&[1 << 14, 1 << 24]), "columns": list(&[1 << 24, 1 << 10])});
    let reduction =
        case(nodes("w Expand a rows; s Sin w; y ReduceSum s"), constants(), F32, &[&[1]]);
    let product =
        case(nodes("l Expand a rows; r Expand a columns; y MatMul l r"), constants(), F32, &[&[1]]);
    for case in [reduction, product] {
        let staging = case.staging(|_| true);
        let routes = CPU.routes(case.program(), &staging).routes;
        let routes: Vec<_> =
            routes.into_iter().filter(|route| route.frame_bytes() < 1 << 30).collect();
        assert!(routes.len() >= 3);
        for route in routes {
            let mut frame = route.build().and_then(|()| route.frame(None)).unwrap();
            let mut bound = Bound::new(&**CPU, case.program(), &staging, &case.operands);
            bound.start(&mut *frame, false);
            assert!(bound.wait(&mut *frame, Duration::from_millis(20)).is_none());
            frame.stop();
            let finished = bound.wait(&mut *frame, Duration::from_secs(10));
            assert!(finished.is_some_and(|finished| finished.stopped), "{}", name(&*route));
        }
    }
}
