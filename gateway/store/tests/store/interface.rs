//! What both back ends must do. Each test runs, unchanged, on both.

use std::sync::mpsc;
use std::thread;

use wavegate_store::{Piece, Pieces};
use wavegate_tests::eventually;

use super::*;

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[test] fn $test() { super::$test(&crate::Site::new(None)) })*
        }
        mod jetstream {
            $(#[test] fn $test() { super::$test(&crate::Site::new(Some(crate::Nats::start(1)))) })*
        }
    };
}

on_both!(
    records_are_listed_in_order_and_outlast_the_store,
    blobs_of_every_size_outlast_the_store,
    a_commit_on_what_has_changed_does_nothing,
    racing_commits_are_whole_and_none_is_lost,
    each_commit_is_shown_once_before_it_returns,
    a_commit_can_be_larger_than_a_message,
    a_blob_lasts_as_long_as_a_record_or_a_handle,
    appended_bytes_stay_in_few_pieces_and_are_seldom_copied,
);

fn records_are_listed_in_order_and_outlast_the_store(site: &Site) {
    site.open().write(&["a/2", "a/1", "ab/1", "a", "a/é"].map(|key| put(key, key, None))).unwrap();
    let store = site.open_untended();
    let page = |prefix, from, limit| {
        let page = store.page(prefix, from, limit).unwrap().into_iter();
        Vec::from_iter(page.map(|(rest, record)| format!("{rest}={}", record.value)))
    };
    assert_eq!(page("a/", "", 9), ["1=a/1", "2=a/2", "é=a/é"]);
    assert_eq!(page("a/", "2", 1), ["2=a/2"]);
    assert!(store.get("a/").unwrap().is_none());
    store
        .commit(Commit { since: store.position(), clears: vec!["a/".into()], ..Commit::default() })
        .unwrap();
    assert_eq!(page("", "", 9), ["a=a", "ab/1=ab/1"]);
}

fn blobs_of_every_size_outlast_the_store(site: &Site) {
    let (store, sizes) = (site.open(), [0, 1, 4096, 4097, 512 << 10, (9 << 20) + 1]);
    let record = |size| put(&format!("{size}"), "", store.save_blob(&noise(1, size)).ok());
    store.write(&sizes.map(record)).unwrap();
    drop(store);
    let store = site.open();
    assert_eq!(store.list("").unwrap().len(), sizes.len());
    for size in sizes {
        assert!(blob_of(&store, &format!("{size}")).read().unwrap() == noise(1, size), "{size}");
    }
}

fn a_commit_on_what_has_changed_does_nothing(site: &Site) {
    let store = site.open_untended();
    let since = store.position();
    store.write(&[put("written", 1, None), ("deleted".into(), None)]).unwrap();
    let commit = |read: &str, written: &str| {
        let changes = vec![put("other", 2, None), put(written, 2, None)];
        store.commit(Commit { since, reads: vec![read.into()], changes, ..Commit::default() })
    };
    for (read, written) in [("written", "x"), ("deleted", "x"), ("x", "written"), ("x", "deleted")]
    {
        assert!(matches!(commit(read, written), Err(Error::Conflict)), "{read} {written}");
    }
    assert_eq!(store.list("").unwrap().len(), 1);
    commit("writ", "x").unwrap();
    assert_eq!(["written", "other", "x"].map(|key| number(&store, key)), [1, 2, 2]);
}

