//! Shows a job's server-sent events as they come.

use std::io::{self, BufRead, BufReader, Write};

use anyhow::{Context, bail};
use indicatif::ProgressBar;
use serde::Deserialize;
use serde_json::Value;
use ureq::Body;

use crate::client::Problem;
use crate::output::{Output, cell, harmless};
use crate::progress;

pub const MEDIA_TYPE: &str = "text/event-stream";

#[derive(Deserialize)]
struct Progress {
    done: u64,
    total: u64,
}

/// Standard output gets the result. With `--json` each event comes before it, on a line of its own.
pub fn show(body: Body, bar: &ProgressBar, output: Output) -> anyhow::Result<()> {
    let mut event = String::new();
    for line in BufReader::new(body.into_reader()).lines() {
        let line = line.context("the service broke off")?;
        if let Some(name) = line.strip_prefix("event: ") {
            name.clone_into(&mut event);
        }
        let Some(data) = line.strip_prefix("data: ") else { continue };
        match &*event {
            "result" => {
                bar.finish_and_clear();
                return Ok(writeln!(io::stdout(), "{data}")?);
            }
            "error" => return Err(serde_json::from_str::<Problem>(data)?.into()),
            // An async job that ends with neither.
            "status" => {
                bail!("the job is {}", cell("", &serde_json::from_str::<Value>(data)?["status"]))
            }
            _ if output.json => {
                bar.suspend(|| writeln!(io::stdout(), r#"{{{event:?}:{data}}}"#))?
            }
            "progress" => {
                let Progress { done, total } = serde_json::from_str(data)?;
                progress::show_steps(bar, done, total);
            }
            "log" => {
                let logged: Value = serde_json::from_str(data)?;
                let text = logged["text"].as_str().unwrap_or_default();
                bar.suspend(|| eprintln!("{}", harmless(text.trim_end())));
            }
            "emit" => bar.suspend(|| eprintln!("{}", harmless(data))),
            _ => bar.suspend(|| eprintln!("{event}: {data}")),
        }
    }
    bail!("the service broke off before the job's result")
}
