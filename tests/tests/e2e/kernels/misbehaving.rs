//! Kernels that try to harm the device or a second tenant.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::{Value, json};
use tempfile::TempDir;
use wavegate_tests::{Client, Device, Server, Setup, devices, eventually, skip};

use super::{SOURCE, enqueue, job, kernel, shader, vector};
use crate::descriptor::{assert_unharmed, stored, with, y};
use crate::wire::{LONG_MS, Posted};

const OCLGRIND: &str = "/usr/lib/oclgrind/liboclgrind-rt-icd.so";
const SECRET: u32 = 0x5ec2e7;
/// Indices from just outside an array to the far ends of their range.
const WILD: [u32; 8] = [8, 9, 64, 4096, 1 << 20, (1 << 30) + 1, 1 << 31, u32::MAX];

/// Runs `misbehave` as one tenant, while another keeps checking results that are full of a secret.
fn beside_a_neighbour(server: &Server, device: &Device, misbehave: impl FnOnce(&Client)) {
    struct Finish<'a>(&'a AtomicBool);
    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let source = shader(
        "var<workgroup> ours: array<u32, 64>;",
        "var own: array<u32, 16>;
        for (var i = 0; i < 16; i++) { own[i] = x[i]; }
        ours[item] = own[x[item] % 16];
        workgroupBarrier();
        y[item] = ours[63 - item];",
    );
    let (tenant, neighbour, is_over) = (server.tenant(), server.tenant(), AtomicBool::new(false));
    let secrets = vector(&[SECRET; 64]);
    neighbour.put("/v1/tensors/secrets", &secrets).ok();
    let job = with(&job(&source, &[], 64, json!({})), json!({"inputs": {"x": stored("secrets")}}));
    let check = || assert_eq!(y(&neighbour, &device.pin(&job)), secrets);
    check();
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                check();
            }
        });
        let _finish = Finish(&is_over);
        misbehave(&tenant);
    });
    check();
    assert_unharmed(&tenant, device);
}

/// Jobs that reach outside what is theirs, each with the only result that it can have.
fn trespasses() -> Vec<(Value, Value)> {
    let declarations = "struct Nest { m: mat2x2f, list: array<vec3u, 2> }
        var<workgroup> ours: array<u32, 8>;
        var<workgroup> counts: array<atomic<u32>, 8>;
        var<private> nests: array<Nest, 3>;
        const TABLE = array<u32, 20>();";
    let reads = "let i = x[item % 8];
        var own: array<u32, 8>;
        var v = vec4u();
        let nest = &nests[i];
        let rest = ours[i] | own[i] | own[i32(i)] | v[i] | nest.list[i][i] | u32(nest.m[i][i]);
        y[item] = (x[i] ^ x[7]) | rest | TABLE[i + 20] | atomicLoad(&counts[i]);";
    let writes = "let i = x[item % 8];
        var own: array<u32, 8>;
        var v = vec4u();
        y[i | 64] = 1; ours[i] = 1; own[i] = 1; v[i] = 1; nests[i].list[0].x = 1; nests[0].m[i][0] = 1;
        let old = atomicAdd(&counts[i], 1u);
        workgroupBarrier();
        let rest = nests[2].list[0].x | u32(nests[0].m[1][0]) | atomicLoad(&counts[7]);
        y[item] |= old | ours[7] | own[7] | v.w | rest;";
    let leftovers = "var own: array<u32, 200>;
        var all = y[item];
        for (var i = item; i < x[3]; i += 31) { all |= ours[i] | own[i % 200]; }
        workgroupBarrier();
        for (var i = item; i < x[3]; i += 64) { ours[i] = i; own[i % 200] = i; }
        for (var turn = 0u; turn < x[0]; turn++) { var fresh: vec2u; all |= fresh.x; fresh.x = 1; }
        if all != 0 { y[item] = all; }";
    let arithmetic = "let zero = x[0] - 8; let least = i32(x[6]); let minus = i32(x[7]);
        let wrong = vec4(7 / zero != 7, 7 % zero != 0, least / minus != least, least % minus != 0);
        y[item] = u32(any(wrong)) | ((1u << x[2]) - 1) | (u32(least >> x[7]) + 1);";
    let shaders = [
        (shader(declarations, reads), 1),
        (shader(declarations, writes), 1),
        (shader("var<workgroup> ours: array<u32, 4096>;", leftovers), 2),
        (shader("", arithmetic), 1),
    ];
    let case = |(source, groups): (String, u32)| {
        (job(&source, &WILD, 64, json!({"workgroups": [groups]})), vector(&[0; 64]))
    };
    shaders.map(case).into()
}

