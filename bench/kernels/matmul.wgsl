// A matrix times itself. A workgroup makes 64 x 64 of the product, and a work-item 4 x 4.

@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;

var<workgroup> left: array<array<f32, 16>, 64>;
var<workgroup> right: array<array<f32, 64>, 16>;

@compute @workgroup_size(16, 16)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_id) own: vec3u,
) {
    let n = groups.x * 64;
    let corner = group.xy * 64;
    var sums: array<array<f32, 4>, 4>;
    for (var start = 0u; start < n; start += 16) {
        for (var i = 0u; i < 4; i++) {
            left[own.y + 16 * i][own.x] = x[(corner.y + own.y + 16 * i) * n + start + own.x];
            right[own.y][own.x + 16 * i] = x[(start + own.y) * n + corner.x + own.x + 16 * i];
        }
        workgroupBarrier();
        for (var k = 0u; k < 16; k++) {
            for (var i = 0u; i < 4; i++) {
                for (var j = 0u; j < 4; j++) {
                    sums[i][j] += left[own.y * 4 + i][k] * right[k][own.x * 4 + j];
                }
            }
        }
        workgroupBarrier();
    }
    for (var i = 0u; i < 4; i++) {
        for (var j = 0u; j < 4; j++) {
            y[(corner.y + own.y * 4 + i) * n + corner.x + own.x * 4 + j] = sums[i][j];
        }
    }
}
