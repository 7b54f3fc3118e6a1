// The mean of each cell and its four neighbours, on a square whose edges repeat.

@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;

@compute @workgroup_size(32, 8)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    let n = groups.x * 32;
    let before = max(id.xy, vec2(1)) - 1;
    let after = min(id.xy + 1, vec2(n - 1));
    let row = id.y * n;
    let across = x[row + before.x] + x[row + id.x] + x[row + after.x];
    y[row + id.x] = (across + x[before.y * n + id.x] + x[after.y * n + id.x]) * 0.2;
}
