//! Servers and sidecars that stop, gently or not. Each test has a server of its own.

use std::{fs, thread};

use serde_json::json;
use wavegate_tests::{Process, Server, Setup, devices, eventually};

use crate::descriptor::{
    assert_unharmed, declared, endless, ints, node, stored, tensor, unary, with, y,
};
use crate::model::{Scorer, assert_close};
use crate::wire::{LONG_MS, Posted};

fn sidecars(server: &Server) -> Vec<Process> {
    let sidecars = server.process().children();
    assert!(!sidecars.is_empty(), "the server has no sidecar");
    sidecars
}

fn assert_all_end(processes: &[Process]) {
    eventually("no sidecar is left", || !processes.iter().any(|process| process.is_running()));
}

#[test]
fn what_was_acknowledged_survives_a_stop_and_a_kill() {
    let mut server = Server::start(Setup::without_drivers());
    let (admin, mut tenant) = (server.admin(), server.tenant_with(json!({"stored_bytes": 9000})));
    for (value, gently) in [(1, true), (2, false)] {
        let tag = tenant.put("/v1/tensors/put", &ints(&[value])).ok().header("etag").to_owned();
        tenant.put("/v1/waves/negate", &declared("Neg")).ok();
        tenant.put("/v1/tensors/deleted", &ints(&[0])).ok();
        tenant.delete("/v1/tensors/deleted").ok();
        let job = json!({"wave": "negate", "inputs": {"x": stored("put")}});
        tenant.run(&with(&job, json!({"store": {"y": "written"}})));
        let stored_bytes = tenant.usage("stored_bytes");
        tenant.run(&with(&job, json!({"keep": {"y": "kept"}})));

        let sidecars = sidecars(&server);
        match gently {
            true => assert!(server.terminate().success(), "{}", server.log()),
            false => server.kill(),
        }
        assert_all_end(&sidecars);
        server.restart();
        tenant = server.client(Some(tenant.token()));

        assert_eq!(server.admin().token(), admin.token());
        assert_eq!(tenant.get("/v1/tensors/put").expect(200).header("etag"), tag);
        assert_eq!(tenant.get("/v1/tensors/written").expect(200).json(), ints(&[-value]));
        assert_eq!(y(&tenant, &job), ints(&[-value]));
        tenant.get("/v1/tensors/deleted").refused(404, "not-found");
        tenant.get("/v1/tensors/kept").refused(404, "not-found");
        assert_eq!(tenant.usage("stored_bytes"), stored_bytes);
        tenant.put("/v1/tensors/large", &ints(&[0; 3000])).refused(429, "quota-exceeded");
    }
}

#[test]
fn a_stop_lets_running_jobs_finish() {
    let mut server = Server::start(Setup::without_drivers());
    let (tenant, body) = (server.tenant(), unary("Neg", ints(&[1])).to_string());
    let job = Posted::partly(&server, &tenant, body.len(), "");
    eventually("the job is admitted", || tenant.usage("running_jobs") == 1);
    let stranger = server.client(None);
    thread::scope(|scope| {
        let stopped = scope.spawn(|| server.terminate());
        eventually("new requests are refused", || tenant.get("/v1/usage").status == 503);
        stranger.get("/readyz").refused(503, "shutting-down");
        stranger.get("/healthz").expect(200);
        assert_eq!(job.then(&body).status(), 200);
        assert!(stopped.join().unwrap().success());
    });
}

#[test]
fn a_killed_sidecar_is_replaced_and_takes_only_kept_tensors_with_it() {
    let server = Server::start(Setup::default());
    let tenant = server.tenant();
    let (score, expected) = Scorer::store(&tenant, 1).job(1, 2);
    let keep = |name: &str| with(&unary("Neg", ints(&[3; 2000])), json!({"keep": {"y": name}}));
    for device in devices() {
        assert_close(&y(&tenant, &device.pin(&score)), &expected);
        tenant.run(&device.pin(&keep(device.kind())));
    }
    sidecars(&server).into_iter().for_each(Process::kill);

    for device in devices() {
        assert_close(&y(&tenant, &device.pin(&score)), &expected);
        let (name, reuse) = (device.kind(), device.pin(&unary("Neg", stored(device.kind()))));
        tenant.job(&reuse).refused(422, "tensor-lost").naming(name);
        assert_unharmed(&tenant, device);
        tenant.run(&device.pin(&keep(name)));
        assert_eq!(y(&tenant, &reuse), ints(&[3; 2000]));
    }
}

