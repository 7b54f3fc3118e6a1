// Counts values by their last decimal digit: first in each workgroup, and then for all.

@group(0) @binding(0) var<storage, read> values: array<u32>;
@group(0) @binding(1) var<storage, read_write> counts: array<atomic<u32>, 10>;

var<workgroup> ours: array<atomic<u32>, 10>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) item: u32) {
    if id.x < arrayLength(&values) {
        atomicAdd(&ours[values[id.x] % 10], 1u);
    }
    workgroupBarrier();
    if item < 10 {
        atomicAdd(&counts[item], atomicLoad(&ours[item]));
    }
}
