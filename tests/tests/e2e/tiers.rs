//! Ready-built kernels first, fused ones later, and the disk cache behind them.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::tempdir;
use wavegate_tests::{Device, Server, Setup, devices, eventually, skip};

use crate::descriptor::{explained, ints, node, with, y};
use crate::modules::{component, upload};
use crate::shares::{spin, spun};

fn providers() -> Vec<&'static Device> {
    let providers: Vec<_> = devices().iter().filter(|device| device.kind() != "cpu").collect();
    if providers.is_empty() {
        skip("a test of tiers, which needs CUDA or OpenCL");
    }
    providers
}

/// A job that adds `x` up, one node at a time, and its right answer.
fn chain(links: i32, elements: usize) -> (Value, Value) {
    let name = |link: i32| match link {
        0 => "x".to_owned(),
        _ if link == links => "y".to_owned(),
        _ => link.to_string(),
    };
    let add = |link| node("Add", &[&name(link), "x"], &name(link + 1));
    let wave = json!({"nodes": (0..links).map(add).collect::<Vec<_>>(), "outputs": ["y"]});
    let job = json!({"wave": wave, "inputs": {"x": ints(&vec![1; elements])}});
    (job, ints(&vec![links + 1; elements]))
}

pub fn cached_kernels(cache: &Path) -> Vec<PathBuf> {
    let folders = ["cuda", "opencl"].map(|kind| fs::read_dir(cache.join("devices").join(kind)));
    folders.into_iter().flatten().flatten().map(|entry| entry.unwrap().path()).collect()
}

/// Those of them that tenants wrote, whose names start with an owner's.
pub fn tenants_kernels(cache: &Path) -> Vec<PathBuf> {
    let is_owned = |path: &PathBuf| path.file_name().unwrap().to_string_lossy().contains('-');
    cached_kernels(cache).into_iter().filter(is_owned).collect()
}

pub fn server_with_cache(cache: &Path) -> Server {
    Server::start(Setup { args: vec![format!("--cache={}", cache.display())], ..Setup::default() })
}

#[test]
fn a_hot_chain_becomes_one_fused_kernel() {
    let tenant = Server::shared().tenant();
    let (job, expected) = chain(30, 1000);
    for device in providers() {
        eventually("the chain is fused", || {
            let (outputs, trace) = explained(&tenant, &device.pin(&job));
            assert_eq!(outputs["y"], expected);
            let fused = trace["candidates"].as_array().unwrap().contains(&json!("provider-fusion"));
            assert!(!fused || trace["kernels"].as_array().unwrap().len() == 1, "{trace}");
            fused
        });
    }
}

#[test]
fn ever_new_shapes_do_not_each_compile() {
    for device in providers() {
        let cache = tempdir().unwrap();
        let server = server_with_cache(cache.path());
        let (tenant, shapes) = (server.tenant(), 200);
        for elements in 1..=shapes {
            let (job, expected) = chain(3, elements);
            assert_eq!(y(&tenant, &device.pin(&job)), expected);
        }
        // The ready-built kernels are among these.
        let compiled = cached_kernels(cache.path()).len();
        assert!((1..shapes / 4).contains(&compiled), "{compiled} kernels were compiled");
    }
}

#[test]
fn a_damaged_cache_costs_only_time() {
    let (job, expected) = chain(2, 100);
    let job = with(&job, json!({"candidate": "provider-fusion"}));
    for device in providers() {
        let cache = tempdir().unwrap();
        let mut server = server_with_cache(cache.path());
        assert_eq!(y(&server.tenant(), &device.pin(&job)), expected);
        server.terminate();

        let kernels = cached_kernels(cache.path());
        assert!(!kernels.is_empty());
        for path in kernels {
            let bytes = fs::read(&path).unwrap();
            fs::write(path, &bytes[..bytes.len() / 2]).unwrap();
        }
        server.restart();
        assert_eq!(y(&server.tenant(), &device.pin(&job)), expected);
    }
}

#[test]
fn a_deleted_tenants_code_leaves_the_cache() {
    let (Some(component), cache) = (component(), tempdir().unwrap()) else { return };
    let server = server_with_cache(cache.path());
    let created = server.admin().post("/v1/admin/tenants", &json!({"name": "acme"})).json();
    let (acme, other) = (server.client(created["token"].as_str()), server.tenant());
    for tenant in [&acme, &other] {
        upload(tenant, "probe", &component).ok();
        providers().iter().for_each(|device| _ = tenant.run(&device.pin(&spin(2, 9))));
    }
    let components = || fs::read_dir(cache.path().join("components")).unwrap().count();
    assert_eq!((components(), tenants_kernels(cache.path()).len()), (2, providers().len()));
    server.admin().delete("/v1/admin/tenants/acme").expect(204);
    assert_eq!((components(), tenants_kernels(cache.path()).len()), (1, 0));
    providers().iter().for_each(|it| assert_eq!(y(&other, &it.pin(&spin(2, 9))), spun(2)));
}
