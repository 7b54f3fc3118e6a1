use std::path::PathBuf;

use ureq::http::Method;

use crate::events;
use crate::job_file::Uploads;
use crate::output::Output;
use crate::place::Place;
use crate::progress;
use crate::settings::read_text;

#[derive(clap::Args)]
#[command(after_help = "With neither a service nor --data, the job runs here and stores nothing.")]
pub struct Arguments {
    /// The job descriptor.
    #[arg(value_name = "JOB.json")]
    job: PathBuf,
    #[command(flatten)]
    place: Place,
}

pub fn run(Arguments { job, place }: Arguments, output: Output) -> anyhow::Result<()> {
    let text = read_text(&job)?;
    place.enter(move |client| {
        let mut uploads = Uploads::new(client);
        let descriptor = uploads.descriptor(&text, job.parent().unwrap_or(&job))?;
        let bar = progress::spinner("running");
        let request = client.request(Method::POST, "/v1/jobs").header("Accept", events::MEDIA_TYPE);
        let body = client.send(request.header("Content-Type", "application/json"), descriptor)?;
        events::show(body, &bar, output)
    })
}
