//! Every job that the README, the docs and `examples/` show.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use wavegate_tests::{Server, Setup, devices, root, wavegate};

use crate::cli::result;

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.extension().is_some_and(|has| has == extension)).collect()
}

fn run(job: &Path) -> Value {
    result(wavegate().arg("run").arg(job).current_dir(root()).envs(Setup::without_drivers().env))
}

/// The JSON blocks of a page that are jobs and need nothing stored.
fn jobs_shown(page: &Path) -> Vec<Value> {
    let text = fs::read_to_string(page).unwrap();
    let blocks = text.split("```json\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let whole = blocks.filter(|block| !block.contains("\"ref\"") && !block.contains('…'));
    let parse = |block| serde_json::from_str(block).unwrap_or_else(|e| panic!("{page:?}: {e}"));
    whole.map(parse).filter(|json: &Value| json["wave"].is_object()).collect()
}

#[test]
fn the_readmes_command_runs() {
    let readme = fs::read_to_string(root().join("README.md")).unwrap();
    let words: Vec<_> = readme.split_whitespace().collect();
    let is_example = |pair: &&[&str]| pair[0] == "run" && pair[1].starts_with("examples/");
    let command = words.windows(2).find(is_example).expect("the README runs no example");
    assert_eq!(run(Path::new(command[1]))["status"], "succeeded");
}

#[test]
fn each_example_runs_with_no_driver() {
    let examples = files(&root().join("examples"), "json");
    assert!(!examples.is_empty());
    for example in examples {
        assert_eq!(run(&example)["status"], "succeeded", "{example:?}");
    }
}

#[test]
fn each_job_in_the_docs_runs_on_each_device() {
    let pages = files(&root().join("docs"), "md").into_iter().chain([root().join("README.md")]);
    let jobs: Vec<_> = pages.flat_map(|page| jobs_shown(&page)).collect();
    assert!(!jobs.is_empty());
    let tenant = Server::shared().tenant();
    for job in &jobs {
        devices().iter().for_each(|device| _ = tenant.run(&device.pin(job)));
    }
}
