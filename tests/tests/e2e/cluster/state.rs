//! Any node answers any request.

use std::thread;
use std::time::Duration;

use super::*;
use crate::descriptor::{binary, declared, endless, ints, ones, stored, unary, with, y};
use crate::modules::{component, upload};
use crate::npy;
use crate::queue::post;
use crate::wire::LONG_MS;

fn negate(name: &str) -> Value {
    unary("Neg", stored(name))
}

#[test]
fn what_one_node_stores_the_others_read_run_and_delete() {
    let [a, b, c] = &everywhere(json!({}));
    let etag = a.put("/v1/tensors/x", &ints(&[1, 2])).expect(201).header("etag").to_owned();
    b.put("/v1/waves/negate", &declared("Neg")).expect(201);
    let job = json!({"wave": "negate", "inputs": {"x": stored("x")}});
    c.run(&with(&job, json!({"store": {"y": "negated"}})));
    assert_eq!(a.get("/v1/tensors/negated").json(), ints(&[-1, -2]));
    assert_eq!(b.get("/v1/tensors/x").header("etag"), etag);

    let file = npy::file(
        "|u1",
        "(17000000,)",
        &Vec::from_iter((0..17_000_000).map(|at| (at % 251) as u8)),
    );
    a.request("PUT", "/v1/tensors/large").body("application/x-npy", &file).expect(201);
    let read = c.request("GET", "/v1/tensors/large").header("accept", "application/x-npy").send();
    assert!(read.body.ends_with(&file[file.len() - 17_000_000..]));

    b.put("/v1/tensors/x", &ints(&[5])).expect(200);
    eventually("a warm job sees the new version", || y(c, &job) == ints(&[-5]));
    shared()[1].admin().put("/v1/tensors/shared/everyones", &ints(&[7])).expect(201);
    assert_eq!(y(c, &negate("shared/everyones")), ints(&[-7]));
    c.delete("/v1/tensors/x").ok();
    a.get("/v1/tensors/x").refused(404, "not-found");
    a.job(&job).refused(404, "not-found");
    shared()[1].tenant().get("/v1/tensors/large").refused(404, "not-found");
}

#[test]
fn a_large_tensor_that_has_grown_can_be_appended_to_another() {
    const BYTES: usize = 17 << 20;
    let nats = Nats::start(1);
    let node = nats.node(setup(&[]));
    let tenant = node.tenant();
    for (name, bytes) in [("large", BYTES), ("small", 1)] {
        let file = npy::file("|u1", &format!("({bytes},)"), &vec![7; bytes]);
        tenant.request("PUT", &format!("/v1/tensors/{name}")).body("application/x-npy", file).ok();
    }
    tenant.post("/v1/tensors/large/rows", &json!([8])).ok();
    tenant.post("/v1/tensors/small/rows", &stored("large")).ok();
    let read = tenant.request("GET", "/v1/tensors/small").header("accept", "application/x-npy");
    assert!(read.send().body.ends_with(&[vec![7; BYTES + 1], vec![8]].concat()));
}

#[test]
fn a_kept_tensor_can_be_used_on_any_node_until_its_own_has_gone() {
    let [a, b, c] = &everywhere(json!({}));
    let keep = |job: &Value| with(job, json!({"keep": {"y": "state"}}));
    a.run(&keep(&unary("Neg", ints(&[1, 2]))));
    for client in [b, c, a, a, b] {
        assert_eq!(client.get("/v1/tensors").json()["tensors"][0]["kept"], true);
        client.run(&keep(&binary("Add", stored("state"), stored("state"))));
    }
    assert_eq!(c.get("/v1/tensors/state").json(), ints(&[-32, -64]));

    let mut keeper = nats().node(setup(&[]));
    keeper.as_(a).run(&keep(&ones(1 << 19)));
    assert_eq!(a.usage("stored_bytes"), 2 << 20);
    assert_eq!(y(a, &unary("ReduceSum", stored("state")))["data"], json!([524288.0]));
    keeper.terminate();
    // NATS may take a moment to notice.
    await_reply(|status| status != 503, || b.job(&negate("state"))).refused(422, "tensor-lost");
    c.delete("/v1/tensors/state").ok();
}

#[test]
fn a_module_is_compiled_once_for_nodes_of_one_kind() {
    let Some(component) = component() else { return };
    let tenant = shared()[0].tenant();
    upload(&tenant, "probe", &component).expect(201);
    let cache = tempfile::tempdir().unwrap();
    let flag = format!("--cache={}", cache.path().display());
    let newcomer = nats().node(setup(&[&flag]));
    let job = json!({"module": "probe", "args": {"do": "echo", "value": 7}});
    assert_eq!(newcomer.as_(&tenant).run(&job)["result"], 7);
    assert!(!cache.path().join("components").exists());
}

