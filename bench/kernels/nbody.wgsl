// The pull of all bodies on each. A body is a place and a mass.

@group(0) @binding(0) var<storage> x: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> y: array<vec4f>;

var<workgroup> tile: array<vec4f, 256>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) item: u32) {
    let own = x[id.x].xyz;
    var pull = vec3f();
    for (var start = 0u; start < arrayLength(&x); start += 256) {
        tile[item] = x[start + item];
        workgroupBarrier();
        for (var i = 0u; i < 256; i++) {
            let other = tile[i];
            let way = other.xyz - own;
            let nearness = inverseSqrt(dot(way, way) + 0.01);
            pull += way * (other.w * nearness * nearness * nearness);
        }
        workgroupBarrier();
    }
    y[id.x] = vec4(pull, 0);
}
