@group(0) @binding(0) var<storage, read_write> y: array<u32>;
@group(0) @binding(1) var<storage> x: array<f32>;
@compute @workgroup_size(2)
fn child() { y[launch_args().x] += 1; }
@compute @workgroup_size(4, 2, 1)
fn main(@builtin(local_invocation_index) i: u32) {
if i == 0 {
enqueue_child(WAIT_KERNEL, vec3(2, 1, 1), vec4(i, 0, 0, 0));
}
}
