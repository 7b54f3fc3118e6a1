//! Who gets a busy device, and for how long.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use wavegate_tests::{Client, Device, Server, Setup, devices, eventually, skip};

use crate::descriptor::{assert_unharmed, endless, explained, ints, tensor, unary, with, y};
use crate::kernels::{job, shader, vector};
use crate::settings::configured;
use crate::wire::{LONG_MS, Posted};

/// A kernel that counts its workgroups in `y[0]` and adds up their numbers in `y[1]`. Each spins
/// for `turns` first, or for ever.
pub fn spin(groups: u32, turns: u32) -> Value {
    let body = "var h = item;
        for (var i = 0u; i < x[0] || x[0] == 0; i++) { h = h * h + i; }
        if item == 0 { atomicAdd(&y[0], 1u); atomicAdd(&y[1], group.x); }
        if h == 0x5ec2e7 && x[0] == 1 { atomicAdd(&y[0], 1u); }";
    let source = shader("", body).replace("y: array<u32>", "y: array<atomic<u32>>");
    job(&source, &[turns], 2, json!({"workgroups": [groups]}))
}

pub fn spun(groups: u32) -> Value {
    vector(&[groups, (0..groups).fold(0, u32::wrapping_add)])
}

/// The least `size` whose job takes the device at least so long, by doubling.
pub fn size_for(tenant: &Client, time: Duration, job: impl Fn(u32) -> Value) -> u32 {
    let taken = |size| tenant.run(&job(size))["usage"]["device_ns"].as_u64().unwrap();
    // A short time can be nothing but a wait for a core, so it must be seen more often.
    let runs = (200 / time.as_millis()).clamp(3, 25);
    let is_long = |&size: &u32| (0..runs).all(|_| Duration::from_nanos(taken(size)) >= time);
    (1..31).map(|power| 1 << power).find(is_long).unwrap()
}

/// Runs `test` while each client sends its job on so many connections.
pub fn under_load<T>(
    loads: &[(&Client, &Value)],
    connections: usize,
    test: impl FnOnce() -> T,
) -> T {
    struct Finish<'a>(&'a AtomicBool);
    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let is_over = &AtomicBool::new(false);
    thread::scope(|scope| {
        for &(tenant, job) in loads.iter().cycle().take(loads.len() * connections) {
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    tenant.run(job);
                }
            });
        }
        let _finish = Finish(is_over);
        test()
    })
}

/// Its devices have no room for a sidecar for long work, to which a crowded machine could make a
/// wave seem to belong.
fn with_one_sidecar_each() -> Server {
    configured("device_memory_bytes = 100_000_000")
}

/// Waits for a stretch of three seconds or more of the device's time that tenants weighted 1, 2 and
/// 4 have shared by weight. A machine that stalls a slice or starves a client spoils some stretches,
/// but no accident makes an unfair queue fair for so long.
fn assert_shares(tenants: &[Client; 3], device: &Device) {
    let mut samples = Vec::<[u64; 3]>::new();
    eventually(&format!("{} is divided by weight", device.id), || {
        let used = tenants.each_ref().map(|tenant| tenant.usage("device_ns"));
        samples.push(used);
        samples.iter().any(|before| {
            let gained = [0, 1, 2].map(|at| (used[at] - before[at]) as f64);
            let all: f64 = gained.iter().sum();
            let is_fair =
                |at: usize| (gained[at] / all * 7.0 / f64::from(1 << at) - 1.0).abs() < 0.1;
            all > 3e9 && (0..3).all(is_fair)
        })
    });
}

#[test]
fn weights_divide_a_busy_devices_time() {
    let server = with_one_sidecar_each();
    for device in devices() {
        let grid = |groups| device.pin(&spin(groups, 200));
        let job = grid(size_for(&server.tenant(), Duration::from_millis(8), grid));
        let tenants = [1, 2, 4].map(|weight| server.tenant_with(json!({"weight": weight})));
        let loads = tenants.each_ref().map(|tenant| (tenant, &job));
        under_load(&loads, 12, || assert_shares(&tenants, device));
    }
}

#[test]
fn weights_also_divide_it_among_single_long_jobs() {
    let server = with_one_sidecar_each();
    for device in devices() {
        let is_divided = |timeout_ms| {
            let tenants = [1, 2, 4].map(|weight| server.tenant_with(json!({"weight": weight})));
            let job = device.pin(&endless(timeout_ms));
            let posted = tenants.each_ref().map(|tenant| Posted::new(&server, tenant, &job));
            assert_eq!(posted.map(Posted::status), [422; 3]);
            tenants.iter().for_each(|tenant| assert_unharmed(tenant, device));
            let used = tenants.each_ref().map(|tenant| tenant.usage("device_ns"));
            eprintln!("{} in {timeout_ms} ms: {used:?}", device.id);
            // They do not begin and end together, so the bounds are wide.
            used.iter().sum::<u64>() > 1_000_000_000
                && used[2] > used[0] * 5 / 2
                && used[1] > used[0] * 4 / 3
        };
        // A slow machine takes longer to get them all going.
        assert!([3000, 9000, 27_000].into_iter().any(is_divided));
    }
}

