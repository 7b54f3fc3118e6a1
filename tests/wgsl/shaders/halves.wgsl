enable f16;

struct Pair { a: f16, b: vec3<f16>, c: u32, d: mat2x2<f16> }

@group(0) @binding(4) var<storage, read_write> pairs: array<Pair>;
var<workgroup> passed: array<vec2<f16>, 64>;

// A few roundings of a half are within the tolerance at this scale.
fn rough(value: vec4<f16>) { near4(vec4f(value) / 32); }

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) item: u32) {
    begin(group, item);
    let v = vec4<f16>(float4(0));
    let w = vec4<f16>(float4(4));
    near4(vec4f(v + w));
    near4(vec4f(-v * 2h));
    rough(v * w - v);
    rough(v / (abs(w) + 1));
    rough(vec4(dot(v, w), length(v), min(v.x, w.y), floor(v.z)));
    put4(vec4u(vec4i(v * 8)));
    put4(vec4u(v < w));
    near(f32(f16(word(0) % 2048)));
    passed[item] = v.xy;
    workgroupBarrier();
    near4(vec4f(passed[63 - item].xyyx));
    if me < arrayLength(&pairs) {
        pairs[me] = Pair(v.x, w.xyz, me, mat2x2(v.zw, w.zw));
        pairs[me].b[me % 3] = 9h;
    }
}
