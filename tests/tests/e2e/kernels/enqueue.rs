//! Launches from the device.

use serde_json::{Value, json};
use wavegate_tests::{Server, devices};

use super::{SOURCE, job, vector};
use crate::descriptor::{assert_unharmed, y};

const BINDINGS: &str = "@group(0) @binding(0) var<storage> x: array<u32>;
    @group(0) @binding(1) var<storage, read_write> y: array<atomic<u32>>;";

/// Each launch counts itself in `y[0]`, and starts `x[0]` more, down to generation `x[1]`.
pub fn tree(branches: u32, generations: u32, capacity: u32, depth: u32) -> Value {
    let source = format!(
        "{BINDINGS} @compute @workgroup_size(4) fn main(@builtin(local_invocation_index) item: u32) {{
            let generation = launch_args().w;
            if item == 0 {{ atomicAdd(&y[0], 1u); }}
            if item < x[0] && generation < x[1] {{
                enqueue_main(item % 3, vec3(1), vec4(0, 0, 0, generation + 1));
            }}
        }}"
    );
    let enqueue = json!({"entries": ["main"], "capacity": capacity, "depth": depth});
    job(&source, &[branches, generations], 1, json!({"enqueue": enqueue}))
}

/// Launches grids of many sizes at two entry points, and what that must leave in `y`.
pub fn uneven(parents: u32) -> (Value, Value) {
    let source = format!(
        "{BINDINGS} var<workgroup> seen: atomic<u32>;
        @compute @workgroup_size(100) fn main(@builtin(global_invocation_id) id: vec3u) {{
            enqueue_wide(NO_WAIT, vec3(id.x % 4, id.x % 3 + 1, 2), vec4(id.x, 1, 2, 3));
        }}
        @compute @workgroup_size(8) fn wide(
            @builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
        ) {{
            let is_first = atomicAdd(&seen, 1u) == 0;
            workgroupBarrier();
            if is_first && atomicLoad(&seen) == 8 && all(launch_args().yzw == vec3(1, 2, 3)) {{
                let position = (group.z * groups.y + group.y) * groups.x + group.x;
                enqueue_narrow(WAIT_KERNEL, vec3(2, 1, 1), vec4(launch_args().x, position, 0, 0));
            }}
        }}
        @compute @workgroup_size(1) fn narrow() {{
            atomicAdd(&y[launch_args().x], 1u << launch_args().y);
        }}"
    );
    let attrs =
        json!({"workgroups": [parents], "enqueue": {"entries": ["wide", "narrow"], "depth": 2}});
    let groups = |id: u32| id % 4 * (id % 3 + 1) * 2;
    let expected: Vec<_> = (0..100 * parents).map(|id| 2 * ((1 << groups(id)) - 1)).collect();
    (job(&source, &[0], expected.len(), attrs), vector(&expected))
}

#[test]
fn every_device_says_that_it_can_enqueue() {
    let listed = Server::shared().tenant().get("/v1/devices").json();
    for device in listed["devices"].as_array().unwrap() {
        assert_eq!(device["enqueue"]["emulated"], true, "{device}");
    }
}

#[test]
fn recursion_can_use_all_its_capacity_and_depth_and_no_more() {
    let (tenant, at) = (Server::shared().tenant(), "/wave/nodes/0/attrs/enqueue");
    for device in devices() {
        // The long chain is drained in a loop, and the bushy tree without one.
        for (branches, depth, launches) in [(3, 7, 3279), (1, 300, 300)] {
            let run = |capacity, most| device.pin(&tree(branches, depth, capacity, most));
            for _ in 0..4 {
                assert_eq!(y(&tenant, &run(launches, depth)), vector(&[launches + 1]));
            }
            let reply = tenant.job(&run(launches - 1, depth));
            reply.refused(422, "enqueue-overflow").at(&format!("{at}/capacity"));
            let reply = tenant.job(&run(launches, depth - 1));
            reply.refused(422, "enqueue-overflow").at(&format!("{at}/depth"));
        }
        assert_eq!(y(&tenant, &device.pin(&tree(0, 0, 1, 1000))), vector(&[1]));
        assert_unharmed(&tenant, device);
    }
}

#[test]
fn each_workgroup_of_uneven_launches_runs_once_with_fresh_memory() {
    let (tenant, (job, expected)) = (Server::shared().tenant(), uneven(3));
    for device in devices() {
        assert_eq!(y(&tenant, &device.pin(&job)), expected);
    }
}

#[test]
fn a_waiting_child_sees_what_its_parent_did_after_launching_it() {
    let source = format!(
        "{BINDINGS} @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {{
            if id.x == 0 {{
                enqueue_look(WAIT_KERNEL, vec3(1), vec4(0, 2, 0, 0));
                enqueue_look(WAIT_WORK_GROUP, vec3(1), vec4(1, 3, 0, 0));
            }}
            for (var i = 0; i < 100; i++) {{ atomicAdd(&y[0], 1u); }}
            atomicAdd(&y[1], u32(id.x < 64));
        }}
        @compute @workgroup_size(1) fn look() {{
            atomicStore(&y[launch_args().y], atomicLoad(&y[launch_args().x]));
        }}"
    );
    let job = job(&source, &[0], 4, json!({"workgroups": [50], "enqueue": {"entries": ["look"]}}));
    let tenant = Server::shared().tenant();
    for device in devices() {
        assert_eq!(y(&tenant, &device.pin(&job)), vector(&[320_000, 64, 320_000, 64]));
    }
}

