//! Async jobs.

use std::io::{self, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use wavegate_tests::{Client, PATIENCE, Reply, Server, Setup, devices, eventually};

use crate::checkpoints::lines;
use crate::descriptor::{binary, endless, ints, stored, unary, with};
use crate::events::events;
use crate::modules::{component, probe, tenant, upload};
use crate::wire::{LONG_MS, Posted};

pub fn post(client: &Client, job: &Value, key: Option<&str>) -> Reply {
    let request = client.request("POST", "/v1/jobs").header("prefer", "respond-async");
    key.into_iter().fold(request, |request, key| request.header("idempotency-key", key)).json(job)
}

/// Gives the job's path.
pub fn submit(client: &Client, job: &Value) -> String {
    let reply = post(client, job, None).expect(202);
    assert_eq!(
        reply.header("location"),
        format!("/v1/jobs/{}", reply.json()["id"].as_str().unwrap())
    );
    reply.header("location").to_owned()
}

pub fn await_status(client: &Client, path: &str, status: &str) -> Value {
    eventually(status, || client.get(path).expect(200).json()["status"] == status);
    client.get(path).json()
}

#[test]
fn a_job_is_read_back_by_its_tenant_alone() {
    let (tenant, other) = (Server::shared().tenant(), Server::shared().tenant());
    for device in devices() {
        let path = submit(&tenant, &device.pin(&unary("Neg", ints(&[4]))));
        let result = await_status(&tenant, &path, "succeeded");
        assert_eq!(result["outputs"]["y"], ints(&[-4]));
        assert!(path.ends_with(result["id"].as_str().unwrap()));
        assert_eq!(events(tenant.get(&format!("{path}/events"))), [("result".into(), result)]);
        for reply in [other.get(&path), other.delete(&path), other.get(&format!("{path}/events"))] {
            reply.refused(404, "not-found");
        }
    }
}

#[test]
fn a_bad_descriptor_is_refused_at_once_and_a_failure_is_kept() {
    let tenant = Server::shared().tenant();
    post(&tenant, &unary("Nag", ints(&[1])), None).refused(422, "unknown-operator");
    let path = submit(&tenant, &endless(20));
    let (name, problem) = events(tenant.get(&format!("{path}/events"))).pop().unwrap();
    assert_eq!((&*name, &problem["code"]), ("error", &json!("deadline-exceeded")));
    assert_eq!(await_status(&tenant, &path, "failed")["error"], problem);
    assert_eq!(tenant.get("/v1/jobs").json()["jobs"].as_array().unwrap().len(), 1);
}

#[test]
fn a_key_gives_the_first_job_until_that_is_forgotten() {
    let (tenant, job) = (Server::shared().tenant(), unary("Neg", ints(&[1])));
    let place =
        |client: &Client| post(client, &job, Some("k")).expect(202).header("location").to_owned();
    let places: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|_| scope.spawn(|| place(&tenant))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(places, vec![places[0].clone(); 8]);
    assert_ne!(place(&Server::shared().tenant()), places[0]);
    tenant.delete(&format!("{}?forget=true", places[0])).expect(204);
    assert_eq!(tenant.usage("stored_bytes"), 0);
    assert_ne!(place(&tenant), places[0]);
}

#[test]
fn cancelling_stops_a_running_job_and_a_queued_one() {
    let tenant = Server::shared().tenant_with(json!({"concurrent_jobs": 1}));
    let running = submit(&tenant, &endless(LONG_MS));
    await_status(&tenant, &running, "running");
    let queued = submit(&tenant, &with(&unary("Neg", ints(&[1])), json!({"store": {"y": "y"}})));
    assert_eq!(tenant.get(&queued).json()["status"], "queued");
    for path in [&queued, &running] {
        assert_eq!(tenant.delete(path).expect(200).json()["status"], "cancelled");
    }
    eventually("nothing is reserved", || {
        tenant.usage("reserved_bytes") + tenant.usage("running_jobs") == 0
    });
    let done = submit(&tenant, &unary("Neg", ints(&[1])));
    await_status(&tenant, &done, "succeeded");
    assert_eq!(tenant.delete(&done).json()["status"], "succeeded");
    tenant.get("/v1/tensors/y").refused(404, "not-found");
}

#[test]
fn a_late_follower_is_shown_what_was_emitted() {
    let Some(tenant) = tenant() else { return };
    let job = probe(json!({"do": "emit", "json": "5", "count": 2, "then": {"do": "loop"}}));
    let path = submit(&tenant, &with(&job, json!({"limits": {"timeout_ms": LONG_MS}})));
    assert!(lines(Server::shared(), &tenant, &path).any(|line| line == "id: 2"));
    let follow = tenant.request("GET", &format!("{path}/events"));
    let mut all = events(follow.send_then(|| drop(tenant.delete(&path).ok())));
    all.retain(|(name, _)| name != "progress");
    assert_eq!(all[..2], [("emit".into(), json!(5)), ("emit".into(), json!(5))]);
    assert_eq!((&*all[2].0, &all[2].1["status"]), ("status", &json!("cancelled")));
}

/// The values that a follower is shown, and the names of its other events but `progress`.
pub fn heard(client: &Client, path: &str, last_seen: &str) -> Vec<String> {
    let follow = client.request("GET", &format!("{path}/events"));
    let all = events(follow.header("last-event-id", last_seen).send()).into_iter();
    let shown = all.map(|(name, data)| if name == "emit" { data.to_string() } else { name });
    shown.filter(|name| name != "progress").collect()
}

#[test]
fn a_job_that_has_ended_keeps_its_events() {
    let Some(component) = component() else { return };
    let mut server = Server::start(Setup::without_drivers());
    upload(&server.admin(), "shared/probe", &component).ok();
    let (tenant, poor) = (server.tenant(), server.tenant_with(json!({"stored_bytes": 50_000})));
    let emit = |client: &Client, json: &str, count: u32, then: &str, status: &str| {
        let then = json!({"do": then, "value": 7});
        let job = probe(json!({"do": "emit", "json": json, "count": count, "then": then}));
        let path = submit(client, &job);
        await_status(client, &path, status);
        path
    };
    let long = format!("\"{}\"", "x".repeat(20_000));
    let short = emit(&tenant, "5", 3, "echo", "succeeded");
    let failed = emit(&tenant, "5", 1, "panic", "failed");
    let filed = emit(&tenant, &long, 2, "echo", "succeeded");
    let many = emit(&tenant, &long, 60, "echo", "succeeded");
    let dropped = emit(&poor, &long, 3, "echo", "succeeded");

    server.kill();
    server.restart();
    let [tenant, poor] = [tenant, poor].map(|it| server.client(Some(it.token())));
    assert_eq!(heard(&tenant, &short, "0"), ["5", "5", "5", "result"]);
    assert_eq!(heard(&tenant, &short, "2"), ["5", "result"]);
    assert_eq!(heard(&tenant, &filed, "0"), [&long, &long, "result"]);
    let failure = heard(&tenant, &failed, "0");
    assert_eq!([&failure[0], failure.last().unwrap()], ["5", "error"]);
    assert_eq!(heard(&tenant, &many, "0")[..2], ["gap", &long]);
    assert_eq!(heard(&tenant, &many, "59"), [&long, "result"]);
    assert_eq!(heard(&poor, &dropped, "0"), ["gap", "result"]);
    for (client, path) in [(&tenant, short), (&tenant, filed), (&poor, dropped)] {
        assert_eq!(client.get(&path).json()["result"], 7);
    }
}

#[test]
fn every_acknowledged_job_takes_effect_once_across_crashes() {
    const JOBS: i64 = 60;
    let mut server = Server::start(Setup::without_drivers());
    let tenant = server.tenant_with(json!({"concurrent_jobs": 1}));
    tenant.put("/v1/tensors/count", &ints(&[0])).ok();
    let blocker = Posted::new(&server, &tenant, &endless(LONG_MS));
    blocker.wait_until_running(&tenant);
    let increment =
        with(&binary("Add", stored("count"), ints(&[1])), json!({"store": {"y": "count"}}));
    let paths: Vec<_> = (0..JOBS).map(|_| submit(&tenant, &increment)).collect();
    let count =
        |client: &Client| client.get("/v1/tensors/count").json()["data"][0].as_i64().unwrap();
    for least in [1, 10, 25] {
        server.kill();
        server.restart();
        let client = server.client(Some(tenant.token()));
        eventually("jobs go on", || count(&client) >= least);
    }
    let tenant = server.client(Some(tenant.token()));
    paths.iter().for_each(|path| drop(await_status(&tenant, path, "succeeded")));
    assert_eq!(count(&tenant), JOBS);
}

#[test]
fn whoever_has_a_jobs_id_can_follow_it_to_its_result() {
    let (tenant, job) = (Server::shared().tenant(), unary("Neg", ints(&[1])));
    let follow = |key: &str| {
        let reply = post(&tenant, &job, Some(key)).expect(202);
        events(tenant.get(&format!("{}/events", reply.header("location"))))
    };
    for key in (0..30).map(|round| round.to_string()) {
        std::thread::scope(|scope| {
            (0..8).for_each(|_| _ = scope.spawn(|| assert_eq!(follow(&key)[0].0, "result")));
        });
    }
}

#[test]
fn jobs_that_fit_a_quota_only_alone_all_succeed() {
    let Some(component) = component() else { return };
    let tenant = Server::shared().tenant_with(json!({"memory_bytes": 20_000_000}));
    upload(&tenant, "probe", &component).ok();
    let steps = json!([
        {"op": "ConstantOfShape", "in": [[2_000_000]], "out": ["large"]},
        {"evaluate": ["large"]},
        {"op": "ReduceSum", "in": ["large"], "out": ["sum"]},
        {"read": "sum"},
    ]);
    let job = with(
        &probe(json!({"do": "express", "steps": steps, "turns": 1})),
        json!({"device": "cpu"}),
    );
    let paths: Vec<_> = (0..12).map(|_| submit(&tenant, &job)).collect();
    for path in paths {
        assert_eq!(events(tenant.get(&format!("{path}/events"))).pop().unwrap().0, "result");
    }
}

#[test]
fn a_new_token_and_a_shutdown_each_send_followers_away() {
    let mut server = Server::start(Setup::without_drivers());
    let (admin, new) = (server.admin(), json!({"name": "acme", "quota": {"concurrent_jobs": 0}}));
    let tenant = server.client(admin.post("/v1/admin/tenants", &new).json()["token"].as_str());
    let lasting = admin.post("/v1/admin/tenants/acme/tokens", &json!({})).json();
    let submitter = server.client(lasting["token"].as_str());
    let path = submit(&submitter, &unary("Neg", ints(&[1]))) + "/events";
    let follow = |server: &Server, token: &str| {
        let mut stream = TcpStream::connect(server.url().trim_start_matches("http://")).unwrap();
        let headers = format!("Host: test\r\nAuthorization: Bearer {token}\r\nConnection: close");
        write!(stream, "GET {path} HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.peek(&mut [0]).unwrap();
        stream
    };
    let assert_ends_empty = |stream| {
        let reply = io::read_to_string::<TcpStream>(stream).unwrap();
        assert!(
            reply.starts_with("HTTP/1.1 200") && reply.ends_with("\r\n\r\n0\r\n\r\n"),
            "{reply}"
        );
    };
    let old = follow(&server, tenant.token());
    let replaced = admin.request("POST", "/v1/admin/tenants/acme/token").send().json();
    assert_ends_empty(old);
    let new = follow(&server, replaced["token"].as_str().unwrap());
    assert!(server.terminate().success());
    assert_ends_empty(new);
}
