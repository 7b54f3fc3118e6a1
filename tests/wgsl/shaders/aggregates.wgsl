struct Inner { flag: bool, pair: vec2u, row: array<i32, 3> }
struct Outer { id: u32, inner: array<Inner, 2>, weight: vec3f }
struct Plain { a: u32, v: vec3u }

override SCALE: u32 = 3;
override LENGTH: u32 = SCALE + 2;
const PRIMES = array(2u, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61, 67, 71);
const CORNERS = array<vec3f, 6>(vec3(1, 2, 3), vec3(4), vec3(), vec3(5, 6, 7), vec3(8), vec3(9));
var<private> seeded = Plain(5, vec3(6, 7, 8));
var<private> history: array<vec2u, 5>;
var<workgroup> sized: array<u32, LENGTH>;

fn make(k: u32) -> Inner {
    return Inner(word(k) % 2 == 0, word4(k).xy, array(i32(k), -1, i32(me)));
}

fn swap(list: ptr<function, array<u32, 20>>, i: u32, j: u32) {
    let kept = (*list)[i];
    list[i] = list[j];
    list[j] = kept;
}

fn note(all: ptr<private, array<vec2u, 5>>, value: u32) { all[me % 5].y += value; }

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) item: u32) {
    begin(group, item);
    var outer = Outer(me, array(make(1), make(2)), float4(0).xyz);
    let before = outer;
    let part = &outer.inner[me % 2];
    part.row[me % 3] = 77;
    part.pair[word(0) % 2] = 88;
    part.flag = !part.flag;
    for (var i = 0; i < 2; i++) {
        for (var j = 0; j < 3; j++) { put(u32(outer.inner[i].row[j] - before.inner[i].row[j])); }
        put4(vec4(outer.inner[i].pair, u32(outer.inner[i].flag), u32(before.inner[i].flag)));
    }
    near(outer.weight[me % 3]);
    outer = Outer();
    put(outer.id + outer.inner[me % 2].pair.y);

    var list = PRIMES;
    for (var i = 0u; i < 20; i++) { swap(&list, i, word(i) % 20); }
    let frozen = list;
    list[me % 20] = 0;
    put4(vec4(frozen[me % 20], list[word(0) % 20], PRIMES[me % 20], array(4u, 5, 6)[me % 3]));
    near4(vec4(CORNERS[me % 6], 0));

    seeded.v[me % 3] *= SCALE;
    put4(vec4(seeded.v, seeded.a));
    note(&history, 9);
    put4(vec4(history[1], history[me % 5]));
    if item < LENGTH { sized[item] = item; }
    workgroupBarrier();
    put(sized[me % LENGTH]);
}
