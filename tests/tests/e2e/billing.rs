//! Use that no job's result shows is billed too.

use std::thread;
use std::time::{Duration, Instant};

use wavegate_tests::{Device, Process, Server, Setup, devices, eventually};

use crate::descriptor::{ints, unary};
use crate::wire::Posted;

/// Whether a wave is billed, once its sidecar has been killed after so long.
fn is_billed_after(device: &Device, time: Duration) -> bool {
    let server = Server::start(Setup::default());
    let tenant = server.tenant();
    let _posted = Posted::endless(&server, &tenant, device);
    thread::sleep(time);
    assert_eq!(tenant.usage("device_ns"), 0);
    server.process().sidecars().into_iter().for_each(Process::kill);
    // The job's second run never ends.
    let (killed, is_billed) = (Instant::now(), || tenant.usage("device_ns") > 0);
    eventually("the loss is noticed", || is_billed() || killed.elapsed() > time);
    is_billed()
}

#[test]
fn a_wave_that_dies_with_its_sidecar_is_billed() {
    for device in devices() {
        // A sidecar says each second how far its runs have got, but may be slow to begin one.
        let mut time = Duration::from_secs(1);
        eventually("it is billed", || {
            time *= 2;
            is_billed_after(device, time)
        });
    }
}

#[test]
fn compiling_that_no_job_waits_for_is_billed() {
    let server = Server::start(Setup::default());
    for device in devices() {
        let (tenant, job) = (server.tenant(), device.pin(&unary("Neg", ints(&[1; 77]))));
        tenant.run(&job);
        let first_ns = tenant.usage("compile_ns");
        eventually("a better route is built", || {
            tenant.run(&job);
            tenant.usage("compile_ns") > first_ns
        });
    }
}
