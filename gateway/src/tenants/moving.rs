//! Moves everything from a data folder to a cluster, or back.

use std::path::Path;

use anyhow::{Context, ensure};
use wavegate_store::{Commit, Settings, Store};

use super::{operator, registry, thing};

/// It is one commit, so a failure leaves the cluster as it was. Gives the number of tenants.
pub fn move_into_cluster(data: &Path, settings: &Settings) -> anyhow::Result<usize> {
    let folder = Store::open_existing(data)?;
    let scratch = tempfile::tempdir_in(data).context("cannot make a temporary folder")?;
    let cluster = Store::join(scratch.path(), settings)?;
    let since = cluster.position();
    let found = cluster.page("", "", 2)?;
    ensure!(
        found.iter().all(|(key, _)| key == operator::KEY),
        "the cluster has data already, and only an empty one can take a data folder's"
    );
    let records = folder.list("")?.into_iter();
    let mut changes = Vec::from_iter(records.map(|(key, record)| (key, Some(record))));
    // A cluster whose nodes have started keeps its token.
    if found.is_empty() {
        changes.push((operator::KEY.into(), operator::import(data)?));
    }
    cluster.commit(Commit { since, changes, ..Commit::default() })?;
    Ok(folder.list(registry::KEYS)?.len())
}

/// Fills a new data folder with what a cluster has at one moment.
pub fn copy_from_cluster(settings: &Settings, data: &Path) -> anyhow::Result<()> {
    let (folder, scratch) = (Store::open(data)?, tempfile::tempdir_in(data)?);
    let cluster =
        Store::join(scratch.path(), &Settings { blob_cache_bytes: 0, ..settings.clone() })?;
    let mut changes = Vec::new();
    for (key, mut record) in cluster.list("")? {
        if key == operator::KEY {
            operator::export(&record, data)?;
            continue;
        } else if thing::is_kept(&key, &record) {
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
