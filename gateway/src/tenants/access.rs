//! From a token to what its bearer may do, for as long as that lasts.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use wavegate_wave::{Code, Error, Result};

use super::{Scope, Tenant, Tenants};
use crate::near::Near;

/// Unknown tokens wait for the next multiple of this, so that a flood of them asks little of NATS.
const DOUBT_INTERVAL_US: i64 = 20_000;

/// What a token stands for.
pub(super) struct Credential {
    pub id: String,
    pub tenant: Arc<Tenant>,
    pub scope: Scope,
    pub expires: Option<Timestamp>,
}

/// Finds a token again, and is no secret.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TokenKey(#[serde(with = "hex")] pub [u8; 32]);

impl TokenKey {
    /// A token has 256 random bits, so a fast hash is as safe to store as a slow one.
    pub fn of(token: &[u8]) -> Self {
        Self(blake3::hash(token).into())
    }
}

pub fn new_token() -> io::Result<String> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(format!("wg_{}", hex::encode(secret)))
}

impl Credential {
    fn check(&self) -> Result<()> {
        match self.expires.filter(|&expires| expires <= Timestamp::now()) {
            Some(expired) => {
                Err(Error::new(Code::Unauthorized, format!("the token expired at {expired}")))
            }
            None => Ok(()),
        }
    }
}

impl Tenants {
    pub fn authenticate(&self, key: TokenKey) -> Result<(Near<Tenant>, Scope)> {
        self.check_current()?;
        self.with_credential(key, |it| {
            it.tenant.check_active().map(|()| (Near::to(&it.tenant), it.scope.clone()))
        })
    }

    /// The same for a token that was refused, but that another node may just have issued.
    pub async fn authenticate_anew(&self, token: TokenKey) -> Result<(Near<Tenant>, Scope)> {
        if self.store.cluster().is_some() && self.check_current().is_ok() {
            let wait_us = DOUBT_INTERVAL_US - Timestamp::now().as_microsecond() % DOUBT_INTERVAL_US;
            tokio::time::sleep(Duration::from_micros(wait_us as u64)).await;
            let caught_up = self.catch_up().await;
            return self.authenticate(token).map_err(|refusal| caught_up.err().unwrap_or(refusal));
        }
        self.authenticate(token)
    }

    /// The names of a token's tenant and of the token, for the log.
    pub fn identify(&self, token: &[u8]) -> Option<(String, String)> {
        let by_token = self.by_token.load();
        by_token.get(&TokenKey::of(token).0).map(|it| (it.tenant.name.clone(), it.id.clone()))
    }

    /// Ready once the token has expired or been revoked, its tenant suspended or deleted, or this
    /// node cut off.
    pub fn dismissal(
        &self,
        tenant: &Tenant,
        key: TokenKey,
        worker: usize,
    ) -> impl Future<Output = Error> {
        self.watch(tenant, key, worker, |tenant| {
            self.check_current().and_then(|()| tenant.check_active())
        })
    }

    /// The same, but it outlasts a suspension.
    pub async fn lapse(&self, tenant: &Tenant, key: TokenKey, worker: usize) {
        self.watch(tenant, key, worker, |_| Ok(())).await;
    }

    async fn watch(
        &self,
        tenant: &Tenant,
        key: TokenKey,
        worker: usize,
        check: impl Fn(&Tenant) -> Result<()>,
    ) -> Error {
        loop {
            let changed = tenant.shard(worker).changed.notified();
            match self.with_credential(key, |it| check(tenant).map(|()| it.expires)) {
                Err(error) => return error,
                Ok(None) => changed.await,
                Ok(Some(expires)) => {
                    let left = expires.duration_since(Timestamp::now()).try_into();
                    _ = Box::pin(tokio::time::timeout(left.unwrap_or_default(), changed)).await;
                }
            }
        }
    }

    fn with_credential<T>(
        &self,
        key: TokenKey,
        read: impl FnOnce(&Credential) -> Result<T>,
    ) -> Result<T> {
        let (by_token, unknown) = (self.by_token.load(), "the token is not valid");
        let found = by_token.get(&key.0).ok_or_else(|| Error::new(Code::Unauthorized, unknown))?;
        found.check().and_then(|()| read(found))
    }
}

impl Tenant {
    /// Ready once the tenant is suspended or deleted.
    pub async fn suspension(&self, worker: usize) {
        loop {
            let changed = self.shard(worker).changed.notified();
            if self.check_active().is_err() {
                return;
            }
            changed.await;
        }
    }
}
