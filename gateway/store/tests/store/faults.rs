//! A NATS that is full, or whose servers have lost one another.

use std::thread::sleep;
use std::time::Duration;

use async_nats::connection::State;
use wavegate_store::lacks_room;
use wavegate_tests::eventually;

use super::cluster::{catch_up, is_current};
use super::*;

fn limited(max_file: &str) -> Site {
    let account =
        format!("jetstream {{ max_file: {max_file} }}, users: [{{ user: u, password: p }}]");
    Site::new(Some(Nats::start_with(
        1,
        &format!("accounts {{ A {{ {account} }} }}\nno_auth_user: u"),
    )))
}

#[test]
fn whoever_has_filled_nats_can_delete_and_go_on() {
    let site = limited("1MB");
    let store = site.open();
    let blob = || store.save_blob(&noise(1, 600_000)).ok();
    store.write(&[put("large", "", blob())]).unwrap();
    let commit = |change, is_urgent| loop {
        let (since, changes) = (store.position(), vec![Clone::clone(&change)]);
        match store.commit(Commit { since, changes, is_urgent, ..Commit::default() }) {
            Err(Error::Conflict) => {}
            outcome => return outcome,
        }
    };
    // Ever smaller records, until not a byte more is taken.
    for bytes in [30_000, 1000, 1] {
        let fill = |_| commit(put(&fastrand::u64(..).to_string(), "x".repeat(bytes), None), false);
        assert!(lacks_room(&(0..).try_for_each(fill).unwrap_err()));
    }
    commit(("large".into(), None), true).unwrap();
    eventually("there is room", || {
        store.write(&[put("next", "", store.save_blob(&noise(2, 99_000)).ok())]).is_ok()
    });
}

#[test]
fn the_log_goes_on_after_an_entry_that_nats_had_no_room_for() {
    let site = limited("200KB");
    let store = site.open_untended();
    for value in 1..3 {
        store.write(&[put("key", value, None)]).unwrap();
        assert!(lacks_room(&store.write(&[put("long", "x".repeat(300_000), None)]).unwrap_err()));
        catch_up(&store);
    }
    let newcomer = site.open_untended();
    add(&newcomer, &[("key", 1)]).unwrap();
    assert_eq!((number(&newcomer, "key"), newcomer.list("").unwrap().len()), (3, 1));
}

#[test]
fn a_leader_that_nobody_follows_is_not_believed() {
    let (nats, site) = (Nats::start(3), Site::new(None));
    drop(site.join(&settings(&nats.urls())));
    let leader = nats.leader();
    let store = site.join(&settings(nats.urls().split(',').nth(leader).unwrap()));
    (0..3).filter(|&index| index != leader).for_each(|index| nats.process(index).stop());
    // By now the others could have a new leader, and have acknowledged a revocation.
    sleep(Duration::from_secs(4));
    assert!(!is_current(&store));
    (0..3).for_each(|index| nats.process(index).resume());
    catch_up(&store);
}

#[test]
fn a_node_leaves_a_server_that_is_cut_off_from_the_others() {
    let (mut nats, site) = (Nats::start(3), Site::new(None));
    let store = site.join(&Settings { reclaim_ms: 60_000, ..settings(&nats.urls()) });
    let client = store.cluster().unwrap().client();
    (0..3).for_each(|index| nats.kill(index));
    eventually("it notices", || client.connection_state() != State::Connected);
    nats.restart_apart(0);
    eventually("it has that server", || client.connection_state() == State::Connected);
    (1..3).for_each(|index| nats.restart(index));
    catch_up(&store);
    add(&store, &[("key", 1)]).unwrap();
}