fn racing_commits_are_whole_and_none_is_lost(site: &Site) {
    let (store, accounts) = (&site.open(), ["a/0", "a/1", "a/2", "a/3", "a/4"]);
    let transfers = |seed| {
        let (mut random, mut sums) = (fastrand::Rng::with_seed(seed), [0; 5]);
        for _ in 0..25 {
            let from = random.usize(..5);
            let (to, amount) = ((from + random.usize(1..5)) % 5, random.i64(1..100));
            add(store, &[(accounts[from], -amount), (accounts[to], amount)]).unwrap();
            (sums[from], sums[to]) = (sums[from] - amount, sums[to] + amount);
            let seen = store.list("a/").unwrap().into_iter();
            assert_eq!(seen.map(|(_, it)| it.value.parse::<i64>().unwrap()).sum::<i64>(), 0);
        }
        sums
    };
    let sums = thread::scope(|scope| {
        [0, 1, 2, 3].map(|seed| scope.spawn(move || transfers(seed))).map(|it| it.join().unwrap())
    });
    for (at, account) in accounts.iter().enumerate() {
        assert_eq!(number(store, account), sums.iter().map(|sums| sums[at]).sum::<i64>());
    }
}

fn each_commit_is_shown_once_before_it_returns(site: &Site) {
    let (store, (shown, seen)) = (site.open_untended(), mpsc::channel());
    let own = shown.clone();
    store.watch::<()>(|| Ok(Box::new(move |keys| shown.send(keys.join("+")).unwrap()))).unwrap();
    let stale = store.position();
    store.write(&[put("a", 1, None), put("b", 1, None)]).unwrap();
    for since in [stale, store.position()] {
        let own = own.clone();
        let then =
            Some(Box::new(move || own.send(format!("then {}", since == stale)).unwrap()) as _);
        _ = store.commit(Commit {
            since,
            changes: vec![put("a", 2, None)],
            then,
            ..Commit::default()
        });
    }
    store.write(&[("b".into(), None)]).unwrap();
    assert_eq!(Vec::from_iter(seen.try_iter()), ["a+b", "then false", "b"]);
}

fn a_commit_can_be_larger_than_a_message(site: &Site) {
    let record = |at| put(&format!("{at:04}"), format!("{at:1000}"), None);
    site.open().write(&Vec::from_iter((0..2000).map(record))).unwrap();
    let listed = site.open().list("").unwrap();
    assert!(
        listed.into_iter().map(|(_, it)| it.value).eq((0..2000).map(|at| format!("{at:1000}")))
    );
}

fn a_blob_lasts_as_long_as_a_record_or_a_handle(site: &Site) {
    let (store, contents) = (site.open(), [1, 2, 3].map(|seed| noise(seed, 5000)));
    let [recorded, held, unused] = contents.each_ref().map(|it| store.save_blob(it).unwrap());
    let records = [("a", recorded.clone()), ("b", recorded), ("c", held.clone()), ("d", unused)];
    store.write(&records.map(|(key, blob)| put(key, "", Some(blob)))).unwrap();
    let handles = store.list("").unwrap();
    store.write(&["b", "c", "d"].map(|key| (key.into(), None))).unwrap();
    drop(handles);
    eventually("an unused blob is deleted", || !site.holds(&contents[2][..32]));
    store.write(&[put("c", "", Some(held))]).unwrap();
    drop(store);
    let store = site.open();
    assert!(["a", "c"].map(|key| blob_of(&store, key).read().unwrap()) == contents[..2]);
}

fn appended_bytes_stay_in_few_pieces_and_are_seldom_copied(site: &Site) {
    const APPENDS: usize = 200;
    let store = site.open();
    let mut pieces = Pieces::whole(store.save_blob(b"").unwrap(), 0);
    let (mut expected, mut written_bytes) = (Vec::new(), 0);
    for turn in 0..APPENDS {
        let more = vec![turn as u8; 1 + turn * 37 % 100];
        let blob = store.save_blob(&more).unwrap();
        let longer = pieces.append(&store, blob, more.len()).unwrap();
        written_bytes += longer.after(pieces.bytes()).map(Piece::bytes).sum::<usize>();
        expected.extend(more);
        pieces = longer;
        assert!(pieces.iter().count() <= 1 + expected.len().ilog2() as usize);
    }
    let mut found = Vec::new();
    pieces.copy_to(&mut found).unwrap();
    assert_eq!(found, expected);
    assert!(written_bytes < expected.len() * APPENDS.ilog2() as usize, "{written_bytes}");
}
