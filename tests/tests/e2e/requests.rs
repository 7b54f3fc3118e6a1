//! Requests that are wrong before any wave is looked at.

use fastrand::Rng;
use serde_json::{Value, json};
use wavegate_tests::{Reply, Server, devices};

use crate::descriptor::{assert_unharmed, ints, node, stored, tensor, unary, with};
use crate::wire::Posted;

fn post(body: impl AsRef<[u8]>) -> Reply {
    Server::shared().tenant().request("POST", "/v1/jobs").body("application/json", body)
}

fn negate() -> Value {
    unary("Neg", ints(&[1]))
}

#[test]
fn what_is_not_json_is_400() {
    let trailing = format!("{} x", negate());
    for body in [&b""[..], b"{", b"{'wave': 1}", b"\xff\xfe{}", b"[NaN]", trailing.as_bytes()] {
        post(body).refused(400, "bad-json");
    }
}

#[test]
fn a_descriptor_is_an_object() {
    let positional = json!([{"constants": {"y": ints(&[1])}, "outputs": ["y"]}]);
    for body in [positional, json!([]), json!(7), json!(null)] {
        post(body.to_string()).refused(422, "invalid-field").naming("object");
    }
}

#[test]
fn deep_nesting_is_refused() {
    let deep = format!("{}{}", "[".repeat(200_000), "]".repeat(200_000));
    let job = unary("Neg", json!({"dtype": "f32", "data": "DEEP"})).to_string();
    for body in [job.replace("\"DEEP\"", &deep), deep] {
        let reply = post(body);
        assert!(matches!(reply.status, 400 | 422), "{reply}");
    }
}

#[test]
fn an_unknown_field_is_refused_with_the_nearest_known_one() {
    let mut in_node = negate();
    in_node["wave"]["nodes"][0]["atrs"] = json!({});
    let cases = [
        (with(&negate(), json!({"devise": "cpu"})), "/devise", "device"),
        (with(&negate(), json!({"limits": {"timeout": 5}})), "/limits/timeout", "timeout_ms"),
        (unary("Neg", json!({"dtyp": "i32", "data": [1]})), "/inputs/x/dtyp", "dtype"),
        (in_node, "/wave/nodes/0/atrs", "attrs"),
    ];
    for (job, pointer, nearest) in cases {
        let nearest = format!("{nearest:?}");
        post(job.to_string()).refused(422, "unknown-field").at(pointer).naming(&nearest);
    }
}

#[test]
fn a_repeated_field_is_refused() {
    let cases = [
        (r#""inputs":"#, r#""inputs":{},"inputs":"#, "/inputs"),
        (r#""x":"#, r#""x":1,"x":"#, "/inputs/x"),
        (r#""op":"#, r#""op":"Abs","op":"#, "/wave/nodes/0/op"),
    ];
    for (once, twice, pointer) in cases {
        post(negate().to_string().replace(once, twice)).refused(422, "duplicate-field").at(pointer);
    }
}

#[test]
fn a_job_has_exactly_one_of_wave_and_module() {
    post("{}").refused(422, "missing-field").naming("wave").naming("module");
    let both = with(&negate(), json!({"module": "guest"}));
    post(both.to_string()).refused(422, "invalid-field").naming("wave").naming("module");
}

#[test]
fn a_name_that_is_not_stored_is_404() {
    let cases = [
        (json!({"wave": "absent"}), "/wave"),
        (json!({"module": "absent"}), "/module"),
        (unary("Neg", stored("absent")), "/inputs/x/ref"),
    ];
    for (job, pointer) in cases {
        post(job.to_string()).refused(404, "not-found").at(pointer).naming("absent");
    }
}

#[test]
fn the_service_opens_no_file_that_a_job_names() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("wave.json");
    std::fs::write(&path, negate()["wave"].to_string()).unwrap();
    post(unary("Neg", json!({"file": path})).to_string()).expect(422).at("/inputs/x/file");
    let reply = post(with(&negate(), json!({"wave": path})).to_string());
    assert!(matches!(reply.status, 404 | 422), "{reply}");
}

#[test]
fn unknown_routes_and_methods_are_problems_too() {
    let tenant = Server::shared().tenant();
    tenant.get("/v1/nothing").refused(404, "not-found");
    tenant.delete("/v1/devices").refused(405, "method-not-allowed");
}

#[test]
fn a_client_that_stalls_or_leaves_harms_nobody() {
    let (server, device) = (Server::shared(), &devices()[0]);
    let tenant = server.tenant();
    let stalled: Vec<_> = (0..4).map(|_| Posted::partly(server, &tenant, 100, "{")).collect();
    assert_unharmed(&tenant, device);
    drop(stalled);
    (0..20).for_each(|_| drop(Posted::new(server, &tenant, &device.pin(&negate()))));
    assert_unharmed(&tenant, device);
}

/// The pointer of every value inside `value`.
fn places(value: &Value, pointer: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(key, field)| (key.clone(), field)).collect(),
        Value::Array(items) => (0..).map(|index| index.to_string()).zip(items).collect(),
        _ => Vec::new(),
    };
    let inner = children.iter().flat_map(|(key, child)| places(child, &format!("{pointer}/{key}")));
    inner.chain([pointer.to_owned()]).collect()
}

#[test]
fn no_damaged_descriptor_earns_a_500() {
    let sound = json!({
        "wave": {
            "inputs": {"x": {"dtype": "f32", "shape": ["n", 2]}},
            "constants": {
                "w": tensor("f32", &[2, 2], json!([1, 2, 3, 4])),
                "k": tensor("i64", &[1], json!([1])),
            },
            "nodes": [
                node("MatMul", &["x", "w"], "h"),
                {"op": "TopK", "in": ["h", "k"], "out": ["y", "at"], "attrs": {"axis": -1}},
            ],
            "outputs": ["y", "at"],
        },
        "inputs": {"x": tensor("f32", &[1, 2], json!([0.5, -1]))},
        "device": "cpu",
        "limits": {"timeout_ms": 10_000},
        "keep": {"at": "kept"},
        "explain": true,
    });
    let odd = json!([
        null, true, 0, -1, 2, 0.5, 1e300, i64::MIN, u64::MAX, "", "x", "y", "n/0", "u8", "é/~",
        [], [[]], {}, {"ref": "kept"},
    ]);
    let (places, odd) = (places(&sound, ""), odd.as_array().unwrap());
    let tenant = Server::shared().tenant();
    tenant.run(&sound);
    let mut rng = Rng::with_seed(1);
    for _ in 0..1000 {
        let mut job = sound.clone();
        *job.pointer_mut(rng.choice(&places).unwrap()).unwrap() = rng.choice(odd).unwrap().clone();
        let reply = tenant.job(&job);
        assert!(matches!(reply.status, 200 | 404 | 422), "{job} got {reply}");
    }
    assert_unharmed(&tenant, &devices()[0]);
}
