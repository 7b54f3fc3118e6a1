//! Each device's compiler meets a tenant's kernel in a capped process of its own.

use std::thread;

use serde_json::json;
use wavegate_tests::{Process, Server, Setup, devices};

use super::{job, shader, vector};
use crate::descriptor::{with, y};

/// What `docs/kernels.md` promises.
const MEMORY_BYTES: u64 = 4 << 30;

fn descendants(process: Process) -> Vec<Process> {
    process
        .children()
        .into_iter()
        .flat_map(|child| [vec![child], descendants(child)].concat())
        .collect()
}

#[test]
fn a_compiler_that_is_killed_costs_only_its_job() {
    let server = Server::start(Setup::default());
    let tenant = server.tenant();
    let long = shader("", &"if y[item] < 9 { y[y[item] / x[0]] += item; }".repeat(1200));
    let copy = job(&shader("", "y[0] = x[0];"), &[7], 1, json!({}));
    for device in devices() {
        tenant.run(&device.pin(&with(&copy, json!({"keep": {"y": "kept"}}))));
        let reply = thread::scope(|scope| {
            let reply = scope.spawn(|| tenant.job(&device.pin(&job(&long, &[1], 64, json!({})))));
            let mut killed = Vec::new();
            while !reply.is_finished() {
                for process in descendants(server.process()) {
                    if process.data_limit() == Some(MEMORY_BYTES) && !killed.contains(&process) {
                        process.kill();
                        killed.push(process);
                    }
                }
                thread::sleep(std::time::Duration::from_millis(5));
            }
            reply.join().unwrap()
        });
        reply.refused(422, "invalid-kernel").naming("cannot compile a kernel within 30s");
        assert_eq!(tenant.get("/v1/tensors/kept").json(), vector(&[7]));
        assert_eq!(y(&tenant, &device.pin(&copy)), vector(&[7]));
    }
}
