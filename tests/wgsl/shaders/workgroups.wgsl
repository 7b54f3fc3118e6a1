struct Ids {
    @builtin(global_invocation_id) global: vec3u,
    @builtin(local_invocation_id) local: vec3u,
    @builtin(num_workgroups) groups: vec3u,
}
struct Cell { total: u32, pair: vec2f }

override DEPTH: u32 = 2;
var<workgroup> sums: array<u32, 64>;
var<workgroup> cells: array<Cell, 64>;
var<workgroup> turns: u32;

fn total(item: u32, value: u32) -> u32 {
    sums[item] = value;
    for (var reach = 32u; reach > 0; reach >>= 1) {
        workgroupBarrier();
        if item < reach { sums[item] += sums[item + reach]; }
    }
    return workgroupUniformLoad(&sums[0]);
}

@compute @workgroup_size(8, 4, DEPTH)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) item: u32, ids: Ids) {
    begin(group, item);
    put4(vec4(ids.global, ids.groups.z));
    put4(vec4(ids.local, ids.groups.y));
    put(total(item, word(0)));
    var kept: array<u32, 4>;
    kept[item % 4] = word(1);
    if item == 0 { turns = 2 + group.x; }
    let count = workgroupUniformLoad(&turns);
    for (var turn = 0u; turn < count; turn++) {
        cells[item] = Cell(word(turn), float4(turn).xy);
        workgroupBarrier();
        let other = cells[(item + turn + 1) % 64];
        workgroupBarrier();
        if item % 3 == 0 { continue; }
        kept[turn] += other.total;
        near(other.pair.y);
    }
    if group.z == 1 { put(total(item, kept[1])); }
    // Both kinds of loop poll many times before the last barrier.
    var mixed = kept[0];
    for (var i = 0u; i < 9000 + item; i++) { mixed = mixed * 3 + i; }
    for (var i = 0u; i < 9000 + count; i++) { mixed = mixed * 7 + i; }
    put(mixed);
    storageBarrier();
    put(exact[me ^ 1]);
    if item > 40 { return; }
    put4(vec4(kept[0], kept[1], kept[2], kept[3]));
}
