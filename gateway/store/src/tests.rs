use std::fs;
use std::time::{Duration, Instant};

use super::*;

fn record(value: &str, blob: Option<Arc<Blob>>) -> Option<Record> {
    Some(Record { value: value.into(), blob })
}

fn blob_files(folder: &Path) -> usize {
    fs::read_dir(folder.join("blobs")).unwrap().count()
}

#[test]
fn records_and_their_blobs_outlast_the_store() {
    let folder = tempfile::tempdir().unwrap();
    {
        let store = Store::open(folder.path()).unwrap();
        let blob = store.save_blob(b"bytes").unwrap();
        let keys = ["a/2", "a/1", "ab/1", "a"];
        let changes = keys.map(|key| (key.to_owned(), record(key, Some(blob.clone()))));
        store.commit(&changes).unwrap();
    }
    let listed = Store::open(folder.path()).unwrap().list("a/").unwrap();
    let found: Vec<_> = listed.iter().map(|(rest, record)| (&**rest, &*record.value)).collect();
    assert_eq!(found, [("1", "a/1"), ("2", "a/2")]);
    assert_eq!(fs::read(listed[0].1.blob.as_ref().unwrap().path()).unwrap(), b"bytes");
}

#[test]
fn a_blob_lasts_as_long_as_a_record_or_a_handle() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let (recorded, held) =
        (store.save_blob(b"recorded").unwrap(), store.save_blob(b"held").unwrap());
    let recorded_path = recorded.path().to_owned();
    store.commit(&[("key".into(), record("", Some(recorded)))]).unwrap();
    // Blobs are collected in order, so when this one has gone the others have been considered.
    drop(store.save_blob(b"held").unwrap());
    drop(store.save_blob(b"unused").unwrap());
    let deadline = Instant::now() + Duration::from_secs(60);
    while blob_files(folder.path()) > 2 {
        assert!(Instant::now() < deadline, "an unused blob was never deleted");
        std::thread::yield_now();
    }
    assert!(recorded_path.exists() && held.path().exists());
}

#[test]
fn opening_clears_away_what_a_crash_left() {
    let folder = tempfile::tempdir().unwrap();
    drop(Store::open(folder.path()).unwrap());
    fs::write(folder.path().join("blobs/.tmp-half-written"), b"half").unwrap();
    let _store = Store::open(folder.path()).unwrap();
    assert_eq!(blob_files(folder.path()), 0);
}

#[test]
fn a_folder_of_a_later_format_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let database = rusqlite::Connection::open(folder.path().join("wavegate.sqlite")).unwrap();
    database.pragma_update(None, "user_version", 2).unwrap();
    assert!(matches!(Store::open(folder.path()), Err(Error::NewerFormat(2))));
}
