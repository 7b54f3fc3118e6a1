//! Where and how a wave runs: devices, candidates and `auto`.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use wavegate_tests::{Server, Setup, devices, skip};

use crate::descriptor::{explained, ints, stored, unary, with, y};
use crate::model::{Scorer, assert_close};

const CPU: [&str; 5] = [
    "shared-runtime",
    "generic-native-cpu",
    "specialized-native-cpu",
    "vectorized-native-cpu",
    "cpu-library",
];
const PROVIDER: [&str; 4] =
    ["provider-operation", "provider-fusion", "provider-library", "provider-graph"];

fn negate(fields: Value) -> Value {
    with(&unary("Neg", ints(&[1])), fields)
}

#[test]
fn each_device_lists_the_candidates_of_its_kind() {
    for device in devices() {
        let listed: BTreeSet<_> = device.candidates.iter().map(String::as_str).collect();
        if device.kind() == "cpu" {
            assert_eq!(listed, CPU.into());
            continue;
        }
        assert!(listed.is_subset(&PROVIDER.into()), "{listed:?}");
        for absent in PROVIDER.into_iter().filter(|candidate| !listed.contains(candidate)) {
            let needs_more = absent == "provider-library"
                || absent == "provider-graph" && device.kind() == "opencl";
            assert!(needs_more, "{} lacks {absent}", device.id);
            skip(format_args!("{absent} on {}, whose driver or library is absent", device.id));
        }
    }
}

#[test]
fn each_device_says_how_it_can_enqueue() {
    let list = Server::shared().tenant().get("/v1/devices").expect(200).json();
    let legal = [json!([]), json!(["supported"]), json!(["supported", "replaceable-default"])];
    for device in list["devices"].as_array().unwrap() {
        assert!(legal.contains(&device["enqueue"]["native"]), "{device}");
        assert!(device["enqueue"]["emulated"].is_boolean(), "{device}");
    }
}

#[test]
fn each_listed_candidate_can_be_pinned_and_is_right_run_after_run() {
    let tenant = Server::shared().tenant();
    let scorer = Scorer::store(&tenant, 1);
    for device in devices() {
        for candidate in &device.candidates {
            for (seed, rows) in (0..).zip([4, 4, 9, 4]) {
                let (job, expected) = scorer.job(seed, rows);
                let job = with(&device.pin(&job), json!({"candidate": candidate}));
                let (outputs, trace) = explained(&tenant, &job);
                let used = trace["candidates"].as_array().unwrap();
                assert!(used.contains(&json!(candidate)), "pinned {candidate}: {trace}");
                assert_close(&outputs["y"], &expected);
            }
        }
    }
}

#[test]
fn a_candidate_that_the_device_lacks_or_the_wave_cannot_use_is_refused() {
    let tenant = Server::shared().tenant();
    for device in devices() {
        // No library negates a vector.
        let cannot_serve = |candidate: &&str| {
            candidate.ends_with("-library") || !device.candidates.iter().any(|has| has == candidate)
        };
        for candidate in CPU.into_iter().chain(PROVIDER).filter(cannot_serve) {
            let reply = tenant.job(&device.pin(&negate(json!({"candidate": candidate}))));
            reply.refused(422, "candidate-unavailable").at("/candidate").naming(candidate);
        }
    }
}

#[test]
fn a_device_is_named_by_kind_or_id_and_never_replaced_by_another() {
    let tenant = Server::shared().tenant();
    for device in devices() {
        let (_, trace) = explained(&tenant, &negate(json!({"device": device.kind()})));
        assert!(trace["device"].as_str().unwrap().starts_with(device.kind()), "{trace}");
    }
    for absent in ["cuda:99", "opencl:99", "abacus"] {
        let reply = tenant.job(&negate(json!({"device": absent})));
        reply.refused(422, "device-unavailable").at("/device").naming(absent);
    }
    let reply = tenant.job(&negate(json!({"candidate": "abacus"})));
    reply.refused(422, "invalid-field").at("/candidate");
}

#[test]
fn auto_keeps_a_tiny_wave_on_the_cpu() {
    // On a shared server, the CPU could be busy.
    let server = Server::start(Setup::default());
    let (outputs, trace) = explained(&server.tenant(), &negate(json!({"device": "auto"})));
    assert_eq!((&outputs["y"], &trace["device"]), (&ints(&[-1]), &json!("cpu:0")));
}

#[test]
fn auto_finds_a_device_for_a_pinned_candidate_or_a_kept_tensor() {
    let tenant = Server::shared().tenant();
    for device in devices() {
        let candidate = json!(device.candidates[0]);
        let (_, trace) = explained(&tenant, &negate(json!({"candidate": candidate})));
        assert!(trace["candidates"].as_array().unwrap().contains(&candidate), "{trace}");

        tenant.run(&device.pin(&negate(json!({"keep": {"y": "kept"}}))));
        assert_eq!(y(&tenant, &unary("Neg", stored("kept"))), ints(&[1]));
    }
}

#[test]
fn answers_stay_right_while_a_hot_wave_changes_plan() {
    let tenant = Server::shared().tenant();
    let scorer = Scorer::store(&tenant, 2);
    for device in devices().iter().map(|device| &*device.id).chain(["auto"]) {
        for seed in 0..100 {
            let (job, expected) = scorer.job(seed, 4);
            assert_close(&y(&tenant, &with(&job, json!({"device": device}))), &expected);
        }
    }
}
