//! What only a cluster must do.

use std::fs;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;

use wavegate_tests::eventually;

use super::*;

pub fn is_current(store: &Store) -> bool {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(store.cluster().unwrap().catch_up()).is_ok()
}

pub fn catch_up(store: &Store) {
    eventually("it has caught up", || is_current(store));
}

fn state(site: &Site, stream: &str, figure: &str) -> u64 {
    site.nats.as_ref().unwrap().stream(stream)["state"][figure].as_u64().unwrap()
}

#[test]
fn each_addition_counts_once_through_cut_links_and_the_leaders_death() {
    let (mut nats, site) = (Nats::start(3), Site::new(None));
    let links = [(); 3].map(|()| nats.link());
    let stores = links.each_ref().map(|link| site.join(&settings(&link.urls)));
    let (sure, unsure, is_over) = (AtomicI64::new(0), AtomicI64::new(0), AtomicBool::new(false));
    let progress = || {
        let before = sure.load(Relaxed);
        eventually("more are added", || sure.load(Relaxed) > before + 50);
    };
    thread::scope(|scope| {
        for store in &stores {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    let is_sure = add(store, &[("count", 1), ("debt", -1)]).is_ok();
                    (if is_sure { &sure } else { &unsure }).fetch_add(1, Relaxed);
                }
            });
        }
        let faults = scope.spawn(|| {
            progress();
            // For long enough that its commit is sent again, and both copies arrive.
            links[0].cut();
            thread::sleep(std::time::Duration::from_millis(2500));
            links[0].heal();
            progress();
            let leader = nats.leader();
            nats.kill(leader);
            progress();
            nats.restart(leader);
            progress();
        });
        let outcome = faults.join();
        is_over.store(true, Relaxed);
        outcome.unwrap();
    });
    let newcomer = site.join(&settings(&nats.urls()));
    let (count, sure) = (number(&newcomer, "count"), sure.into_inner());
    assert!((sure..=sure + unsure.into_inner()).contains(&count), "{count} for {sure}");
    for store in &stores {
        catch_up(store);
        assert_eq!([number(store, "count"), number(store, "debt")], [count, -count]);
    }
}

#[test]
fn what_is_left_after_tidying_outlasts_a_crash_of_every_server() {
    let mut site = Site::new(Some(Nats::start(3)));
    let store = site.open();
    for seed in [1, 2] {
        let record = |key| put(key, "", store.save_blob(&noise(seed, 9000)).ok());
        store.write(&[record(if seed == 1 { "kept" } else { "deleted" })]).unwrap();
    }
    store.write(&[("deleted".into(), None)]).unwrap();
    let written = store.position();
    eventually("the log is cut", || state(&site, "WAVEGATE_LOG", "first_seq") > written);
    eventually("the blob goes", || !site.nats.as_ref().unwrap().holds(&noise(2, 32)));
    drop(store);
    let nats = site.nats.as_mut().unwrap();
    (0..3).for_each(|index| nats.kill(index));
    (0..3).for_each(|index| nats.restart(index));
    let store = site.open();
    assert_eq!(store.list("").unwrap().len(), 1);
    assert!(blob_of(&store, "kept").read().unwrap() == noise(1, 9000));
}

#[test]
fn a_node_that_the_log_has_left_behind_is_told_what_changed() {
    let site = Site::new(Some(Nats::start(1)));
    let (writer, link) = (site.open(), site.nats.as_ref().unwrap().link());
    writer.write(&["same", "changed", "deleted"].map(|key| put(key, 1, None))).unwrap();
    let (late, (shown, seen)) = (site.join(&settings(&link.urls)), mpsc::channel());
    late.watch::<()>(|| {
        Ok(Box::new(move |keys| keys.iter().for_each(|key| _ = shown.send(key.clone()))))
    })
    .unwrap();

    // What is pushed to a connection that has been given up is lost.
    link.cut();
    let connection = || late.cluster().unwrap().client().connection_state();
    eventually("it gives up", || connection() != async_nats::connection::State::Connected);
    let mut nats = site.nats.unwrap();
    nats.kill(0);
    nats.restart(0);
    let site = Site { nats: Some(nats), ..site };
    let blob = writer.save_blob(&noise(1, 9000)).ok();
    writer
        .write(&[put("changed", 2, None), ("deleted".into(), None), put("new", 2, blob)])
        .unwrap();
    let written = writer.position();
    eventually("the log is cut", || state(&site, "WAVEGATE_LOG", "first_seq") > written);
    link.heal();

    for store in [late, site.open()] {
        catch_up(&store);
        add(&store, &[("added", 1)]).unwrap();
        assert_eq!(["same", "changed", "deleted"].map(|key| number(&store, key)), [1, 2, 0]);
        assert!(blob_of(&store, "new").read().unwrap() == noise(1, 9000));
    }
    let mut seen = Vec::from_iter(seen.try_iter().filter(|key| key != "added"));
    seen.sort();
    assert_eq!(seen, ["changed", "deleted", "new"]);
}

#[test]
fn a_node_that_has_folded_another_log_never_says_that_it_is_current() {
    let site = Site::new(Some(Nats::start(1)));
    let survivor = site.open();
    survivor.write(&[put("key", 1, None)]).unwrap();
    let nats = site.nats.as_ref().unwrap();
    nats.ask("$JS.API.STREAM.DELETE.WAVEGATE_LOG");
    assert!(!is_current(&survivor));
    let newcomer = site.open();
    (2..9).for_each(|value| newcomer.write(&[put("key", value, None)]).unwrap());
    assert!(is_current(&newcomer) && !is_current(&survivor));
}

