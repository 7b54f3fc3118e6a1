//! What an operator is told of a mistake.

use wavegate_tests::wavegate;

use super::*;
use crate::cli::assert_fails;

fn assert_refused(words: &[&str], cause: &str) {
    let folder = tempfile::tempdir().unwrap();
    assert_fails(wavegate().args(words).current_dir(folder.path()), cause);
}

#[test]
fn a_nats_that_cannot_hold_the_streams_is_refused() {
    let accounts = "accounts { A { users: [{ user: u, password: p }] } }\nno_auth_user: u";
    let (lone, without) = (Nats::start(1), Nats::start_with(1, accounts));
    let serve = ["serve", "--listen=127.0.0.1:0", "--replicas=3", "--cluster"];
    assert_refused(
        &[&serve[..], &[&lone.urls()]].concat(),
        "NATS refuses the stream WAVEGATE_LOG with `replicas` = 3",
    );
    assert_refused(&[&serve[..], &[&without.urls()]].concat(), "not enabled for account");
}

#[test]
fn a_nats_that_has_no_cluster_gives_no_backup() {
    let nats = Nats::start(1);
    assert_refused(&["backup", "empty.tar", "--cluster", &nats.urls()], "no node has ever used");
}

#[test]
fn a_node_that_has_lost_its_flag_does_not_become_an_empty_service() {
    let nats = Nats::start(1);
    let mut node = nats.node(setup(&[]));
    node.terminate();
    let data = node.data();
    let serve = ["serve", "--listen=127.0.0.1:0", "--data", data.to_str().unwrap()];
    assert_refused(&serve, "has only a cluster's copies");
}

#[test]
fn a_mistake_in_the_settings_shows_no_secret() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for line in ["password = \"31337", "token = 31337", "servers = 'nats://u:31337@host'"] {
        std::fs::write(&file, format!("[cluster]\n{line}\n")).unwrap();
        let ended = wavegate().args(["migrate", "--config"]).arg(file.path()).output().unwrap();
        let said = String::from_utf8(ended.stderr).unwrap();
        assert!(said.contains("line 2 is wrong") && !said.contains("31337"), "{said}");
    }
}
