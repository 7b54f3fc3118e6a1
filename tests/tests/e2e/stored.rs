//! Stored tensors and waves: their versions and their lists.

use std::thread;

use serde_json::{Value, json};
use wavegate_tests::{Client, Server, devices};

use crate::descriptor::{declared, ints, node, stored, tensor, unary, with, y};

/// For each kind of thing, a path and two bodies.
fn kinds() -> [(&'static str, Value, Value); 2] {
    [
        ("/v1/tensors/thing", ints(&[1]), ints(&[2, 3])),
        ("/v1/waves/thing", declared("Neg"), declared("Abs")),
    ]
}

#[test]
fn a_thing_is_made_read_replaced_and_deleted() {
    let tenant = Server::shared().tenant();
    for (path, first, second) in kinds() {
        tenant.get(path).refused(404, "not-found");
        let made = tenant.put(path, &first).expect(201);
        let read = tenant.get(path).expect(200);
        assert_eq!((read.json(), read.header("etag")), (first, made.header("etag")));

        let replaced = tenant.put(path, &second).expect(200);
        assert_ne!(replaced.header("etag"), made.header("etag"));
        assert_eq!(tenant.get(path).expect(200).json(), second);

        tenant.delete(path).expect(204);
        tenant.get(path).refused(404, "not-found");
        tenant.delete(path).refused(404, "not-found");
    }
}

#[test]
fn if_match_guards_writes() {
    let tenant = Server::shared().tenant();
    for (path, first, second) in kinds() {
        let guarded = |method, tag: &str| tenant.request(method, path).header("if-match", tag);
        guarded("PUT", "*").json(&first).refused(412, "precondition-failed");
        let old = tenant.put(path, &first).ok().header("etag").to_owned();
        let new = guarded("PUT", &old).json(&second).ok().header("etag").to_owned();

        guarded("PUT", &old).json(&first).refused(412, "precondition-failed");
        guarded("DELETE", &old).send().refused(412, "precondition-failed");
        assert_eq!(tenant.get(path).expect(200).json(), second);
        guarded("DELETE", &format!("{old}, {new}")).send().ok();
    }
}

#[test]
fn of_writers_who_race_from_one_version_one_wins() {
    let (tenant, path) = (&Server::shared().tenant(), "/v1/tensors/contested");
    let tag = &tenant.put(path, &ints(&[-1])).ok().header("etag").to_owned();
    let write = |value| tenant.request("PUT", path).header("if-match", tag).json(&ints(&[value]));
    let winners: Vec<i32> = thread::scope(|scope| {
        let writers: Vec<_> = (0..8).map(|value| scope.spawn(move || write(value))).collect();
        let statuses = writers.into_iter().map(|writer| writer.join().unwrap().status);
        (0..).zip(statuses).filter(|(_, status)| *status != 412).map(|(value, _)| value).collect()
    });
    assert_eq!(tenant.get(path).expect(200).json(), ints(&winners));
}

/// The names on each page of a list.
pub fn pages(client: &Client, kind: &str, limit: usize) -> Vec<Vec<String>> {
    let (mut pages, mut after) = (Vec::new(), String::new());
    loop {
        let page = client.get(&format!("/v1/{kind}?limit={limit}{after}")).expect(200).json();
        let name = |item: &Value| item["name"].as_str().unwrap().to_owned();
        pages.push(page[kind].as_array().unwrap().iter().map(name).collect());
        match page["next"].as_str() {
            Some(next) => after = format!("&after={next}"),
            None => return pages,
        }
    }
}

#[test]
fn lists_come_in_pages_in_order_of_name() {
    let tenant = Server::shared().tenant();
    assert!(pages(&tenant, "tensors", 2).concat().is_empty());
    for name in ["d", "a", "e", "c", "b"] {
        tenant.put(&format!("/v1/tensors/{name}"), &ints(&[1])).ok();
    }
    tenant.put("/v1/waves/w", &declared("Neg")).ok();
    assert_eq!(pages(&tenant, "tensors", 2), [&["a", "b"][..], &["c", "d"], &["e"]]);
    assert_eq!(pages(&tenant, "waves", 2), [["w"]]);
    let prefixed = tenant.get("/v1/tensors?prefix=c").expect(200).json();
    assert!(prefixed["tensors"][0]["name"] == "c" && prefixed["tensors"][1].is_null());
    tenant.get("/v1/tensors?limit=many").refused(400, "bad-request");
}

#[test]
fn a_name_is_plain_segments() {
    let tenant = Server::shared().tenant();
    for name in ["..%2Fup", "a%00b", "a%20b", "%2E%2E"] {
        tenant.put(&format!("/v1/tensors/{name}"), &ints(&[1])).refused(422, "invalid-name");
    }
    tenant.put("/v1/tensors/model/layer-0.weight_v2", &ints(&[1])).ok();
}

#[test]
fn a_bad_upload_leaves_the_old_version() {
    let tenant = Server::shared().tenant();
    let [(tensor_path, old_tensor, _), (wave_path, old_wave, _)] = kinds();
    tenant.put(tensor_path, &old_tensor).ok();
    tenant.put(wave_path, &old_wave).ok();

    let short = tensor("i32", &[2], json!([1]));
    tenant.put(tensor_path, &short).refused(422, "data-length").at("/data");
    tenant.put(wave_path, &declared("Negate")).refused(422, "unknown-operator").at("/nodes/0/op");
    tenant.put(wave_path, &declared("Sqrt")).refused(422, "dtype-mismatch");
    let picture = tenant.request("PUT", tensor_path).body("image/png", "not a tensor");
    picture.refused(415, "unsupported-media-type");

    assert_eq!(tenant.get(tensor_path).json(), old_tensor);
    assert_eq!(tenant.get(wave_path).json(), old_wave);
}

#[test]
fn jobs_see_the_latest_version_of_a_waves_tensor() {
    let tenant = Server::shared().tenant();
    let wave = json!({
        "inputs": {},
        "constants": {"w": stored("w")},
        "nodes": [node("ReduceSum", &["w"], "y")],
        "outputs": ["y"],
    });
    tenant.put("/v1/tensors/w", &ints(&[0])).ok();
    tenant.put("/v1/waves/total", &wave).ok();
    // A small constant is part of the program, and a large one is held by the device.
    for (count, value) in [(2, 1), (2, 3), (5000, 1), (5000, 3)] {
        tenant.put("/v1/tensors/w", &ints(&vec![value; count])).ok();
        for device in devices() {
            let total = y(&tenant, &device.pin(&json!({"wave": "total"})));
            assert_eq!(total, ints(&[value * count as i32]));
        }
    }
    tenant.delete("/v1/tensors/w").ok();
    tenant.job(&json!({"wave": "total"})).refused(404, "not-found");
}

#[test]
fn a_hot_inline_wave_is_told_from_its_like_and_sees_new_versions() {
    let tenant = Server::shared().tenant();
    let job = |op| {
        let (constants, nodes) = (json!({"w": stored("w")}), [node(op, &["w"], "y")]);
        json!({"wave": {"constants": constants, "nodes": nodes, "outputs": ["y"]}, "device": "cpu"})
    };
    for value in [-1, 2] {
        tenant.put("/v1/tensors/w", &ints(&[value])).ok();
        // Often enough to become the tenant's usual wave, which is found by a shorter way.
        (0..70).for_each(|_| assert_eq!(y(&tenant, &job("Neg")), ints(&[-value])));
        assert_eq!(y(&tenant, &job("Abs")), ints(&[value.abs()]));
    }
    tenant.delete("/v1/tensors/w").ok();
    tenant.job(&job("Neg")).refused(404, "not-found");
}

#[test]
fn a_job_sees_one_version_while_a_tensor_is_replaced() {
    let tenant = Server::shared().tenant();
    let put = |version| _ = tenant.put("/v1/tensors/w", &ints(&[version; 2000])).ok();
    put(0);
    let mut job = unary("Sub", stored("w"));
    job["wave"] = with(&job["wave"], json!({"constants": {"w": stored("w")}}));
    job["wave"]["nodes"][0]["in"] = json!(["x", "w"]);
    for device in devices() {
        thread::scope(|scope| {
            let writer = scope.spawn(|| (1..10).for_each(put));
            while !writer.is_finished() {
                assert!(y(&tenant, &device.pin(&job)) == ints(&[0; 2000]), "two versions met");
            }
        });
    }
}

#[test]
fn deleting_a_tensor_leaves_its_twin() {
    let tenants = [Server::shared().tenant(), Server::shared().tenant()];
    let twin = ints(&[77; 3000]);
    tenants.iter().for_each(|tenant| _ = tenant.put("/v1/tensors/twin", &twin).ok());
    tenants[0].delete("/v1/tensors/twin").ok();
    assert_eq!(y(&tenants[1], &unary("Abs", stored("twin"))), twin);
}
