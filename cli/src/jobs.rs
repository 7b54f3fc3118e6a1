//! `wavegate jobs`: async jobs, which a service runs whether or not their sender stays.

use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Context;
use indicatif::HumanDuration;
use serde_json::{Value, json};
use ureq::http::Method;

use crate::client::{self, Client, escape};
use crate::job_file::{self, Uploads};
use crate::output::{self, Output, cell, table};
use crate::place::Placed;
use crate::{events, progress};

const JOBS: &str = "/v1/jobs";

pub type Arguments = Placed<Action>;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Queue a job, and print its id.
    Submit {
        #[arg(value_name = "JOB.json")]
        job: PathBuf,
        /// An idempotency key: submitting with it again gives the first job's id.
        #[arg(long)]
        key: Option<String>,
    },
    /// List the jobs, oldest first.
    List,
    /// Print a job's result, or else its status, as JSON.
    Get { id: String },
    /// Show a job's events, and print its result when it ends.
    Follow { id: String },
    /// Cancel a job that has not ended, and print its status.
    Cancel { id: String },
    /// Cancel a job, and delete it with its result.
    Delete { id: String },
}

pub fn manage(Arguments { action, place }: Arguments, output: Output) -> anyhow::Result<()> {
    let client = place.service()?;
    let client =
        client.context("async jobs need a service: name one with --url or WAVEGATE_URL")?;
    let send = |method, id: &str, rest: &str| {
        client.send(client.request(method, &format!("{JOBS}/{}{rest}", escape(id))), ())
    };
    let field = |name: &'static str| move |job: &Value| cell(name, &job[name]);
    match action {
        Action::Submit { job, key } => output.print(&submit(&client, &job, key)?, field("id"))?,
        Action::List => output.print(&client.list(JOBS, "", "jobs")?, describe)?,
        Action::Get { id } => output::relay(send(Method::GET, &id, "")?, "\n")?,
        Action::Follow { id } => {
            events::show(send(Method::GET, &id, "/events")?, &progress::spinner("running"), output)?
        }
        Action::Cancel { id } => {
            output.print(&client::json(send(Method::DELETE, &id, "")?)?, field("status"))?
        }
        Action::Delete { id } => {
            send(Method::DELETE, &id, "?forget=true")?;
            output.deleted(&[id])?
        }
    }
    Ok(())
}

fn submit(client: &Client, job: &Path, key: Option<String>) -> anyhow::Result<Value> {
    let (text, folder) = job_file::read(job)?;
    let descriptor = Uploads::lasting(client).descriptor(&text, &folder)?;
    let mut request = client.request(Method::POST, JOBS).header("Prefer", "respond-async");
    if let Some(key) = key {
        request = request.header("Idempotency-Key", key);
    }
    client::json(client.send(request.header("Content-Type", "application/json"), descriptor)?)
}

fn describe(jobs: &Value) -> String {
    let ago = |time: &Value| {
        let age = (UNIX_EPOCH + Duration::from_millis(time.as_u64()?)).elapsed();
        Some(format!("{} ago", HumanDuration(age.unwrap_or_default())))
    };
    let row = |job: &Value| {
        let (submitted, ended) = (ago(&job["submitted_ms"]), ago(&job["ended_ms"]));
        json!({"id": job["id"], "status": job["status"], "submitted": submitted, "ended": ended})
    };
    let rows = jobs.as_array().into_iter().flatten().map(row).collect();
    table(&rows, &["id", "status", "submitted", "ended"])
}
