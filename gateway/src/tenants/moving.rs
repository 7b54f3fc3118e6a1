//! Moves everything from a data folder to a cluster, or back.

use std::collections::BTreeMap;
use std::mem::take;
use std::path::Path;

use anyhow::{Context, ensure};
use wavegate_store::{Commit, Record, Settings, Store};

use super::{operator, registry, thing};

/// Holds the blobs that have been sent ahead, so that a migration can take as long as it needs, and
/// goes on where it stopped.
const STAGED: &str = "~staged/";
const BLOBS_AT_ONCE: usize = 1000;
/// An upload that waits too long for its commit lapses.
const BYTES_AT_ONCE: u64 = 256 << 20;

/// The records come in one commit, so tenants see all or nothing. Gives the number of tenants.
pub fn move_into_cluster(data: &Path, settings: &Settings) -> anyhow::Result<usize> {
    let folder = Store::open_existing(data)?;
    let scratch = tempfile::tempdir_in(data).context("cannot make a temporary folder")?;
    let cluster = Store::join(scratch.path(), settings)?;
    check_empty(&cluster)?;
    let records = folder.list("")?;
    stage(&cluster, &records)?;
    loop {
        let since = cluster.position();
        check_empty(&cluster)?;
        let mut changes = Vec::from_iter(records.iter().cloned().map(|(key, it)| (key, Some(it))));
        // A cluster whose nodes have started keeps its token.
        if cluster.get(operator::KEY)?.is_none() {
            changes.push((operator::KEY.into(), operator::import(data)?));
        }
        let clears = vec![STAGED.into()];
        match cluster.commit(Commit { since, clears, changes, ..Commit::default() }) {
            Err(wavegate_store::Error::Conflict) => {}
            outcome => return Ok(outcome.and_then(|()| folder.list(registry::KEYS))?.len()),
        }
    }
}

fn stage(cluster: &Store, records: &[(String, Record)]) -> anyhow::Result<()> {
    let blobs = records.iter().filter_map(|(_, record)| record.blob.as_ref());
    let (mut batch, mut bytes) = (Vec::new(), 0);
    for (digest, blob) in BTreeMap::from_iter(blobs.map(|blob| (blob.digest(), blob))) {
        let record = Record { value: String::new(), blob: Some(blob.clone()) };
        batch.push((format!("{STAGED}{digest}"), Some(record)));
        bytes += blob.open()?.metadata()?.len();
        if batch.len() == BLOBS_AT_ONCE || bytes >= BYTES_AT_ONCE {
            cluster.write(&take(&mut batch))?;
            bytes = 0;
        }
    }
    Ok(cluster.write(&batch)?)
}

fn check_empty(cluster: &Store) -> anyhow::Result<()> {
    // Staged blobs come after everything else.
    let first = cluster.page("", "", 2)?;
    ensure!(
        first.iter().all(|(key, _)| key == operator::KEY || key.starts_with(STAGED)),
        "the cluster has data already, and only an empty one can take a data folder's"
    );
    Ok(())
}

/// Fills a new data folder with what a cluster has at one moment.
pub fn copy_from_cluster(settings: &Settings, data: &Path) -> anyhow::Result<()> {
    let (folder, scratch) = (Store::open(data)?, tempfile::tempdir_in(data)?);
    let cluster =
        Store::join(scratch.path(), &Settings { blob_cache_bytes: 0, ..settings.clone() })?;
    let (records, mut changes) = (cluster.list("")?, Vec::new());
    ensure!(!records.is_empty(), "no node has ever used this NATS account");
    for (key, mut record) in records {
        if key == operator::KEY {
            operator::export(&record, data)?;
            continue;
        } else if thing::is_kept(&key, &record) || key.starts_with(STAGED) {
            continue;
        } else if let Some(blob) = record.blob {
            let mut copy = folder.create_blob()?;
            std::io::copy(&mut blob.open()?, &mut copy)?;
            record.blob = Some(copy.finish()?);
        }
        changes.push((key, Some(record)));
    }
    Ok(folder.write(&changes)?)
}
