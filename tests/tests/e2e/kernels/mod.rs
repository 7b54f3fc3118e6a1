//! Tenants' own kernels, in WGSL.

mod blank;
mod compilers;
mod contract;
mod differential;
mod enqueue;
mod misbehaving;

use serde_json::{Value, json};

use crate::descriptor::{tensor, with};

/// What most shaders here start with.
const BINDINGS: &str = "@group(0) @binding(0) var<storage> x: array<u32>;
@group(0) @binding(1) var<storage, read_write> y: array<u32>;\n";
const SOURCE: &str = "/wave/nodes/0/attrs/source";

/// A shader over [`BINDINGS`], whose entry point has 64 work-items and sees `item` and `group`.
pub fn shader(declarations: &str, body: &str) -> String {
    format!(
        "{BINDINGS}{declarations}
@compute @workgroup_size(64)
fn main(@builtin(local_invocation_index) item: u32, @builtin(workgroup_id) group: vec3u) {{
{body}\n}}"
    )
}

/// The node `y = kernel(x)` with one workgroup and `words` in `y`, but for what `attrs` says.
fn kernel(source: &str, words: usize, attrs: Value) -> Value {
    let usual = json!({
        "language": "wgsl",
        "source": source,
        "workgroups": [1],
        "outputs": [{"dtype": "u32", "shape": [words]}],
    });
    json!({"op": "Kernel", "in": ["x"], "out": ["y"], "attrs": with(&usual, attrs)})
}

pub fn job(source: &str, x: &[u32], words: usize, attrs: Value) -> Value {
    let wave = json!({"nodes": [kernel(source, words, attrs)], "outputs": ["y"]});
    json!({"wave": wave, "inputs": {"x": vector(x)}})
}

pub fn vector(words: &[u32]) -> Value {
    tensor("u32", &[words.len()], json!(words))
}