#[test]
fn a_launch_that_cannot_be_made_fails_the_job() {
    let source = format!(
        "{BINDINGS} @compute @workgroup_size(64) fn main() {{
            loop {{ enqueue_main(x[0], vec3(x[1]), vec4(0)); }}
        }}"
    );
    let tenant = Server::shared().tenant();
    for device in devices() {
        for (x, code, cause) in [
            ([0, 1], "enqueue-overflow", "capacity"),
            ([0, 0], "enqueue-overflow", "capacity"),
            ([0, 1 << 16], "enqueue-overflow", "workgroups"),
            ([3, 1], "invalid-value", "flag"),
        ] {
            let job = job(&source, &x, 1, json!({"enqueue": {"entries": ["main"]}}));
            tenant.job(&device.pin(&job)).refused(422, code).naming(cause);
        }
        assert_unharmed(&tenant, device);
    }
}

#[test]
fn the_bounds_hold_for_all_entry_points_together() {
    let source = format!(
        "{BINDINGS} @compute @workgroup_size(10) fn main() {{
            enqueue_even(NO_WAIT, vec3(1), vec4(0));
            enqueue_odd(NO_WAIT, vec3(x[0], 1, 1), vec4(0));
            enqueue_odd(NO_WAIT, vec3(0), vec4(0));
        }}
        @compute @workgroup_size(1) fn even() {{ atomicAdd(&y[0], 1u); }}
        @compute @workgroup_size(1) fn odd() {{ atomicSub(&y[1], 1u); atomicAdd(&y[2], 1u); }}"
    );
    let tenant = Server::shared().tenant();
    for device in devices() {
        let run = |groups: u32, capacity: u32| {
            let enqueue = json!({"entries": ["even", "odd"], "capacity": capacity});
            device.pin(&job(&source, &[groups], 2, json!({"enqueue": enqueue})))
        };
        assert_eq!(y(&tenant, &run(5000, 30)), vector(&[10, 50_000u32.wrapping_neg()]));
        tenant.job(&run(1, 29)).refused(422, "enqueue-overflow").naming("capacity");
        tenant
            .job(&run((1 << 26) / 10 + 1, 30))
            .refused(422, "enqueue-overflow")
            .naming("workgroups");
    }
}

#[test]
fn the_queue_is_part_of_the_reservation() {
    let tenant = Server::shared().tenant_with(json!({"memory_bytes": 8 << 20}));
    for device in devices() {
        assert_eq!(y(&tenant, &device.pin(&tree(1, 1, 1 << 10, 1))), vector(&[2]));
        tenant.job(&device.pin(&tree(1, 1, 1 << 20, 1))).refused(422, "memory-limit");
    }
}

#[test]
fn the_type_of_a_launchs_arguments_cannot_be_redefined() {
    let tenant = Server::shared().tenant();
    for (ty, body) in
        [("f64", "y[0] = launch_args().x;"), ("i32", "enqueue_main(0, vec3(1), vec4(0));")]
    {
        let source = format!(
            "alias u32 = {ty}; @group(0) @binding(1) var<storage, read_write> y: array<u32>;
            @compute @workgroup_size(1) fn main() {{ {body} }}"
        );
        let reply = tenant.job(&job(&source, &[0], 2, json!({"enqueue": {"entries": ["main"]}})));
        reply.refused(422, "invalid-kernel").at(SOURCE).naming("cannot redefine `u32`");
    }
}

/// A refused launch stops the kernel, whose error can still tell what it has read since.
#[test]
fn a_kernel_that_is_stopping_still_finds_zeros_in_its_arrays() {
    let source = format!(
        "{BINDINGS} fn look() -> u32 {{
            var own: array<u32, 2048>;
            let seen = own[x[0]];
            own[x[0]] = 1;
            return seen;
        }}
        @compute @workgroup_size(4) fn main(@builtin(local_invocation_index) item: u32) {{
            if item == 0 {{
                enqueue_main(NO_WAIT, vec3(1), vec4(0));
                enqueue_main(NO_WAIT, vec3(1), vec4(0));
                if ({}) != 0 {{ enqueue_main(9, vec3(1), vec4(0)); }}
            }}
            workgroupBarrier();
        }}",
        ["look()"; 8].join(" | ")
    );
    let job = job(&source, &[2047], 1, json!({"enqueue": {"entries": ["main"], "capacity": 1}}));
    let tenant = Server::shared().tenant();
    for device in devices() {
        tenant.job(&device.pin(&job)).refused(422, "enqueue-overflow").naming("capacity");
    }
}
