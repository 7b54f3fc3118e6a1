//! Tenants' own components. The guest here is `guest-sdk/probe`, which does what its args say.

use std::fs;
use std::sync::LazyLock;

use serde_json::{Value, json};
use wavegate_tests::{Client, Reply, Server, Setup, devices, eventually, root, skip};

use crate::descriptor::{assert_unharmed, declared, ints, tensor, with, y};
use crate::model::numbers;
use crate::stored::pages;

pub fn component() -> Option<Vec<u8>> {
    let read = fs::read(root().join(".tools/guests/probe.wasm"));
    read.inspect_err(|_| skip("a module's test: guest-sdk/build.sh has not run")).ok()
}

pub fn upload(client: &Client, name: &str, component: &[u8]) -> Reply {
    client.request("PUT", &format!("/v1/modules/{name}")).body("application/wasm", component)
}

/// A new tenant, who can run `shared/probe`. Publishing it has it compiled only once.
pub fn tenant() -> Option<Client> {
    static PUBLISHED: LazyLock<Option<Reply>> = LazyLock::new(|| {
        Some(upload(&Server::shared().admin(), "shared/probe", &component()?).ok())
    });
    PUBLISHED.is_some().then(|| Server::shared().tenant())
}

pub fn probe(args: Value) -> Value {
    json!({"module": "shared/probe", "args": args})
}

#[test]
fn a_module_is_its_tenants_own_and_survives_a_restart() {
    let Some(component) = component() else { return };
    let mut server = Server::start(Setup::without_drivers());
    let owner = server.tenant();
    upload(&owner, "probe", &component).expect(201);
    server.kill();
    server.restart();
    let (owner, other) = (server.client(Some(owner.token())), server.tenant());

    let value = json!({"text": "é\"\n", "list": [u64::MAX, null]});
    let job = json!({"module": "probe", "args": {"do": "echo", "value": value}});
    assert_eq!(owner.run(&job)["result"], value);
    let read = owner.get("/v1/modules/probe").expect(200);
    assert!(read.body == component && read.header("content-type") == "application/wasm");
    assert_eq!(pages(&owner, "modules", 10), [["probe"]]);

    other.job(&job).refused(404, "not-found");
    other.get("/v1/modules/probe").refused(404, "not-found");
    owner.delete("/v1/modules/probe").ok();
    owner.job(&job).refused(404, "not-found");
}

#[test]
fn what_is_not_a_guest_is_refused_at_upload() {
    let tenant = Server::shared().tenant();
    let (core_module, empty_component) = (b"\0asm\x01\0\0\0", b"\0asm\x0d\0\x01\0");
    for bytes in [&b""[..], b"garbage", core_module, empty_component, b"\0asm\x0d\0\x01\0\x01\xff"]
    {
        upload(&tenant, "probe", bytes).refused(422, "invalid-module");
    }
    tenant.get("/v1/modules/probe").refused(404, "not-found");
}

#[test]
fn a_guest_runs_waves_on_the_jobs_device() {
    let Some(tenant) = tenant() else { return };
    let args = json!({"do": "negate", "values": [1.5, -2.0], "times": 3});
    for device in devices() {
        let result = tenant.run(&with(&device.pin(&probe(args.clone())), json!({"explain": true})));
        assert_eq!(result["result"], json!(vec![[-1.5, 2.0]; 3]));
        let waves = result["trace"]["waves"].as_array().unwrap();
        assert!(waves.len() == 3 && waves.iter().all(|wave| wave["device"] == device.id));
    }
}

