@group(0) @binding(0) var<storage, read_write> y: array<u32>;
@group(0) @binding(1) var<storage> x: array<f32>;
@compute @workgroup_size(4, 2, 1)
fn main(@builtin(local_invocation_index) i: u32) {
var k = 0;
loop {
switch k { case 0, 1: { k += 1; continue; } case 2: { break; } default: { return; } }
while k < 5 && x[k] > 0.5 { k *= 2; }
continuing { k -= 1; break if k >= 7; }
}
y[k] = bitcast<u32>(k >> 1);
}
