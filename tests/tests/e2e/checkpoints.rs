//! Long guests: their logs, their checkpoints, and their shares of the CPU.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use wavegate_tests::{Client, PATIENCE, Server, Setup, eventually};

use crate::descriptor::with;
use crate::events::events;
use crate::modules::{component, probe, upload};
use crate::queue::{await_status, submit};
use crate::wire::{LONG_MS, Posted};

pub fn server_with_probe(setup: Setup) -> Option<Server> {
    let (component, server) = (component()?, Server::start(setup));
    upload(&server.admin(), "shared/probe", &component).ok();
    Some(server)
}

/// Its first run saves a checkpoint after step 3, emits step 4, and never gets past step 5.
pub fn stalling() -> Value {
    let job = probe(json!({"do": "resume", "length": 300_000, "steps": 7, "every": 4, "stall": 5}));
    with(&job, json!({"store": {"y": "y"}, "limits": {"timeout_ms": LONG_MS}}))
}

/// The lines of a job's events, as they come.
pub fn lines(server: &Server, client: &Client, path: &str) -> impl Iterator<Item = String> + use<> {
    let mut stream = TcpStream::connect(server.url().trim_start_matches("http://")).unwrap();
    let token = client.token();
    write!(stream, "GET {path}/events HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n").unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    BufReader::new(stream).lines().map(Result::unwrap)
}

pub fn until_stalled(lines: &mut impl Iterator<Item = String>) -> Vec<String> {
    lines.take_while(|line| line != r#"data: {"text":"step 4\n"}"#).collect()
}

pub fn assert_resumed(client: &Client, path: &str) {
    assert_eq!(await_status(client, path, "succeeded")["result"], 4);
    assert_eq!(client.get("/v1/tensors/y").json()["data"], json!([-1.0]));
    assert!(client.usage("stored_bytes") < 1000, "the checkpoint is still there");
}

#[test]
fn a_job_whose_sidecar_dies_resumes_and_emits_each_value_once() {
    let Some(server) = server_with_probe(Setup::without_drivers()) else { return };
    let tenant = server.tenant();
    let path = submit(&tenant, &stalling());
    let mut lines = lines(&server, &tenant, &path);
    let mut seen = until_stalled(&mut lines);
    assert!(tenant.usage("stored_bytes") > 1_200_000);
    server.process().children().iter().for_each(|sidecar| sidecar.kill());
    seen.extend(lines);
    let emitted = seen.windows(3).filter(|lines| lines[0] == "event: emit");
    let emitted = Vec::from_iter(emitted.map(|lines| lines[1..].join(" ")));
    assert_eq!(
        emitted,
        Vec::from_iter((0..7).map(|step| format!("data: {step} id: {}", step + 1)))
    );
    assert_resumed(&tenant, &path);
}

#[test]
fn a_job_and_its_follower_resume_after_the_server_is_killed() {
    let Some(mut server) = server_with_probe(Setup::without_drivers()) else { return };
    let new = json!({"name": "acme"});
    let token = server.admin().post("/v1/admin/tenants", &new).json()["token"].take();
    let allow = |server: &Server, jobs: u32| {
        let quota = json!({"quota": {"concurrent_jobs": jobs}});
        server.admin().request("PATCH", "/v1/admin/tenants/acme").json(&quota).ok();
    };
    let tenant = server.client(token.as_str());
    let path = submit(&tenant, &stalling());
    assert!(until_stalled(&mut lines(&server, &tenant, &path)).contains(&"id: 5".into()));
    // So that the job waits until its follower is back.
    allow(&server, 0);
    server.kill();
    server.restart();

    let tenant = server.client(token.as_str());
    let follow = |last_seen| {
        tenant.request("GET", &format!("{path}/events")).header("last-event-id", last_seen)
    };
    follow("five").send().refused(400, "bad-request");
    let reply = follow("5").send_then(|| allow(&server, 1));
    let emitted = events(reply).into_iter().filter(|(name, _)| name == "emit");
    assert_eq!(Vec::from_iter(emitted.map(|(_, value)| value)), [5, 6]);
    assert_resumed(&tenant, &path);
    let has_gap =
        |last_seen| crate::queue::heard(&tenant, &path, last_seen).contains(&"gap".into());
    assert_eq!(["1", "3", "4", "5"].map(has_gap), [true, true, false, false]);
}

#[test]
fn a_checkpoint_obeys_the_quota_and_ends_with_its_job() {
    let Some(server) = server_with_probe(Setup::without_drivers()) else { return };
    let (blobs, small) =
        (server.data().join("blobs"), server.tenant_with(json!({"stored_bytes": 9000})));
    let (files, tenant) = (fs::read_dir(&blobs).unwrap().count(), server.tenant());
    let path = submit(&tenant, &stalling());
    until_stalled(&mut lines(&server, &tenant, &path));
    tenant.delete(&format!("{path}?forget=true")).expect(204);
    assert_eq!(tenant.usage("stored_bytes"), 0);
    eventually("its files are deleted", || fs::read_dir(&blobs).unwrap().count() == files);

    let job = probe(json!({"do": "resume", "length": 3000, "steps": 2, "every": 1}));
    assert_eq!(
        await_status(&small, &submit(&small, &job), "failed")["error"]["code"],
        "quota-exceeded"
    );
    assert_eq!(small.run(&job)["result"], 0, "a job that is not async saves nothing");
}

#[test]
fn tenants_share_the_cpu_by_weight_and_pay_for_guests_that_they_abandon() {
    let Some(server) = server_with_probe(Setup::without_drivers()) else { return };
    let cores = std::thread::available_parallelism().unwrap().get();
    let (many, heavy) = (server.tenant(), server.tenant_with(json!({"weight": 3})));
    let spin = with(&probe(json!({"do": "loop"})), json!({"limits": {"timeout_ms": LONG_MS}}));
    let start =
        |client, count| Vec::from_iter((0..count).map(|_| Posted::new(&server, client, &spin)));
    let guests = [start(&many, 6 * cores), start(&heavy, 2 * cores)];
    let used = || [&many, &heavy].map(|client| client.usage("guest_ns") as f64);
    // Shares by guest would give a third, and equal ones 1. At first not all guests have begun.
    eventually("the shares show", || {
        let before = used();
        eventually("guests compute", || used()[1] - before[1] > 1e9 * cores as f64);
        let after = used();
        (2.0..4.5).contains(&((after[1] - before[1]) / (after[0] - before[0])))
    });

    drop(guests);
    eventually("the guests stop", || {
        let before = used();
        std::thread::sleep(std::time::Duration::from_millis(100));
        used() == before && many.usage("running_jobs") + heavy.usage("running_jobs") == 0
    });
}
