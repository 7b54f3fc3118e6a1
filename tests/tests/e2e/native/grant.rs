//! Who may run native kernels, and where.

use serde_json::json;
use wavegate_tests::{Server, Setup, wavegate};

use super::{DOUBLE, granted, job_of, kernel};
use crate::cli::printed;
use crate::descriptor::{ints, with};

#[test]
fn the_operator_gives_and_takes_the_grant_and_a_restart_keeps_it() {
    let mut server = Server::start(Setup::without_drivers());
    let operate = |server: &Server, line: &str| {
        let mut command = wavegate();
        command.arg("tenants").args(line.split(' '));
        printed(command.args(["--url", server.url(), "--token", server.admin().token()]))
    };
    let token = operate(&server, "create acme --native-kernels");
    let job = job_of(json!([kernel("opencl", DOUBLE, json!({}))]), ints(&[1]));
    let stored = with(&job, json!({"wave": "native"}));
    server.client(Some(token.trim())).put("/v1/waves/native", &job["wave"]).ok();
    operate(&server, "set acme --quota weight=2");
    server.terminate();
    server.restart();

    // With the grant, a job gets as far as looking for a device.
    let tenant = server.client(Some(token.trim()));
    assert_eq!(server.admin().get("/v1/admin/tenants/acme").json()["native_kernels"], true);
    tenant.job(&stored).refused(422, "device-unavailable").naming("cpu:0 does not run \"opencl\"");
    operate(&server, "set acme --native-kernels=false");
    for job in [&job, &stored] {
        tenant.job(job).refused(403, "forbidden").naming("native_kernels");
    }
    server.admin().put("/v1/waves/shared/native", &job["wave"]).ok();
    tenant.job(&with(&job, json!({"wave": "shared/native"}))).refused(403, "forbidden");
    tenant
        .request("PATCH", "/v1/admin/tenants/acme")
        .json(&json!({"native_kernels": true}))
        .expect(403);
}

#[test]
fn attributes_are_checked_before_any_device_is_asked() {
    let tenant = granted(Server::shared());
    for (language, attrs, code, place) in [
        ("cuda", json!({"workgroup_size": [64, 32]}), "invalid-attribute", "workgroup_size"),
        ("cuda", json!({"workgroup_size": [0]}), "invalid-attribute", "workgroup_size"),
        ("cuda", json!({"overrides": {"a": 1}}), "invalid-attribute", "overrides"),
        ("cuda", json!({"enqueue": {"capacity": 0}}), "invalid-attribute", "enqueue/capacity"),
        ("cuda", json!({"arguments": [1u64 << 32]}), "limit-exceeded", "arguments/0"),
        ("ptx", json!({"source": "a\0b"}), "invalid-kernel", "source"),
        ("opencl", json!({"workgroup_bytes": 64}), "invalid-attribute", "workgroup_bytes"),
        ("spirv", json!({"source": "AAAAAA=="}), "invalid-kernel", "source"),
        ("wgsl", json!({"arguments": ["n"]}), "invalid-attribute", "arguments"),
    ] {
        let job = job_of(json!([kernel(language, DOUBLE, attrs)]), ints(&[1]));
        tenant.job(&job).refused(422, code).at(&format!("/wave/nodes/0/attrs/{place}"));
    }
}
