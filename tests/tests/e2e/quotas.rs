//! Each field of a quota, on both sides of it.

use std::fs;

use serde_json::json;
use wavegate_tests::{Server, Setup, devices, eventually, root};

use crate::descriptor::{assert_unharmed, endless, ints, ones, unary, with, y};
use crate::modules::upload;
use crate::wire::{LONG_MS, Posted};

#[test]
fn memory_bytes_bounds_what_a_wave_reserves() {
    let tenant = Server::shared().tenant_with(json!({"memory_bytes": 1 << 20}));
    for device in devices() {
        assert_eq!(y(&tenant, &device.pin(&ones(1 << 14)))["shape"], json!([1 << 14]));
        tenant.job(&device.pin(&ones((1 << 18) + 1))).refused(422, "memory-limit");
        assert_unharmed(&tenant, device);
    }
}

#[test]
fn waves_that_fit_the_quota_only_one_at_a_time_take_turns() {
    let tenant = Server::shared().tenant_with(json!({"memory_bytes": 1 << 20}));
    for device in devices() {
        let job = |extra: usize| device.pin(&ones(100_000 + extra));
        let posted: Vec<_> =
            (0..6).map(|extra| Posted::new(Server::shared(), &tenant, &job(extra % 2))).collect();
        assert_eq!(posted.into_iter().map(Posted::status).collect::<Vec<_>>(), [200; 6]);
    }
}

#[test]
fn stored_bytes_bounds_uploads_and_outputs_alike() {
    let tenant = Server::shared().tenant_with(json!({"stored_bytes": 10_000}));
    let six_kb = |value| ints(&[value; 1500]);
    tenant.put("/v1/tensors/first", &six_kb(1)).ok();
    tenant.put("/v1/tensors/first", &six_kb(2)).ok();
    assert!((6000..10_000).contains(&tenant.usage("stored_bytes")));

    let reply = tenant.put("/v1/tensors/second", &six_kb(3)).refused(429, "quota-exceeded");
    reply.header("retry-after").parse::<u32>().unwrap();
    let job = with(&unary("Neg", six_kb(4)), json!({"store": {"y": "second"}}));
    tenant.job(&job).refused(429, "quota-exceeded").naming("stored_bytes");
    tenant.get("/v1/tensors/second").refused(404, "not-found");

    tenant.delete("/v1/tensors/first").ok();
    assert_eq!(tenant.usage("stored_bytes"), 0);
    tenant.run(&job);
}

#[test]
fn a_modules_compiled_code_counts_as_stored() {
    // The image of its memory runs from the first of these bytes to the last.
    let memory = r#"(memory (export "memory") 1)"#;
    let sparse = r#"(memory (export "memory") 64) (data (i32.const 4000000) "x")"#;
    let text = fs::read_to_string(root().join("gateway/sandbox/tests/sandbox/wasi.wat")).unwrap();
    let component = wat::parse_str(text.replace(memory, sparse)).unwrap();
    let mut server = Server::start(Setup::without_drivers());
    let tenant = server.tenant_with(json!({"stored_bytes": 6_000_000}));
    assert_eq!(upload(&tenant, "a", &component).ok().json()["bytes"], component.len());
    upload(&tenant, "a", &component).ok();
    upload(&tenant, "b", &component).refused(429, "quota-exceeded");
    let counted = tenant.usage("stored_bytes");
    server.kill();
    server.restart();
    let tenant = server.client(Some(tenant.token()));
    assert!(counted > 4_000_000 && tenant.usage("stored_bytes") == counted);
    tenant.delete("/v1/modules/a").ok();
    assert_eq!(tenant.usage("stored_bytes"), 0);
}

#[test]
fn a_tenant_cannot_keep_tensors_without_bound() {
    let quota = json!({"memory_bytes": 1 << 20, "stored_bytes": 1 << 20});
    for device in devices() {
        let tenant = Server::shared().tenant_with(quota.clone());
        let keep = |index: usize| {
            let job =
                with(&device.pin(&ones(1 << 16)), json!({"keep": {"y": format!("k{index}")}}));
            tenant.job(&job).status
        };
        let refused = (0..10).find(|&index| keep(index) != 200).expect("2.5 MiB were kept");
        assert_eq!(keep(refused), 429);
        tenant.delete("/v1/tensors/k0").ok();
        eventually("there is room again", || keep(refused) == 200);
    }
}

#[test]
fn concurrent_jobs_turns_away_only_its_own_tenant() {
    let server = Server::start(Setup::without_drivers());
    let tenant = server.tenant_with(json!({"concurrent_jobs": 1}));
    let job = unary("Neg", ints(&[1]));
    (0..20).for_each(|_| _ = tenant.run(&job));

    let running = Posted::new(&server, &tenant, &endless(LONG_MS));
    running.wait_until_running(&tenant);
    let reply = tenant.job(&job).refused(429, "quota-exceeded").naming("concurrent_jobs");
    reply.header("retry-after").parse::<u32>().unwrap();
    server.tenant().run(&job);
}

#[test]
fn max_timeout_ms_bounds_every_job() {
    let tenant = Server::shared().tenant_with(json!({"max_timeout_ms": 200}));
    tenant.job(&endless(200)).refused(422, "deadline-exceeded");
    tenant.job(&with(&endless(200), json!({"limits": {}}))).refused(422, "deadline-exceeded");
    tenant.job(&endless(201)).refused(422, "limit-exceeded").at("/limits/timeout_ms");
}
