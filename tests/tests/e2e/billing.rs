//! Use that no job's result shows is billed too.

use std::thread;
use std::time::Duration;

use wavegate_tests::{Process, Server, Setup, devices, eventually};

use crate::descriptor::{ints, unary};
use crate::wire::Posted;

#[test]
fn a_wave_that_dies_with_its_sidecar_is_billed() {
    for device in devices() {
        let server = Server::start(Setup::default());
        let tenant = server.tenant();
        let _posted = Posted::endless(&server, &tenant, device);
        // A sidecar says each second how far its runs have got.
        thread::sleep(Duration::from_secs(3));
        assert_eq!(tenant.usage("device_ns"), 0);
        server.process().sidecars().into_iter().for_each(Process::kill);
        // The job's second run never ends.
        eventually("the first is billed", || tenant.usage("device_ns") > 0);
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
