//! Tokens: their scopes, their expiry and their revocation.

use std::io::Read;

use serde_json::{Value, json};
use wavegate_tests::{Client, Server, Setup, eventually};

use crate::descriptor::{declared, endless, ints, node, stored, unary, with, y};
use crate::modules::{component, probe, upload};
use crate::queue::{await_status, post, submit};
use crate::tenants::{ACME, acme};
use crate::wire::{LONG_MS, Posted};

const TOKENS: &str = "/v1/admin/tenants/acme/tokens";

fn service() -> (Server, Client) {
    let server =
        Server::start(Setup { args: vec!["--workers=2".into()], ..Setup::without_drivers() });
    let whole = acme(&server);
    (server, whole)
}

/// A client with a new token of acme's, and the path that revokes it.
fn issue(server: &Server, wanted: Value) -> (Client, String) {
    let issued = server.admin().post(TOKENS, &wanted).expect(201).json();
    (
        server.client(issued["token"].as_str()),
        format!("{TOKENS}/{}", issued["id"].as_str().unwrap()),
    )
}

/// The wave that gives the negative of a stored tensor.
fn negating(name: &str) -> Value {
    json!({"inputs": {}, "constants": {"w": stored(name)}, "nodes": [node("Neg", &["w"], "y")], "outputs": ["y"]})
}

#[test]
fn each_action_allows_its_own_requests_and_no_others() {
    let (server, whole) = service();
    for action in ["read", "write", "delete", "run"] {
        whole.put("/v1/tensors/t", &ints(&[1])).ok();
        let (client, _) = issue(&server, json!({"actions": [action]}));
        client.get("/v1/devices").expect(200);
        let replies = [
            ("read", client.get("/v1/tensors/t")),
            ("read", client.get("/v1/waves")),
            ("read", client.get("/v1/usage")),
            ("write", client.put("/v1/waves/w", &declared("Neg"))),
            ("write", client.post("/v1/tensors/t/rows", &ints(&[2]))),
            ("run", client.job(&unary("Neg", ints(&[1])))),
            ("run", client.get("/v1/jobs")),
            ("delete", client.delete("/v1/tensors/t")),
        ];
        for (needed, reply) in replies {
            if needed == action {
                reply.ok()
            } else {
                reply.refused(403, "forbidden").naming(needed)
            };
        }
        client.get(TOKENS).refused(403, "forbidden");
    }
}

#[test]
fn a_token_that_only_runs_can_use_stored_waves_but_not_copy_their_weights() {
    let (server, whole) = service();
    whole.put("/v1/tensors/w", &ints(&[7])).ok();
    whole.put("/v1/waves/model", &negating("w")).ok();
    let (runner, _) = issue(&server, json!({"actions": ["run"]}));
    assert_eq!(y(&runner, &json!({"wave": "model"})), ints(&[-7]));
    let explained = json!({"wave": "model", "explain": true});
    let graph = |client: &Client| client.run(&explained)["trace"]["waves"][0]["graph"].take();
    assert!(graph(&whole).is_object() && graph(&runner).is_null());
    let inline = json!({"wave": negating("w")});
    whole.run(&inline);
    runner.job(&inline).refused(403, "forbidden").naming("`read`");
    runner.job(&unary("Identity", stored("w"))).refused(403, "forbidden").naming("`read`");
    for field in ["store", "keep"] {
        let job = json!({"wave": "model", field: {"y": "out"}});
        runner.job(&job).refused(403, "forbidden").naming("`write`");
    }
}

