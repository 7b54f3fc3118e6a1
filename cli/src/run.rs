//! `wavegate run`.

use std::path::PathBuf;

use anyhow::Context;
use ureq::http::Method;

use crate::events;
use crate::job_file::{self, Uploads};
use crate::output::{self, Output};
use crate::place::Place;
use crate::progress;
use crate::things::tensor_format;

#[derive(clap::Args)]
#[command(after_help = "With neither a service nor --data, the job runs here and stores nothing.")]
pub struct Arguments {
    /// The job descriptor, or a folder that has a job.json.
    #[arg(value_name = "JOB.json")]
    job: PathBuf,
    /// Write the outputs to this .safetensors file, or the only one to this .npy file.
    #[arg(long = "output", short = 'o', value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    place: Place,
}

pub fn run(Arguments { job, file, place }: Arguments, output: Output) -> anyhow::Result<()> {
    let (text, folder) = job_file::read(&job)?;
    let wanted = file.as_deref().map_or(Some(events::MEDIA_TYPE), tensor_format);
    let wanted = wanted.context("--output takes a .npy or a .safetensors file")?;
    place.enter_for(&job_file::device(&text), move |client| {
        let descriptor = Uploads::passing(client).descriptor(&text, &folder)?;
        let bar = progress::spinner("running");
        let request = client.request(Method::POST, "/v1/jobs").header("Accept", wanted);
        let body = client.send(request.header("Content-Type", "application/json"), descriptor)?;
        let Some(file) = file else { return events::show(body, &bar, output) };
        bar.finish_and_clear();
        output::save(body, "the outputs", &file)
    })
}
