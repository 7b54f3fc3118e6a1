//! Jobs that need a device which only some nodes have.

use std::fs;

use serde_json::json;
use tempfile::tempdir;
use wavegate_tests::{Device, Nats, Node, Server, Setup, devices, eventually, skip, wavegate};

use super::{acme, await_roster, metric, small};
use crate::cli::printed;
use crate::descriptor::{declared, endless, ints, unary, with, y};
use crate::events::{events, follow};
use crate::native;
use crate::queue::{await_status, submit};
use crate::tls::certify;
use crate::wire::{LONG_MS, Posted};

fn scarce() -> Option<&'static Device> {
    let found = devices().iter().find(|device| device.kind() != "cpu");
    found.or_else(|| {
        skip("forwarding, since there is only a CPU");
        None
    })
}

fn equipped() -> Setup {
    Setup { env: Vec::new(), ..small() }
}

fn waves_on(node: &Node, device: &Device) -> f64 {
    metric(node, &format!("wavegate_waves_total{{device=\"{}\"}}", device.id))
}

#[test]
fn a_queued_job_that_moves_into_a_cluster_waits_for_its_device() {
    let Some(device) = scarce() else { return };
    let mut single = Server::start(equipped());
    let (tenant, job) =
        (single.tenant_with(json!({"concurrent_jobs": 0})), unary("Neg", ints(&[4])));
    let [pinned, free] = [device.pin(&job), job].map(|job| submit(&tenant, &job));
    let name = single.admin().get("/v1/admin/tenants").json()["tenants"][0]["name"].take();
    single.terminate();

    let nats = Nats::start(1);
    printed(wavegate().args(["migrate", "--cluster", &nats.urls(), "--data"]).arg(single.data()));
    let front = nats.node(small());
    let path = format!("/v1/admin/tenants/{}", name.as_str().unwrap());
    front.admin().request("PATCH", &path).json(&json!({"quota": {"concurrent_jobs": 1}})).ok();
    let tenant = front.as_(&tenant);
    await_status(&tenant, &free, "succeeded");
    assert_eq!(tenant.get(&pinned).json()["status"], "queued");
    let _back = nats.node(equipped());
    assert_eq!(await_status(&tenant, &pinned, "succeeded")["outputs"]["y"], ints(&[-4]));
}

#[test]
fn a_node_without_the_device_answers_every_kind_of_job() {
    let Some(device) = scarce() else { return };
    let nats = Nats::start(3);
    let front = nats.node(small());
    let (tenant, job) = (acme(&front), device.pin(&unary("Neg", ints(&[4]))));
    tenant.job(&job).refused(422, "device-unavailable");
    let mut back = nats.node(equipped());
    await_roster(&front, 2);
    let listed = tenant.get("/v1/devices").json();
    assert!(listed["devices"].as_array().unwrap().iter().any(|it| it["id"] == *device.id));

    assert_eq!(y(&tenant, &job), ints(&[-4]));
    assert_eq!(events(follow(&tenant, &job)).pop().unwrap().1["outputs"]["y"], ints(&[-4]));
    let npy = tenant.request("POST", "/v1/jobs").header("accept", "application/x-npy").json(&job);
    assert!(npy.expect(200).body.ends_with(&(-4i32).to_le_bytes()));
    tenant.put("/v1/waves/neg", &declared("Neg")).ok();
    let x = json!({"name": "x", "datatype": "INT32", "shape": [1], "data": [3]});
    let request = json!({"inputs": [x], "parameters": {"device": device.kind()}});
    let reply = tenant.post("/v2/models/neg/infer", &request).expect(200).json();
    assert_eq!(reply["outputs"][0]["data"], json!([-3]));
    assert_eq!(
        await_status(&tenant, &submit(&tenant, &job), "succeeded")["outputs"]["y"],
        ints(&[-4])
    );
    tenant.run(&with(&job, json!({"store": {"y": "y"}})));
    assert_eq!(tenant.get("/v1/tensors/y").json(), ints(&[-4]));
    assert_eq!(waves_on(&back, device), 6.0);

    tenant.job(&device.pin(&unary("Nag", ints(&[1])))).refused(422, "unknown-operator");
    tenant.job(&with(&job, json!({"device": "cuda:99"}))).refused(422, "device-unavailable");
    let forged = front.client(None);
    let forged = forged.request("POST", "/v1/jobs").header("wavegate-pass", &"0".repeat(128));
    forged.json(&job).refused(401, "unauthorized");

    let abandoned = Posted::new(&front, &tenant, &device.pin(&endless(LONG_MS)));
    eventually("it runs", || metric(&back, "wavegate_waves_in_flight") > 0.0);
    drop(abandoned);
    eventually("it is cancelled", || metric(&back, "wavegate_waves_in_flight") == 0.0);

    // While the device is away, a caller is asked to come back, and an async job waits.
    back.kill();
    tenant.job(&job).refused(503, "device-failed");
    let waiting = submit(&tenant, &job);
    assert_eq!(
        metric(&front, &format!("wavegate_waiting_jobs{{device=\"{}\"", device.kind())),
        1.0
    );
    back.restart();
    await_status(&tenant, &waiting, "succeeded");
    assert_eq!(y(&tenant, &job), ints(&[-4]));
}

#[test]
fn a_native_kernel_finds_its_device_with_no_pin() {
    let Some(device) = scarce() else { return };
    let nats = Nats::start(3);
    let (front, _back) = (nats.node(small()), nats.node(equipped()));
    await_roster(&front, 2);
    let job = with(&native::job(device, native::DOUBLE, json!({})), json!({"device": "auto"}));
    front.tenant().job(&job).refused(403, "forbidden");
    let tenant = native::granted(&front);
    assert_eq!(y(&tenant, &job), ints(&[2, 4, 6]));
    for path in [(); 3].map(|()| submit(&tenant, &job)) {
        assert_eq!(await_status(&tenant, &path, "succeeded")["outputs"]["y"], ints(&[2, 4, 6]));
    }
}

#[test]
fn a_job_that_came_by_tls_goes_on_only_by_tls() {
    let Some(device) = scarce() else { return };
    let (nats, folder) = (Nats::start(3), tempdir().unwrap());
    let file = |name: &str| folder.path().join(name);
    if !["front", "back"].iter().all(|name| certify(folder.path(), name)) {
        return skip("there is no openssl");
    }
    let secure = |name: &str, mut setup: Setup| {
        let config = file(&format!("{name}.toml"));
        fs::write(&config, format!("[tls]\ncertificate = '{name}.crt'\nkey = '{name}.key'"))
            .unwrap();
        setup.args.push(format!("--config={}", config.display()));
        nats.node(setup)
    };
    let (plain, front) = (nats.node(equipped()), secure("front", small()));
    let tenant = acme(&plain);
    fs::write(file("job.json"), device.pin(&unary("Neg", ints(&[4]))).to_string()).unwrap();
    let mut run = wavegate();
    run.arg("run").arg(file("job.json")).args(["--url", front.url(), "--token", tenant.token()]);
    run.env("WAVEGATE_CA", file("front.crt")).env("NO_PROXY", "127.0.0.1");
    eventually("the plain node is passed over", || {
        assert!(!run.output().unwrap().status.success());
        front.log().contains("it has no TLS")
    });

    let _back = secure("back", equipped());
    eventually("the job goes on", || run.output().unwrap().status.success());
    assert!(printed(&mut run).contains("-4"));
    assert_eq!(waves_on(&plain, device), 0.0);
}
