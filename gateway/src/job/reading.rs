//! In a cluster, a name that is missing may just have been stored on another node. So a job that
//! misses one, as it is decoded or as it runs, is decoded once more when this node has caught up.

use std::sync::Arc;

use bytes::Bytes;
use wavegate_wave::{Code, Error, Result};

use super::decode::Decoder;
use super::descriptor::{Job, Program, Protocol};
use crate::tenants::{Scope, Tenant};
use crate::worker::Worker;

/// What a job was decoded from, and how far the store had got by then.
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
    let (decoder, store) = (Decoder { worker, tenant, scope }, &worker.service.tenants.store);
    let source = store.cluster().map(|_| Source {
        body: body.clone(),
        protocol: protocol.clone(),
        position: store.position(),
    });
    match (decoder.decode(body, protocol).await, source) {
        (Err(error), Some(source)) => Box::pin(source.retry(decoder, &error)).await?.ok_or(error),
        (Ok(job), Some(source)) if job.can_miss() => Ok(Job { source: Some(source.into()), ..job }),
        (outcome, _) => outcome,
    }
}

impl Source {
    /// `None` unless the error is a miss, and catching up has changed something.
    async fn retry(&self, decoder: Decoder<'_>, error: &Error) -> Result<Option<Job>> {
        if !matches!(error.code, Code::NotFound | Code::TensorLost) {
            return Ok(None);
        }
        let tenants = &decoder.worker.service.tenants;
        tenants.catch_up().await?;
        if tenants.store.position() == self.position {
            return Ok(None);
        }
        decoder.decode(self.body.clone(), self.protocol.clone()).await.map(Some)
    }
}

impl Job {
    /// A guest looks up names as it runs, and another node may have replaced what it keeps.
    fn can_miss(&self) -> bool {
        matches!(self.program, Program::Module { .. })
            || self.inputs.iter().any(|(_, it)| it.is_afar())
    }

    /// The job as if it began now, if that could spare it the error that its run has met.
    pub(super) async fn renewed(&self, error: &Error) -> Result<Option<Self>> {
        let Some(source) = &self.source else { return Ok(None) };
        let decoder =
            Decoder { worker: &self.worker, tenant: &self.tenant, scope: &self.view.scope };
        let job = source.retry(decoder, error).await?;
        let job = job.filter(|job| !job.view.agrees_with(&self.view));
        Ok(job.map(|job| Self { deadline: self.deadline, ..job }))
    }
}
