//! The operator's changes to tenants.

use serde_json::json;
use wavegate_tests::{Client, Server, Setup, eventually};

use crate::descriptor::{endless, ints, ones, unary};
use crate::queue::{await_status, submit};
use crate::wire::{LONG_MS, Posted};

pub const ACME: &str = "/v1/admin/tenants/acme";

pub fn acme(server: &Server) -> Client {
    let created =
        server.admin().post("/v1/admin/tenants", &json!({"name": "acme", "quota": {"weight": 3}}));
    server.client(created.expect(201).json()["token"].as_str())
}

#[test]
fn a_changed_quota_holds_at_once_and_after_a_restart() {
    let mut server = Server::start(Setup::without_drivers());
    let (tenant, job) = (acme(&server), ones(1 << 16));
    tenant.run(&job);
    let change = json!({"quota": {"memory_bytes": 1000}});
    tenant.request("PATCH", ACME).json(&change).refused(403, "forbidden");
    server.admin().request("PATCH", ACME).json(&change).expect(200);
    tenant.job(&job).refused(422, "memory-limit");
    server.kill();
    server.restart();
    let quota = &server.admin().get("/v1/admin/tenants").json()["tenants"][0]["usage"]["quota"];
    assert_eq!((&quota["memory_bytes"], &quota["weight"]), (&json!(1000), &json!(3)));
}

#[test]
fn a_null_takes_a_quota_away() {
    let server = Server::start(Setup::without_drivers());
    let (admin, tenant) = (server.admin(), acme(&server));
    let change = |quota| admin.request("PATCH", ACME).json(&json!({"quota": quota}));
    change(json!({"device_ms_per_minute": 1, "stored_bytes": 5})).expect(200);
    change(json!({"weigh": null})).refused(422, "unknown-field");
    change(json!({"device_ms_per_minute": null, "weight": null})).expect(200);
    let quota = &tenant.get("/v1/usage").json()["quota"];
    let fields = ["device_ms_per_minute", "weight", "stored_bytes"].map(|field| &quota[field]);
    assert_eq!(json!(fields), json!([null, 1, 5]));
    let last = &admin.get("/v1/admin/audit").json()["entries"][2];
    assert_eq!(last["details"]["reset"], json!(["device_ms_per_minute", "weight"]));
}

#[test]
fn suspending_and_replacing_a_token_shut_callers_out() {
    let server = Server::start(Setup::without_drivers());
    let (admin, tenant, job) = (server.admin(), acme(&server), unary("Neg", ints(&[1])));
    admin.request("PATCH", ACME).json(&json!({"suspended": true})).expect(200);
    tenant.job(&job).refused(403, "forbidden").naming("suspended");
    admin.request("PATCH", ACME).json(&json!({"suspended": false})).expect(200);
    tenant.run(&job);
    let replaced = admin.request("POST", &format!("{ACME}/token")).send().expect(200).json();
    tenant.job(&job).refused(401, "unauthorized");
    server.client(replaced["token"].as_str()).run(&job);
}

#[test]
fn deleting_a_tenant_leaves_nothing_for_the_next_of_its_name() {
    let mut server = Server::start(Setup::without_drivers());
    let tenant = acme(&server);
    tenant.put("/v1/tensors/secret", &ints(&[7])).ok();
    server.admin().delete(ACME).expect(204);
    tenant.get("/v1/tensors/secret").refused(401, "unauthorized");
    server.admin().get(ACME).refused(404, "not-found");
    eventually("its blob is deleted", || {
        server.data().join("blobs").read_dir().unwrap().count() == 0
    });
    let next = acme(&server);
    server.kill();
    server.restart();
    server.client(Some(next.token())).get("/v1/tensors/secret").refused(404, "not-found");
}

#[test]
fn a_suspension_stops_running_jobs_and_async_ones_run_again_after_it() {
    let server = Server::start(Setup::without_drivers());
    let (admin, tenant) = (server.admin(), acme(&server));
    let running = Posted::new(&server, &tenant, &endless(LONG_MS));
    running.wait_until_running(&tenant);
    let queued = submit(&tenant, &endless(LONG_MS));
    await_status(&tenant, &queued, "running");
    admin.request("PATCH", ACME).json(&json!({"suspended": true})).expect(200);
    assert_eq!(running.status(), 403);
    eventually("nothing runs", || {
        let usage = admin.get(ACME).json()["usage"].take();
        usage["running_jobs"] == 0 && usage["reserved_bytes"] == 0
    });
    admin.request("PATCH", ACME).json(&json!({"suspended": false})).expect(200);
    await_status(&tenant, &queued, "running");
    assert_eq!(["jobs", "failed_jobs"].map(|figure| tenant.usage(figure)), [1, 1]);
    tenant.delete(&queued).ok();
    assert_eq!(["jobs", "failed_jobs"].map(|figure| tenant.usage(figure)), [2, 2]);
}

#[test]
fn an_idle_tenant_takes_little_memory() {
    let server =
        Server::start(Setup { args: vec!["--workers=8".into()], ..Setup::without_drivers() });
    let admin = server.admin();
    let create = |at: usize| {
        _ = admin.post("/v1/admin/tenants", &json!({"name": format!("t{at}")})).expect(201)
    };
    (0..100).for_each(create);
    let before = server.process().resident_bytes();
    (100..1100).for_each(create);
    assert!(server.process().resident_bytes().saturating_sub(before) < 1000 * (64 << 10));
    assert_eq!(
        admin.get("/v1/admin/tenants?prefix=t10&after=t1098").json()["tenants"][0]["name"],
        "t1099"
    );
}
