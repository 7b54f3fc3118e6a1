//! Clients that ask for too much, or are too slow.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;
use wavegate_tests::{PATIENCE, Server, eventually};

use crate::accounts::metric;
use crate::descriptor::{declared, endless, ints, ones, tensor, unary};
use crate::modules::{self, probe};
use crate::npy;
use crate::queue::{await_status, submit};
use crate::settings::configured;
use crate::wire::{LONG_MS, Posted};

const MIB: usize = 1 << 20;

fn limited(limits: &str) -> Server {
    configured(&format!("workers = 1\ndevices = ['cpu']\n[limits]\n{limits}"))
}

pub fn connect(server: &Server, first_words: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(server.url().split_once("://").unwrap().1).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(first_words).unwrap();
    stream
}

#[track_caller]
pub fn assert_closed(mut stream: TcpStream) {
    if let Err(error) = stream.read_to_end(&mut Vec::new()) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
}

#[test]
fn requests_per_second_bounds_all_workers_together() {
    let server = Server::shared();
    let tenant = server.tenant_with(json!({"requests_per_second": 5}));
    let (clients, began) = ([(); 4].map(|()| server.client(Some(tenant.token()))), Instant::now());
    let replies: Vec<_> = clients.iter().cycle().take(20).map(|it| it.get("/v1/devices")).collect();
    let most = 5.0 + 5.0 * began.elapsed().as_secs_f64();
    let (served, refused): (Vec<_>, _) = replies.into_iter().partition(|it| it.status == 200);
    assert!((5.0..=most).contains(&(served.len() as f64)), "{} were served", served.len());
    for reply in refused {
        let reply = reply.refused(429, "quota-exceeded").naming("requests_per_second");
        assert_eq!(reply.header("retry-after"), "1");
    }
    server.tenant().get("/v1/devices").ok();
    thread::sleep(Duration::from_secs(1));
    tenant.get("/v1/devices").ok();
}

#[test]
fn a_client_that_ignores_retry_after_is_slowed() {
    let (tenant, began) =
        (Server::shared().tenant_with(json!({"concurrent_jobs": 0})), Instant::now());
    (0..6).for_each(|_| _ = tenant.request("POST", "/v1/jobs").body("text/plain", "").expect(429));
    assert!(began.elapsed() >= Duration::from_millis(340));
}

#[test]
fn host_memory_bytes_counts_bodies_inputs_and_replies() {
    let server = Server::shared();
    let tenant = server.tenant_with(json!({"host_memory_bytes": MIB}));
    let sending = Posted::partly(server, &tenant, 900_000, "{");
    eventually("the body is counted", || tenant.usage("host_memory_bytes") == 900_000);
    assert_eq!(Posted::partly(server, &tenant, 200_000, "{").status(), 429);
    tenant.run(&unary("Neg", ints(&[1])));
    drop(sending);
    eventually("it is given back", || tenant.usage("host_memory_bytes") == 0);

    let sum = |count| unary("ReduceSum", tensor("f64", &[count], json!(vec![1; count])));
    tenant.run(&sum(50_000));
    tenant.job(&sum(140_000)).refused(422, "memory-limit").naming("inputs");
    tenant.job(&ones(200_000)).refused(422, "memory-limit").naming("reply");
    eventually("all is given back", || tenant.usage("host_memory_bytes") == 0);
}

#[test]
fn host_memory_bytes_counts_guests() {
    let Some(_) = modules::tenant() else { return };
    let tenant = Server::shared().tenant_with(json!({"host_memory_bytes": 16 * MIB}));
    (0..3).for_each(|_| _ = tenant.run(&probe(json!({"do": "echo", "value": 1}))));
    let greedy = tenant.job(&probe(json!({"do": "allocate"})));
    greedy.refused(422, "memory-limit").naming("host_memory_bytes");
    let running = Posted::new(Server::shared(), &tenant, &probe(json!({"do": "loop"})));
    eventually("an instance's first memory counts", || {
        tenant.usage("host_memory_bytes") >= MIB as u64
    });
    drop(running);
    eventually("all is given back", || tenant.usage("host_memory_bytes") == 0);
}

#[test]
fn a_kept_failures_log_counts_as_stored_or_is_dropped() {
    let Some(_) = modules::tenant() else { return };
    let chatty = probe(json!({"do": "emit", "json": "1", "count": 0, "then": {"do": "panic"}}));
    for spare_bytes in [MIB, chatty.to_string().len()] {
        let tenant = Server::shared().tenant_with(json!({"stored_bytes": spare_bytes}));
        let path = submit(&tenant, &chatty);
        let error = await_status(&tenant, &path, "failed")["error"].take();
        let stream = String::from_utf8(tenant.get(&format!("{path}/events")).body).unwrap();
        let event_bytes = stream.rfind("event: error").unwrap();
        let counted = tenant.usage("stored_bytes") as usize;
        assert_eq!(error["log"].is_string(), spare_bytes == MIB, "{error}");
        assert_eq!(counted, (event_bytes + error.to_string().len()).min(spare_bytes));
    }
}

