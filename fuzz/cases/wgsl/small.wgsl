@group(0) @binding(0) var<storage, read_write> y: array<u32>;
@compute @workgroup_size(4)
fn main(@builtin(local_invocation_index) i: u32) {
var a = array<u32, 4>(1, 2, 3, 4);
y[i] = a[i + 1] / i;
}
