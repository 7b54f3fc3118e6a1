//! `store` and `keep`.

use serde_json::{Value, json};
use wavegate_tests::{Server, devices};

use crate::descriptor::{binary, ints, node, stored, unary, with, y};

fn negate_into(field: &str, x: Value, name: &str) -> Value {
    with(&unary("Neg", x), json!({field: {"y": name}}))
}

#[test]
fn a_stored_or_kept_output_is_named_and_serves_every_device() {
    let tenant = Server::shared().tenant();
    for field in ["store", "keep"] {
        for (value, maker) in (1..).zip(devices()) {
            let made = y(&tenant, &maker.pin(&negate_into(field, ints(&[value, 5]), field)));
            assert_eq!(made, json!({"dtype": "i32", "shape": [2], "ref": field}));
            for user in devices() {
                let used = y(&tenant, &user.pin(&unary("Neg", stored(field))));
                assert_eq!(used, ints(&[value, 5]), "from {} to {}", maker.id, user.id);
            }
            let read = tenant.get(&format!("/v1/tensors/{field}")).expect(200).json();
            assert_eq!(read, ints(&[-value, -5]));
        }
    }
}

#[test]
fn a_job_can_replace_the_tensor_that_it_reads() {
    let tenant = Server::shared().tenant();
    for field in ["store", "keep"] {
        for device in devices() {
            tenant.run(&device.pin(&negate_into(field, ints(&[-1; 3000]), field)));
            let double = binary("Add", stored(field), stored(field));
            let double = with(&device.pin(&double), json!({field: {"y": field}}));
            (0..5).for_each(|_| _ = tenant.run(&double));
            assert_eq!(y(&tenant, &device.pin(&unary("Abs", stored(field)))), ints(&[32; 3000]));
        }
    }
}

#[test]
fn a_kept_tensor_is_not_changed_by_later_runs_of_its_wave() {
    let tenant = Server::shared().tenant();
    for device in devices() {
        for value in 0..6 {
            tenant.run(&device.pin(&negate_into("keep", ints(&[value]), &format!("k{value}"))));
        }
        for value in 0..6 {
            let job = unary("Neg", stored(&format!("k{value}")));
            assert_eq!(y(&tenant, &device.pin(&job)), ints(&[value]));
        }
    }
}

#[test]
fn a_jobs_writes_commit_together_or_not_at_all() {
    let tenant = Server::shared().tenant();
    let job = |index: i32| {
        let nodes =
            [node("Neg", &["x"], "a"), node("Abs", &["x"], "b"), node("Gather", &["x", "i"], "c")];
        json!({
            "wave": {"nodes": nodes, "outputs": ["a", "b", "c", "x"]},
            "inputs": {"x": ints(&[4]), "i": ints(&[index])},
            "store": {"a": "a", "c": "c"},
            "keep": {"b": "b"},
        })
    };
    let paths = ["/v1/tensors/a", "/v1/tensors/b", "/v1/tensors/c"];
    for device in devices() {
        tenant.job(&device.pin(&job(1))).refused(422, "index-out-of-range");
        assert_eq!(paths.map(|path| tenant.get(path).status), [404; 3]);
        assert_eq!(tenant.run(&device.pin(&job(0)))["outputs"]["x"], ints(&[4]));
        assert_eq!(paths.map(|path| tenant.get(path).json()), [-4, 4, 4].map(|v| ints(&[v])));
        assert_eq!(paths.map(|path| tenant.delete(path).status), [204; 3]);
    }
}

#[test]
fn keep_does_not_replace_what_is_stored() {
    let tenant = Server::shared().tenant();
    tenant.put("/v1/tensors/saved", &ints(&[1])).ok();
    tenant.job(&negate_into("keep", ints(&[2]), "saved")).refused(409, "conflict");
    assert_eq!(tenant.get("/v1/tensors/saved").json(), ints(&[1]));
}

#[test]
fn a_write_needs_a_real_output_and_a_fit_name() {
    let tenant = Server::shared().tenant();
    for field in ["store", "keep"] {
        let unknown = with(&unary("Neg", ints(&[1])), json!({field: {"z": "name"}}));
        tenant.job(&unknown).expect(422).at(&format!("/{field}/z"));
        let unfit = negate_into(field, ints(&[1]), "../name");
        tenant.job(&unfit).refused(422, "invalid-name").at(&format!("/{field}/y"));

        let mut clash = with(&unary("Neg", ints(&[1])), json!({field: {"y": "one", "x": "one"}}));
        clash["wave"]["outputs"] = json!(["y", "x"]);
        tenant.job(&clash).refused(422, "duplicate-name");
    }
}
