enable subgroups;

// Devices' subgroups differ in size, so each result is reported as whether it equals what a loop
// over workgroup memory gives.
var<workgroup> values: array<u32, 64>;

fn check(holds: bool) { put(1 + u32(holds)); }

fn check_among(first: u32, lane: u32, size: u32, stride: u32) {
    let own = values[first + lane];
    var sum = 0u;
    var before = 0u;
    var product = 1u;
    var least = 0x7fffffff;
    var most = -1e30;
    var bits = vec3(0xffffffffu, 0, 0);
    var odd = 0u;
    for (var other = stride - 1; other < size; other += stride) {
        let value = values[first + other];
        sum += value;
        before += select(0, value, other < lane);
        product *= select(1, value | 1, other <= lane);
        least = min(least, i32(value));
        most = max(most, f32(value));
        bits = vec3(bits.x & value, bits.y | value, bits.z ^ value);
        odd |= (value & 1) << other;
    }
    check(all(subgroupAdd(vec2(own, 1)) == vec2(sum, size / stride)));
    check(subgroupExclusiveAdd(own) == before);
    check(subgroupInclusiveAdd(own) == before + own);
    check(subgroupInclusiveMul(own | 1) == product);
    check(subgroupMin(i32(own)) == least);
    check(subgroupMax(f32(own)) == most);
    check(all(vec3(subgroupAnd(own), subgroupOr(own), subgroupXor(own)) == bits));
    check(subgroupBallot((own & 1) == 1).x == odd);
    check(subgroupElect() == (lane == stride - 1));
    check(subgroupAny(lane == size - 1));
    check(!subgroupAll(lane == size - 1));
    check(subgroupBroadcastFirst(own) == values[first + stride - 1]);
}

@compute @workgroup_size(64)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(local_invocation_index) item: u32,
    @builtin(subgroup_invocation_id) lane: u32,
    @builtin(subgroup_size) size: u32,
) {
    begin(group, item);
    let own = word(0);
    let first = item - lane;
    values[item] = own;
    workgroupBarrier();
    check_among(first, lane, size, 1);
    check(subgroupBroadcast(own, 3u) == values[first + 3]);
    check(subgroupShuffle(own, size - 1 - lane) == values[first + size - 1 - lane]);
    check(subgroupShuffleXor(own, 5u) == values[item ^ 5]);
    let moved = vec2(subgroupShuffleUp(own, 1u), subgroupShuffleDown(own, 2u));
    check(lane == 0 || moved.x == values[item - 1]);
    check(lane + 2 >= size || moved.y == values[item + 2]);
    check(quadSwapDiagonal(own) == values[item ^ 3]);
    if lane % 2 == 1 { check_among(first, lane, size, 2); }
}