fn open_sockets(server: &Server) -> usize {
    let open = fs::read_dir(format!("/proc/{}/fd", server.id())).unwrap().flatten();
    let targets = open.filter_map(|file| fs::read_link(file.path()).ok());
    targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
}

#[test]
fn a_stored_tensor_keeps_no_socket_of_a_sidecar_that_has_ended() {
    let server = Server::start(Setup::without_drivers());
    let tenant = server.tenant();
    let store_and_use = |name: &str| {
        tenant.put(&format!("/v1/tensors/{name}"), &ints(&[1])).ok();
        assert_eq!(y(&tenant, &unary("Neg", stored(name))), ints(&[-1]));
    };
    store_and_use("first");
    let before = open_sockets(&server);
    for name in ["a", "b", "c"] {
        let old = sidecars(&server);
        old.iter().for_each(|sidecar| sidecar.kill());
        assert_all_end(&old);
        store_and_use(name);
    }
    eventually("the old sockets are closed", || open_sockets(&server) <= before);
}

#[test]
fn a_job_whose_sidecar_dies_runs_again_but_only_once() {
    let server = Server::start(Setup::without_drivers());
    let tenant = server.tenant();
    let job = Posted::new(&server, &tenant, &endless(LONG_MS));
    for _ in 0..2 {
        job.wait_until_running(&tenant);
        let first = sidecars(&server);
        first.iter().for_each(|sidecar| sidecar.kill());
        eventually("a new sidecar starts", || {
            server.process().children().iter().any(|child| !first.contains(child))
        });
    }
    assert_eq!(job.status(), 503);
    eventually("nothing is reserved", || tenant.usage("reserved_bytes") == 0);
    assert_eq!(y(&tenant, &unary("Neg", ints(&[1]))), ints(&[-1]));
}

#[test]
fn one_long_kernel_does_not_hold_its_device_past_its_deadline() {
    let server = Server::start(Setup::default());
    let tenant = server.tenant();
    let sum_of_sines = |count: u64, timeout_ms: u64| {
        let nodes = [
            node("Range", &["zero", "count", "one"], "x"),
            node("Sin", &["x"], "once"),
            node("Sin", &["once"], "twice"),
            node("ReduceSum", &["twice"], "y"),
        ];
        let [zero, count, one] = [0, count, 1].map(|value| tensor("f64", &[], json!(value)));
        json!({
            "wave": {"nodes": nodes, "outputs": ["y"]},
            "inputs": {"zero": zero, "count": count, "one": one},
            "limits": {"timeout_ms": timeout_ms},
        })
    };
    for device in devices() {
        assert_close(&y(&tenant, &device.pin(&sum_of_sines(2, LONG_MS))), &[1f64.sin().sin()]);
        // A device that could not stop it in time says so beforehand.
        let code = tenant.job(&device.pin(&sum_of_sines(1 << 39, 500))).json()["code"].clone();
        assert!(code == "deadline-exceeded" || code == "device-unavailable", "{code}");
        assert_unharmed(&tenant, device);
    }
}

#[test]
fn no_sidecar_outlives_its_gateway_even_in_the_middle_of_a_wave() {
    let mut server = Server::start(Setup::default());
    let busy = |device| Posted::endless(&server, &server.tenant(), device);
    let _loops: Vec<_> = devices().iter().map(busy).collect();
    let sidecars = sidecars(&server);
    server.kill();
    assert_all_end(&sidecars);
}

#[test]
fn only_sidecars_load_drivers() {
    let gateway = Server::shared().process().mappings();
    assert!(!gateway.contains("libcuda") && !gateway.contains("libOpenCL"), "{gateway}");
}
