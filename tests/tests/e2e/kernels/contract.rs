//! A kernel as a node: its attributes, its bindings, and its errors.

use std::fs;

use serde_json::{Value, json};
use wavegate_tests::{Server, Setup, devices, root, wavegate};

use super::{SOURCE, job, kernel, shader, vector};
use crate::cli::result;
use crate::descriptor::{explained, node, tensor, with, y};

fn doubling() -> String {
    shader("", "let at = group.x * 64 + item; y[at] += 2 * x[at];")
}

#[test]
fn a_kernel_stands_between_operators_on_every_candidate() {
    let wave = json!({
        "nodes": [node("Add", &["a", "a"], "x"), kernel(&doubling(), 3, json!({})), node("Mul", &["y", "a"], "z")],
        "outputs": ["z"],
    });
    let job = json!({"wave": wave, "inputs": {"a": vector(&[1, 2, 3])}});
    let tenant = Server::shared().tenant();
    for device in devices() {
        for candidate in device.candidates.iter().filter(|name| !name.ends_with("library")) {
            let pinned = with(&device.pin(&job), json!({"candidate": candidate}));
            if candidate == "shared-runtime" {
                tenant.job(&pinned).refused(422, "candidate-unavailable").naming("compiled");
            } else {
                assert_eq!(
                    tenant.run(&pinned)["outputs"]["z"],
                    vector(&[4, 16, 36]),
                    "{candidate}"
                );
            }
        }
    }
}

#[test]
fn a_kernel_reads_slices_and_writes_what_is_joined() {
    let nodes = json!([
        {"op": "Split", "in": ["a"], "out": ["first", "x"], "attrs": {"num_outputs": 2}},
        kernel(&doubling(), 3, json!({})),
        {"op": "Concat", "in": ["first", "y", "x"], "out": ["z"], "attrs": {"axis": 0}},
    ]);
    let wave = json!({"nodes": nodes, "outputs": ["z"]});
    let job = json!({"wave": wave, "inputs": {"a": vector(&[1, 2, 3, 4, 5, 6])}});
    let tenant = Server::shared().tenant();
    for device in devices() {
        for _ in 0..4 {
            let joined = tenant.run(&device.pin(&job))["outputs"]["z"].take();
            assert_eq!(joined, vector(&[1, 2, 3, 8, 10, 12, 4, 5, 6]));
        }
    }
}

#[test]
fn a_stored_kernel_follows_its_symbols_and_starts_from_zeros_each_time() {
    let attrs =
        json!({"workgroups": ["ceil(n/64)"], "outputs": [{"dtype": "u32", "shape": ["n"]}]});
    let wave = json!({
        "inputs": {"x": {"dtype": "u32", "shape": ["n"]}},
        "nodes": [kernel(&doubling(), 0, attrs)],
        "outputs": ["y"],
    });
    let tenant = Server::shared().tenant();
    tenant.put("/v1/waves/double", &wave).ok();
    for device in devices() {
        for n in [0, 1, 1000, 1000, 1000, 1000, 65] {
            let x: Vec<u32> = (0..n).collect();
            let job = device.pin(&json!({"wave": "double", "inputs": {"x": vector(&x)}}));
            assert_eq!(y(&tenant, &job), vector(&x.iter().map(|x| 2 * x).collect::<Vec<_>>()));
        }
    }
}

#[test]
fn a_kernel_in_a_loop_changes_a_copy_of_its_input() {
    let tripling = kernel(&doubling(), 0, json!({"outputs": [{"from": "x"}]}));
    let body = json!({"inputs": ["turn", "x"], "nodes": [tripling], "outputs": ["go", "y"]});
    let wave = json!({
        "constants": {"go": tensor("bool", &[], json!(true)), "turns": tensor("i64", &[], json!(5))},
        "nodes": [{"op": "Repeat", "in": ["turns", "a"], "out": ["z"], "attrs": {"body": body}}],
        "outputs": ["z", "a"],
    });
    let tenant = Server::shared().tenant();
    for device in devices() {
        let job = device.pin(&json!({"wave": wave, "inputs": {"a": vector(&[1, 2])}}));
        for _ in 0..4 {
            let (outputs, _) = explained(&tenant, &job);
            assert_eq!(outputs, json!({"z": vector(&[243, 486]), "a": vector(&[1, 2])}));
        }
    }
}

