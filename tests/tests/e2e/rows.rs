//! Stored tensors that grow.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use serde_json::{Value, json};
use tempfile::tempdir;
use wavegate_tests::{Client, Reply, Server, Setup, devices, eventually};

use crate::descriptor::{endless, ints, node, stored, tensor, unary, with, y};
use crate::npy;
use crate::wire::{LONG_MS, Posted};

const WIDTH: usize = 64;

fn append(client: &Client, name: &str, rows: &Value) -> Reply {
    client.post(&format!("/v1/tensors/{name}/rows"), rows)
}

/// Rows of `f32` as .npy, each filled with its own number.
fn numbered(rows: std::ops::Range<usize>) -> Vec<u8> {
    let bytes = rows.clone().flat_map(|row| (row as f32).to_le_bytes().repeat(WIDTH));
    npy::file("<f4", &format!("({}, {WIDTH})", rows.len()), &Vec::from_iter(bytes))
}

fn send(client: &Client, method: &str, path: &str, file: Vec<u8>) -> Reply {
    client.request(method, path).body("application/x-npy", file)
}

/// Finds the last three rows of a `numbered` tensor named `corpus`, and adds all of them up.
fn search() -> Value {
    let wave = json!({
        "inputs": {"x": {"dtype": "f32", "shape": ["n", WIDTH]}},
        "constants": {"corpus": stored("corpus"), "k": tensor("i64", &[1], json!([3]))},
        "nodes": [
            {"op": "Gemm", "in": ["x", "corpus"], "out": ["scores"], "attrs": {"transB": 1}},
            {"op": "TopK", "in": ["scores", "k"], "out": ["best", "y"]},
            {"op": "Cast", "in": ["corpus"], "out": ["whole"], "attrs": {"to": "i64"}},
            node("ReduceSum", &["whole"], "sum"),
        ],
        "outputs": ["y", "sum"],
    });
    json!({"wave": wave, "inputs": {"x": [vec![1; WIDTH]]}})
}

#[track_caller]
fn assert_finds(client: &Client, job: &Value, rows: usize) -> Value {
    let result = client.run(job);
    assert_eq!(result["outputs"]["y"]["data"], json!([rows - 1, rows - 2, rows - 3]));
    assert_eq!(result["outputs"]["sum"]["data"], json!([WIDTH * rows * (rows - 1) / 2]));
    result
}

#[test]
fn rows_are_checked_and_obey_preconditions_and_quotas() {
    let tenant = Server::shared().tenant_with(json!({"stored_bytes": 64}));
    let rows = |data: Value| tensor("i32", &[data.as_array().unwrap().len() / 2, 2], data);
    append(&tenant, "a/rows", &rows(json!([1, 2]))).refused(404, "not-found");
    let first = tenant.put("/v1/tensors/a/rows", &rows(json!([]))).expect(201);
    let second = append(&tenant, "a/rows", &json!([[1, 2], [3, 4]])).expect(200);
    assert_eq!(second.json()["shape"], json!([2, 2]));
    let guarded = |tag: &str| {
        let request = tenant.request("POST", "/v1/tensors/a/rows/rows").header("if-match", tag);
        request.json(&rows(json!([5, 6])))
    };
    guarded(first.header("etag")).refused(412, "precondition-failed");
    guarded(&format!("W/{}", second.header("etag"))).refused(412, "precondition-failed");
    let third = guarded(second.header("etag")).expect(200);

    append(&tenant, "a/rows", &ints(&[7, 8])).refused(422, "rank-mismatch");
    append(&tenant, "a/rows", &json!([[7, 8, 9]]))
        .refused(422, "shape-mismatch")
        .naming("i32[3, 2]");
    append(&tenant, "a/rows", &tensor("f32", &[1, 2], json!([7, 8])))
        .refused(422, "dtype-mismatch");
    append(&tenant, "a/rows", &rows(json!(vec![0; 12]))).refused(429, "quota-exceeded");
    append(&tenant, "a/rows", &rows(json!([]))).expect(200);
    tenant.post("/v1/tensors/a", &rows(json!([7, 8]))).refused(405, "method-not-allowed");
    append(&Server::shared().tenant(), "a/rows", &json!([[7, 8]])).refused(404, "not-found");
    append(&tenant, "shared/a", &json!([[7, 8]])).refused(403, "forbidden");
    tenant.run(&with(&unary("Neg", ints(&[1])), json!({"keep": {"y": "kept"}})));
    append(&tenant, "kept", &ints(&[2])).refused(409, "conflict");

    let read = tenant.get("/v1/tensors/a/rows").expect(200);
    assert_eq!(read.header("etag"), third.header("etag"));
    assert_eq!((read.json(), tenant.usage("stored_bytes")), (rows(json!([1, 2, 3, 4, 5, 6])), 28));
}

