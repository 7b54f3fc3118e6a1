//! Moves everything from a data folder to a cluster, or back.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use wavegate_store::{Blob, Commit, Record, Settings, Store};

use super::{operator, registry, thing};

/// Holds the blobs that have been sent ahead, so that a migration can take as long as it needs, and
/// goes on where it stopped.
const STAGED: &str = "~staged/";
const BLOBS_AT_ONCE: usize = 16;

/// The records come in one commit, so tenants see all or nothing. Gives the number of tenants.
pub fn move_into_cluster(data: &Path, settings: &Settings) -> anyhow::Result<usize> {
    let folder = Store::open_existing(data)?;
    let scratch = tempfile::tempdir_in(data).context("cannot make a temporary folder")?;
    let cluster = Store::join(scratch.path(), settings)?;
    check_empty(&cluster)?;
    let records = folder.list("")?;
    let stage = |blob: Arc<Blob>| {
        (
            format!("{STAGED}{}", blob.digest()),
            Some(Record { value: String::new(), blob: Some(blob) }),
        )
    };
    let staged = Vec::from_iter(records.iter().filter_map(|(_, it)| it.blob.clone()).map(stage));
    staged.chunks(BLOBS_AT_ONCE).try_for_each(|batch| cluster.write(batch))?;
    loop {
        let since = cluster.position();
        check_empty(&cluster)?;
        let mut changes = Vec::from_iter(records.iter().cloned().map(|(key, it)| (key, Some(it))));
        // A cluster whose nodes have started keeps its token.
        if cluster.get(operator::KEY)?.is_none() {
            changes.push((operator::KEY.into(), operator::import(data)?));
        }
        match cluster.commit(Commit {
            since,
            clears: vec![STAGED.into()],
            changes,
            ..Commit::default()
        }) {
            Err(wavegate_store::Error::Conflict) => {}
            outcome => return Ok(outcome.and_then(|()| folder.list(registry::KEYS))?.len()),
        }
    }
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