#[test]
fn a_blob_that_nats_has_no_room_for_is_refused_and_leaves_nothing() {
    let site =
        Site::new(Some(Nats::start_with(1, "jetstream { store_dir: '.', max_file_store: 4MB }")));
    let store = site.open();
    let refusal =
        store.write(&[put("key", "", store.save_blob(&noise(1, 9 << 20)).ok())]).unwrap_err();
    assert!(wavegate_store::lacks_room(&refusal), "{refusal}");
    eventually("the room is free", || state(&site, "WAVEGATE_BLOBS", "messages") == 0);
}

#[test]
fn a_second_upload_of_the_same_content_is_made_and_then_deleted() {
    let site = Site::new(Some(Nats::start(1)));
    let store = site.open_untended();
    for key in ["key", "other"] {
        store.write(&[put(key, "", store.save_blob(&noise(2, 1 << 20)).ok())]).unwrap();
    }
    assert_eq!(state(&site, "WAVEGATE_BLOBS", "last_seq"), 4);
    eventually("one copy is left", || state(&site, "WAVEGATE_BLOBS", "messages") == 2);
    assert!(blob_of(&site.open(), "key").read().unwrap() == noise(2, 1 << 20));
}

#[test]
fn a_blob_that_another_node_holds_stays_until_it_lets_go() {
    let site = Site::new(Some(Nats::start(1)));
    // Long enough for a holder to speak up on a crowded machine.
    let [writer, reader] = [(); 2].map(|()| site.open_reclaiming(1500));
    let record = |(key, seed)| put(key, "", writer.save_blob(&noise(seed, 9000)).ok());
    writer.write(&[("held", 1), ("unused", 2)].map(record)).unwrap();
    catch_up(&reader);
    let held = blob_of(&reader, "held");
    writer.write(&["held", "unused"].map(|key| (key.into(), None))).unwrap();
    eventually("one blob goes", || state(&site, "WAVEGATE_BLOBS", "messages") < 2);
    assert_eq!(reader.cluster().unwrap().cached_bytes(), 0);
    assert!(held.read().unwrap() == noise(1, 9000));
    drop(held);
    eventually("the other goes", || !site.holds(&noise(1, 32)));
}

#[test]
fn an_upload_that_was_never_committed_and_old_snapshots_are_deleted() {
    let site = Site::new(Some(Nats::start(1)));
    let store = site.open_reclaiming(50);
    let (since, blob) = (store.position(), |seed| store.save_blob(&noise(seed, 9000)).ok());
    store.write(&[put("key", "", blob(1))]).unwrap();
    // While this is held its upload is left, as it would be by a node that died.
    let refused = blob(2);
    let changes = vec![put("key", "", refused.clone())];
    assert!(matches!(
        store.commit(Commit { since, changes, ..Commit::default() }),
        Err(Error::Conflict)
    ));
    assert!(site.nats.as_ref().unwrap().holds(&noise(2, 32)));
    eventually("the upload goes", || !site.nats.as_ref().unwrap().holds(&noise(2, 32)));
    eventually("one blob and one snapshot are left", || {
        state(&site, "WAVEGATE_BLOBS", "messages") == 2
    });
    assert!(blob_of(&site.open(), "key").read().unwrap() == noise(1, 9000));
}

#[test]
fn what_is_sent_ahead_is_not_sent_again_and_goes_if_it_is_not_committed() {
    let site = Site::new(Some(Nats::start(1)));
    let store = site.open_untended();
    let changes = [1, 2].map(|seed| put("key", "", store.save_blob(&noise(seed, 9000)).ok()));
    let mut commit = Commit { changes: changes.into(), ..Commit::default() };
    assert_eq!(commit.unsent_bytes(), 18_000);
    store.send_ahead(&commit).unwrap();
    store.save_blob(&noise(1, 9000)).unwrap();
    assert_eq!(commit.unsent_bytes(), 0, "though one has been written again");
    commit.changes.pop();
    store.commit(commit).unwrap();
    assert_eq!(state(&site, "WAVEGATE_BLOBS", "last_seq"), 2);
    eventually("the other goes", || state(&site, "WAVEGATE_BLOBS", "messages") == 1);
    assert!(blob_of(&site.open(), "key").read().unwrap() == noise(1, 9000));
}

#[test]
fn a_nodes_cache_is_bounded_and_a_damaged_file_is_fetched_again() {
    const BYTES: usize = 100_000;
    let site = Site::new(Some(Nats::start(1)));
    let mut small = settings(&site.nats.as_ref().unwrap().urls());
    small.blob_cache_bytes = 3 * BYTES as u64;
    let data = site.folder.path().join("node");
    let files = || fs::read_dir(data.join("cluster/blobs")).unwrap().map(|it| it.unwrap().path());
    let read_all = |store: &Store| {
        for seed in (0..6).rev().chain(0..6) {
            assert!(blob_of(store, &format!("{seed}")).read().unwrap() == noise(seed, BYTES));
            assert_eq!(files().count(), 2);
        }
    };
    let store = Store::join(&data, &small).unwrap();
    let record = |seed| put(&format!("{seed}"), "", store.save_blob(&noise(seed, BYTES)).ok());
    store.write(&Vec::from_iter((0..6).map(record))).unwrap();
    read_all(&store);
    drop(store);

    files().for_each(|file| fs::write(file, noise(9, BYTES)).unwrap());
    let mut reopened = None;
    eventually("the folder is free", || {
        reopened = Store::join(&data, &small).ok();
        reopened.is_some()
    });
    read_all(&reopened.unwrap());
}