#[test]
fn a_copy_grows_apart_from_its_original() {
    let tenant = Server::shared().tenant();
    let client = &tenant;
    let negated =
        |name| devices().iter().map(move |it| y(client, &it.pin(&unary("Neg", stored(name)))));
    tenant.put("/v1/tensors/a", &ints(&[1, 2, 3, 4, 5, 6, 7, 8])).ok();
    append(&tenant, "a", &ints(&[9])).ok();
    negated("a").for_each(drop);
    tenant.put("/v1/tensors/b", &stored("a")).ok();
    for (name, last) in [("a", 10), ("b", 11)] {
        append(&tenant, name, &ints(&[last])).ok();
        let expected = ints(&[-1, -2, -3, -4, -5, -6, -7, -8, -9, -last]);
        negated(name).for_each(|found| assert_eq!(found, expected));
    }
}

#[test]
fn rows_are_added_beside_a_run_that_does_not_end() {
    let server = Server::shared();
    for device in devices() {
        let (tenant, mut rows) = (server.tenant(), Vec::from_iter(0..100));
        let mut grow = || {
            append(&tenant, "t", &ints(&[7])).ok();
            rows.push(7);
            assert_eq!(y(&tenant, &device.pin(&unary("Abs", stored("t")))), ints(&rows));
        };
        tenant.put("/v1/tensors/t", &ints(&Vec::from_iter(0..100))).ok();
        (0..3).for_each(|_| grow());
        let mut reader = endless(LONG_MS);
        reader["wave"]["constants"]["t"] = stored("t");
        reader["wave"]["nodes"].as_array_mut().unwrap().push(node("Neg", &["t"], "negated"));
        reader["wave"]["outputs"] = json!(["y", "negated"]);
        let posted = Posted::new(server, &tenant, &device.pin(&reader));
        posted.wait_until_running(&tenant);
        (0..3).for_each(|_| grow());
    }
}

#[test]
fn readers_see_whole_versions_while_writers_append() {
    const WRITERS: usize = 3;
    const APPENDS: usize = 15;
    const ROWS: usize = 500;
    let (tenant, is_done) = (Server::shared().tenant(), AtomicBool::new(false));
    tenant.put("/v1/tensors/t", &ints(&[1; ROWS])).ok();
    let wave = json!({"nodes": [node("ReduceSum", &["x"], "y"), node("Size", &["x"], "n")], "outputs": ["y", "n"]});
    let job = json!({"wave": wave, "inputs": {"x": stored("t")}});
    let count = |job: &Value| {
        let outputs = tenant.run(job)["outputs"].take();
        assert_eq!(outputs["y"]["data"], outputs["n"]["data"]);
        outputs["n"]["data"][0].as_u64().unwrap() as usize
    };
    thread::scope(|scope| {
        for job in devices().iter().map(|device| device.pin(&job)) {
            let (count, is_done) = (&count, &is_done);
            scope.spawn(move || {
                let mut last = 0;
                while !is_done.load(Relaxed) {
                    let now = count(&job);
                    assert!(now >= last && now % ROWS == 0, "{now} after {last}");
                    last = now;
                }
                assert_eq!(count(&job), (1 + WRITERS * APPENDS) * ROWS);
            });
        }
        let write = || (0..APPENDS).for_each(|_| _ = append(&tenant, "t", &ints(&[1; ROWS])).ok());
        let writers = [(); WRITERS].map(|()| scope.spawn(write)).map(|writer| writer.join());
        is_done.store(true, Relaxed);
        assert!(writers.iter().all(Result::is_ok));
    });
}

