//! `wavegate new` and `wavegate build`.

mod bindings;
mod files;
mod tool;
mod toolchains;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde_json::json;

use crate::output::Output;
use crate::progress;

const COMPONENT: &str = "guest.wasm";
const WIT_FILE: &str = ".wavegate/wit/host.wit";

#[derive(Clone, Copy, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Language {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(alias = "javascript")]
    Js,
    C,
}

/// The file that makes a folder a project of each language.
const MARKS: [(&str, Language); 5] = [
    ("Cargo.toml", Language::Rust),
    ("guest.py", Language::Python),
    ("guest.js", Language::Js),
    ("guest.ts", Language::Js),
    ("guest.c", Language::C),
];

#[derive(clap::Args)]
pub struct New {
    language: Language,
    /// The project's folder, which must be new or empty.
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

#[derive(clap::Args)]
pub struct Build {
    /// The project's folder.
    #[arg(value_name = "DIR", default_value = ".")]
    folder: PathBuf,
    /// Only write the SDK into DIR/.wavegate, for editors and linters.
    #[arg(long)]
    sdk_only: bool,
}

pub fn new(New { language, folder }: New, output: Output) -> anyhow::Result<()> {
    let is_used = fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_some());
    let shown = folder.display();
    ensure!(!folder.is_file(), "{shown} is a file, not a folder");
    ensure!(!is_used, "{shown} is not empty");
    language.template().iter().try_for_each(|(path, text)| write(&folder.join(path), text))?;
    write_sdk(language, &folder)?;
    let job = folder.join("job.json");
    eprintln!("wrote {shown}. Next:\n  wavegate build {shown}\n  wavegate run {}", job.display());
    Ok(output.print(&json!({"job": job.to_string_lossy()}), |_| String::new())?)
}

pub fn build(Build { folder, sdk_only }: Build, output: Output) -> anyhow::Result<()> {
    let Some(language) = Language::of(&folder) else {
        let (folder, marks) = (folder.display(), MARKS.map(|(mark, _)| mark).join(", "));
        bail!(
            "{folder} is not a guest's project: it has none of {marks}. `wavegate new` makes one"
        );
    };
    write_sdk(language, &folder)?;
    if sdk_only {
        return Ok(());
    }
    let component = folder.join(COMPONENT);
    // A failed build must not leave an older component to be run by mistake.
    _ = fs::remove_file(&component);
    toolchains::build(language, &fs::canonicalize(&folder)?)?;
    let bytes = fs::metadata(&component)?.len();
    eprintln!("built {} ({})", component.display(), progress::Bytes(bytes));
    let built = json!({"component": component.to_string_lossy(), "bytes": bytes});
    Ok(output.print(&built, |_| String::new())?)
}

/// Refuses a project's component that is not there yet, with the step that was left out.
pub fn check_built(component: &Path) -> anyhow::Result<()> {
    let project = component.parent().unwrap_or(component);
    let is_unbuilt =
        component.ends_with(COMPONENT) && !component.exists() && Language::of(project).is_some();
    let (component, project) = (component.display(), project.display());
    ensure!(!is_unbuilt, "{component} has not been built: run `wavegate build {project}`");
    Ok(())
}

impl Language {
    fn of(project: &Path) -> Option<Self> {
        MARKS.iter().find(|(mark, _)| project.join(mark).is_file()).map(|&(_, language)| language)
    }

    /// Within a project.
    fn sdk_folder(self) -> String {
        format!(".wavegate/sdk/{self}")
    }
}

fn write_sdk(language: Language, project: &Path) -> anyhow::Result<()> {
    write(&project.join(WIT_FILE), files::WIT)?;
    let folder = project.join(language.sdk_folder());
    language.sdk().iter().try_for_each(|(path, text)| write(&folder.join(path), text))
}

/// Leaves a file that is right as it is, since a new time would have it compiled again.
fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    if fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    let written =
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text));
    written.with_context(|| format!("cannot write {}", path.display()))
}
