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
        let mut config =
            parse(&read_text(path)?).with_context(|| format!("cannot use {}", path.display()))?;
        let folder = path.with_file_name("");
        if let Some(tls) = &mut config.tls {
            (tls.certificate, tls.key) = (folder.join(&tls.certificate), folder.join(&tls.key));
        }
        config.cluster.place_in(&folder);
        Ok(config)
    }
}

/// The parser's errors quote the file, and end up in logs.
fn parse(text: &str) -> anyhow::Result<Config> {
    toml::from_str(text).map_err(|error: toml::de::Error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start).min(text.len())];
        let index = before.split(|&byte| byte == b'\n').count() - 1;
        let line = text.lines().nth(index).unwrap_or_default().to_lowercase();
        if !["pass", "token", "@"].iter().any(|sign| line.contains(sign)) {
            return error.into();
        }
        anyhow!(
            "line {} is wrong, and is not shown since it may hold a secret. In [cluster], `password` and `token` are text in quotes, and `servers` is a list of those",
            index + 1
        )
    })
}

pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let text = || -> anyhow::Result<_> {
        Ok(decode_text(&std::fs::read(path)?).map_err(|error| anyhow!(error.detail))?.into_owned())
    };
    text().with_context(|| format!("cannot read {}", path.display()))
}
