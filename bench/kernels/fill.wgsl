// The workloads' data: floats from 0 to 1, by a hash of their position.

@group(0) @binding(0) var<storage, read_write> data: array<f32>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let mixed = id.x * 2654435761;
    data[id.x] = f32(((mixed ^ (mixed >> 15)) * 2246822519) >> 8) / 16777216;
}
