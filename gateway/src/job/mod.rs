//! One job, from its descriptor to its result.

mod compute;
mod descriptor;
mod events;
mod expression;
mod host;
mod outputs;
mod result;
mod trace;

use std::sync::Arc;

use bytes::Bytes;
use wavegate_sandbox::{Limits, Outcome};
use wavegate_wave::{Code, Error, limits};

use self::descriptor::{Job, Program};
pub use self::events::{Event, Listener, frame};
use self::host::JobHost;
use crate::blocking;
use crate::tenants::Tenant;
use crate::worker::Worker;

/// An error, and what the job's guest had logged by then.
pub struct Failure {
    pub error: Error,
    pub log: String,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, log: String::new() }
    }
}

/// Runs a descriptor, and gives the JSON of its result.
pub async fn run(
    worker: &Arc<Worker>,
    tenant: &Arc<Tenant>,
    body: Bytes,
    listener: Option<Arc<Listener>>,
) -> Result<Vec<u8>, Failure> {
    let (bytes, worker, tenant) = (body.len(), worker.clone(), tenant.clone());
    let read = async move { Job::read(worker, tenant, &body).await };
    let job = match bytes <= limits::INLINE_WORK_BYTES {
        true => read.await?,
        false => blocking::run(|| blocking::wait(read)).await?,
    };
    let job = Arc::new(job);
    let mut outcome = attempt(&job, &listener).await;
    // A job's writes commit only at its end, so one whose sidecar died can be run again. But what
    // it has emitted cannot be taken back.
    if outcome
        .as_ref()
        .is_err_and(|failure| matches!(failure.error.code, Code::DeviceFailed | Code::TensorLost))
        && !listener.as_ref().is_some_and(|listener| listener.has_emitted())
    {
        outcome = Box::pin(attempt(&job, &listener)).await;
    }
    outcome
}

async fn attempt(job: &Arc<Job>, listener: &Option<Arc<Listener>>) -> Result<Vec<u8>, Failure> {
    let sandbox = &job.worker.sandbox;
    let guest = match &job.program {
        Program::Wave(_) => sandbox.runner(),
        Program::Module { guest, .. } => guest,
    };
    let limits = Limits { deadline: job.deadline, memory_bytes: limits::GUEST_MEMORY_BYTES };
    let Outcome { mut host, result, guest_ns, log } =
        sandbox.run(guest, JobHost::new(job.clone(), listener.clone()), limits).await;
    job.tenant.meter(job.worker.index).count_guest(guest_ns);
    let deliver = async {
        let value = result?;
        let outputs = job.deliver(&host.finish().await?).await?;
        let (device_time, traces) = (host.device_time, job.explain.then_some(&host.traces[..]));
        Ok(result::write(outputs, result::Rest { value, log: &log, device_time, guest_ns, traces })
            .await)
    };
    let delivered = deliver.await;
    delivered.map_err(|error| Failure { error, log })
}