#[test]
fn a_prefix_binds_routes_lists_jobs_and_what_waves_refer_to() {
    let (server, whole) = service();
    server.admin().put("/v1/tensors/shared/s", &ints(&[3])).ok();
    whole.put("/v1/tensors/a/t", &ints(&[1])).ok();
    whole.put("/v1/tensors/b/t", &ints(&[2])).ok();
    whole.put("/v1/waves/a/leak", &negating("b/t")).ok();
    whole.put("/v1/waves/b/w", &declared("Neg")).ok();
    let (narrow, _) = issue(&server, json!({"prefixes": ["a/"]}));
    assert_eq!(y(&narrow, &unary("Neg", stored("a/t"))), ints(&[-1]));
    assert_eq!(y(&narrow, &unary("Neg", stored("shared/s"))), ints(&[-3]));
    let listed = narrow.get("/v1/tensors?limit=1").json();
    assert_eq!((&listed["tensors"][0]["name"], &listed["next"]), (&json!("a/t"), &Value::Null));

    let call = json!({"op": "Call", "in": ["x"], "out": ["y"], "attrs": {"wave": "b/w"}});
    let jobs = [
        unary("Neg", stored("b/t")),
        json!({"wave": "a/leak"}),
        json!({"wave": negating("b/t")}),
        json!({"wave": "b/w", "inputs": {"x": [1]}}),
        json!({"wave": {"nodes": [call], "outputs": ["y"]}, "inputs": {"x": ints(&[1])}}),
        with(&unary("Neg", ints(&[1])), json!({"store": {"y": "b/stored"}})),
        with(&unary("Neg", ints(&[1])), json!({"keep": {"y": "b/kept"}})),
    ];
    for job in &jobs {
        // The tenant's cache of linked waves then has it.
        whole.run(job);
        narrow.job(job).refused(403, "forbidden").naming("prefixes");
        post(&narrow, job, None).refused(403, "forbidden");
        whole.run(job);
    }
    for name in ["b/t", "b/absent", "a"] {
        let path = format!("/v1/tensors/{name}");
        narrow.get(&path).refused(403, "forbidden");
        narrow.put(&path, &ints(&[0])).refused(403, "forbidden");
        narrow.post(&format!("{path}/rows"), &ints(&[0])).refused(403, "forbidden");
        narrow.delete(&path).refused(403, "forbidden");
        narrow.put("/v1/tensors/a/copy", &stored(name)).refused(403, "forbidden");
        narrow.put("/v1/waves/a/copy", &negating(name)).refused(403, "forbidden");
    }
    assert_eq!(whole.get("/v1/tensors/b/t").json(), ints(&[2]));
}

#[test]
fn a_prefix_binds_guests_in_async_jobs_too_and_across_a_restart() {
    let Some(component) = component() else { return };
    let (mut server, whole) = service();
    upload(&server.admin(), "shared/probe", &component).ok();
    let weights = json!({"dtype": "f32", "shape": [1], "data": [2]});
    ["a/t", "b/t"]
        .iter()
        .for_each(|name| _ = whole.put(&format!("/v1/tensors/{name}"), &weights).ok());
    let (narrow, _) = issue(&server, json!({"prefixes": ["c/", "a/"]}));
    let read = |name| probe(json!({"do": "read-stored", "name": name}));
    narrow.run(&read("a/t"));
    narrow.job(&read("b/t")).refused(403, "forbidden");

    let allow = |server: &Server, jobs: u64| {
        server
            .admin()
            .request("PATCH", ACME)
            .json(&json!({"quota": {"concurrent_jobs": jobs}}))
            .ok()
    };
    allow(&server, 0);
    let job = submit(&narrow, &read("b/t"));
    server.kill();
    server.restart();
    allow(&server, 1);
    let failed = await_status(&server.client(Some(narrow.token())), &job, "failed");
    assert_eq!(failed["error"]["code"], "forbidden");
}

#[test]
fn a_narrow_token_has_only_its_own_async_jobs() {
    let (server, whole) = service();
    let [one, other] = [(); 2].map(|()| issue(&server, json!({"actions": ["run"]})).0);
    let job = endless(LONG_MS);
    let id = |client| post(client, &job, Some("key")).expect(202).json()["id"].take();
    let ids = [&one, &other, &whole, &one].map(id);
    assert!(ids[0] == ids[3] && ids[0] != ids[1] && ids[0] != ids[2]);
    let count = |client: &Client| client.get("/v1/jobs").json()["jobs"].as_array().unwrap().len();
    assert_eq!([&one, &other, &whole].map(count), [1, 1, 3]);
    let path = format!("/v1/jobs/{}", ids[0].as_str().unwrap());
    other.get(&path).refused(404, "not-found");
    other.get(&format!("{path}/events")).refused(404, "not-found");
    other.delete(&format!("{path}?forget=true")).refused(404, "not-found");
    await_status(&whole, &path, "running");
    assert_eq!(one.delete(&path).json()["status"], "cancelled");
}

