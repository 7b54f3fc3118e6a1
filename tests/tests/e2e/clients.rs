//! Other people's clients and the Python client, against the real binary. Each of these runs one
//! file of `tests/clients`.

use std::env;
use std::process::Command;

use wavegate_tests::{Server, Setup, root, skip, wavegate};

fn pytest(file: &str) {
    let Some(python) = env::var_os("WAVEGATE_TEST_PYTHON") else {
        return skip(format!("{file}: WAVEGATE_TEST_PYTHON is not set, as scripts/test sets it"));
    };
    let (server, binary) = (Server::start(Setup::without_drivers()), wavegate());
    let mut command = Command::new(python);
    command.args(["-m", "pytest", "--quiet", "--tb=short", "-rs", "-p", "no:cacheprovider"]);
    for (name, value) in binary.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command.envs(Setup::without_drivers().env).env("WAVEGATE_BINARY", binary.get_program());
    command.env("WAVEGATE_URL", server.url()).env("WAVEGATE_ADMIN_TOKEN", server.admin().token());
    let output = command.arg(root().join("tests/clients").join(file)).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{text}");
    text.lines().filter_map(|line| line.strip_prefix("SKIPPED ")).for_each(skip);
}

#[test]
fn tritons_client_works_unmodified() {
    pytest("test_triton.py");
}

#[test]
fn safetensors_files_go_up_and_down() {
    pytest("test_safetensors.py");
}

#[test]
fn the_service_keeps_to_its_openapi_document() {
    pytest("test_openapi.py");
}

#[test]
fn the_wheel_installs_and_its_client_works() {
    pytest("test_python_client.py");
}
