struct Totals { sum: atomic<u32>, least: atomic<i32>, most: atomic<i32>, doubled: atomic<u32>, bins: array<atomic<u32>> }

@group(0) @binding(4) var<storage, read_write> totals: Totals;
var<workgroup> masks: array<atomic<u32>, 5>;
var<workgroup> own: array<atomic<i32>, 64>;

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) item: u32) {
    begin(group, item);
    let a = word(0);
    atomicAdd(&totals.sum, a);
    atomicSub(&totals.sum, word(1));
    atomicMin(&totals.least, i32(a) / 3);
    atomicMax(&totals.most, i32(a) / 3);
    atomicAdd(&totals.bins[a % 50], 1u);
    loop {
        let old = atomicLoad(&totals.doubled);
        if atomicCompareExchangeWeak(&totals.doubled, old, old + 2 * me).exchanged { break; }
    }

    if item < 5 { atomicStore(&masks[item], select(0, 0xffffffffu, item % 3 == 0)); }
    atomicStore(&own[item], 7);
    workgroupBarrier();
    atomicAnd(&masks[0], a | 0xfff00);
    atomicOr(&masks[1], a & word(1) & word(2) & 0xf0f0);
    atomicXor(&masks[2], a);
    atomicMin(&masks[3], a | 8);
    atomicMax(&masks[4], a / 5);
    put(u32(atomicExchange(&own[item], i32(a))));
    put(u32(atomicAdd(&own[item], -5)));
    let refused = atomicCompareExchangeWeak(&own[item], 12345, 1);
    put(u32(refused.old_value) + u32(refused.exchanged));
    workgroupBarrier();
    put(atomicLoad(&masks[item % 5]));
}
