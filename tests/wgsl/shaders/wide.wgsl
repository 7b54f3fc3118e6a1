fn put64(value: u64) { put(u32(value)); put(u32(value >> 32)); }

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) item: u32) {
    begin(group, item);
    let a = u64(word(0)) << 32 | u64(word(1));
    let b = u64(word(2)) * u64(word(3) >> 9) + 1;
    let i = i64(a);
    put64(a + b);
    put64(a * b);
    put64(a / b + a % b);
    put64(u64(i / i64(b)));
    put64(u64(i >> (me % 64)) ^ a << (me % 64));
    put64(u64(min(i, -i64(b)) + abs(i >> 1)));
    put64(u64(i64(i32(word(0)))));
    put(u32(a < b) + 2 * u32(i < i64(b)));
    let x = f64(float(0)) / 3;
    let y = vec2(x, f64(word(0))) * 1.0000000001lf;
    near(f32((y.x - x) * 1e10lf));
    near(f32(sqrt(abs(y.y)) + floor(x * 5.1lf)));
    put64(u64(i64(f64(float(1)) * 1099511627776.0lf)));
}
