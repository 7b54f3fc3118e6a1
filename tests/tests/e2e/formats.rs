//! Data folders as earlier releases left them. A folder under `tests/data` never changes.

use std::fs;
use std::process::Command;

use serde_json::json;
use wavegate_tests::{Server, Setup, eventually, root};

use crate::descriptor::ints;
use crate::modules::{component, upload};
use crate::queue::await_status;

fn serve(format: u32) -> Server {
    let mut server = Server::start(Setup::without_drivers());
    server.kill();
    fs::remove_dir_all(server.data()).unwrap();
    let saved = root().join(format!("tests/data/format-{format}"));
    assert!(Command::new("cp").arg("-r").arg(saved).arg(server.data()).status().unwrap().success());
    server.restart();
    server
}

#[test]
fn format_1_opens_whole() {
    let mut server = serve(1);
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

    // It has been upgraded, and its tensors can grow.
    tenant.post("/v1/tensors/w/rows", &ints(&[4])).ok();
    server.kill();
    server.restart();
    assert_eq!(server.client(Some(tenant.token())).get("/v1/tensors/w").json(), ints(&[2, 3, 4]));
}

#[test]
fn format_2_opens_whole() {
    let (server, acme) = (serve(2), "/v1/admin/tenants/acme");
    let token = server.admin().request("POST", &format!("{acme}/token")).send().expect(200).json();
    let tenant = server.client(token["token"].as_str());
    // It was put as 8 rows, and then grew by 2 and by 1.
    assert_eq!(tenant.get("/v1/tensors/grown").json(), ints(&Vec::from_iter(0..11)));

    // Its job has a checkpoint after 4 steps of 7, and has waited for a quota and its module.
    let Some(component) = component() else { return };
    upload(&server.admin(), "shared/probe", &component).ok();
    let id = tenant.get("/v1/jobs").json()["jobs"][0]["id"].take();
    server.admin().request("PATCH", acme).json(&json!({"quota": {"concurrent_jobs": 1}})).ok();
    let result = await_status(&tenant, &format!("/v1/jobs/{}", id.as_str().unwrap()), "succeeded");
    assert_eq!((&result["result"], &result["outputs"]["y"]["data"]), (&json!(4), &json!([-1.0])));
}

#[test]
fn format_3_opens_whole() {
    let (server, acme) = (serve(3), "/v1/admin/tenants/acme");
    let token = server.admin().request("POST", &format!("{acme}/tokens")).json(&json!({}));
    let tenant = server.client(token.ok().json()["token"].as_str());
    assert_eq!(tenant.get("/v1/tensors/w").json(), ints(&[2, 3]));

    // Its job negates `w`, has its descriptor in its record, and has waited for a quota.
    server.admin().request("PATCH", acme).json(&json!({"quota": {"concurrent_jobs": 1}})).ok();
    let result = await_status(&tenant, "/v1/jobs/01a2e22a4d398ebdb32a807c3a420295", "succeeded");
    assert_eq!(result["outputs"]["y"], ints(&[-2, -3]));
}
