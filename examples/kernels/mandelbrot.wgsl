// The Mandelbrot set by adaptive subdivision. A workgroup computes the border of its square. If
// that has one colour it fills the square, and otherwise it launches a workgroup for each quarter.

@group(0) @binding(0) var<storage, read_write> picture: array<u32>;

override WIDTH: u32;
const ITEMS = 64u;
const FIRST_SIDE = 64u;
const LEAST_SIDE = 8u;
const MOST_TURNS = 256u;

var<workgroup> least: atomic<u32>;
var<workgroup> most: atomic<u32>;

fn turns(pixel: vec2u) -> u32 {
    let size = vec2f(vec2(WIDTH, arrayLength(&picture) / WIDTH));
    let c = (vec2f(pixel) - size / 2) * 3.2 / size.x - vec2(0.6, 0);
    var z = c;
    var count = 0u;
    while count < MOST_TURNS && dot(z, z) < 4 {
        z = vec2(z.x * z.x - z.y * z.y, 2 * z.x * z.y) + c;
        count++;
    }
    return count;
}

// Red, green, blue and alpha, from the lowest byte up.
fn colour(count: u32) -> u32 {
    let shade = 0.5 - 0.5 * cos(sqrt(f32(count)) * vec3(0.45, 0.6, 0.9));
    return pack4x8unorm(vec4(select(shade, vec3(0), count == MOST_TURNS), 1));
}

fn square(corner: vec2u, side: u32, item: u32) {
    if item == 0 {
        atomicStore(&least, MOST_TURNS);
    }
    workgroupBarrier();
    for (var at = item; at < 4 * side; at += ITEMS) {
        let edge = vec2(at / 4, at % 2 * (side - 1));
        let count = turns(corner + select(edge, edge.yx, at % 4 < 2));
        atomicMin(&least, count);
        atomicMax(&most, count);
    }
    workgroupBarrier();

    var count = atomicLoad(&most);
    let is_plain = count == atomicLoad(&least);
    if !is_plain && side > LEAST_SIDE {
        if item == 0 {
            enqueue_refine(NO_WAIT, vec3(2, 2, 1), vec4(corner, side / 2, 0));
        }
        return;
    }
    for (var at = item; at < side * side; at += ITEMS) {
        let pixel = corner + vec2(at % side, at / side);
        if !is_plain {
            count = turns(pixel);
        }
        picture[pixel.y * WIDTH + pixel.x] = colour(count);
    }
}

@compute @workgroup_size(ITEMS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) item: u32) {
    square(group.xy * FIRST_SIDE, FIRST_SIDE, item);
}

@compute @workgroup_size(ITEMS)
fn refine(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) item: u32) {
    let parent = launch_args();
    square(parent.xy + group.xy * parent.z, parent.z, item);
}
