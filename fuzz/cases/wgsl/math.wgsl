@group(0) @binding(0) var<storage, read_write> y: array<u32>;
@group(0) @binding(1) var<storage> x: array<f32>;
@compute @workgroup_size(4, 2, 1)
fn main(@builtin(local_invocation_index) i: u32) {
let a = vec2f(x[0], 1);
let b = normalize(a) * dot(a, a) + abs(a);
let c = frexp(length(b)).fract + f32(sign(i32(i) - 1));
y[0] = pack2x16float(select(min(a, b), step(a, b), a < b)) ^ u32(clamp(c, 0, 4));
}
