//! An output seems to start as zeros, though it gets none where the kernel is sure to write.

use fastrand::Rng;
use serde_json::{Value, json};
use wavegate_tests::{Server, devices};

use super::{BINDINGS, kernel, shader, vector};
use crate::descriptor::{explained, with, y};

const SIZE: [u32; 3] = [4, 2, 1];

/// A job whose kernel writes to memory that has just been filled with ones by another.
fn over_leftovers(body: &str, groups: [u32; 3], words: usize) -> Value {
    let source = format!(
        "{BINDINGS} @compute @workgroup_size(4, 2) fn main(
            @builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u,
        ) {{ _ = x[0]; {body} }}"
    );
    let litter = shader("", "for (var i = item; i < arrayLength(&y); i += 64) { y[i] = ~x[0]; }");
    let node = |source: &str, words, attrs, [from, to]: [&str; 2]| {
        with(&kernel(source, words, attrs), json!({"in": [from], "out": [to]}))
    };
    let nodes = [
        node(&litter, words + 4096, json!({}), ["x", "litter"]),
        node(&shader("", "y[0] = ~x[0];"), 1, json!({}), ["litter", "zero"]),
        node(&source, words, json!({"workgroups": groups}), ["zero", "written"]),
        json!({"op": "Add", "in": ["written", "zero"], "out": ["y"]}),
    ];
    json!({"wave": {"nodes": nodes, "outputs": ["y"]}, "inputs": {"x": vector(&[0])}})
}

/// A body that stores sevens at a linear index, perhaps behind a guard, and what it leaves.
fn random_case(rng: &mut Rng) -> (Value, Value) {
    let groups = [rng.u32(1..4), rng.u32(1..3), rng.u32(1..3)];
    let [width, height, depth] = [0, 1, 2].map(|axis| groups[axis] * SIZE[axis]);
    // Mostly what would fill a buffer exactly.
    let mut near = |exact: u32| match rng.u8(..10) {
        0 => exact + 1,
        1 => exact.saturating_sub(1),
        _ => exact,
    };
    let (stores, start) = (near(2), near(0));
    let [a, b, c] = [2, 2 * width, 2 * width * height].map(&mut near);
    let (words, bound) = (near(2 * width * height * depth), near(width));
    let index = format!("id.x * {a} + id.y * {b} + id.z * {c} + {start}");
    let all: String = (0..stores).map(|at| format!("y[i + {at}] = 7;")).collect();
    let body = match rng.u8(..4) {
        0 => format!("let i = {index}; if id.x < {bound} {{ {all} }}"),
        1 => format!("var i = 0u; i = {index}; if id.x + x[0] >= {bound} {{ return; }} {all}"),
        2 => format!("var i = {index}; if id.x >= {bound} {{ i = 1000000; }} {all}"),
        _ => format!("let i = i32({index}); if id.x >= {bound} || id.y > 99 {{ return; }} {all}"),
    };
    let mut expected = vec![0; words as usize];
    for at in (0..width * height * depth).filter(|at| at % width < bound) {
        let first = at % width * a + at / width % height * b + at / width / height * c + start;
        expected.iter_mut().skip(first as usize).take(stores as usize).for_each(|word| *word = 7);
    }
    (over_leftovers(&body, groups, words as usize), vector(&expected))
}

#[test]
fn what_a_kernel_leaves_out_is_zero() {
    let tenant = Server::shared().tenant();
    for device in devices() {
        for seed in 0..if device.kind() == "opencl" { 4 } else { 60 } {
            let (job, expected) = random_case(&mut Rng::with_seed(seed));
            assert_eq!(y(&tenant, &device.pin(&job)), expected, "{job}");
        }
    }
}

#[test]
fn a_kernel_that_reads_its_output_or_only_may_write_it_finds_zeros() {
    let tenant = Server::shared().tenant();
    for body in [
        "y[i] = y[i];",
        "y[i] = 0; if y[15 - i] != 0 { y[i] = 1; }",
        "if x[0] != 0 { y[i] = 1; }",
        "for (var turn = 0u; turn < x[0]; turn++) { y[i] = 1; }",
        "loop { if x[0] == 0 { return; } break; } y[i] = 1;",
        "switch x[0] { case 0: { return; } default: {} } y[i] = 1;",
        "var j = i; for (var turn = 0; turn < 2; turn++) { j += 50; } y[j] = 1;",
        "y[i / 2 * 2] = 0;",
        "y[i % 15] = 0;",
        "y[(i + 0xfffffff0u) % 17] = 0;",
        "y[min(i, 14u)] = 0;",
        "y[u32(bool(i))] = 0;",
    ] {
        let job = over_leftovers(&format!("let i = id.y * 8 + id.x; {body}"), [2, 1, 1], 16);
        assert_eq!(y(&tenant, &with(&job, json!({"device": "cpu"}))), vector(&[0; 16]), "{body}");
    }
}

#[test]
fn an_output_that_is_overwritten_takes_no_pass_of_zeros() {
    let tenant = Server::shared().tenant();
    let launches = |body: &str| {
        let job = over_leftovers(body, [64, 8, 1], 4096);
        let pin = json!({"device": "cpu", "candidate": "generic-native-cpu"});
        explained(&tenant, &with(&job, pin)).1["kernels"].as_array().unwrap().len()
    };
    let cleared = launches("y[id.x] += 1;");
    for body in [
        "y[id.y * groups.x * 4 + id.x] = 1;",
        "let i = id.x * 16 + id.y; if i < arrayLength(&y) { y[i] = x[i]; }",
    ] {
        assert_eq!(launches(body), cleared - 1, "{body}");
    }
}
