//! What a guest emits, as server-sent events and on the command line.

use std::fs;
use std::io::Read;
use std::net::TcpStream;

use serde_json::{Value, json};
use wavegate_tests::{Client, Reply, Server, Setup, eventually, wavegate};

use crate::cli::{assert_fails, printed};
use crate::descriptor::{endless, with};
use crate::modules::{component, probe, tenant, upload};
use crate::wire::{LONG_MS, Posted};

pub fn follow(client: &Client, job: &Value) -> Reply {
    client.request("POST", "/v1/jobs").header("accept", "text/event-stream").json(job)
}

pub fn events(reply: Reply) -> Vec<(String, Value)> {
    let reply = reply.expect(200);
    assert_eq!(reply.header("content-type"), "text/event-stream");
    let event = |text: &str| {
        let (name, data) = text.strip_prefix("event: ").unwrap().split_once("\ndata: ").unwrap();
        let data = data.split_once("\nid: ").map_or(data, |(data, _)| data);
        assert!(!data.contains(['\r', '\n']), "{data:?}");
        (name.to_owned(), serde_json::from_str(data).unwrap())
    };
    str::from_utf8(&reply.body).unwrap().split_terminator("\n\n").map(event).collect()
}

fn emit(json: &str, count: u64, then: Value) -> Value {
    probe(json!({"do": "emit", "json": json, "count": count, "then": then}))
}

fn echo() -> Value {
    json!({"do": "echo", "value": 7})
}

/// Starts a job that emits without end, and reads none of its reply.
fn flood(tenant: &Client, timeout_ms: u64) -> TcpStream {
    let job = emit(&json!("x".repeat(1 << 16)).to_string(), u64::MAX, echo());
    let job = with(&job, json!({"limits": {"timeout_ms": timeout_ms}}));
    let stream = Posted::following(Server::shared(), tenant, &job);
    stream.peek(&mut [0]).unwrap();
    stream
}

#[test]
fn emitted_values_come_in_order_and_then_the_result() {
    let Some(tenant) = tenant() else { return };
    let job = emit("{\r\n\n\"a\": \"\\n\"}", 1000, echo());
    let all = events(follow(&tenant, &job));
    let named = |name: &str| all.iter().filter(|(is, _)| is == name).count();
    assert_eq!(all[0], ("emit".into(), json!({"a": "\n"})));
    assert_eq!(all[1], ("progress".into(), json!({"done": 1, "total": 1000})));
    assert!(named("emit") == 1000 && named("progress") < 1000 && named("result") == 1);
    let [.., (_, last), (_, result)] = &all[..] else { unreachable!() };
    assert_eq!((&last["done"], &result["result"]), (&json!(1000), &json!(7)));
    assert_eq!(tenant.run(&job)["result"], 7);
}

#[test]
fn a_failure_has_its_status_until_the_first_event() {
    let Some(tenant) = tenant() else { return };
    let panic = json!({"do": "panic"});
    follow(&tenant, &emit("1", 0, panic.clone())).refused(422, "guest-trap");
    follow(&tenant, &json!({"wav": 1})).refused(422, "unknown-field");
    follow(&tenant, &emit("{", 1, echo())).refused(422, "guest-failed").naming("not JSON");
    follow(&tenant, &emit(&"1".repeat((1 << 20) + 1), 1, echo())).refused(422, "limit-exceeded");
    let (name, problem) = events(follow(&tenant, &emit("1", 1, panic))).pop().unwrap();
    assert_eq!((&*name, &problem["code"]), ("error", &json!("guest-trap")));
    assert_eq!(tenant.usage("failed_jobs"), 5);
}

#[test]
fn a_caller_that_stops_reading_stops_the_guest_until_its_deadline() {
    let Some(tenant) = tenant() else { return };
    tenant.run(&probe(echo()));
    let mut stream = flood(&tenant, 2000);
    eventually("the job fails", || tenant.usage("failed_jobs") == 1);
    assert_eq!(tenant.usage("running_jobs"), 1, "its events still count against the quota");
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.len() < 32 << 20 && reply.contains("deadline-exceeded"), "{}", reply.len());
    eventually("the job has gone", || tenant.usage("running_jobs") == 0);
}

#[test]
fn closing_the_stream_cancels_the_job() {
    let Some(tenant) = tenant() else { return };
    drop(flood(&tenant, LONG_MS));
    eventually("the job has gone", || tenant.usage("running_jobs") == 0);
}

#[test]
fn a_job_that_has_emitted_is_not_run_again() {
    let Some(component) = component() else { return };
    let server = Server::start(Setup::without_drivers());
    upload(&server.admin(), "shared/probe", &component).ok();
    let (tenant, endless) = (server.tenant(), endless(LONG_MS));
    let job = emit("1", 1, json!({"do": "run", "wave": endless["wave"]}));
    let mut stream =
        Posted::following(&server, &tenant, &with(&job, json!({"inputs": endless["inputs"]})));
    eventually("the wave runs", || tenant.usage("reserved_bytes") > 0);
    server.process().children().into_iter().for_each(|sidecar| sidecar.kill());
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    assert!(
        reply.matches("event: emit").count() == 1 && reply.contains("device-failed"),
        "{reply}"
    );
}

#[test]
fn run_shows_events_apart_from_the_result() {
    let (Some(tenant), folder) = (tenant(), tempfile::tempdir().unwrap()) else { return };
    let job = folder.path().join("job.json");
    let mut run = wavegate();
    run.arg("run").arg(&job).args(["--url", Server::shared().url(), "--token", tenant.token()]);
    fs::write(&job, emit("[1]", 1, json!({"do": "panic"})).to_string()).unwrap();
    assert_fails(&mut run, "[1]\nerror: guest-trap");

    fs::write(&job, emit("[1]", 1, echo()).to_string()).unwrap();
    assert_eq!(crate::cli::result(&mut run)["result"], 7);
    let lines = printed(run.arg("--json"));
    let start = "{\"emit\":[1]}\n{\"progress\":{\"done\":1,\"total\":1}}\n{\"id\"";
    assert!(lines.starts_with(start) && lines.lines().count() == 3, "{lines}");
}
