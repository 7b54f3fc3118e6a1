//! Metered use of past days.

use std::path::Path;
use std::time::SystemTime;

use wavegate_store::{Record, Settings, Store};

use super::*;
use crate::descriptor::{ints, unary};

fn join(nats: &Nats, folder: &Path) -> Store {
    let settings = Settings { servers: vec![nats.urls().into()], ..Settings::default() };
    Store::join(folder, &settings).unwrap()
}

fn one_job(key: String) -> (String, Option<Record>) {
    (key, Some(Record { value: json!({"jobs": 1}).to_string(), blob: None }))
}

#[test]
fn old_use_is_summed_by_the_hour_and_every_total_stays() {
    const WRITERS: u64 = 7;
    let (nats, folder) = (Nats::start(1), tempfile::tempdir().unwrap());
    let store = join(&nats, folder.path());
    let lately = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() / 60 * 60 - 20 * 3600;
    // The first five hours of 2020, which are several pages, and one minute of the last day.
    let minutes = (0..300).map(|minute| 1_577_836_800 + 60 * minute).chain([lately]);
    let keys =
        minutes.flat_map(|at| (0..WRITERS).map(move |it| format!("usage/gone/{at:012}/{it:08x}")));
    store.write(&Vec::from_iter(keys.chain(["used/gone/1/a".into()]).map(one_job))).unwrap();

    let node = nats.node(setup(&[]));
    let jobs = |from: &str, to: &str| {
        let path = format!("/v1/admin/usage?tenant=gone&from={from}&to={to}");
        node.admin().get(&path).ok().json()["jobs"].as_u64().unwrap()
    };
    let assert_totals = || {
        assert_eq!(jobs("2020-01-01", "2200-01-01"), 301 * WRITERS);
        assert_eq!(jobs("2020-01-01T02:00:00Z", "2020-01-01T03:00:00Z"), 60 * WRITERS);
    };
    eventually("they are summed", || {
        assert_totals();
        store.list("usage/gone/").unwrap().len() as u64 == 5 + WRITERS
    });
    assert_totals();
}

#[test]
fn past_days_totals_become_one_record_and_count_once() {
    const STARTS: u64 = 1500;
    let (nats, folder) = (Nats::start(1), tempfile::tempdir().unwrap());
    let store = join(&nats, folder.path());
    let mut first = nats.node(setup(&[]));
    let tenant = create(&first, "old");
    tenant.run(&unary("Neg", ints(&[1])));
    first.terminate();
    eventually("its use is saved", || !store.list("used/old/").unwrap().is_empty());
    let (today, _) = store.list("used/old/").unwrap().remove(0);
    let (created, _) = today.split_once('/').unwrap();
    let keys = (0..STARTS).map(|node| format!("used/old/{created}/001577836800/{node}"));
    store.write(&Vec::from_iter(keys.map(one_job))).unwrap();

    let nodes = [(); 2].map(|()| nats.node(setup(&[])));
    eventually("they are summed", || store.list("used/old/").unwrap().len() == 2);
    for node in nodes {
        eventually("each counts once", || node.as_(&tenant).usage("jobs") == STARTS + 1);
    }
}
