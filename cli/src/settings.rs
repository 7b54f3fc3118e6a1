use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use wavegate_gateway::{Config, decode_text};

/// What every command that opens devices takes.
#[derive(clap::Args)]
pub struct Settings {
    /// A TOML file of settings.
    #[arg(long, value_name = "FILE", global = true)]
    config: Option<PathBuf>,
}

impl Settings {
    pub fn load(&self) -> anyhow::Result<Config> {
        let Some(path) = &self.config else { return Ok(Config::default()) };
        let mut config: Config = toml::from_str(&read_text(path)?)
            .with_context(|| format!("cannot use {}", path.display()))?;
        if let (Some(tls), Some(folder)) = (&mut config.tls, path.parent()) {
            (tls.certificate, tls.key) = (folder.join(&tls.certificate), folder.join(&tls.key));
        }
        path.parent().into_iter().for_each(|folder| config.cluster.place_in(folder));
        Ok(config)
    }
}

pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let text = || -> anyhow::Result<_> {
        Ok(decode_text(&std::fs::read(path)?).map_err(|error| anyhow!(error.detail))?.into_owned())
    };
    text().with_context(|| format!("cannot read {}", path.display()))
}
