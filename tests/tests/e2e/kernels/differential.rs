//! The shaders of `tests/wgsl`, against what wgpu on lavapipe made of them.

use std::path::PathBuf;
use std::{env, fs};

use serde_json::Value;
use wavegate_tests::{Client, Device, Server, devices, root, skip};

/// Of the output `close`. lavapipe's own functions are not much better.
const TOLERANCE: f64 = 1e-3;

/// The exported cases whose names pass `filter`.
fn cases(filter: impl Fn(&str) -> bool) -> Vec<(String, Value)> {
    let Ok(entries) = fs::read_dir(root().join(".tools/wgsl-cases")) else {
        assert!(env::var_os("WAVEGATE_TEST_PYTHON").is_none(), "scripts/setup has made no cases");
        skip("the comparison with wgpu, whose cases scripts/setup exports");
        return Vec::new();
    };
    let name = |path: &PathBuf| path.file_stem().unwrap().to_string_lossy().into_owned();
    let paths = entries.map(|entry| entry.unwrap().path()).filter(|path| filter(&name(path)));
    let read = |path| (name(&path), serde_json::from_slice(&fs::read(path).unwrap()).unwrap());
    let cases: Vec<_> = paths.map(read).collect();
    assert!(!cases.is_empty());
    cases
}

#[track_caller]
fn check(tenant: &Client, device: &Device, (name, case): &(String, Value)) {
    let outputs = tenant.run(&device.pin(&case["job"]))["outputs"].take();
    for (output, expected) in case["expected"].as_object().unwrap() {
        assert_eq!(outputs[output]["shape"], expected["shape"]);
        let [ours, theirs] = [&outputs[output], expected].map(|y| y["data"].as_array().unwrap());
        let tolerance = if output == "close" { TOLERANCE } else { 0.0 };
        for (at, (ours, theirs)) in ours.iter().zip(theirs).enumerate() {
            let (found, wanted) = (ours.as_f64().unwrap_or(f64::NAN), theirs.as_f64().unwrap());
            assert!(
                (found - wanted).abs() <= tolerance * (1.0 + wanted.abs()),
                "{name} on {}: {output}[{at}] is {ours}, and in wgpu {theirs}",
                device.id,
            );
        }
    }
}

fn check_all(filter: fn(&str) -> bool) {
    let (tenant, cases) = (Server::shared().tenant(), cases(filter));
    for device in devices() {
        cases.iter().for_each(|case| check(&tenant, device, case));
    }
}

#[test]
fn the_language_means_what_it_does_in_wgpu() {
    check_all(|name| !name.starts_with("seed-") && name != "subgroups");
}

#[test]
fn random_shaders_mean_what_they_do_in_wgpu() {
    check_all(|name| name.starts_with("seed-"));
}

#[test]
fn subgroups_work_on_cuda_and_are_refused_elsewhere() {
    let tenant = Server::shared().tenant();
    for case in cases(|name| name == "subgroups") {
        for device in devices() {
            if device.kind() == "cuda" {
                check(&tenant, device, &case);
            } else {
                let reply = tenant.job(&device.pin(&case.1["job"]));
                reply.refused(422, "device-unavailable").naming("subgroups");
            }
        }
    }
}
