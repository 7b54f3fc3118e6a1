//! The web console. `tests/console` works it in Chromium.

use std::env;
use std::process::Command;

use wavegate_tests::{Server, Setup, root, skip};

use crate::modules::component;

#[test]
fn its_files_need_no_token_and_may_load_nothing_else() {
    let server = Server::shared();
    let stranger = server.client(None);
    for (path, media_type) in [("/", "text/html"), ("/console/main.js", "text/javascript")] {
        let reply = stranger.get(path).expect(200);
        assert_eq!(reply.header("content-type"), media_type);
        let policy = reply.header("content-security-policy");
        assert!(policy.starts_with("default-src 'none';") && !policy.contains("unsafe"));
        assert!(policy.contains("require-trusted-types-for 'script'"), "{policy}");
    }
    stranger.get("/console/..%2FCargo.toml").expect(404);
    assert!(server.log().contains(&format!("the console is at {}/", server.url())));
}

#[test]
fn it_works_in_chromium() {
    let path = env::var_os("PATH").unwrap_or_default();
    let chromium = env::split_paths(&path).map(|it| it.join("chromium")).find(|it| it.is_file());
    let has_playwright = root().join(".tools/node/node_modules/playwright-core").is_dir();
    let Some(chromium) = chromium.filter(|_| has_playwright) else {
        return skip("the console: scripts/setup has not installed Chromium and Playwright");
    };
    let server = Server::start(Setup::without_drivers());
    let mut node = Command::new("node");
    node.arg("--test").arg(root().join("tests/console/console.test.mjs"));
    node.env("WAVEGATE_URL", server.url()).env("WAVEGATE_ADMIN_TOKEN", server.admin().token());
    if component().is_some() {
        node.env("WAVEGATE_TEST_PROBE", root().join(".tools/guests/probe.wasm"));
    }
    let output = node.env("WAVEGATE_TEST_CHROMIUM", chromium).output().unwrap();
    let text = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&text));
}
