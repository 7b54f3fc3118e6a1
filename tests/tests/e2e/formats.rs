//! Data folders as earlier releases left them. A folder under `tests/data` never changes.

use std::fs;
use std::process::Command;

use serde_json::json;
use wavegate_tests::{Server, Setup, eventually, root};

use crate::descriptor::ints;

#[test]
fn format_1_opens_whole() {
    let mut server = Server::start(Setup::without_drivers());
    server.kill();
    fs::remove_dir_all(server.data()).unwrap();
    let saved = root().join("tests/data/format-1");
    assert!(Command::new("cp").arg("-r").arg(saved).arg(server.data()).status().unwrap().success());
    server.restart();

    let (admin, acme) = (server.admin(), "/v1/admin/tenants/acme");
    let token = admin.request("POST", &format!("{acme}/token")).send().expect(200).json();
    let tenant = server.client(token["token"].as_str());
    let w = tenant.get("/v1/tensors/w").expect(200);
    assert_eq!(
        (w.json(), w.header("etag")),
        (ints(&[2, 3]), r#""c673a083442c744a6bfccf5141a5527c""#)
    );

    // Its job adds `w` to a shared tensor in a stored wave, and has waited for a quota.
    assert_eq!(tenant.get("/v1/jobs").json()["jobs"][0]["status"], "queued");
    admin.request("PATCH", acme).json(&json!({"quota": {"concurrent_jobs": 2}})).expect(200);
    eventually("the job has run", || tenant.get("/v1/tensors/sum").status == 200);
    assert_eq!(tenant.get("/v1/tensors/sum").json(), ints(&[3, 4]));

    // The module has no code for this engine. It asks for the job's wave, so this shows that it ran.
    tenant.job(&json!({"module": "runner"})).refused(422, "missing-field").naming("names a module");
}