#[test]
fn device_ms_per_minute_slows_a_job_but_does_not_fail_it() {
    let server = with_one_sidecar_each();
    for device in devices() {
        // After its first 600 ms, a tenant has one hundredth of the device.
        let tenant = server.tenant_with(json!({"device_ms_per_minute": 600}));
        let grid = |groups| device.pin(&spin(groups, 200));
        let groups = size_for(&server.tenant(), Duration::from_millis(6), grid);
        let started = Instant::now();
        tenant.job(&device.pin(&endless(2500))).refused(422, "deadline-exceeded");
        let job = with(&grid(groups), json!({"limits": {"timeout_ms": LONG_MS}}));
        let mut used = Duration::ZERO;
        while used < Duration::from_millis(640) {
            // A slice that has begun may take any time, but none begins beyond the quota.
            used = Duration::from_nanos(tenant.usage("device_ns"));
            assert_eq!(y(&tenant, &job), spun(groups));
            let allowed = Duration::from_millis(601) + started.elapsed() / 100;
            assert!(used < allowed, "{}: {used:?} in {:?}", device.id, started.elapsed());
        }
        assert_unharmed(&server.tenant(), device);
    }
}

#[test]
fn a_grid_that_is_cut_into_slices_runs_each_workgroup_once() {
    let server = Server::start(Setup::default());
    for device in devices() {
        let (tenant, neighbour) = (server.tenant(), server.tenant());
        let grid = |groups| device.pin(&spin(groups, 200));
        let groups = size_for(&tenant, Duration::from_millis(30), grid) + 7;
        // The sum of 0..count, by a generated kernel.
        let count = if device.kind() == "cuda" { 1 << 34 } else { 1u64 << 26 };
        let [zero, end, one] = [0, count, 1].map(|value| tensor("i64", &[], json!(value)));
        let nodes = json!([
            {"op": "Range", "in": ["zero", "end", "one"], "out": ["x"]},
            {"op": "ReduceSum", "in": ["x"], "out": ["y"], "attrs": {"keepdims": 0}},
        ]);
        let inputs = json!({"zero": zero, "end": end, "one": one});
        let sum =
            device.pin(&json!({"wave": {"nodes": nodes, "outputs": ["y"]}, "inputs": inputs}));
        let total = (count / 2).wrapping_mul(count - 1).cast_signed();
        under_load(&[(&neighbour, &device.pin(&unary("Neg", ints(&[1]))))], 1, || {
            for _ in 0..4 {
                assert_eq!(y(&tenant, &grid(groups)), spun(groups));
                assert_eq!(y(&tenant, &sum)["data"], json!([total]));
            }
            assert_eq!(explained(&tenant, &grid(groups)).0["y"], spun(groups));
        });
    }
}

#[test]
fn many_tenants_endless_loops_leave_room_for_one_more() {
    let server = Server::start(Setup::default());
    for device in devices() {
        let waves = (0..6).map(|wave| {
            let mut job = device.pin(&endless(LONG_MS));
            job["wave"]["constants"]["two"]["data"] = json!(2 + wave);
            job
        });
        let hogs = [(); 3].map(|()| server.tenant());
        let jobs = hogs.iter().flat_map(|hog| waves.clone().map(move |job| (hog, job)));
        let _posted: Vec<_> = jobs.map(|(hog, job)| Posted::new(&server, hog, &job)).collect();
        eventually("they run", || hogs.iter().all(|hog| hog.usage("reserved_bytes") > 0));
        assert_eq!(y(&server.tenant(), &device.pin(&spin(3, 10))), spun(3));
    }
}

#[test]
fn jobs_that_would_wait_past_their_deadlines_are_turned_away() {
    let server = Server::start(Setup::default());
    for device in devices() {
        let (tenant, grid) = (server.tenant(), |groups| device.pin(&spin(groups, 200)));
        let job = grid(size_for(&tenant, Duration::from_millis(20), grid));
        let hasty = with(&job, json!({"limits": {"timeout_ms": 200}}));
        under_load(&[(&tenant, &job)], 40, || {
            eventually("a job is refused", || {
                let reply = tenant.job(&hasty);
                reply.status == 429 && reply.refused(429, "overloaded").header("retry-after") == "1"
            });
        });
        tenant.run(&job);
    }
}

#[test]
fn a_busy_device_passes_waves_on_to_another() {
    let server = Server::start(Setup::default());
    let (tenant, listed) = (server.tenant(), server.admin().get("/v1/devices").json());
    let Some(gpu) = listed["devices"].as_array().unwrap().iter().find(|it| it["memory"] != "host")
    else {
        return skip("several devices, since all here share one memory");
    };
    let grid = |groups| with(&spin(groups, 200), json!({"device": gpu["id"]}));
    let (long, modest) =
        (grid(size_for(&tenant, Duration::from_millis(50), grid)), spin(2000, 200));
    let is_on = |device: &str| explained(&tenant, &modest).1["device"] == device;
    eventually("it settles on the GPU", || is_on(gpu["id"].as_str().unwrap()));
    under_load(&[(&tenant, &long)], 16, || eventually("it goes to the CPU", || is_on("cpu:0")));
}
