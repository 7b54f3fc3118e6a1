//! The command line.

use std::fs;
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};
use wavegate_tests::{Server, Setup, devices, wavegate};

use crate::descriptor::{binary, declared, ints, stored, unary, with};
use crate::npy;

/// A folder that holds `job.json`, and the command that runs it from elsewhere.
fn run(job: &Value) -> (TempDir, Command) {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("job.json"), job.to_string()).unwrap();
    let mut command = wavegate();
    command.arg("run").arg(folder.path().join("job.json")).envs(Setup::without_drivers().env);
    (folder, command)
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn printed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {status}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

#[track_caller]
pub fn result(command: &mut Command) -> Value {
    serde_json::from_str(&printed(command)).unwrap()
}

#[track_caller]
pub fn assert_fails(command: &mut Command, cause: &str) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let said = String::from_utf8([stdout, stderr].concat()).unwrap();
    assert!(matches!(status.code(), Some(1 | 2)) && said.contains(cause), "{status}: {said}");
}

#[test]
fn run_needs_no_driver_and_leaves_nothing_behind() {
    let (_folder, mut command) = run(&unary("Neg", ints(&[1, 2])));
    let scratch = tempdir().unwrap();
    command.current_dir(&scratch).env("TMPDIR", scratch.path());
    assert_eq!(result(&mut command)["outputs"]["y"], ints(&[-1, -2]));
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}

#[test]
fn an_error_cannot_steer_the_terminal() {
    let (_folder, mut command) = run(&json!({"\u{1b}[2J": 1}));
    assert_fails(&mut command, "at /\u{fffd}[2J");
}

#[test]
fn run_reaches_each_device() {
    for device in devices() {
        let job = with(&device.pin(&unary("Neg", ints(&[1]))), json!({"explain": true}));
        let (folder, _) = run(&job);
        let result = result(wavegate().args(["run", "job.json"]).current_dir(&folder));
        assert_eq!(result["outputs"]["y"], ints(&[-1]));
        assert_eq!(result["trace"]["waves"][0]["device"], device.id);
    }
}

#[test]
fn run_reads_files_beside_the_job() {
    let mut job = binary("Add", json!({"file": "a.npy"}), json!(null));
    job["inputs"].as_object_mut().unwrap().remove("b");
    job["wave"]["constants"] = json!({"b": {"file": "a.npy"}});
    let (folder, mut command) = run(&job);
    assert_fails(&mut command, "a.npy");

    let a = npy::file("<i4", "(2,)", &[1, 0, 0, 0, 2, 0, 0, 0]);
    fs::write(folder.path().join("a.npy"), a).unwrap();
    assert_eq!(result(&mut command)["outputs"]["y"], ints(&[2, 4]));

    let (server, tenant) = (Server::shared(), Server::shared().tenant());
    command.args(["--url", server.url(), "--token", tenant.token()]);
    assert_eq!(result(&mut command)["outputs"]["y"], ints(&[2, 4]));
}

#[test]
fn run_sends_a_job_to_a_service() {
    let (server, tenant) = (Server::shared(), Server::shared().tenant());
    tenant.put("/v1/tensors/x", &ints(&[7])).ok();
    tenant.put("/v1/waves/negate", &declared("Neg")).ok();
    let (_folder, mut command) = run(&json!({"wave": "negate", "inputs": {"x": stored("x")}}));
    command.env("WAVEGATE_URL", server.url());
    assert_fails(&mut command, "token");
    assert_fails(command.env("WAVEGATE_TOKEN", "wrong"), "unauthorized");
    command.env("WAVEGATE_TOKEN", tenant.token());
    assert_eq!(result(&mut command)["outputs"]["y"], ints(&[-7]));
}

#[test]
fn run_fails_with_the_cause() {
    let (folder, mut command) = run(&unary("Negate", ints(&[1])));
    assert_fails(&mut command, "/wave/nodes/0/op");

    let job = folder.path().join("job.json");
    let sound = unary("Neg", ints(&[1]));
    fs::write(&job, sound.to_string().replace(r#""op":"#, r#""op":"Abs","op":"#)).unwrap();
    assert_fails(&mut command, "duplicate-field");
    fs::write(&job, with(&sound, json!({"device": "cuda"})).to_string()).unwrap();
    assert_fails(&mut command, "device-unavailable");
    fs::write(&job, "{").unwrap();
    assert_fails(&mut command, "not JSON");
    fs::remove_file(&job).unwrap();
    assert_fails(&mut command, "job.json");
}

#[test]
fn devices_lists_what_the_server_does() {
    let listing = printed(wavegate().arg("devices"));
    for device in devices() {
        assert!(listing.contains(&device.id), "{listing}");
        assert!(device.candidates.iter().all(|name| listing.contains(name)), "{listing}");
    }
}

#[test]
fn devices_says_why_a_provider_is_unavailable() {
    let listing = printed(wavegate().arg("devices").envs(Setup::without_drivers().env));
    assert!(listing.contains("cpu"), "{listing}");
    for provider in ["cuda", "opencl"] {
        let line = listing.lines().find(|line| line.starts_with(provider));
        assert!(line.is_some_and(|line| line.contains("unavailable: ")), "{listing}");
    }
}

#[test]
fn run_reads_a_job_as_windows_saves_it() {
    let job = unary("Neg", ints(&[1]));
    let text = format!("\u{feff}{job:#}").replace('\n', "\r\n");
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let (folder, mut command) = run(&job);
    for bytes in [text.as_bytes(), &utf16] {
        fs::write(folder.path().join("job.json"), bytes).unwrap();
        assert_eq!(result(&mut command)["outputs"]["y"], ints(&[-1]));
    }
}
