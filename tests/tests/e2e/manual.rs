//! What the manual names exists: pages, headings, files, tests and error codes.

use std::fs;
use std::path::{Path, PathBuf};

use wavegate_tests::{root, skip, wavegate};

use crate::cli::result;

/// A packed copy of the tests has the manual, but not the sources that it names.
fn lacks_sources() -> bool {
    let is_packed = !root().join("Cargo.toml").exists();
    if is_packed {
        skip("the manual's references, since the sources are not here");
    }
    is_packed
}

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

fn pages() -> impl Iterator<Item = PathBuf> {
    let folders = ["", "bench", "docs", "docs/guests"].map(|it| fs::read_dir(root().join(it)));
    let files = folders.into_iter().flat_map(Result::unwrap).map(|entry| entry.unwrap().path());
    files.filter(|file| file.extension().is_some_and(|it| it == "md"))
}

fn quoted(prose: &str) -> impl Iterator<Item = &str> {
    prose.split('`').skip(1).step_by(2)
}

/// As GitHub makes it of a heading.
fn anchor(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    title.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
}

#[test]
fn every_link_leads_somewhere() {
    if lacks_sources() {
        return;
    }
    let mut count = 0;
    for page in pages() {
        let text: String = prose(&page).split('`').step_by(2).collect();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_wanted = |line: &str| line.starts_with('#') && anchor(line) == wanted;
            let is_there =
                target.exists() && (wanted.is_empty() || prose(&target).lines().any(is_wanted));
            assert!(is_there, "{page:?} links to {link}");
            count += 1;
        }
    }
    assert!(count > 100);
}

#[test]
fn the_code_map_names_what_is_there() {
    if lacks_sources() {
        return;
    }
    let text = prose(&root().join("docs/architecture.md"));
    let is_path = |it: &&str| it.starts_with("gateway/") || it.starts_with("sidecar/");
    let paths = Vec::from_iter(quoted(&text).filter(is_path));
    assert!(!paths.is_empty());
    paths.iter().for_each(|path| assert!(root().join(path).exists(), "{path}"));
}

#[test]
fn each_promise_names_a_test_that_exists() {
    if lacks_sources() {
        return;
    }
    let text = prose(&root().join("docs/security.md"));
    let names = Vec::from_iter(quoted(&text).filter_map(|it| it.rsplit_once("::")));
    assert!(!names.is_empty());
    for (module, name) in names {
        let place = root().join("tests/tests/e2e").join(module.replace("::", "/"));
        let source = fs::read_to_string(place.with_extension("rs")).unwrap_or_default();
        let is_module = place.join(name).with_extension("rs").exists();
        assert!(is_module || source.contains(&format!("fn {name}(")), "{module}::{name}");
    }
}

#[test]
fn every_error_code_is_explained() {
    let document = result(wavegate().args(["schema", "openapi"]));
    let text = prose(&root().join("docs/errors.md"));
    for code in document["components"]["schemas"]["Code"]["enum"].as_array().unwrap() {
        assert!(quoted(&text).any(|it| code == it), "{code}");
    }
}
