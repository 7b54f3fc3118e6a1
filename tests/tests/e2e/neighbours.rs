//! What one tenant heaps up does not stop another's jobs.

use serde_json::json;
use wavegate_tests::{devices, eventually};

use crate::descriptor::{assert_unharmed, endless, ones, stored, unary, with};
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
