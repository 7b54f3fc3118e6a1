@group(0) @binding(0) var<storage, read_write> y: array<u32>;
@group(0) @binding(1) var<storage> x: array<f32>;
var<workgroup> w: array<atomic<u32>, 8>;
var<workgroup> n: u32;
@compute @workgroup_size(4, 2, 1)
fn main(@builtin(local_invocation_index) i: u32) {
for (var k = 0; k < 3; k += 1) {
atomicAdd(&w[i], subgroupAdd(i));
workgroupBarrier();
if workgroupUniformLoad(&n) > 1 { break; }
}
y[i] = atomicCompareExchangeWeak(&w[1], 0, 1).old_value;
}
