@group(0) @binding(0) var<storage, read_write> y: array<u32>;
struct S { a: u32, @size(4294967292) b: u32, c: array<u32, 4> }
var<private> s: S;
@compute @workgroup_size(1)
fn main() { s.c[y[0]] = 1; y[0] = s.b; }