#[test]
fn a_node_that_has_not_heard_of_a_token_a_name_or_a_version_asks() {
    let nats = Nats::start(1);
    let [near, far] = [(); 2].map(|()| nats.node(setup(&[])));
    // The link holds back the news of `change` until `request` has arrived.
    let racing = |change: &dyn Fn() -> String, request: &(dyn Fn(&str) -> Reply + Sync)| {
        far.cut();
        let made = change();
        thread::scope(|scope| {
            let reply = scope.spawn(|| await_reply(|status| status != 503, || request(&made)));
            thread::sleep(Duration::from_millis(150));
            far.heal();
            (reply.join().unwrap().ok(), made.clone())
        })
    };
    let job = unary("Neg", ints(&[1]));
    let (_, token) = racing(&|| near.tenant().token().into(), &|it| far.client(Some(it)).job(&job));
    let [here, there] = [&near, &far].map(|node| node.client(Some(&token)));
    let put = |path, body: Value| here.put(path, &body).ok().header("etag").to_owned();
    racing(&|| put("/v1/tensors/a", ints(&[1])), &|_| there.job(&negate("a")));
    racing(&|| put("/v1/tensors/b", ints(&[1])), &|_| post(&there, &negate("b"), None));
    let inputs = json!({"inputs": [{"name": "x", "datatype": "INT32", "shape": [1], "data": [1]}]});
    racing(&|| put("/v1/waves/w", declared("Neg")), &|_| there.post("/v2/models/w/infer", &inputs));
    let read = |etag: &str| there.request("GET", "/v1/tensors/a").header("if-match", etag).send();
    assert_eq!(racing(&|| put("/v1/tensors/a", ints(&[2])), &read).0.json(), ints(&[2]));
    let latest = |_: &str| {
        let request =
            there.request("POST", "/v1/jobs").header("cache-control", "max-age=0, No-Cache");
        request.json(&negate("a"))
    };
    let (reply, _) = racing(&|| put("/v1/tensors/a", ints(&[3])), &latest);
    assert_eq!(reply.json()["outputs"]["y"], ints(&[-3]));

    let Some(component) = component() else { return };
    upload(&there, "probe", &component).ok();
    let guest = json!({"module": "probe", "args": {"do": "read-stored", "name": "c"}});
    racing(&|| put("/v1/tensors/c", json!({"dtype": "f32", "shape": [], "data": [1]})), &|_| {
        there.job(&guest)
    });
}

#[test]
fn writers_on_all_nodes_lose_no_rows_and_one_wins_a_condition() {
    const APPENDS: i32 = 20;
    let clients = &everywhere(json!({}));
    clients[0].put("/v1/tensors/rows", &ints(&[])).expect(201);
    together(clients, |at, client| {
        for turn in 0..APPENDS {
            let row = at as i32 * APPENDS + turn;
            client.post("/v1/tensors/rows/rows", &ints(&[row, row])).ok();
            // Its device's copy grows by other nodes' rows too.
            let seen = y(client, &negate("rows"))["data"].take();
            assert!(seen.as_array().unwrap().chunks(2).all(|pair| pair[0] == pair[1]), "{seen}");
            assert!(seen.as_array().unwrap().contains(&json!(-row)), "{seen}");
        }
    });
    let read = together(clients, |_, client| client.get("/v1/tensors/rows"));
    let mut rows: Vec<i32> = serde_json::from_value(read[0].json()["data"].take()).unwrap();
    let negated = ints(&Vec::from_iter(rows.iter().map(|row| -row)));
    clients.iter().for_each(|client| assert_eq!(y(client, &negate("rows")), negated));
    rows.sort();
    assert_eq!(rows, Vec::from_iter((0..3 * APPENDS).flat_map(|row| [row, row])));

    for round in 0..10 {
        let etag = clients[0].get("/v1/tensors/rows").header("etag").to_owned();
        let mut statuses = together(clients, |_, client| {
            client
                .request("PUT", "/v1/tensors/rows")
                .header("if-match", &etag)
                .json(&ints(&[]))
                .status
        });
        statuses.sort();
        assert_eq!(statuses, [200, 412, 412]);
        let submit = |_, client: &Client| post(client, &negate("rows"), Some(&format!("{round}")));
        let ids =
            together(clients, |at, client| submit(at, client).expect(202).json()["id"].take());
        assert!(ids.iter().all(|id| *id == ids[0]), "{ids:?}");
    }
}