/// Jobs that end only when they are stopped.
fn endless() -> Vec<Value> {
    let bodies = [
        "loop { y[item] += 1; }",
        "loop { ours[item] += 1; workgroupBarrier(); y[item] = ours[63 - item]; workgroupBarrier(); }",
        "while x[0] + item > 40 { y[item] += 1; } workgroupBarrier(); y[item] = ours[item];",
        "var turns = 0u; while x[0] > 0 { turns++; } if turns > 5 { workgroupBarrier(); } y[0] = 1;",
        "for (var i = 0u; i <= 0xffffffffu; i++) { for (var j = 0; j < 9; j++) { j -= i32(x[0]); y[item]++; } }",
    ];
    let of = |body| shader("var<workgroup> ours: array<u32, 64>;", body);
    let loops = bodies.map(|body| job(&of(body), &[1], 64, json!({"workgroups": [3000]})));
    let busy = of("var h = item; for (var i = 0u; i < 2000; i++) { h = h * h + i; } y[h] = h;");
    let grid = job(&busy, &[1], 64, json!({"workgroups": [8192, 8192]}));
    let chain = enqueue::tree(1, u32::MAX, 1 << 22, 1 << 22);
    [&loops[..], &[grid, chain]].concat()
}

#[test]
fn wild_accesses_and_leftover_memory_reach_nothing() {
    for device in devices() {
        beside_a_neighbour(Server::shared(), device, |tenant| {
            for (job, expected) in trespasses() {
                (0..3).for_each(|_| assert_eq!(y(tenant, &device.pin(&job)), expected));
            }
            let runaway = device.pin(&enqueue::tree(4, u32::MAX, 5000, 1000));
            tenant.job(&runaway).refused(422, "enqueue-overflow");
        });
    }
}

#[test]
fn endless_kernels_stop_and_the_sidecar_lives_on() {
    // An endless kernel keeps a device's cores from other tests.
    let server = Server::start(Setup::default());
    for device in devices() {
        beside_a_neighbour(&server, device, |tenant| {
            // A kept tensor would go with its sidecar.
            let copy = job(&shader("", "y[0] = x[0];"), &[7], 1, json!({}));
            tenant.run(&device.pin(&with(&copy, json!({"keep": {"y": "kept"}}))));
            for job in endless() {
                let timed = |ms| device.pin(&with(&job, json!({"limits": {"timeout_ms": ms}})));
                let cancelled = Posted::new(&server, tenant, &timed(LONG_MS));
                cancelled.wait_until_running(tenant);
                drop(cancelled);
                assert_unharmed(tenant, device);
                tenant.job(&timed(100)).refused(422, "deadline-exceeded");
                assert_unharmed(tenant, device);
            }
            assert_eq!(tenant.get("/v1/tensors/kept").json(), vector(&[7]));
        });
    }
}

#[test]
fn a_neighbours_new_kernel_does_not_keep_an_endless_one_from_stopping() {
    let server = Server::start(Setup::default());
    for device in devices() {
        let (tenant, neighbour) = (server.tenant(), server.tenant());
        let mut endless = with(&endless()[0], json!({"limits": {"timeout_ms": 3000}}));
        endless["wave"]["nodes"][0]["attrs"]["workgroups"] = json!([2]);
        // On a busy machine, compiling could take all of that time.
        let patient = with(&endless, json!({"limits": {"timeout_ms": LONG_MS}}));
        Posted::new(&server, &tenant, &device.pin(&patient)).wait_until_running(&tenant);
        eventually("the kernel stops", || tenant.usage("reserved_bytes") == 0);
        let running = Posted::new(&server, &tenant, &device.pin(&endless));
        running.wait_until_running(&tenant);
        thread::scope(|scope| {
            // Loading code, and a larger stack, make a driver wait for all that runs.
            for words in [300, 600, 900] {
                let body =
                    format!("var own: array<u32, {words}>; own[x[0]] = 5; y[0] = own[x[1]];");
                let (job, neighbour) = (job(&shader("", &body), &[9, 9], 1, json!({})), &neighbour);
                scope.spawn(move || assert_eq!(y(neighbour, &device.pin(&job)), vector(&[5])));
            }
        });
        assert_eq!(running.status(), 422);
        assert_unharmed(&tenant, device);
    }
}