#[test]
fn a_guest_reaches_its_tenants_stored_things_and_no_others() {
    let (Some(owner), Some(other)) = (tenant(), tenant()) else { return };
    owner.put("/v1/waves/negate", &declared("Neg")).ok();
    let run = probe(json!({"do": "run", "wave": "negate"}));
    let run = with(&run, json!({"inputs": {"x": ints(&[4])}}));
    assert_eq!(y(&owner, &run), ints(&[-4]));

    let create = probe(json!({"do": "create", "shape": [2], "values": [0.5, 8.0]}));
    owner.run(&with(&create, json!({"store": {"y": "made"}})));
    assert_eq!(numbers(&owner.get("/v1/tensors/made").json()), [0.5, 8.0]);
    let read = probe(json!({"do": "read-stored", "name": "made"}));
    assert_eq!(owner.run(&read)["result"], json!([0.5, 8.0]));

    other.job(&run).refused(404, "not-found");
    other.job(&read).refused(404, "not-found");
}

#[test]
fn a_guest_can_pass_inputs_on_as_outputs() {
    let Some(tenant) = tenant() else { return };
    let inputs = json!({"b": ints(&[1, 2]), "a": tensor("bool", &[], json!([true]))});
    let result = tenant.run(&with(&probe(json!({"do": "copy-inputs"})), json!({"inputs": inputs})));
    assert_eq!(result["outputs"].to_string(), inputs.to_string());
}

#[test]
fn each_misdeed_fails_its_own_job_and_nothing_else() {
    let Some(tenant) = tenant() else { return };
    let misdeeds = [
        (json!({"do": "panic"}), "guest-trap", "told to panic"),
        (json!({"do": "recurse"}), "guest-trap", "stack"),
        (json!({"do": "trap-in-flight"}), "guest-trap", "unreachable"),
        (json!({"do": "allocate"}), "guest-memory", "limit"),
        (json!({"do": "leak-handles"}), "limit-exceeded", "tensors"),
        (json!({"do": "bad-json"}), "guest-failed", "not JSON"),
        // A guest cannot choose its job's status.
        (json!({"do": "fail", "code": "storage-failed"}), "guest-failed", "made up"),
        (json!({"do": "create", "shape": [3], "values": [1]}), "data-length", "12 bytes"),
    ];
    for (args, code, cause) in misdeeds {
        tenant.job(&probe(args)).refused(422, code).naming(cause);
        assert_eq!(tenant.run(&probe(json!({"do": "echo", "value": 1})))["result"], 1);
    }
    for device in devices() {
        tenant.job(&device.pin(&probe(json!({"do": "trap-in-flight"})))).expect(422);
        assert_unharmed(&tenant, device);
    }
}

#[test]
fn a_wave_in_flight_counts_against_its_guests_json() {
    let Some(tenant) = tenant() else { return };
    let job = probe(json!({"do": "parse-in-flight", "bytes": 64 << 20}));
    tenant.job(&job).refused(422, "limit-exceeded").naming("bytes of waves' JSON");
}

#[test]
fn a_guests_log_comes_with_its_own_result_only() {
    let Some(tenant) = tenant() else { return };
    assert_eq!(tenant.run(&probe(json!({"do": "log", "lines": 2})))["log"], "line 0\nline 1\n");
    assert_eq!(tenant.run(&probe(json!({"do": "log", "lines": 0}))).get("log"), None);
}

#[test]
fn a_guest_that_never_ends_stops_at_its_deadline() {
    let Some(tenant) = tenant() else { return };
    let job = with(&probe(json!({"do": "loop"})), json!({"limits": {"timeout_ms": 100}}));
    // On a slow machine the deadline can pass before the guest has started.
    eventually("a failed job's time is metered", || {
        tenant.job(&job).refused(422, "deadline-exceeded");
        tenant.usage("guest_ns") > 0
    });
}

#[test]
fn a_guest_that_computes_for_long_still_finishes() {
    let Some(tenant) = tenant() else { return };
    let turns = 20_000_000u64;
    let sum = turns * (turns - 1) / 2;
    let result = tenant.run(&probe(json!({"do": "count", "turns": turns})));
    assert_eq!(result["result"], sum);
    assert_eq!(result["outputs"]["sum"], tensor("u64", &[], json!([sum])));
}
