use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use bytes::Bytes;
use wavegate_store::Blob;
use wavegate_wave::{Code, Error};

use crate::blocking;
use crate::job::Failure;
use crate::tenants::{Held, Tenant, Tenants, View};
use crate::worker::Worker;

/// The tenant whose token a request carries, and the worker that serves it.
pub struct Caller {
    pub worker: Arc<Worker>,
    pub tenant: Arc<Tenant>,
}

impl Caller {
    pub fn tenants(&self) -> &Tenants {
        &self.worker.service.tenants
    }

    /// A blob of about this many bytes, for a reply.
    pub async fn read(&self, blob: Arc<Blob>, bytes: u64) -> Result<Bytes, Error> {
        let held = self.tenant.hold_reply(bytes as usize)?;
        Ok(Held::attach(held, blocking::read(blob).await?))
    }

    pub fn view(&self) -> View {
        self.tenants().view(&self.tenant)
    }
}

impl FromRequestParts<Arc<Worker>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(
        request: &mut Parts,
        worker: &Arc<Worker>,
    ) -> Result<Self, Failure> {
        let refuse = |detail| Error::new(Code::Unauthorized, detail);
        let credentials = request
            .headers
            .get(AUTHORIZATION)
            .and_then(|value| value.as_bytes().split_at_checked(7));
        let (_, token) = credentials
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer "))
            .ok_or_else(|| refuse("the request needs the header `Authorization: Bearer TOKEN`"))?;
        let tenant = worker
            .service
            .tenants
            .authenticate(token.trim_ascii())
            .ok_or_else(|| refuse("the token is not valid"))?;
        tenant.check_active()?;
        Ok(Self { worker: worker.clone(), tenant })
    }
}
