//! ONNX models as stored waves, and the worked examples. tests/onnx.rs checks what they compute.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::tempdir;
use wavegate_tests::{
    Client, Device, MODEL_TIMEOUT_MS, Reply, Server, Setup, devices, eventually, models, wavegate,
};

use crate::batching::{batch_size, crowd};
use crate::cli::{assert_fails, printed, result};
use crate::descriptor::{explained, tensor, with, y};
use crate::events::{events, follow};
use crate::model::{assert_close, numbers};
use crate::projects::publish;

/// Too many for the weights to be a literal.
const WIDTH: usize = 2000;

/// A field of a protocol buffer that has a length.
fn field(tag: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let length = content.as_ref().len();
    [&[tag << 3 | 2, length as u8 | 128, (length >> 7) as u8], content.as_ref()].concat()
}

/// `y = operator(x, w)`, where `x` is `f32[n, 1]` and `data` gives the elements of `w`.
fn model(operator: &str, data: &[u8]) -> Vec<u8> {
    let node = [field(1, "x"), field(1, "w"), field(2, "y"), field(3, "only"), field(4, operator)];
    let weights = [&[8, WIDTH as u8 | 128, (WIDTH >> 7) as u8, 16, 1], &field(8, "w")[..], data];
    let shape = field(2, [field(1, field(2, "n")), field(1, [8, 1])].concat());
    let x = [field(1, "x"), field(2, field(1, [&[8, 1], &shape[..]].concat()))];
    let parts = [(1, node.concat()), (5, weights.concat()), (11, x.concat()), (12, field(1, "y"))];
    field(7, parts.map(|(tag, part)| field(tag, part)).concat())
}

fn weights(value: f32) -> Vec<u8> {
    value.to_le_bytes().repeat(WIDTH)
}

fn times(value: f32) -> Vec<u8> {
    model("Mul", &field(9, weights(value)))
}

fn kept_in(location: &str) -> Vec<u8> {
    let entry = field(13, [field(1, "location"), field(2, location)].concat());
    model("Mul", &[&entry[..], &[14 << 3, 1]].concat())
}

fn put(client: &Client, name: &str, file: &[u8]) -> Reply {
    client.request("PUT", &format!("/v1/waves/{name}")).body("application/onnx", file)
}

fn job(wave: impl Into<Value>) -> Value {
    json!({"wave": wave.into(), "inputs": {"x": [[2]]}})
}

#[test]
fn a_model_is_stored_replaced_and_deleted_with_its_weights() {
    let mut server = Server::start(Setup::without_drivers());
    let tenant = server.tenant_with(json!({"stored_bytes": 12_000}));
    put(&tenant, "m", &times(3.0)).expect(201);
    assert_close(&y(&tenant, &job("m")), &[6.0; WIDTH]);
    assert_eq!(tenant.usage("stored_bytes"), times(3.0).len() as u64);
    put(&tenant, "second", &times(4.0)).refused(429, "quota-exceeded");
    put(&tenant, "m", &times(5.0)).expect(200);
    assert_close(&y(&tenant, &job("m")), &[10.0; WIDTH]);

    server.terminate();
    server.restart();
    let tenant = server.client(Some(tenant.token()));
    let call = json!({"op": "Call", "in": ["x"], "out": ["y"], "attrs": {"wave": "m"}});
    let caller = json!({"inputs": {"x": {"dtype": "f32"}}, "nodes": [call], "outputs": ["y"]});
    assert_close(&y(&tenant, &job(caller)), &[10.0; WIDTH]);
    assert_eq!(tenant.get("/v1/waves/m").expect(200).body, times(5.0));
    let wave = tenant.request("GET", "/v1/waves/m").header("accept", "application/json").send();
    assert_eq!(wave.json()["nodes"], json!([{"op": "Mul", "in": ["x", "w"], "out": ["y"]}]));
    tenant.delete("/v1/waves/m").expect(204);
    tenant.job(&job("m")).refused(404, "not-found");
    assert_eq!(tenant.usage("stored_bytes"), 0);
}

