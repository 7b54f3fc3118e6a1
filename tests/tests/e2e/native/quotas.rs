//! A tenant's quotas span its own sidecar and the shared one.

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use wavegate_tests::{Server, Setup, eventually};

use super::{DOUBLE, ENDLESS, assert_doubles, context_bytes, granted_with, job, native_devices};
use crate::descriptor::{ints, ones, unary, with};
use crate::shares::{size_for, spin, under_load};
use crate::wire::Posted;

fn within(job: &Value, ms: u64) -> Value {
    with(job, json!({"limits": {"timeout_ms": ms}}))
}

#[test]
fn time_that_is_used_in_one_sidecar_is_owed_in_the_other() {
    let server = Server::shared();
    for device in native_devices() {
        let (native, plain) =
            (job(device, DOUBLE, json!({})), device.pin(&unary("Neg", ints(&[1]))));
        let tenant = granted_with(server, json!({"device_ms_per_minute": 1000}));
        tenant.run(&plain);
        let posted = Posted::new(server, &tenant, &job(device, ENDLESS, json!({})));
        posted.wait_until_running(&tenant);
        thread::sleep(Duration::from_millis(1500));
        drop(posted);
        eventually("it has stopped", || tenant.usage("reserved_bytes") == 0);
        let used_ns = tenant.usage("device_ns");
        tenant.job(&within(&native, 3000)).refused(422, "deadline-exceeded");
        tenant.job(&within(&plain, 500)).refused(422, "deadline-exceeded");
        assert_eq!(tenant.usage("device_ns"), used_ns);

        let quota = json!({"device_ms_per_minute": 1000});
        assert_doubles(&granted_with(server, quota), device);
    }
}

#[test]
fn a_native_wave_and_the_tenants_others_share_its_memory() {
    let server = Server::shared();
    for device in native_devices() {
        let tenant =
            granted_with(server, json!({"memory_bytes": context_bytes(device) + (4 << 20)}));
        let large = device.pin(&with(&ones(2 << 20), json!({"keep": {"y": "large"}})));
        tenant.run(&large);
        let posted = Posted::new(server, &tenant, &job(device, ENDLESS, json!({})));
        posted.wait_until_running(&tenant);
        tenant.job(&within(&large, 1000)).refused(422, "deadline-exceeded");
        drop(posted);
        tenant.run(&large);
    }
}

#[test]
fn a_kept_output_counts_as_the_gateways_memory() {
    for device in native_devices() {
        let tenant = granted_with(Server::shared(), json!({"host_memory_bytes": 30}));
        let keep = |name: &str| with(&job(device, DOUBLE, json!({})), json!({"keep": {"y": name}}));
        tenant.run(&keep("a"));
        tenant.run(&keep("b"));
        tenant.job(&keep("c")).refused(429, "quota-exceeded").naming("host_memory_bytes");
        tenant.delete("/v1/tensors/a").ok();
        eventually("one is left", || tenant.usage("host_memory_bytes") == 12);
    }
}

#[test]
fn weights_hold_between_a_tenants_own_sidecar_and_the_shared_one() {
    let server = Server::start(Setup::default());
    for device in native_devices() {
        let native = |turns: u32| {
            let body = "unsigned h = ID; for (int i = 0; i < x[0]; i++) h = h * h + i; y[ID] = h;";
            with(&job(device, body, json!({})), json!({"inputs": {"x": ints(&[turns as i32])}}))
        };
        let native =
            native(size_for(&granted_with(&server, json!({})), Duration::from_millis(60), native));
        let grid = |groups| device.pin(&spin(groups, 200));
        let shared = grid(size_for(&server.tenant(), Duration::from_millis(8), grid));
        for weights in [[1, 8], [8, 1]] {
            let tenants = weights.map(|weight| granted_with(&server, json!({"weight": weight})));
            let used = || tenants.each_ref().map(|tenant| tenant.usage("device_ns"));
            let gained = under_load(&[(&tenants[0], &native), (&tenants[1], &shared)], 6, || {
                eventually("both have run", || used().iter().all(|&ns| ns > 0));
                let before = used();
                let gained = || [0, 1].map(|at| used()[at] - before[at]);
                eventually("they have had two seconds", || {
                    gained().iter().sum::<u64>() > 2_000_000_000 && !gained().contains(&0)
                });
                gained()
            });
            // Either has the device to itself between the other's waves, so the bound is wide.
            let [light, heavy] = if weights[0] == 1 { gained } else { [gained[1], gained[0]] };
            assert!(heavy > 3 * light, "{}: {weights:?} had {gained:?}", device.id);
        }
    }
}