#[test]
fn revoking_ends_a_tokens_jobs_uploads_and_streams_and_no_others() {
    let (mut server, whole) = service();
    let (doomed, path) = issue(&server, json!({"label": "laptop"}));
    let queued = submit(&whole, &endless(LONG_MS));
    let mut following = Posted::get(&server, &doomed, &format!("{queued}/events")).into_stream();
    following.peek(&mut [0]).unwrap();
    let running = Posted::new(&server, &doomed, &endless(LONG_MS));
    let sending = Posted::partly(&server, &doomed, 100, "{");
    let _spared = Posted::new(&server, &whole, &endless(LONG_MS));
    eventually("four jobs are admitted", || whole.usage("running_jobs") == 4);

    server.admin().delete(&path).expect(204);
    assert_eq!([running, sending].map(Posted::status), [401; 2]);
    following.read_to_end(&mut Vec::new()).unwrap();
    eventually("the main token's jobs are left", || whole.usage("running_jobs") == 2);
    server.admin().delete(&path).refused(404, "not-found");
    server.kill();
    server.restart();
    server.client(Some(doomed.token())).get("/v1/devices").refused(401, "unauthorized");
    let listed = server.admin().get(TOKENS).json();
    assert_eq!((&listed["tokens"][0]["id"], &listed["tokens"][1]), (&json!("main"), &Value::Null));
}

#[test]
fn a_tokens_async_jobs_end_with_it_even_after_a_restart() {
    let (mut server, main) = service();
    let [(doomed, path), (spared, _)] = [(); 2].map(|()| issue(&server, json!({})));
    let [by_main, by_spared] = [&main, &spared].map(|it| submit(it, &endless(LONG_MS)));
    // More than run at once.
    let by_doomed = [(); 17].map(|()| submit(&doomed, &endless(LONG_MS)));
    server.kill();
    server.restart();
    let spared = server.client(Some(spared.token()));
    server.admin().delete(&path).expect(204);
    by_doomed.iter().for_each(|job| _ = await_status(&spared, job, "cancelled"));
    await_status(&spared, &by_main, "running");
    server.admin().post(&format!("{ACME}/token"), &json!({})).ok();
    await_status(&spared, &by_main, "cancelled");
    let mut by_brief = None;
    eventually("a job is submitted before its token expires", || {
        let (brief, _) = issue(&server, json!({"expires_in_seconds": 2}));
        by_brief.insert(post(&brief, &endless(LONG_MS), None)).status == 202
    });
    await_status(&spared, by_brief.unwrap().header("location"), "cancelled");
    await_status(&spared, &by_spared, "running");
    eventually("each is counted once", || spared.usage("failed_jobs") == 19);
}

#[test]
fn an_expiry_ends_a_running_job() {
    let (server, _) = service();
    let (lasting, _) = issue(&server, json!({"expires": "2999-01-01"}));
    let (brief, _) = issue(&server, json!({"expires_in_seconds": 2}));
    brief.job(&endless(LONG_MS)).refused(401, "unauthorized").naming("expired");
    brief.get("/v1/devices").refused(401, "unauthorized").naming("expired");
    lasting.run(&unary("Neg", ints(&[1])));
}

#[test]
fn a_token_that_makes_no_sense_is_refused() {
    let (server, _) = service();
    let admin = server.admin();
    let faults = [
        (json!({"actions": []}), "/actions"),
        (json!({"actions": ["admin"]}), "/actions/0"),
        (json!({"prefixes": []}), "/prefixes"),
        (json!({"prefixes": ["a/", "b/*"]}), "/prefixes/1"),
        (json!({"expires": "2001-01-01"}), "/expires"),
        (json!({"expires": "soon"}), "/expires"),
        (json!({"label": "a\nb"}), "/label"),
    ];
    for (wanted, pointer) in faults {
        admin.post(TOKENS, &wanted).expect(422).at(pointer);
    }
    admin.post("/v1/admin/tenants/nobody/tokens", &json!({})).refused(404, "not-found");
    (1..256).for_each(|_| _ = admin.post(TOKENS, &json!({})).expect(201));
    admin.post(TOKENS, &json!({})).refused(422, "limit-exceeded");
}
