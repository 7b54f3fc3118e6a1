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
    database.pragma_update(None, "user_version", 99).unwrap();
    assert!(matches!(Store::open(folder.path()), Err(Error::NewerFormat(99))));
}

#[test]
fn appended_bytes_stay_in_few_pieces_and_are_seldom_copied() {
    const APPENDS: usize = 200;
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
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

/// An archive's writer, which deletes the record and lets go of its blob at the first write.
struct Deleting<'a>(Option<&'a Store>, Vec<u8>);

impl Write for Deleting<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(store) = self.0.take() {
            let listed = store.list("").unwrap();
            store.commit(&[("a".into(), None), ("b".into(), None)]).unwrap();
            drop(listed);
            std::thread::sleep(Duration::from_millis(50));
        }
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn archive() -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    for key in ["a", "b"] {
        let blob = store.save_blob(format!("bytes of {key}").as_bytes()).unwrap();
        store.commit(&[(key.into(), record("some value", Some(blob)))]).unwrap();
    }
    let mut writer = Deleting(Some(&store), Vec::new());
    back_up(folder.path(), folder.path(), &mut writer).unwrap();
    writer.1
}

#[test]
fn a_backup_has_the_blobs_that_are_deleted_while_it_is_made() {
    let folder = tempfile::tempdir().unwrap();
    restore(&archive()[..], folder.path()).unwrap();
    assert!(matches!(restore(&archive()[..], folder.path()), Err(Error::HasData(_))));
    let listed = Store::open(folder.path()).unwrap().list("").unwrap();
    let read = |(_, record): &(_, Record)| fs::read(record.blob.as_ref().unwrap().path()).unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(read)), [b"bytes of a", b"bytes of b"]);
}

#[test]
fn a_damaged_backup_leaves_no_data_folder() {
    let (whole, folder) = (archive(), tempfile::tempdir().unwrap());
    let changed = |text: &[u8]| {
        let mut bytes = whole.clone();
        bytes[whole.windows(text.len()).position(|window| window == text).unwrap()] ^= 1;
        bytes
    };
    let cuts = [0, 515, 1024, 4096, whole.len() - 2048].map(|bytes| whole[..bytes].to_vec());
    for archive in cuts.into_iter().chain([changed(b"bytes of a"), changed(b"some value")]) {
        let outcome = restore(&archive[..], folder.path());
        assert!(matches!(outcome, Err(Error::DamagedBackup(_))), "{outcome:?}");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1, "only the lock is left");
    }
}