#[test]
fn an_idle_gateway_gives_back_the_memory_of_large_bodies() {
    let server = limited("");
    let (tenant, gateway) = (server.tenant(), server.process());
    let before = gateway.resident_bytes();
    let bodies = Vec::from_iter(
        (0..8).map(|_| Posted::partly(&server, &tenant, 13 * MIB, &" ".repeat(12 * MIB))),
    );
    eventually("the bodies are in", || gateway.resident_bytes() > before + 80 * MIB);
    drop(bodies);
    eventually("their memory is back", || gateway.resident_bytes() < before + 32 * MIB);
}

#[test]
fn compile_ms_per_hour_refuses_new_waves_but_not_known_ones() {
    let tenant = Server::shared().tenant_with(json!({"compile_ms_per_hour": 1}));
    let known = unary("Neg", ints(&[1]));
    tenant.run(&known);
    eventually("the quota is used up", || {
        tenant.put("/v1/waves/w", &declared("Abs")).status == 429
    });
    tenant
        .job(&unary("Abs", ints(&[1])))
        .refused(429, "quota-exceeded")
        .naming("compile_ms_per_hour");
    assert!(tenant.usage("compile_ns") >= 1_000_000);
    tenant.run(&known);
}

#[test]
fn overload_sheds_the_tenant_that_causes_it() {
    let server = limited("concurrent_requests = 8\nhost_memory_bytes = 8_388_608");
    let (flooder, neighbour) = (server.tenant(), server.tenant());
    let flood: Vec<_> = (0..6).map(|_| Posted::partly(&server, &flooder, MIB, "{")).collect();
    eventually("the flood is in", || metric(&server, "host_memory_bytes") == 6.0 * MIB as f64);
    assert_eq!(flooder.job(&ones(1)).refused(429, "overloaded").header("retry-after"), "1");
    neighbour.run(&ones(1));
    neighbour.run(&ones(50_000));
    assert_eq!(Posted::partly(&server, &neighbour, 2 * MIB, "{").status(), 429);
    drop(flood);
    eventually("the flooder is served again", || flooder.job(&ones(1)).status == 200);
}

#[test]
fn stalled_and_dripping_clients_are_cut_off() {
    let server = limited("client_timeout_ms = 1000");
    let token = server.tenant().token().to_owned();
    let tenant = server.client(Some(&token));
    let silent = connect(&server, b"");
    let idle = connect(&server, b"GET /healthz HTTP/1.1\r\nhost: x\r\n\r\n");
    let stalled = Posted::partly(&server, &tenant, 100, "{");
    let headers = connect(&server, b"GET /healthz HTTP/1.1\r\nx: ");
    let body = Posted::partly(&server, &tenant, 30_000, "{").into_stream();
    for mut dripping in [headers, body] {
        eventually("a drip is cut off", || dripping.write_all(b" ").is_err());
    }
    [silent, idle].into_iter().for_each(assert_closed);
    assert_eq!(stalled.status(), 400);
    let long = format!("GET /healthz HTTP/1.1\r\nx: {}\r\n\r\n", "x".repeat(40_000));
    let mut answer = [0; 12];
    connect(&server, long.as_bytes()).read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 431");
}

#[test]
fn a_reply_that_is_not_read_is_given_up() {
    let server = limited("client_timeout_ms = 1000");
    let tenant = server.tenant();
    let file = npy::file("<i8", "(1000000,)", &vec![0x7f; 8_000_000]);
    tenant.request("PUT", "/v1/tensors/t").body("application/x-npy", file).ok();
    let unread = Posted::get(&server, &tenant, "/v1/tensors/t").into_stream();
    unread.peek(&mut [0]).unwrap();
    eventually("its memory is free", || metric(&server, "host_memory_bytes") == 0.0);
}

#[test]
fn idle_connections_make_way_but_busy_ones_do_not() {
    let server = limited("connections = 32");
    let tenant = server.tenant();
    let running = Posted::new(&server, &tenant, &endless(LONG_MS));
    running.wait_until_running(&tenant);
    let mut crowd: Vec<_> = (0..200).map(|_| connect(&server, b"GET /")).collect();
    server.tenant().run(&ones(1));
    assert!(metric(&server, "connections") <= 32.0);
    assert!(metric(&server, "evicted_connections_total") >= 168.0);
    assert_closed(crowd.remove(0));
    running.wait_until_running(&tenant);
}

#[test]
fn a_drain_warns_first_and_ends_in_its_time() {
    let mut server = limited("drain_notice_ms = 2000\ndrain_ms = 100");
    let (tenant, stranger) = (server.tenant(), server.client(None));
    let running = Posted::new(&server, &tenant, &endless(LONG_MS));
    running.wait_until_running(&tenant);
    thread::scope(|scope| {
        let stopped = scope.spawn(|| server.terminate());
        eventually("it says that it drains", || stranger.get("/readyz").status == 503);
        tenant.get("/v1/devices").expect(200);
        assert!(stopped.join().unwrap().success());
    });
    assert_closed(running.into_stream());
}

#[test]
fn the_configured_limits_hold() {
    let server = limited("body_bytes = 2000\ndefault_timeout_ms = 50\nkeep_results_ms = 1");
    let (tenant, mut job) = (server.tenant(), endless(LONG_MS));
    tenant.job(&unary("Neg", ints(&[1; 1000]))).refused(413, "body-too-large").naming("2000");
    job["limits"] = json!({});
    tenant.job(&job).refused(422, "deadline-exceeded");
    let queued = submit(&tenant, &job);
    eventually("its outcome is deleted", || tenant.get(&queued).status == 404);
}
