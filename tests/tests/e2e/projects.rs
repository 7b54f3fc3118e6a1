//! Guests' projects, which the binary builds with the toolchains under `.tools/`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use wavegate_tests::{Client, Server, isolated, root, skip, wavegate};

use crate::cli::printed;
use crate::modules::upload;

/// A program, started with the toolchains at hand. `None` if the language's is not installed.
pub fn with_tools(language: &str, program: impl AsRef<Path>) -> Option<Command> {
    let mark = match language {
        "rust" => ".tools/guest-target",
        "js" => ".tools/node/installed.json",
        "python" => ".tools/python/bin/componentize-py",
        _ => "/usr/lib/wasm32-wasi",
    };
    let wrapper = root().join("scripts/with-guest-tools");
    if !root().join(mark).exists() || !wrapper.exists() {
        skip(format_args!("a guest in {language}: scripts/test installs its toolchain"));
        return None;
    }
    let mut command = isolated(wrapper);
    command.arg(program.as_ref());
    Some(command)
}

/// An empty folder. It is the same each time, so that cargo's outputs do not pile up.
pub fn workplace(name: &str) -> PathBuf {
    let folder = root().join(".tools/guest-projects").join(name);
    _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// Builds a copy of one of the repository's projects, and publishes it as `shared/PATH`.
pub fn publish(language: &str, path: &str) -> Option<PathBuf> {
    let mut build = with_tools(language, wavegate().get_program())?;
    let folder = workplace(path);
    printed(Command::new("cp").arg("-R").arg(root().join(path).join(".")).arg(&folder));
    printed(build.arg("build").arg(&folder));
    let component = fs::read(folder.join("guest.wasm")).unwrap();
    upload(&Server::shared().admin(), &format!("shared/{path}"), &component).ok();
    Some(folder)
}

/// An example's own job, on its published module, and a tenant to run it.
pub fn example(language: &str, name: &str) -> Option<(Client, serde_json::Value)> {
    let path = format!("examples/guests/{name}");
    let job = fs::read(publish(language, &path)?.join("job.json")).unwrap();
    let mut job: serde_json::Value = serde_json::from_slice(&job).unwrap();
    assert_eq!(job["module"], "./guest.wasm");
    job["module"] = format!("shared/{path}").into();
    Some((Server::shared().tenant(), job))
}