#[test]
fn a_model_that_cannot_run_is_refused_at_upload() {
    let (tenant, raw) = (Server::shared().tenant(), field(9, weights(1.0)));
    put(&tenant, "m", &model("Compress", &raw)).refused(422, "unknown-operator").naming("Compress");
    put(&tenant, "m", &model("And", &raw)).refused(422, "dtype-mismatch").naming(r#"node "only""#);
    put(&tenant, "m", &model("Mul", &field(9, [0; 8]))).refused(422, "data-length");
    put(&tenant, "m", &kept_in("data")).refused(422, "invalid-model").naming(r#""data""#);
    put(&tenant, "m?pad=length", &times(1.0)).refused(422, "invalid-field").naming(r#""n""#);
    put(&tenant, "m?pda=n", &times(1.0)).refused(400, "bad-request");
    for file in [&b""[..], b"version https://git-lfs", &times(1.0)[..4000]] {
        put(&tenant, "m", file).refused(422, "invalid-model").naming("not an ONNX model");
    }
    assert_eq!(tenant.usage("stored_bytes"), 0);
}

#[test]
fn a_job_file_brings_a_model_and_the_data_beside_it() {
    let folder = tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    fs::create_dir(folder.path().join("inner")).unwrap();
    write("m.onnx", &kept_in("m.data"));
    write("inner/m.onnx", &kept_in("../m.data"));
    let run = |wave: &str| {
        write("job.json", job(wave).to_string().as_bytes());
        let mut command = wavegate();
        command.arg("run").arg(folder.path().join("job.json")).envs(Setup::without_drivers().env);
        command
    };
    assert_fails(&mut run("./m.onnx"), "m.data");
    write("m.data", &weights(7.0));
    assert_close(&result(&mut run("./m.onnx"))["outputs"]["y"], &[14.0; WIDTH]);
    assert_fails(&mut run("./inner/m.onnx"), "outside its folder");
}

/// Stores a file through the command line.
fn store(tenant: &Client, kind: &str, name: &str, file: &Path, flags: &[&str]) {
    let mut command = wavegate();
    command.args([kind, "put", name]).arg(file).args(flags);
    printed(command.args(["--url", Server::shared().url(), "--token", tenant.token()]));
}

/// A job for a BERT, of one row.
fn text(wave: &str, seed: u64, length: usize) -> Value {
    let mut random = fastrand::Rng::with_seed(seed);
    let ids = tensor("i64", &[1, length], (0..length).map(|_| random.u8(..100)).collect());
    json!({"wave": wave, "inputs": {"input_ids": ids, "attention_mask": [vec![1; length]]}})
}

#[test]
fn padded_texts_of_different_lengths_run_as_one_batch() {
    let Some(folder) = models() else { return };
    let tenant = Server::shared().tenant();
    for (file, device) in ["bert-dynamo.onnx", "bert-traced.onnx"].iter().cycle().zip(devices()) {
        store(&tenant, "waves", "plain", &folder.join(file), &[]);
        store(&tenant, "waves", "padded", &folder.join(file), &["--pad", "length:16"]);
        let alone = |length| tenant.run(&text("plain", length as u64, length))["outputs"].take();
        let expected = Vec::from_iter((1..=16).map(alone));
        let padded = |number: u64| {
            let length = 1 + number as usize % 16;
            let job = device.pin(&text("padded", length as u64, length));
            let (outputs, trace) = explained(&tenant, &job);
            for (name, expected) in expected[length - 1].as_object().unwrap() {
                assert_eq!(outputs[name]["shape"], expected["shape"]);
                let mut pairs = numbers(&outputs[name]).into_iter().zip(numbers(expected));
                assert!(pairs.all(|(found, expected)| (found - expected).abs() < 1e-4), "{name}");
            }
            batch_size(&trace)
        };
        // So many at once cannot all have had one length.
        eventually("a batch forms", || crowd(padded) > 4);
    }
}

#[test]
fn minilm_batches_unless_it_is_quantized_dynamically() {
    let Some(folder) = models() else { return };
    let tenant = Server::shared().tenant();
    let [plain, quantized] = ["minilm", "minilm-quantized"].map(|name| {
        store(&tenant, "waves", name, &folder.join(name).with_extension("onnx"), &[]);
        let mut job = text(name, 0, 2);
        job["inputs"]["token_type_ids"] = json!([[0, 0]]);
        explained(&tenant, &job).1["unbatchable"].take()
    });
    assert!(plain.is_null(), "{plain}");
    assert!(quantized.as_str().unwrap().ends_with("(DynamicQuantizeLinear) mixes rows"));
}

/// A tenant that has what an example needs, the example's jobs by file, and its right answers.
fn example(
    name: &str,
    model: &str,
    device: &Device,
) -> Option<(Client, impl Fn(&str) -> Value + use<>, Value)> {
    let (folder, path) = (models()?, format!("examples/models/{name}"));
    let (project, tenant) = (publish("rust", &path)?, Server::shared().tenant());
    store(&tenant, "waves", model, &folder.join(format!("{model}.onnx")), &[]);
    let tokenizer = folder.join(format!("{model}-tokenizer.npy"));
    store(&tenant, "tensors", &format!("{model}/tokenizer"), &tokenizer, &[]);
    let read = |file: &Path| serde_json::from_slice::<Value>(&fs::read(file).unwrap()).unwrap();
    let fields = json!({"module": format!("shared/{path}"), "device": device.id, "limits": {"timeout_ms": MODEL_TIMEOUT_MS}});
    let job = move |file: &str| with(&read(&project.join(file)), fields.clone());
    Some((tenant, job, read(&folder.join("examples.json"))[name].take()))
}

/// The device of the first of these kinds that is present.
fn first_of(kinds: [&str; 3]) -> &'static Device {
    devices().iter().min_by_key(|device| kinds.map(|kind| kind != device.kind())).unwrap()
}

#[test]
fn search_finds_what_onnx_runtime_and_the_usual_tokenizer_find() {
    // The CPU's own arithmetic is not optimised in a build for tests.
    let device = first_of(["cuda", "opencl", "cpu"]);
    let Some((tenant, job, answers)) = example("search", "minilm", device) else { return };
    tenant.run(&job("corpus.json"));
    for (query, expected) in answers.as_object().unwrap() {
        let found = tenant.run(&with(&job("job.json"), json!({"args": {"query": query}})));
        let (found, expected) = (found["result"].as_array().unwrap(), expected.as_array().unwrap());
        assert_eq!(found.len(), 10);
        for (found, expected) in found.iter().zip(expected) {
            assert_eq!(found["text"], expected["text"]);
            let score = |each: &Value| each["score"].as_f64().unwrap();
            assert!((score(found) - score(expected)).abs() < 1e-4, "{found} {expected}");
        }
    }
}

#[test]
fn generation_streams_the_tokens_that_transformers_gives() {
    let device = first_of(["cuda", "cpu", "opencl"]);
    let Some((tenant, job, answer)) = example("generate", "distilgpt2", device) else { return };
    let count = answer["tokens"].as_array().unwrap().len();
    let args = json!({"prompt": answer["prompt"], "max_tokens": count});
    let mut all = events(follow(&tenant, &with(&job("job.json"), json!({"args": args}))));
    let (_, last) = all.pop().unwrap();
    assert_eq!(
        last["result"],
        json!({"tokens": answer["tokens"], "text": answer["text"]}),
        "{last}"
    );
    let pieces = Vec::from_iter(all.iter().map(|(_, piece)| piece["text"].as_str().unwrap()));
    assert_eq!((pieces.len(), pieces.concat().as_str()), (count, answer["text"].as_str().unwrap()));
}
