//! Native kernels that crash or hang.

use std::thread;

use serde_json::json;
use wavegate_tests::{Server, Setup, eventually};

use super::{DOUBLE, ENDLESS, WILD, assert_doubles, granted, job, native_devices, sidecars};
use crate::descriptor::{assert_unharmed, ints, stored, unary, with, y};
use crate::wire::{LONG_MS, Posted};

#[test]
fn a_crash_fails_its_own_job_and_loses_nothing() {
    let server = Server::start(Setup::default());
    let (tenant, neighbour, shared) =
        (granted(&server), server.tenant(), sidecars(&server, "main"));
    for device in native_devices() {
        let doubling = job(device, DOUBLE, json!({}));
        tenant.run(&with(&doubling, json!({"keep": {"y": "kept"}})));
        tenant.run(&with(&doubling, json!({"store": {"y": "saved"}})));
        let wild = with(&job(device, WILD, json!({})), json!({"store": {"y": "saved"}}));
        thread::scope(|scope| {
            let crash = scope.spawn(|| tenant.job(&wild));
            while !crash.is_finished() {
                assert_doubles(&tenant, device);
                assert_unharmed(&neighbour, device);
            }
            let reply = crash.join().unwrap().refused(422, "kernel-failed");
            let cause =
                if device.kind() == "cuda" { "ILLEGAL_ADDRESS" } else { "sidecar on opencl" };
            reply.naming(cause);
        });
        for name in ["kept", "saved"] {
            assert_eq!(
                y(&tenant, &with(&doubling, json!({"inputs": {"x": stored(name)}}))),
                ints(&[4, 8, 12])
            );
            assert_eq!(y(&tenant, &device.pin(&unary("Neg", stored(name)))), ints(&[-2, -4, -6]));
        }
        assert_eq!(tenant.usage("reserved_bytes"), 0);
    }
    assert_eq!(sidecars(&server, "main"), shared);
}

#[test]
fn a_hang_is_killed_at_the_deadline_or_on_cancellation() {
    let server = Server::start(Setup::default());
    let (tenant, neighbour) = (granted(&server), server.tenant());
    let all_ends = || {
        eventually("the sidecar ends", || sidecars(&server, "native").is_empty());
        eventually("nothing is reserved", || tenant.usage("reserved_bytes") == 0);
    };
    for device in native_devices() {
        let endless =
            |ms: u64| with(&job(device, ENDLESS, json!({})), json!({"limits": {"timeout_ms": ms}}));
        let posted = Posted::new(&server, &tenant, &endless(LONG_MS));
        posted.wait_until_running(&tenant);
        assert_unharmed(&neighbour, device);
        let billed_ns = tenant.usage("device_ns");
        drop(posted);
        all_ends();
        assert!(tenant.usage("device_ns") > billed_ns, "a killed kernel's time is not free");

        let request = tenant.request("POST", "/v1/jobs").header("prefer", "respond-async");
        let queued = request.json(&endless(LONG_MS)).expect(202);
        eventually("the job runs", || tenant.usage("reserved_bytes") > 0);
        tenant.delete(queued.header("location")).ok();
        all_ends();

        assert_doubles(&tenant, device);
        tenant.job(&endless(1500)).refused(422, "deadline-exceeded");
        all_ends();
    }
}

#[test]
fn a_kernel_that_writes_its_input_does_not_change_what_is_stored() {
    let tenant = granted(Server::shared());
    let original = ints(&[7; 2000]);
    tenant.put("/v1/tensors/input", &original).ok();
    for device in native_devices() {
        let scribbling = job(device, "((GLOBAL int *)x)[ID] = 0;", json!({}));
        tenant.run(&with(&scribbling, json!({"inputs": {"x": stored("input")}})));
        assert_eq!(tenant.get("/v1/tensors/input").json(), original);
        assert_eq!(y(&tenant, &device.pin(&unary("Abs", stored("input")))), original);
    }
}
