@group(0) @binding(0) var<storage, read_write> y: array<u32>;
@group(0) @binding(1) var<storage> x: array<f32>;
const c = array(vec2(1, 2), vec2(3, 4));
const d = max(c[1].x % 2, 1) << 3;
override o: u32 = 4;
var<workgroup> w: array<u32, o * 2>;
@compute @workgroup_size(4, 2, 1)
fn main(@builtin(local_invocation_index) i: u32) {
const e = pow(2.0, 3.0) / 4;
w[1] = extractBits(i, 3, 5) + u32(e) + countOneBits(7u);
y[d] = u32(c[i][0]) + w[i] / o;
}
