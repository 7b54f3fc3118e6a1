//! Finds and runs a toolchain's programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};

/// A program in one of `folders`, or else on the `PATH`.
pub fn find(name: &str, folders: &[PathBuf]) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let all = folders.iter().cloned().chain(env::split_paths(&path));
    let found = all.map(|folder| folder.join(name)).find(|program| program.is_file())?;
    std::path::absolute(found).ok()
}

/// `advice` says how to get the program.
pub fn need(name: &str, folders: &[PathBuf], advice: &str) -> anyhow::Result<PathBuf> {
    find(name, folders).with_context(|| format!("{name} is not installed. {advice}"))
}

/// What a program answers to a question, if it can.
pub fn ask(program: &Path, arguments: &[&str], folder: &Path) -> Option<PathBuf> {
    let output = Command::new(program).args(arguments).current_dir(folder).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

/// Runs a step of a build in its project's folder, and gives its standard output. The user sees its
/// diagnostics as they come.
pub fn run(command: &mut Command, project: &Path) -> anyhow::Result<String> {
    let name = Path::new(command.get_program()).file_name().unwrap_or_default().to_owned();
    let output = command.current_dir(project).stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start {}", name.display()))?;
    ensure!(output.status.success(), "{} failed ({})", name.display(), output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
