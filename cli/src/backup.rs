//! `wavegate backup` and `wavegate restore`.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::cluster::Flags;
use crate::output::{Output, cell};
use crate::settings::Settings;
use crate::{progress, whole_file};

#[derive(clap::Args)]
pub struct Arguments {
    /// The tar archive, or - for a pipe.
    file: PathBuf,
    /// The service's data folder.
    #[arg(long, value_name = "DIR", default_value = "wavegate-data")]
    data: PathBuf,
}

#[derive(clap::Args)]
pub struct Source {
    #[command(flatten)]
    arguments: Arguments,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    flags: Flags,
}

/// A cluster's archive is a data folder's, which is made beside it first.
pub fn back_up(
    Source { arguments, settings, flags }: Source,
    output: Output,
) -> anyhow::Result<()> {
    let cluster = flags.load(&settings)?.cluster;
    if cluster.servers.is_empty() {
        return write_archive(arguments, output);
    }
    let file = arguments.file;
    let beside = if file == Path::new("-") {
        std::env::temp_dir()
    } else {
        std::path::absolute(&file)?.with_file_name("")
    };
    let copy = tempfile::tempdir_in(beside).context("cannot make a temporary folder")?;
    let (data, spinner) = (copy.path().join("data"), progress::spinner("reading the cluster"));
    wavegate_gateway::copy_from_cluster(&cluster, &data).context("cannot back up the cluster")?;
    drop(spinner);
    write_archive(Arguments { file, data }, output)
}

fn write_archive(Arguments { file, data }: Arguments, output: Output) -> anyhow::Result<()> {
    let failed = || format!("cannot back up {}", data.display());
    let spinner = progress::spinner("backing up");
    if file == Path::new("-") {
        ensure!(!io::stdout().is_terminal(), "a backup is not text: name a file for it");
        let into = BufWriter::new(io::stdout().lock());
        return wavegate_store::back_up(&data, &std::env::temp_dir(), into).with_context(failed);
    }
    let write = || -> anyhow::Result<u64> {
        let is_stream = file.metadata().is_ok_and(|found| !found.is_file());
        ensure!(!is_stream, "{} is not a plain file: give - for a pipe", file.display());
        let folder = std::path::absolute(&file)?.with_file_name("");
        let bytes = whole_file::write(&file, 0o600, |archive| {
            wavegate_store::back_up(&data, &folder, BufWriter::new(&mut *archive))?;
            archive.sync_all()?;
            Ok(archive.metadata()?.len())
        })?;
        File::open(file.canonicalize()?.with_file_name(""))?.sync_all()?;
        Ok(bytes)
    };
    let written = json!({"file": file.to_string_lossy(), "bytes": write().with_context(failed)?});
    drop(spinner);
    let say = |it: &Value| format!("wrote {} ({})", file.display(), cell("bytes", &it["bytes"]));
    Ok(output.print(&written, say)?)
}

pub fn restore(Arguments { file, data }: Arguments, output: Output) -> anyhow::Result<()> {
    let spinner = progress::spinner("restoring");
    let restored = if file == Path::new("-") {
        wavegate_store::restore(io::stdin().lock(), &data)
    } else {
        let archive =
            File::open(&file).with_context(|| format!("cannot read {}", file.display()))?;
        wavegate_store::restore(BufReader::new(archive), &data)
    };
    restored.with_context(|| format!("cannot restore {}", file.display()))?;
    drop(spinner);
    let say = |_: &Value| format!("restored {}", data.display());
    Ok(output.print(&json!({"data": data.to_string_lossy()}), say)?)
}
