//! Native kernels that do their work, or do not compile.

use serde_json::{Value, json};
use wavegate_tests::{Server, Setup};

use super::{
    DOUBLE, SOURCE, dialect, example, granted, job, job_of, kernel, native_devices, source,
};
use crate::descriptor::{explained, ints, node, stored, tensor, with, y};

const PTX: &str = ".version 8.0
.target sm_75
.address_size 64
.visible .entry answer(.param .u64 x, .param .u64 y) {
    .reg .b64 %address;
    ld.param.u64 %address, [y];
    st.u32 [%address + 4], 42;
    ret;
}";

fn renamed(node: Value, input: &str, output: &str) -> Value {
    with(&node, json!({"in": [input], "out": [output]}))
}

#[test]
fn they_sit_between_operators_shaders_and_each_other() {
    let shader = "@group(0) @binding(0) var<storage> x: array<i32>;
        @group(0) @binding(1) var<storage, read_write> y: array<i32>;
        @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) { y[id.x] = x[id.x] + 1; }";
    let tenant = granted(Server::shared());
    for device in native_devices() {
        let doubling = |attrs| kernel(device.kind(), DOUBLE, attrs);
        let nodes = json!([
            node("Neg", &["x"], "a"),
            renamed(doubling(json!({})), "a", "b"),
            renamed(kernel("wgsl", "", json!({"source": shader})), "b", "c"),
            renamed(doubling(json!({"outputs": [{"from": "c"}]})), "c", "d"),
            node("Add", &["d", "c"], "y"),
        ]);
        // The frame is used again, so an output that did not start as zeros would show.
        for x in [&[1, 2, 3][..], &[4, 5, 6], &[], &[7; 300]] {
            let expected: Vec<_> = x.iter().map(|x| 4 * (1 - 2 * x)).collect();
            let (outputs, trace) = explained(&tenant, &device.pin(&job_of(nodes.clone(), ints(x))));
            assert_eq!(
                (&outputs["y"], trace["device"].as_str()),
                (&ints(&expected), Some(&*device.id))
            );
        }
    }
}

#[test]
fn they_run_in_loops_and_on_large_and_stored_tensors() {
    const COUNT: usize = 1 << 19;
    let tenant = granted(Server::shared());
    let large: Vec<_> = (0..COUNT as i32).collect();
    tenant.put("/v1/tensors/large", &ints(&large)).ok();
    for device in native_devices() {
        let attrs =
            json!({"workgroups": [COUNT / 64], "workgroup_size": [64], "outputs": [{"from": "v"}]});
        let body = json!({
            "inputs": ["turn", "v"],
            "nodes": [renamed(kernel(device.kind(), DOUBLE, attrs), "v", "w")],
            "outputs": ["go", "w"],
        });
        let nodes =
            json!([{"op": "Repeat", "in": ["turns", "x"], "out": ["y"], "attrs": {"body": body}}]);
        let mut job = device.pin(&job_of(nodes, stored("large")));
        job["wave"]["constants"] =
            json!({"go": tensor("bool", &[], json!(true)), "turns": tensor("i64", &[], json!(3))});
        tenant.run(&with(&job, json!({"store": {"y": "result"}})));
        let expected: Vec<_> = large.iter().map(|x| 27 * x).collect();
        assert!(tenant.get("/v1/tensors/result").json() == ints(&expected));
        assert!(y(&tenant, &job) == ints(&expected));
    }
}

#[test]
fn grids_have_three_axes_and_arguments_either_width() {
    let tenant = granted(Server::shared());
    for device in native_devices() {
        let place = match device.kind() {
            "cuda" => "(blockIdx.z * 3 + blockIdx.y) * 2 + threadIdx.y",
            _ => "(get_group_id(2) * 3 + get_group_id(1)) * 2 + get_local_id(1)",
        };
        let text = format!(
            "KERNEL void other() {{}}
             KERNEL void go(GLOBAL int *x, GLOBAL int *y, int n, long m) {{ y[{place}] = n * m + {place}; }}"
        );
        let attrs = json!({
            "source": dialect(device.kind(), &text),
            "entry": "go",
            "workgroups": [1, 3, 2],
            "workgroup_size": [1, 2],
            "arguments": ["n+1", 25],
            "outputs": [{"dtype": "i32", "shape": [12]}],
        });
        assert_eq!(y(&tenant, &job(device, "", attrs)), ints(&Vec::from_iter(100..112)));
    }
}

#[test]
fn what_does_not_build_is_refused_with_its_place() {
    let tenant = granted(Server::shared());
    for device in native_devices() {
        let send = |body, attrs| tenant.job(&job(device, body, attrs));
        let reply = send("y[0] = 1;\ny[1] = nothing;", json!({}))
            .refused(422, "invalid-kernel")
            .at(SOURCE)
            .naming("\ny[1] = nothing;");
        assert!(reply.json()["detail"].as_str().unwrap().starts_with("line 3"), "{reply}");
        send(DOUBLE, json!({"entry": "og"}))
            .refused(422, "invalid-kernel")
            .at("/wave/nodes/0/attrs/entry")
            .naming("\"go\"");
        send(DOUBLE, json!({"arguments": [1]}))
            .refused(422, "invalid-kernel")
            .at(SOURCE)
            .naming("takes 2 parameters");
        let two = source(device.kind(), "") + &dialect(device.kind(), "KERNEL void other() {}");
        send("", json!({"source": two})).refused(422, "invalid-kernel").naming("give an `entry`");
        send("", json!({"source": "// Nothing."}))
            .refused(422, "invalid-kernel")
            .naming("no kernel");
        let pinned =
            with(&job(device, DOUBLE, json!({})), json!({"candidate": "provider-operation"}));
        tenant.job(&pinned).refused(422, "candidate-unavailable");
    }
}

#[test]
fn cuda_has_ptx_headers_and_dynamic_shared_memory() {
    let tenant = granted(Server::shared());
    for device in native_devices().filter(|device| device.kind() == "cuda") {
        let ptx = |text: &str| job(device, "", json!({"language": "ptx", "source": text}));
        assert_eq!(y(&tenant, &ptx(PTX)), ints(&[0, 42, 0]));
        let broken = ptx(&PTX.replace("st.u32", "store"));
        tenant
            .job(&broken)
            .refused(422, "invalid-kernel")
            .naming("line 7")
            .naming("store [%address");

        let body =
            "extern __shared__ __half h[]; h[49999] = x[ID]; __syncthreads(); y[ID] = h[49999];";
        let text = format!("#include <cuda_fp16.h>\n{}", source("cuda", body));
        let shared =
            |bytes: u32| job(device, "", json!({"source": text, "workgroup_bytes": bytes}));
        assert_eq!(y(&tenant, &shared(100_000)), ints(&[1, 2, 3]));
        tenant
            .job(&shared(1 << 30))
            .refused(422, "invalid-kernel")
            .at("/wave/nodes/0/attrs/workgroup_bytes");
    }
}

#[test]
fn the_example_runs_with_no_service_and_finds_its_device() {
    for device in native_devices() {
        let result = example(&format!("saxpy-{}", device.kind()), Setup::default());
        assert_eq!(result, json!([2.5, 0.0, 6.5]));
    }
}
