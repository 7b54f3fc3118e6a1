fn collatz(start: u32) -> u32 {
    var n = start;
    var steps = 0u;
    while true {
        if n <= 1 { return steps; }
        n = select(n / 2, 3 * n + 1, n % 2 == 1);
        steps++;
    }
    return 0;
}

fn bump(counter: ptr<function, u32>) -> bool {
    *counter += 1;
    return *counter % 3 == 0;
}

fn name(value: i32) -> u32 {
    switch value {
        case -1, 0: { return 10; }
        case 3, default: {}
        case 1: {
            if me % 2 == 0 { break; }
            return 20;
        }
        case 2: { return 30; }
    }
    return 40;
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) item: u32) {
    begin(group, item);
    put(collatz(me + 1));
    put(name(i32(me % 7) - 2));
    var calls = me;
    put(u32(bump(&calls) && bump(&calls) || bump(&calls)));
    put(calls);
    var sum = 0u;
    for (var i = 0u; i < me % 9; i++) {
        for (var j = 10; j > 0; j -= 3) {
            switch (i + u32(j)) % 4 {
                case 0: { continue; }
                case 1: { break; }
                default: { sum += i * u32(j); }
            }
            if sum > 90 { break; }
            sum++;
        }
    }
    put(sum);
    var turn = 0u;
    loop {
        let stride = word(turn) % 5 + 1;
        var fresh = array<u32, 3>();
        fresh[turn % 3] += 1;
        if stride == 2 { continue; }
        sum = sum * 3 + fresh[0] + fresh[1] * 2;
        continuing {
            turn += stride;
            break if turn > 30 + stride;
        }
    }
    put(sum);
    // Long enough to poll many times.
    for (var i = 0u; i < 20000 + me; i++) { sum = sum * 5 + i; }
    put(sum);
    if me < 60 { put(1); } else if me < 200 { return; } else { put(2); }
    put(3);
}