fn files_under(folder: &Path) -> Vec<(String, u64)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let files = entries.flat_map(|entry| match entry.metadata() {
        Ok(file) if file.is_file() => vec![(entry.file_name().into_string().unwrap(), file.len())],
        _ => files_under(&entry.path()),
    });
    files.collect()
}

#[test]
fn appending_leaves_earlier_rows_alone_and_survives_a_kill() {
    const FIRST: usize = 20_000;
    let mut server = Server::start(Setup::without_drivers());
    let (tenant, blobs) = (server.tenant(), server.data().join("blobs"));
    send(&tenant, "PUT", "/v1/tensors/corpus", numbered(0..FIRST)).ok();
    let first = files_under(&blobs).remove(0);
    for row in FIRST..FIRST + 50 {
        send(&tenant, "POST", "/v1/tensors/corpus/rows", numbered(row..row + 1)).ok();
    }
    server.kill();
    server.restart();
    let (tenant, files) = (server.client(Some(tenant.token())), files_under(&blobs));
    assert!(files.contains(&first) && files.len() <= 7, "{files:?}");
    assert_eq!(files.iter().map(|(_, bytes)| bytes).sum::<u64>(), tenant.usage("stored_bytes"));
    assert_finds(&tenant, &search(), FIRST + 50);
    let read = tenant.request("GET", "/v1/tensors/corpus").header("accept", "application/x-npy");
    assert!(read.send().body[128..] == numbered(0..FIRST + 50)[128..]);

    tenant.put("/v1/tensors/corpus", &ints(&[1])).ok();
    eventually("the old rows are deleted", || files_under(&blobs).len() == 1);
    server.kill();
    server.restart();
    assert_eq!(server.client(Some(tenant.token())).get("/v1/tensors/corpus").json(), ints(&[1]));
}

#[test]
fn new_lengths_need_no_new_kernels_and_leave_nothing_behind() {
    const FIRST: usize = 3000;
    // Room for the corpus a few times over, where there are a hundred versions of it.
    let (cache, mut setup) = (tempdir().unwrap(), Setup::default());
    let config = cache.path().join("wavegate.toml");
    fs::write(&config, "device_memory_bytes = 24_000_000").unwrap();
    setup.args = vec![format!("--config={}", config.display())];
    setup.env.push(("WAVEGATE_CACHE", cache.path().display().to_string()));
    let server = Server::start(setup);
    for device in devices() {
        let (tenant, mut job) = (server.tenant(), device.pin(&search()));
        if device.kind() != "cpu" {
            job["candidate"] = "provider-fusion".into();
        }
        send(&tenant, "PUT", "/v1/tensors/corpus", numbered(0..FIRST)).ok();
        let grow = |from: usize, to: usize, step: usize| {
            for rows in (from..to).step_by(step) {
                send(&tenant, "POST", "/v1/tensors/corpus/rows", numbered(rows..rows + step)).ok();
                assert_finds(&tenant, &job, rows + step);
            }
            crate::tiers::cached_kernels(cache.path()).len()
        };
        // A kernel's text may depend on a length's last few bits, and on its magnitude.
        let (before, compiled) =
            (crate::tiers::cached_kernels(cache.path()).len(), grow(FIRST, FIRST + 16, 1));
        assert!(compiled > before || device.kind() == "cpu", "the cache does not show kernels");
        assert!(grow(FIRST + 16, FIRST + 80, 1) <= compiled + 2, "{}", device.id);
        grow(FIRST + 80, 2 * FIRST + 80, FIRST / 3);
        tenant.delete("/v1/tensors/corpus").ok();
    }
}
