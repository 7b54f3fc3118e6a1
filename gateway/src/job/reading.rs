//! From a request's body to a job. In a cluster, a name that is missing may just have been stored
//! on another node, so this node catches up and reads the body again.

use std::sync::Arc;

use bytes::Bytes;
use wavegate_wave::{Code, Result, limits};

use super::descriptor::{Job, Program, Protocol};
use crate::blocking;
use crate::near::Near;
use crate::tenants::{Scope, Tenant};
use crate::worker::Worker;

/// What a job was read from, and how far the store had got by then.
#[derive(Clone)]
pub struct Source {
    body: Bytes,
    protocol: Protocol,
    position: u64,
}

/// Finds what is wrong with a descriptor, as far as that shows without running it.
pub async fn read(
    worker: &Arc<Worker>,
    tenant: &Arc<Tenant>,
    scope: &Scope,
    body: Bytes,
    protocol: Protocol,
) -> Result<Job> {
    let store = &worker.service.tenants.store;
    let source = store.cluster().map(|_| Source {
        body: body.clone(),
        protocol: protocol.clone(),
        position: store.position(),
    });
    match (decode(worker, tenant, scope, body, protocol).await, source) {
        (Err(error), Some(source)) if error.code == Code::NotFound => {
            Box::pin(source.read_anew(worker, tenant, scope)).await?.ok_or(error)
        }
        (Ok(job), Some(source)) if job.can_miss() => Ok(job.with_source(source)),
        (outcome, _) => outcome,
    }
}

async fn decode(
    worker: &Arc<Worker>,
    tenant: &Arc<Tenant>,
    scope: &Scope,
    body: Bytes,
    protocol: Protocol,
) -> Result<Job> {
    if body.len() <= limits::INLINE_WORK_BYTES {
        return Job::read(worker.clone(), Near::to(tenant), scope, &body, protocol).await;
    }
    let (turn, worker, tenant) = (tenant.admit_decode().await, worker.clone(), Near::to(tenant));
    let scope = scope.clone();
    let read = move || (blocking::wait(Job::read(worker, tenant, &scope, &body, protocol)), turn);
    blocking::run(read).await.0
}

impl Source {
    /// `None` if nothing has changed.
    async fn read_anew(
        self,
        worker: &Arc<Worker>,
        tenant: &Arc<Tenant>,
        scope: &Scope,
    ) -> Result<Option<Job>> {
        let tenants = &worker.service.tenants;
        tenants.catch_up().await?;
        if tenants.store.position() == self.position {
            return Ok(None);
        }
        decode(worker, tenant, scope, self.body, self.protocol).await.map(Some)
    }
}

impl Job {
    /// A guest looks up names as it runs, and another node may have replaced what it keeps.
    fn can_miss(&self) -> bool {
        matches!(self.program, Program::Module { .. })
            || self.inputs.iter().any(|(_, it)| it.is_afar())
    }

    fn with_source(mut self, source: Source) -> Self {
        self.source = Some(Box::new(source));
        self
    }

    /// The job as if it began now, if that could find what it has missed.
    pub(super) async fn renewed(&self) -> Result<Option<Self>> {
        let Some(source) = self.source.clone() else { return Ok(None) };
        let mut job = source.read_anew(&self.worker, &self.tenant, &self.view.scope).await?;
        job.iter_mut().for_each(|job| job.deadline = self.deadline);
        Ok(job.filter(|job| !job.view.agrees_with(&self.view)))
    }
}
