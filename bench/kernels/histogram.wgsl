// 256 bins, counted first in each workgroup.

@group(0) @binding(0) var<storage> x: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> y: array<atomic<u32>, 256>;

var<workgroup> bins: array<atomic<u32>, 256>;

@compute @workgroup_size(256)
fn main(
    @builtin(global_invocation_id) id: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) item: u32,
) {
    for (var at = id.x; at < arrayLength(&x); at += groups.x * 256) {
        let four = vec4u(x[at] * 256);
        for (var i = 0; i < 4; i++) {
            atomicAdd(&bins[four[i]], 1u);
        }
    }
    workgroupBarrier();
    atomicAdd(&y[item], atomicLoad(&bins[item]));
}
