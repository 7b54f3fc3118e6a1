//! What one tenant heaps up does not stop another's jobs.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use wavegate_tests::{devices, eventually};

use crate::descriptor::{assert_unharmed, binary, endless, ints, ones, stored, unary, with, y};
use crate::settings::configured;
use crate::wire::{LONG_MS, Posted};

#[test]
fn more_waiting_jobs_than_a_worker_has_sandboxes() {
    let server = configured("workers = 1");
    let (hoarder, device) = (server.tenant(), &devices()[0]);
    let job = device.pin(&endless(LONG_MS));
    let waiting: Vec<_> = (0..300).map(|_| Posted::new(&server, &hoarder, &job)).collect();
    eventually("all have arrived", || hoarder.usage("running_jobs") == 300);
    assert_unharmed(&server.tenant(), device);
    drop(waiting);
    eventually("abandoned jobs are counted", || hoarder.usage("failed_jobs") == 300);
}

#[test]
fn a_wave_that_cannot_fit_beside_its_own_inputs_is_refused() {
    let server = configured("device_memory_bytes = 10_000_000");
    for device in devices() {
        let tenant = server.tenant();
        tenant.run(&device.pin(&with(&ones(1_500_000), json!({"keep": {"y": "x"}}))));
        let job = with(&unary("Neg", stored("x")), json!({"keep": {"y": "y"}}));
        tenant.job(&device.pin(&job)).refused(422, "memory-limit").naming("the device has");
    }
}

#[test]
fn a_wave_that_cannot_fit_beside_a_tensors_room_to_grow_is_refused() {
    let server = configured("device_memory_bytes = 10_000_000");
    let tenant = server.tenant();
    tenant.run(&with(&ones(1_150_000), json!({"store": {"y": "x"}})));
    tenant.post("/v1/tensors/x/rows", &json!([1])).expect(200);
    let job = with(&unary("Neg", stored("x")), json!({"keep": {"y": "y"}, "device": "cpu"}));
    tenant.job(&job).refused(422, "memory-limit").naming("to grow");
}

/// Reading a large descriptor takes a thread, and waits for another. Tokio's pool has 512.
#[test]
fn blocked_threads_do_not_deadlock_a_worker() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let server = configured("workers = 1\ndevices = ['cpu']");
    let headers = "content-type: application/x-npy\r\ncontent-length: 1000\r\n";
    let tenants = [(); 66].map(|()| server.tenant());
    let stall = |tenant| Posted::request(&server, tenant, "PUT /v1/tensors/t", headers);
    let _stalled = Vec::from_iter(tenants.iter().cycle().take(8 * tenants.len()).map(stall));
    eventually("each has a thread", || server.process().threads() > 8 * tenants.len());
    let large = binary("Add", ints(&[1; 20_000]), ints(&[2]));
    assert_eq!(y(&server.tenant(), &large), ints(&[3; 20_000]));
}