#[test]
fn a_barrier_that_some_could_miss_is_refused() {
    let declarations = "var<workgroup> ours: u32;
        fn wait() { workgroupBarrier(); }
        fn pick(a: u32) -> u32 { if a > 3 { return 1; } return 2; }";
    let reply = |body: &str| {
        let job = job(&shader(declarations, body), &[2], 1, json!({}));
        Server::shared().tenant().job(&with(&job, json!({"device": "cpu"})))
    };
    for body in [
        "if item < 32 { wait(); }",
        "if item == 0 { return; } storageBarrier();",
        "for (var i = 0u; i < item; i++) { wait(); }",
        "loop { wait(); if item > 3 { break; } }",
        "for (var i = 0; i < 4; i++) { if item == 1 { continue; } wait(); }",
        "switch item { case 0: { wait(); } default: {} }",
        "if y[0] == 0 { wait(); }",
        "if ours == 0 { _ = workgroupUniformLoad(&ours); }",
        "if x[item] == 0 { wait(); }",
        "if pick(item) == 1 { wait(); }",
        "var a = 0; if item == 0 { a = 1; } if a == 0 { wait(); }",
        "var a: array<u32, 2>; a[item] = 1; if a[0] == 0 { wait(); }",
        "var a = 0u; var b = 0u; var c = 0u; loop { if c == 0 { wait(); } c = b; b = a; a = item; }",
    ] {
        reply(body).refused(422, "invalid-kernel").at(SOURCE).naming("uniform control flow");
    }
    for body in [
        "if group.x == 0 && x[0] == 2 { wait(); }",
        "if item == 0 { y[0] = pick(item); } wait(); if item > 0 { return; } y[0] = 1;",
        "for (var i = 0u; i < item; i++) { if i == 9 { break; } } wait();",
        "var a = item; a = pick(x[0]); if a == 2 { wait(); }",
        "if workgroupUniformLoad(&ours) == 0 { wait(); }",
        "if x[0] == 2 { wait(); } else if item == 0 { return; }",
        "var n = 1u; while n < x[0] { n *= 2; } for (; n > 0; n /= 2) { wait(); }",
    ] {
        reply(body).expect(200);
    }
}

#[test]
fn shaders_that_would_exhaust_a_compiler_or_a_device_are_refused() {
    let calls = |levels: usize, body: fn(usize) -> String| {
        let functions = (0..levels).map(|at| format!("fn f{}() {{ {} }}\n", at + 1, body(at)));
        shader(
            &format!("fn f0() {{ y[0]++; }}\n{}", functions.collect::<String>()),
            &format!("f{levels}();"),
        )
    };
    let tenant = Server::shared().tenant();
    for source in [
        shader("", &format!("y[0] = {}x[0]{};", "(".repeat(100_000), ")".repeat(100_000))),
        shader("", &format!("y[0] = item{};", "+item".repeat(150_000))),
        shader("", &"{".repeat(100_000)),
        shader("", &"workgroupBarrier();".repeat(1000)),
        shader("", &" ".repeat(1 << 20)),
        shader("", &"y[0] = u32(tan(f32(y[0])));".repeat(1000)),
        calls(60, |at| format!("f{at}(); f{at}();")),
        calls(300, |at| format!("if x[0] > 0 {{ f{at}(); }}")),
        shader("", "var own: array<u32, 100000000>; y[0] = own[x[0]];"),
        shader("", "var a: array<u32, 2000>; var b: array<u32, 2000>; y[0] = a[x[0]] + b[x[0]];"),
        shader("var<workgroup> ours: array<u32, 100000>;", "y[0] = ours[0];"),
        shader("const TABLE = array<u32, 400000000>();", "y[0] = TABLE[x[0]];"),
        shader(
            "var<workgroup> ours: array<u32, 4000>;",
            "let all = ours; workgroupBarrier(); ours = all;",
        ),
        shader("", "").replace("size(64)", "size(1024, 2)"),
    ] {
        tenant.job(&job(&source, &[0], 1, json!({}))).expect(422).at(SOURCE);
    }
    let different = |at| {
        with(&kernel(&shader("", &format!("y[0] = {at};")), 1, json!({})), json!({"out": [""]}))
    };
    let wave = json!({"nodes": Vec::from_iter((0..65).map(different)), "outputs": ["x"]});
    tenant
        .job(&json!({"wave": wave, "inputs": {"x": vector(&[0])}}))
        .refused(422, "limit-exceeded");
    let large = kernel(&calls(12, |at| format!("f{at}(); f{at}();")), 1, json!({}));
    let wave = json!({"nodes": vec![with(&large, json!({"out": [""]})); 200], "outputs": ["x"]});
    let reply = tenant.job(&json!({"wave": wave, "inputs": {"x": vector(&[0])}}));
    reply.refused(422, "limit-exceeded").naming("in all");
    assert_unharmed(&tenant, &devices()[0]);
}