#[test]
fn a_revocation_ends_a_job_on_another_node_and_a_namesake_starts_afresh() {
    let [a, b, c] = shared();
    let tenant = b.as_(&create(a, "revoked"));
    tenant.put("/v1/tensors/x", &ints(&[1])).expect(201);
    let token = thread::scope(|scope| {
        let job = scope.spawn(|| tenant.job(&endless(LONG_MS)));
        eventually("another node knows of it", || c.as_(&tenant).usage("running_jobs") == 1);
        let replaced = c.admin().request("POST", "/v1/admin/tenants/revoked/token").send();
        job.join().unwrap().refused(401, "unauthorized");
        replaced.json()["token"].take()
    });
    a.client(token.as_str()).get("/v1/tensors/x").ok();
    a.admin().delete("/v1/admin/tenants/revoked").ok();
    b.as_(&create(c, "revoked")).get("/v1/tensors/x").refused(404, "not-found");
    b.client(token.as_str()).get("/v1/usage").refused(401, "unauthorized");
    let audit = b.admin().get("/v1/admin/audit?tenant=revoked").json();
    assert_eq!(audit["entries"].as_array().unwrap().len(), 4, "{audit}");
}

#[test]
fn a_deleted_tenants_data_leaves_nats_and_every_node() {
    let nats = Nats::start(1);
    let [a, b] = [(); 2].map(|()| nats.node(setup(&["--reclaim-ms=100"])));
    let (leaving, staying) = (create(&a, "leaving"), create(&a, "staying"));
    let put = |client: &Client, name: &str, count| {
        let file =
            npy::file("|u1", &format!("({},)", name.len() * count), name.repeat(count).as_bytes());
        client.request("PUT", &format!("/v1/tensors/{name}")).body("application/x-npy", file).ok();
        b.as_(client).get(&format!("/v1/tensors/{name}")).ok().json()
    };
    put(&leaving, "small-secret", 2);
    put(&leaving, "large-secret", 1000);
    let kept = put(&staying, "kept", 2000);
    assert!(nats.holds(b"secret"));
    b.admin().delete("/v1/admin/tenants/leaving").ok();
    // A small blob is in the log, and in snapshots, in Base64.
    eventually("NATS has none of it", || {
        !nats.holds(b"secret") && !nats.holds(b"c21hbGwtc2VjcmV0")
    });
    for node in [&a, &b] {
        let files = || node.data().join("cluster/blobs").read_dir().unwrap().count();
        eventually("a node has none of it", || files() == 1);
    }
    assert_eq!(nats.node(setup(&[])).as_(&staying).get("/v1/tensors/kept").json(), kept);
}

#[test]
fn a_node_that_is_cut_off_serves_warm_jobs_for_a_time_and_then_nothing() {
    let nats = Nats::start(1);
    let (near, far) = (nats.node(setup(&[])), nats.node(setup(&["--cut-off-ms=5000"])));
    let (tenant, revoked) = (far.as_(&create(&near, "a")), far.as_(&create(&near, "b")));
    near.as_(&tenant).put("/v1/tensors/x", &ints(&[1; 2000])).ok();
    tenant.run(&negate("x"));
    far.cut();
    tenant.run(&negate("x"));
    near.admin().delete("/v1/admin/tenants/b").ok();
    let is_ready = || far.client(None).get("/readyz").status == 200;
    thread::scope(|scope| {
        let job = scope.spawn(|| revoked.job(&endless(LONG_MS)));
        eventually("it is not ready", || !is_ready());
        job.join().unwrap().refused(503, "storage-failed");
    });
    tenant.job(&negate("x")).refused(503, "storage-failed").naming("out of touch");
    far.client(None).get("/healthz").ok();
    far.heal();
    eventually("it is ready", is_ready);
    tenant.run(&negate("x"));
    revoked.get("/v1/usage").refused(401, "unauthorized");
}

#[test]
fn a_flood_of_bad_tokens_asks_little_of_nats() {
    let nats = Nats::start(1);
    let node = nats.node(setup(&[]));
    let asked = || nats.ask("$JS.API.INFO")["api"]["total"].as_u64().unwrap();
    let strangers = Vec::from_iter((0..32).map(|at| node.client(Some(&format!("wg_{at}")))));
    let (before, started) = (asked(), std::time::Instant::now());
    together(&strangers, |_, it| {
        (0..25).for_each(|_| _ = it.get("/v1/usage").refused(401, "unauthorized"))
    });
    let (count, ms) = (asked() - before, started.elapsed().as_millis() as u64);
    assert!((25..=10 + ms / 8).contains(&count), "{count} questions in {ms} ms");
}