#[test]
fn every_workgroup_of_a_large_grid_runs_once() {
    let source = "@group(0) @binding(1) var<storage, read_write> y: array<atomic<u32>>;
        @compute @workgroup_size(1) fn only(@builtin(workgroup_id) group: vec3u) {
            if group.x == 7 && group.y == 999 { atomicAdd(&y[group.z], group.z + 1); }
        }";
    let (tenant, job) =
        (Server::shared().tenant(), job(source, &[0], 3, json!({"workgroups": [701, 1000, 3]})));
    for device in devices() {
        assert_eq!(y(&tenant, &device.pin(&job)), vector(&[1, 2, 3]));
    }
}

#[test]
fn overrides_take_numbers_and_bools() {
    let source = shader(
        "override N: u32; override ON = false; @id(7) override HALF = 0.0;",
        "y[0] = N + u32(ON) + u32(HALF * 20);",
    );
    let run = |overrides| job(&source, &[0], 1, json!({"overrides": overrides}));
    let (tenant, at) = (Server::shared().tenant(), "/wave/nodes/0/attrs/overrides");
    assert_eq!(y(&tenant, &run(json!({"N": 100, "ON": true, "7": 0.5}))), vector(&[111]));
    tenant.job(&run(json!({}))).refused(422, "invalid-kernel").at(at).naming("'N'");
    tenant.job(&run(json!({"N": 1, "M": 1}))).refused(422, "invalid-kernel").at(at).naming("'M'");
}

#[test]
fn compile_errors_have_a_line_a_column_and_an_excerpt() {
    let tenant = Server::shared().tenant();
    for (body, place) in [
        ("let é = 1; y[0] = missing;", "line 6, column 19: "),
        ("y[0] = ;", "line 6, column 8: "),
        ("\n  x[0] = 1u;", "line 7, column 3: "),
        ("if item == 0 { workgroupBarrier(); }", "line 6, column 16: "),
    ] {
        let reply = tenant.job(&job(&shader("", body), &[0], 1, json!({})));
        reply.refused(422, "invalid-kernel").at(SOURCE).naming(place).naming(body.trim());
    }
    let texture =
        shader("@group(0) @binding(2) var t: texture_2d<u32>;", "y[0] = textureDimensions(t).x;");
    tenant.job(&job(&texture, &[0], 1, json!({}))).refused(422, "invalid-kernel").naming("line 3,");
}

#[test]
fn a_size_that_would_wrap_its_struct_is_refused() {
    let tenant = Server::shared().tenant();
    let sized = |attribute: &str| {
        let declarations = format!(
            "struct S {{ a: u32, {attribute} b: u32, c: vec4u }} const HALF = 1u << 31;
             var<private> s: S; // @size(4294967295)"
        );
        job(&shader(&declarations, "s.c.x = 5; y[0] = s.c.x + s.b;"), &[0], 1, json!({}))
    };
    for attribute in [
        "@size(4294967295)",
        "@size(0xfffffffcu,)",
        "@ /* ) /* */ */ size // (\n((HALF) + (HALF - 1))",
    ] {
        let reply = tenant.job(&sized(attribute)).refused(422, "invalid-kernel").at(SOURCE);
        reply.naming("line 3, column 20: a `@size` is a constant of at most 2147483647\n");
    }
    assert_eq!(y(&tenant, &sized("@size(HALF >> 25)")), vector(&[5]));
}

#[test]
fn bindings_must_fit_the_nodes_tensors() {
    let tenant = Server::shared().tenant();
    let refusal = |declaration: &str, x: Value| {
        let source = format!("{declaration} @compute @workgroup_size(1) fn main() {{ _ = v[0]; }}");
        tenant.job(&with(&job(&source, &[0], 1, json!({})), json!({"inputs": {"x": x}})))
    };
    let (three, input) = (|| vector(&[1, 2, 3]), "/wave/nodes/0/in/0");
    for fixed in [
        "var<uniform> v: vec4u;",
        "var<storage> v: array<vec3u>;",
        "var<storage> v: array<u32, 4>;",
    ] {
        let reply = refusal(&format!("@group(0) @binding(0) {fixed}"), three());
        reply.refused(422, "shape-mismatch").at(input).naming("needs 16 bytes");
    }
    let floats = "@group(0) @binding(0) var<storage> v: array<f32>;";
    refusal(floats, vector(&[])).refused(422, "shape-mismatch").at(input);
    refusal(floats, tensor("f64", &[1], json!([1]))).refused(422, "dtype-mismatch").at(input);
    for (declaration, cause) in [
        ("@group(0) @binding(0) var<storage, read_write> v: array<u32>;", "is an input"),
        ("@group(0) @binding(1) var<storage> v: array<u32>;", "is an output"),
        ("@group(0) @binding(2) var<storage> v: array<u32>;", "only 2"),
        ("@group(1) @binding(0) var<storage> v: array<u32>;", "@group(0)"),
    ] {
        refusal(declaration, three()).expect(422).at(SOURCE).naming(cause);
    }
}

