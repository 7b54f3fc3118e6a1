//! The trace, and the meters.

use serde_json::{Value, json};
use wavegate_tests::{Device, Server, devices};

use crate::descriptor::{explained, ints, node, unary};
use crate::model::Scorer;

const STAGES: [&str; 7] = [
    "contract-validate-and-reserve",
    "backing-and-input-encode",
    "provider-node-encode",
    "lane-reserve",
    "device-runtime-submit",
    "completion-arm",
    "lane-reserve-submit-and-arm",
];

fn for_each_trace(check: impl Fn(&Device, &Value)) {
    let tenant = Server::shared().tenant();
    let (job, _) = Scorer::store(&tenant, 1).job(1, 1);
    for device in devices() {
        check(device, &explained(&tenant, &device.pin(&job)).1);
    }
}

#[test]
fn the_seven_stages_are_timed_and_the_last_encloses_three() {
    for_each_trace(|device, trace| {
        assert_eq!(trace["device"], device.id);
        let stages = trace["host_ns"].as_object().unwrap();
        assert_eq!(stages.keys().collect::<Vec<_>>(), STAGES);
        let [validate, .., lane, submit, arm, enclosing] =
            STAGES.map(|stage| stages[stage].as_u64().unwrap());
        assert!(validate > 0 && submit > 0 && enclosing >= lane + submit + arm, "{trace}");
        assert!(trace["device_ns"].as_u64().unwrap() > 0, "{trace}");
        assert!(trace["queued_ns"].is_u64() && trace["batch_size"] == 1, "{trace}");
        let outcomes = json!([null, "success", "topology-changed", "other"]);
        assert!(outcomes.as_array().unwrap().contains(trace.get("graph_update").unwrap()));
    });
}

#[test]
fn each_candidate_has_a_cost_or_a_reason() {
    for_each_trace(|device, trace| {
        let (used, considered) = (&trace["candidates"], trace["considered"].as_array().unwrap());
        assert!(used[0].is_string(), "{trace}");
        for candidate in &device.candidates {
            let entry = considered.iter().find(|entry| entry["candidate"] == *candidate).unwrap();
            assert_ne!(entry["cost_ns"].is_u64(), entry["refused"].is_string(), "{entry}");
            let is_used = used.as_array().unwrap().contains(&json!(candidate));
            assert!(!is_used || entry["cost_ns"].is_u64(), "{entry}");
        }
    });
}

#[test]
fn each_kernel_has_its_device_time() {
    for_each_trace(|_, trace| {
        let kernels = trace["kernels"].as_array().unwrap();
        assert!(kernels.iter().all(|kernel| kernel["kernel"].is_string()), "{trace}");
        let total: u64 = kernels.iter().map(|kernel| kernel["device_ns"].as_u64().unwrap()).sum();
        assert!(total > 0, "{trace}");
    });
}

#[test]
fn each_kernel_names_the_nodes_that_it_computes() {
    let tenant = Server::shared().tenant();
    let nodes = [
        node("Sort", &["product"], "sorted"),
        node("Shape", &["x"], "shape"),
        node("MatMul", &["x", "x"], "product"),
        node("Exp", &["sorted"], "grown"),
        node("Reshape", &["grown", "shape"], "y"),
    ];
    let x = json!({"dtype": "f32", "shape": [128, 128], "data": vec![0.01; 128 * 128]});
    let job = json!({"wave": {"nodes": nodes, "outputs": ["y"]}, "inputs": {"x": x}});
    for device in devices() {
        for candidate in &device.candidates {
            let mut job = device.pin(&job);
            job["candidate"] = json!(candidate);
            let trace = explained(&tenant, &job).1;
            let (graph, kernels) = (&trace["graph"], trace["kernels"].as_array().unwrap());
            assert_eq!(graph["nodes"][2]["in"], json!(["x", "x"]));
            assert_eq!(graph["nodes"][2]["out"], graph["nodes"][0]["in"]);
            let first = |node: usize| {
                kernels.iter().position(|it| it["nodes"].as_array().unwrap().contains(&json!(node)))
            };
            let [product, sort, exp] = [2, 0, 3].map(|node| first(node).expect(candidate));
            assert!(product < sort && sort <= exp && first(1).is_none(), "{trace}");
            let used = trace["candidates"].as_array().unwrap();
            assert!(kernels.iter().all(|it| used.contains(&it["candidate"])), "{trace}");
            if candidate == "provider-library" {
                assert_eq!(kernels[product]["candidate"], "provider-library", "{trace}");
                assert_ne!(kernels[exp]["candidate"], "provider-library", "{trace}");
            }
        }
    }
}

#[test]
fn a_plain_result_has_an_id_of_its_own_and_no_trace() {
    let (tenant, job) = (Server::shared().tenant(), unary("Neg", ints(&[1])));
    let (first, second) = (tenant.run(&job), tenant.run(&job));
    assert!(first["id"].is_string() && first["id"] != second["id"]);
    assert_eq!(first.get("trace"), None);
}

#[test]
fn a_tenants_meters_are_the_sum_of_its_own_jobs() {
    let (tenant, idle) = (Server::shared().tenant(), Server::shared().tenant());
    let job = unary("Neg", ints(&[1]));
    let results: Vec<_> = devices().iter().map(|device| tenant.run(&device.pin(&job))).collect();
    for meter in ["device_ns", "guest_ns"] {
        let total: u64 =
            results.iter().map(|result| result["usage"][meter].as_u64().unwrap()).sum();
        assert!(total > 0);
        assert_eq!((tenant.usage(meter), idle.usage(meter)), (total, 0), "{meter}");
    }
}
