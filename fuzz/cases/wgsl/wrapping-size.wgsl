@group(0) @binding(1) var<storage, read_write> y: array<u32>;
@group(0) @binding(1) var<storage> x: array<f32>;
struct S { a: array<vec3u, 2>, @size(4294967295) b: f32, m: mat2x3f }
var<private> s: array<S, 2>;
fn f(p: ptr<function, vec3u>) -> S { (*p)[1] = 2; return S(); }
@compute @workgroup_size(4, 2, 1)
fn main(@builtin(local_invocation_index) i: u32) {
var v = vec3u(1, 2, 255);
s[i] = f(&v);
let m = all(s[1e300].m) * vec3f(x[0]);
y[0] = s[i].a[i].zyx[2] + u32(m[i]) + arrayLength(&x);
}
