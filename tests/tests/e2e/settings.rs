//! What the operator sets: options, and the configuration file.

use std::fs;
use std::path::Path;

use serde_json::json;
use tempfile::{NamedTempFile, tempdir};
use wavegate_tests::{Server, Setup, devices, wavegate};

use crate::cli::assert_fails;
use crate::descriptor::{assert_unharmed, ints, ones, stored, unary, with, y};
use crate::npy;
use crate::wire::Posted;

pub fn configured(toml: &str) -> Server {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, toml).unwrap();
    let args = vec![format!("--config={}", file.path().display())];
    Server::start(Setup { args, ..Setup::default() })
}

#[test]
fn the_file_chooses_devices_and_a_default_quota() {
    let server = configured("devices = ['cpu']\n[quota]\nconcurrent_jobs = 3\nweight = 2");
    let tenant = server.tenant_with(json!({"weight": 5}));
    let quota = &tenant.get("/v1/usage").expect(200).json()["quota"];
    assert_eq!((&quota["concurrent_jobs"], &quota["weight"]), (&json!(3), &json!(5)));
    let job = with(&unary("Neg", ints(&[1])), json!({"device": "opencl"}));
    tenant.job(&job).refused(422, "device-unavailable").naming("configuration");
}

#[test]
fn waves_wait_for_a_devices_memory_unless_they_could_never_fit() {
    let server = configured("device_memory_bytes = 1_000_000");
    for device in devices() {
        let tenants: Vec<_> = (0..4).map(|_| server.tenant()).collect();
        let post = |tenant| Posted::new(&server, tenant, &device.pin(&ones(150_000)));
        let posted: Vec<_> = tenants.iter().map(post).collect();
        assert_eq!(posted.into_iter().map(Posted::status).collect::<Vec<_>>(), [200; 4]);
        tenants[0].job(&device.pin(&ones(250_001))).refused(422, "memory-limit");
        assert_unharmed(&tenants[0], device);
    }
}

#[test]
fn deleting_or_replacing_a_tensor_frees_the_devices_copy() {
    let server = configured("device_memory_bytes = 5_000_000");
    let tenant = server.tenant();
    for device in devices() {
        for value in 0..8 {
            let file = npy::file("|u1", "(2000000,)", &vec![value; 2_000_000]);
            tenant.request("PUT", "/v1/tensors/t").body("application/x-npy", file).ok();
            let greatest = y(&tenant, &device.pin(&unary("ReduceMax", stored("t"))));
            assert_eq!(greatest["data"], json!([value]));
            if value % 2 == 0 {
                tenant.delete("/v1/tensors/t").ok();
            }
        }
    }
}

#[test]
fn serve_says_why_it_cannot_start() {
    let (running, folder) = (Server::start(Setup::without_drivers()), tempdir().unwrap());
    // The port is taken in every case, so that a server which misses the fault still ends.
    let taken = running.url().trim_start_matches("http://");
    let serve = |data: &Path| {
        let mut command = wavegate();
        command.args(["serve", "--listen", taken, "--data"]).arg(data);
        command.envs(Setup::without_drivers().env);
        command
    };
    assert_fails(&mut serve(folder.path()), taken);
    assert_fails(&mut serve(&running.data()), "data folder");
    assert_fails(serve(folder.path()).env("WAVEGATE_ADMIN_TOKEN", ""), "token");
    let config = folder.path().join("wavegate.toml");
    fs::write(&config, "wrokers = 2").unwrap();
    assert_fails(serve(folder.path()).arg("--config").arg(&config), "wrokers");
}
