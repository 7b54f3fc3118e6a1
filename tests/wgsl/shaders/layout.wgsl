struct Body { place: vec3f, mass: f32, id: u32, speed: vec2f, @align(32) turn: mat3x3f, @size(24) tag: u32 }
struct Scene { count: u32, corner: vec3u, pairs: array<vec2u, 3>, bodies: array<Body> }
struct Settings { scale: f32, rows: array<vec4f, 3>, frame: mat2x4f, last: vec3f }
struct Record { point: vec3f, id: u32, frame: mat2x3f, rest: array<u32, 3> }

@group(0) @binding(4) var<storage> scene: Scene;
@group(0) @binding(5) var<uniform> settings: Settings;
@group(0) @binding(6) var<storage> points: array<vec3f>;
@group(0) @binding(7) var<storage, read_write> records: array<Record>;

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) item: u32) {
    begin(group, item);
    put4(vec4(arrayLength(&scene.bodies), arrayLength(&points), arrayLength(&records), scene.count));
    put4(vec4(scene.corner, scene.pairs[me % 3].y));
    let body = scene.bodies[me % arrayLength(&scene.bodies)];
    near4(vec4(body.place, body.mass));
    near4(vec4(body.turn[2], body.speed.y));
    put4(vec4(body.id, body.tag, 0, 0));
    near(scene.bodies[3].turn[me % 3][me / 3 % 3]);
    near4(settings.rows[me % 3] * settings.scale + settings.frame[me % 2] + settings.last.zyxx);
    near4(vec4(points[me % arrayLength(&points)], 0));
    if me < arrayLength(&records) {
        records[me] = Record(body.place, me, mat2x3(body.place, body.turn[0]), array(1, me, 3));
        records[me].point = points[me % 9];
        records[me].frame[1][me % 3] = 5;
        records[me].rest[me % 3]++;
    }
}
