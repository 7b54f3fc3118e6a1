// The area of a disc. A launch tests 8 x 8 points of its square, and if they disagree it launches
// each quarter. The results are the area and the number of launches.

@group(0) @binding(0) var<storage, read_write> y: array<atomic<u32>, 2>;

override RADIUS: i32;
const SIDE = 65536u;

var<workgroup> inside: atomic<u32>;

@compute @workgroup_size(8, 8)
fn main(@builtin(local_invocation_id) own: vec3u, @builtin(local_invocation_index) item: u32) {
    let square = launch_args();
    let side = SIDE >> square.z;
    let point = vec2i(square.xy + own.xy * (side - 1) / 7) - i32(SIDE / 2);
    if u32(dot(point, point)) < u32(RADIUS * RADIUS) {
        atomicAdd(&inside, 1u);
    }
    workgroupBarrier();
    let count = atomicLoad(&inside);
    if count % 64 != 0 && side > 8 {
        if item < 4 {
            let corner = square.xy + vec2(item % 2, item / 2) * (side / 2);
            enqueue_main(NO_WAIT, vec3(1), vec4(corner, square.z + 1, 0));
        }
    } else if item == 0 {
        atomicAdd(&y[0], count * (side / 8) * (side / 8));
    }
    if item == 0 {
        atomicAdd(&y[1], 1u);
    }
}