#[test]
fn bad_attributes_are_pointed_at() {
    let tenant = Server::shared().tenant();
    for (attrs, code, place) in [
        (json!({"language": "glsl"}), "invalid-attribute", "language"),
        (json!({"entry": "mian"}), "invalid-kernel", "entry"),
        (json!({"workgroups": []}), "invalid-attribute", "workgroups"),
        (json!({"workgroups": [1, "m"]}), "invalid-attribute", "workgroups/1"),
        (json!({"workgroups": [65535, 65535, 65535]}), "limit-exceeded", "workgroups"),
        (json!({"outputs": []}), "wrong-arity", "outputs"),
        (json!({"outputs": [{"dtype": "u32"}]}), "invalid-attribute", "outputs/0"),
        (json!({"outputs": [{"from": "z"}]}), "invalid-attribute", "outputs/0/from"),
        (json!({"outputs": [{"from": "x", "shape": [2]}]}), "shape-mismatch", "outputs/0"),
        (json!({"outputs": [{"dtype": "bool", "shape": [4]}]}), "dtype-mismatch", "outputs/0"),
        (json!({"enqueue": {"entries": ["other"]}}), "invalid-kernel", "enqueue/entries/0"),
        (json!({"enqueue": {"entries": ["a(){} fn b"]}}), "invalid-kernel", "enqueue/entries/0"),
        (
            json!({"enqueue": {"entries": ["main"], "depth": 0}}),
            "invalid-attribute",
            "enqueue/depth",
        ),
    ] {
        let reply = tenant.job(&job(&doubling(), &[0], 1, attrs));
        reply.refused(422, code).at(&format!("/wave/nodes/0/attrs/{place}"));
    }
}

#[test]
fn native_languages_are_forbidden() {
    let tenant = Server::shared().tenant();
    for language in ["cuda", "ptx", "opencl", "spirv"] {
        let job = job("", &[0], 1, json!({"language": language, "workgroup_size": [64]}));
        tenant.job(&job).refused(403, "forbidden").naming("grant");
        tenant.put("/v1/waves/native", &job["wave"]).refused(403, "forbidden");
    }
}

#[test]
fn the_examples_run() {
    let run = |name: &str| {
        let job = root().join("examples/kernels").join(name);
        result(wavegate().arg("run").arg(job).envs(Setup::without_drivers().env))["outputs"].take()
    };
    assert_eq!(run("histogram.json")["counts"], vector(&[0, 3, 1, 4, 0, 1, 0, 4, 0, 2]));

    let read = |name| fs::read_to_string(root().join("examples/kernels").join(name)).unwrap();
    let mut job: Value = serde_json::from_str(&read("mandelbrot.json")).unwrap();
    job["wave"]["nodes"][0]["attrs"]["source"] = read("mandelbrot.wgsl").into();
    let (on_cpu, tenant) = (run("mandelbrot.json"), Server::shared().tenant());
    let pixels = |outputs: &Value| outputs["picture"]["data"].as_array().unwrap().clone();
    let expected = pixels(&on_cpu);
    // The set's area is 1.5 of the picture's 7.68.
    let black = expected.iter().filter(|&pixel| pixel == 0xff00_0000u32).count();
    assert!(black > expected.len() / 6 && black < expected.len() / 2, "{black}");
    for device in devices() {
        let found = pixels(&tenant.run(&device.pin(&job))["outputs"]);
        assert!(found.iter().all(|pixel| pixel != 0), "a pixel was left out");
        let differing = found.iter().zip(&expected).filter(|(a, b)| a != b).count();
        assert!(differing < expected.len() / 100, "{differing} differ on {}", device.id);
    }
}
