//! One job, from its descriptor to its result.

mod bundle;
mod checkpoints;
mod compute;
mod decode;
mod descriptor;
mod events;
mod expression;
mod form;
mod host;
pub mod inference;
mod outputs;
mod polling;
mod reading;
mod result;
mod trace;
mod turn;

use std::sync::Arc;
use std::time::Instant;

use wavegate_sandbox::{Limits, Outcome};
use wavegate_wave::{Code, Error};

pub use self::bundle::Bundle;
use self::descriptor::Program;
pub use self::descriptor::{Descriptor, Job, Protocol};
pub use self::events::{Event, Listener, frame};
pub use self::expression::{Answer, Question};
pub use self::form::{Form, Parts};
use self::host::JobHost;
pub use self::reading::read;
pub use self::result::JobResult;
pub use self::turn::{Turn, Turns};
use crate::tenants::Change;

/// An error, and what the job's guest had logged by then.
pub struct Failure {
    pub error: Error,
    pub log: String,
}

impl Failure {
    /// Whether a sidecar's death may be the cause.
    pub fn is_loss(&self) -> bool {
        matches!(self.error.code, Code::DeviceFailed | Code::TensorLost)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, log: String::new() }
    }
}

/// A job that has run. It has no effect until its writes are committed.
pub struct Success {
    pub reply: Parts,
    pub writes: Vec<Change>,
}

/// Runs a job that is not async.
pub async fn run(
    job: Arc<Job>,
    listener: Option<Arc<Listener>>,
    mut turn: Turn<'_>,
) -> Result<Success, Failure> {
    if !matches!(&job.program, Program::Wave(wave) if wave.is_quick()) {
        turn.give_up();
    }
    let mut id = [0; 32];
    hex::encode_to_slice(fastrand::u128(..).to_le_bytes(), &mut id).expect("it has the room");
    let id = str::from_utf8(&id).expect("it is ASCII");
    let failure = match attempt(&job, id, &listener).await {
        Err(failure) if !listener.as_ref().is_some_and(|it| it.has_emitted()) => failure,
        outcome => return outcome,
    };
    // A job's writes commit only at its end, so one can be run again, unless it has emitted what
    // cannot be taken back. That helps if its sidecar died, or if this node was behind the others.
    let renewed = Box::pin(job.renewed(&failure.error)).await?.map(Arc::new);
    let again = renewed.or(failure.is_loss().then_some(job));
    Box::pin(attempt(&again.ok_or(failure)?, id, &listener)).await
}

pub async fn attempt(
    job: &Arc<Job>,
    id: &str,
    listener: &Option<Arc<Listener>>,
) -> Result<Success, Failure> {
    let sandbox = &job.worker.sandbox;
    let guest = match &job.program {
        Program::Wave(_) => sandbox.runner(),
        Program::Module { guest, .. } => guest,
    };
    let _turn = within(job.deadline, "a sandbox", job.tenant.admit_guest(job.worker.index)).await?;
    let limits = Limits {
        deadline: job.deadline,
        memory_bytes: job.worker.service.limits.guest_memory_bytes,
    };
    let Outcome { mut host, result, guest_ns, log } =
        sandbox.run(guest, JobHost::new(job.clone(), listener.clone()), limits).await;
    // A tenant's own guest is metered as it runs.
    if let Program::Wave(_) = job.program {
        job.tenant.meter(job.worker.index).count_guest(guest_ns);
    }
    let deliver = async {
        let value = result?;
        let handles = host.finish().await?;
        let reply_bytes = job.reply_bytes(&handles) + value.as_ref().map_or(0, String::len);
        let held = job.tenant.hold_reply(reply_bytes)?;
        let (outputs, writes) = job.deliver(&handles).await?;
        let (device_time, traces) = (host.device_time, job.explain.then_some(&host.traces[..]));
        let rest = result::Rest { id, value, log: &log, device_time, guest_ns, traces };
        Ok(Success { reply: job.form.write(outputs, rest).await?.holding(held), writes })
    };
    let delivered = deliver.await;
    delivered.map_err(|error| Failure { error, log })
}

/// Waits for something, as long as the job's deadline allows.
async fn within<T>(
    deadline: Instant,
    what: &str,
    wait: impl Future<Output = T>,
) -> Result<T, Error> {
    tokio::time::timeout_at(deadline.into(), wait).await.map_err(|_| {
        let detail = format!("the job's timeout passed while it waited for {what}");
        Error::new(Code::DeadlineExceeded, detail)
    })
}
