//! How many sidecars tenants get, for how long, and with what memory.

use std::{fs, thread};

use serde_json::json;
use tempfile::tempdir;
use wavegate_tests::{Server, Setup, eventually};

use super::{
    ENDLESS, assert_doubles, context_bytes, granted, granted_with, job, job_of, kernel,
    native_devices, sidecars,
};
use crate::descriptor::{ints, node, with, y};
use crate::wire::Posted;

const MIB: usize = 1 << 20;
const TENANT_SIDECARS: usize = 4;

/// A job whose kernel has an output of so many bytes, of which one number comes back.
fn filling(device: &wavegate_tests::Device, bytes: usize) -> serde_json::Value {
    let attrs = json!({"outputs": [{"dtype": "i32", "shape": [bytes / 4]}]});
    let large = with(&kernel(device.kind(), "y[ID] = 5;", attrs), json!({"out": ["large"]}));
    device.pin(&job_of(json!([large, node("Gather", &["large", "x"], "y")]), ints(&[0])))
}

#[test]
fn more_tenants_than_places_take_turns() {
    let Some(device) = native_devices().next() else { return };
    let server = Server::start(Setup::default());
    let tenants = [(); TENANT_SIDECARS + 2].map(|()| granted(&server));
    thread::scope(|scope| {
        let jobs = tenants.each_ref().map(|tenant| scope.spawn(|| assert_doubles(tenant, device)));
        eventually("all have run", || {
            assert!(sidecars(&server, "native").len() <= TENANT_SIDECARS);
            jobs.iter().all(|job| job.is_finished())
        });
    });
    assert!(!sidecars(&server, "native").is_empty());
}

#[test]
fn the_context_and_the_wave_count_against_the_quota() {
    for device in native_devices() {
        let cramped = granted_with(Server::shared(), json!({"memory_bytes": 100 * MIB}));
        cramped.job(&filling(device, 4)).refused(422, "memory-limit").naming("context");
        let tenant = granted_with(Server::shared(), json!({"memory_bytes": 800 * MIB}));
        tenant.job(&filling(device, 700 * MIB)).refused(422, "memory-limit").naming("context");
        assert_eq!(y(&tenant, &filling(device, 100 * MIB)), ints(&[5]));
    }
}

#[test]
fn a_sidecar_holds_the_devices_memory_until_that_is_wanted() {
    let Some(device) = native_devices().next() else { return };
    let folder = tempdir().unwrap();
    let config = folder.path().join("wavegate.toml");
    // Room for two contexts and one of the waves, but not for both waves.
    fs::write(&config, format!("device_memory_bytes = {}", 2 * context_bytes(device) + 300 * MIB))
        .unwrap();
    let server = Server::start(Setup {
        args: vec![format!("--config={}", config.display())],
        ..Setup::default()
    });
    let (first, second, job) = (granted(&server), granted(&server), filling(device, 180 * MIB));
    assert_eq!(y(&first, &job), ints(&[5]));
    let idle = sidecars(&server, "native");
    // It would end by itself only after 30 s.
    assert_eq!(y(&second, &with(&job, json!({"limits": {"timeout_ms": 25_000}}))), ints(&[5]));
    assert!(!sidecars(&server, "native").contains(&idle[0]), "both had the memory at once");
}

#[test]
fn a_tenants_sidecar_does_not_outlive_the_gateway() {
    let Some(device) = native_devices().next() else { return };
    let mut server = Server::start(Setup::default());
    let tenant = granted(&server);
    let posted = Posted::new(&server, &tenant, &job(device, ENDLESS, json!({})));
    posted.wait_until_running(&tenant);
    let children = server.process().children();
    server.kill();
    eventually("no sidecar is left", || !children.iter().any(|child| child.is_running()));
}
