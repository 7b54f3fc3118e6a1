//! From one node to a cluster, and from a cluster to a backup.

use wavegate_tests::{Server, wavegate};

use super::*;
use crate::cli::{assert_fails, printed};
use crate::descriptor::{declared, ints, stored, y};
use crate::queue::{await_status, post};

#[test]
fn a_data_folder_moves_into_a_cluster_and_out_again_whole() {
    let (mut single, job) =
        (Server::start(setup(&[])), json!({"wave": "negate", "inputs": {"x": stored("x")}}));
    let (tenant, operator) = (single.tenant(), single.admin());
    tenant.put("/v1/tensors/x", &ints(&[1; 3000])).ok();
    let etag = tenant.post("/v1/tensors/x/rows", &ints(&[1])).header("etag").to_owned();
    tenant.put("/v1/waves/negate", &declared("Neg")).ok();
    let path = post(&tenant, &job, Some("key")).header("location").to_owned();
    let result = await_status(&tenant, &path, "succeeded");
    let assert_whole = |server: &Server, jobs| {
        let tenant = server.client(Some(tenant.token()));
        assert_eq!(tenant.usage("jobs"), jobs);
        assert_eq!(tenant.get("/v1/tensors/x").header("etag"), etag);
        assert_eq!(y(&tenant, &job), ints(&[-1; 3001]));
        assert_eq!(tenant.get(&path).json(), result);
        assert_eq!(post(&tenant, &job, Some("key")).header("location"), path);
        let audit = server.client(Some(operator.token())).get("/v1/admin/audit").ok().json();
        assert_eq!(audit["entries"][0]["action"], "create-tenant");
    };

    let (nats, folder) = (Nats::start(1), tempfile::tempdir().unwrap());
    let command = |words: &[&str]| {
        let mut command = wavegate();
        command.args(words).current_dir(folder.path());
        command
    };
    let (cluster, data) =
        (format!("--cluster={}", nats.urls()), format!("--data={}", single.data().display()));
    assert_fails(&mut command(&["migrate", &cluster]), "is not a data folder");
    assert_fails(&mut command(&["migrate", &cluster, &data]), "another server is using");
    single.terminate();
    assert_fails(&mut command(&["migrate", &data]), "--cluster");
    assert!(printed(&mut command(&["migrate", &cluster, &data])).contains("tenants"));
    assert_fails(&mut command(&["migrate", &cluster, &data]), "has data already");
    let mut node = nats.node(setup(&[]));
    assert_whole(&node, 1);
    node.terminate();

    printed(&mut command(&["backup", "cluster.tar", &cluster]));
    printed(&mut command(&["restore", "cluster.tar"]));
    assert_whole(
        &Server::start(Setup { data: Some(folder.path().join("wavegate-data")), ..setup(&[]) }),
        2,
    );
}
