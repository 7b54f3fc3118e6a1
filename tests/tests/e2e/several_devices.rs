//! Two devices of one kind on a node. PoCL shows as many as it is asked for.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use wavegate_tests::{Process, Server, Setup, eventually, skip};

use crate::descriptor::{explained, ints, stored, unary, with, y};
use crate::shares::{size_for, spin, spun, under_load};

const BOTH: [&str; 2] = ["opencl:0", "opencl:1"];

fn server_with_two() -> Option<Server> {
    let env = vec![("POCL_DEVICES", "pthread pthread".to_owned())];
    let server = Server::start(Setup { env, ..Setup::default() });
    let listed = server.admin().get("/v1/devices").json();
    let has = |id| {
        listed["devices"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["id"] == id && it["memory"] == "host")
    };
    if !BOTH.into_iter().all(has) {
        skip("two devices of one kind, which need Debian's PoCL");
        return None;
    }
    Some(server)
}

fn on(device: &str, job: &Value) -> Value {
    with(job, json!({"device": device}))
}

#[test]
fn tensors_pass_between_them_and_one_outlives_the_other() {
    let Some(server) = server_with_two() else { return };
    let tenant = server.tenant();
    tenant.put("/v1/tensors/x", &ints(&[3; 2000])).ok();
    for (from, to) in [(0, 1), (1, 0)] {
        tenant.run(&on(
            BOTH[from],
            &with(&unary("Neg", stored("x")), json!({"keep": {"y": BOTH[from].replace(':', "")}})),
        ));
        let (outputs, trace) =
            explained(&tenant, &on(BOTH[to], &unary("Neg", stored(&BOTH[from].replace(':', "")))));
        assert_eq!((&outputs["y"], &trace["device"]), (&ints(&[3; 2000]), &json!(BOTH[to])));
    }
    let is_first = |it: &Process| {
        std::fs::read_to_string(format!("/proc/{}/cmdline", it.id())).unwrap().contains(BOTH[0])
    };
    server.process().sidecars().into_iter().find(is_first).unwrap().kill();
    for device in BOTH {
        assert_eq!(y(&tenant, &on(device, &unary("Abs", stored("opencl1")))), ints(&[3; 2000]));
    }
}

#[test]
fn a_load_on_their_kind_uses_both() {
    let Some(server) = server_with_two() else { return };
    let (tenant, grid) = (server.tenant(), |groups| on("opencl", &spin(groups, 200)));
    let groups = size_for(&tenant, Duration::from_millis(20), grid);
    let mut used = BTreeSet::new();
    under_load(&[(&tenant, &grid(groups))], 4, || {
        eventually("both have run it", || {
            let (outputs, trace) = explained(&tenant, &grid(groups));
            assert_eq!(outputs["y"], spun(groups));
            used.insert(trace["device"].as_str().unwrap().to_owned());
            used.iter().eq(BOTH)
        });
    });
}

#[test]
fn tenants_own_sidecars_are_spread_over_them() {
    let Some(server) = server_with_two() else { return };
    let attrs = json!({
        "language": "opencl",
        "source": "kernel void go(global const int *x, global int *y) { y[0] = x[0]; }",
        "workgroups": [1],
        "outputs": [{"dtype": "i32", "shape": [1]}],
    });
    let mut job = unary("Kernel", ints(&[7]));
    job["wave"]["nodes"][0]["attrs"] = attrs;
    let tenants = ["first", "second"].map(|name| {
        let tenant = json!({"name": name, "native_kernels": true});
        server.client(server.admin().post("/v1/admin/tenants", &tenant).json()["token"].as_str())
    });
    for _ in 0..2 {
        assert_eq!(tenants.each_ref().map(|it| explained(it, &job).1["device"].take()), BOTH);
    }
}
