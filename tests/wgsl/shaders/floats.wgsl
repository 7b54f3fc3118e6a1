@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) item: u32) {
    begin(group, item);
    let a = float(0);
    let b = float(1);
    let v = float4(2);
    let w = float4(6);
    near4(vec4(a + b, a - b, a * b - b, a / b));
    near4(vec4(sin(a), cos(a), tan(a / 2), tanh(a)));
    near4(vec4(asin(a / 2), acos(a / 2), atan(a), atan2(a, b)));
    near4(vec4(sinh(a), cosh(a), asinh(a), acosh(abs(a) + 1)));
    near4(vec4(atanh(a / 3), exp(a), exp2(a), log(abs(a))));
    near4(vec4(log2(abs(a)), pow(abs(a), b), sqrt(abs(a)), inverseSqrt(abs(a))));
    near4(vec4(radians(a), degrees(a), a % 0.25, fma(a, b, a)));
    near4(vec4(floor(a * 2), ceil(a * 2), round(a * 4), trunc(a * 2)));
    near4(vec4(fract(a), sign(a), step(a, b), saturate(a)));
    near4(vec4(min(a, b), max(a, b), clamp(a, -1, 0.5), smoothstep(-1.0, 1.5, a)));
    near4(mix(v, w, a) + mix(v, w, v));
    near4(vec4(dot(v, w), length(v), distance(v.xy, w.zw), length(a)));
    near4(vec4(cross(v.xyz, w.xyz), quantizeToF16(a / 3)));
    near4(normalize(v));
    near4(reflect(v, normalize(w)));
    near4(refract(normalize(v), normalize(w), 0.75));
    near4(faceForward(v, w, v.wzyx));
    let parts = modf(v * 3);
    near4(parts.fract);
    near4(parts.whole);
    let split = frexp(v * 100);
    near4(split.fract);
    put4(vec4u(split.exp));
    put4(bitcast<vec4u>(ldexp(v, vec4i(word4(0) % 200) - 100)));
    put4(vec4u(vec4i(v * 100)));
    put4(vec4u(v * 4e9));
    put4(vec4u(vec4i(v * 2e9)));
    near4(vec4(f32(word(0)), f32(i32(word(0))), f32(a < b), f32(bool(word(0) & 1))));
    put4(vec4u(v <= w) + 2 * vec4u(v == abs(v)));
}