#[test]
fn kernels_just_inside_the_limits_run() {
    let functions =
        (0..190).map(|at| format!("fn f{}() {{ if x[0] > 0 {{ f{at}(); }} }}\n", at + 1));
    let nested =
        shader(&format!("fn f0() {{ y[0] = 5; }}\n{}", functions.collect::<String>()), "f190();");
    let roomy = shader(
        "var<workgroup> ours: array<u32, 8188>;",
        "var own: array<u32, 2048>;
        own[x[0]] = item; ours[8187 - item] = item;
        workgroupBarrier();
        if item == 2 { y[0] = own[2047] + ours[8184]; }",
    );
    let tenant = Server::shared().tenant();
    for device in devices() {
        for source in [&nested, &roomy.replace("size(64)", "size(256)")] {
            assert_eq!(y(&tenant, &device.pin(&job(source, &[2047], 1, json!({})))), vector(&[5]));
        }
    }
}

#[test]
fn the_largest_arrays_fit_whatever_the_services_stack_limit() {
    let wrapper = vec!["sh", "-c", "ulimit -S -s 2048 && exec \"$@\"", "sh"];
    let server = Server::start(Setup { wrapper, ..Setup::default() });
    let body = "var own: array<u32, 2048>;
        own[x[0]] = item;
        workgroupBarrier();
        if item == 255 { y[0] = own[2047]; }";
    let job = job(&shader("", body).replace("size(64)", "size(256)"), &[2047], 1, json!({}));
    for device in devices() {
        assert_eq!(y(&server.tenant(), &device.pin(&job)), vector(&[255]));
    }
}

/// Oclgrind runs real barriers, checks each access and each barrier, and only logs what it finds.
#[test]
fn oclgrind_finds_nothing_wrong() {
    if !Path::new(OCLGRIND).exists() {
        return skip("Oclgrind, which is not installed");
    }
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("oclgrind.icd"), OCLGRIND).unwrap();
    let env = vec![
        ("OCL_ICD_VENDORS", folder.path().display().to_string()),
        // Its optimizer crashes on private arrays.
        ("OCLGRIND_BUILD_OPTIONS", "-cl-opt-disable".into()),
    ];
    let server = Server::start(Setup { env, ..Setup::default() });
    assert!(server.admin().get("/v1/devices").json().to_string().contains("Oclgrind"));
    // With one candidate nothing compiles in the background, which Oclgrind would not survive.
    let pin = |job: &Value| with(job, json!({"device": "opencl", "candidate": "provider-fusion"}));
    let tenant = server.tenant();
    for (job, expected) in trespasses().into_iter().chain([enqueue::uneven(1)]) {
        assert_eq!(y(&tenant, &pin(&job)), expected);
    }
    tenant.job(&pin(&enqueue::tree(4, u32::MAX, 50, 3))).refused(422, "enqueue-overflow");
    for mut job in endless().into_iter().take(4) {
        job["wave"]["nodes"][0]["attrs"]["workgroups"] = json!([1]);
        job["limits"] = json!({"timeout_ms": 1000});
        tenant.job(&pin(&job)).refused(422, "deadline-exceeded");
        eventually("the kernel stops", || tenant.usage("reserved_bytes") == 0);
    }
    // Each of its reports names the kernel.
    assert!(!server.log().contains("Kernel: run"), "{}", server.log());
}
