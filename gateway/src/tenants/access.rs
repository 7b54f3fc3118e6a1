//! From a token to what its bearer may do, for as long as that lasts.

use std::sync::Arc;

use jiff::Timestamp;
use wavegate_wave::{Code, Error, Result};

use super::{Scope, Tenant, Tenants, token};

/// What a token stands for.
pub(super) struct Credential {
    pub id: String,
    pub tenant: Arc<Tenant>,
    pub scope: Scope,
    pub expires: Option<Timestamp>,
}

/// Finds a token again, and is no secret.
#[derive(Clone, Copy)]
pub struct TokenKey([u8; 32]);

impl Credential {
    fn check(&self) -> Result<()> {
        match self.expires.filter(|&expires| expires <= Timestamp::now()) {
            Some(expired) => {
                Err(Error::new(Code::Unauthorized, format!("the token expired at {expired}")))
            }
            None => self.tenant.check_active(),
        }
    }
}

impl Tenants {
    pub fn authenticate(&self, token: &[u8]) -> Result<(Arc<Tenant>, Scope, TokenKey)> {
        let key = TokenKey(token::digest(token));
        self.with_credential(key, |it| (it.tenant.clone(), it.scope.clone(), key))
    }

    /// The names of a token's tenant and of the token, for the log.
    pub fn identify(&self, token: &[u8]) -> Option<(String, String)> {
        let by_token = self.by_token.load();
        by_token.get(&token::digest(token)).map(|it| (it.tenant.name.clone(), it.id.clone()))
    }

    /// Ready once the token has expired or been revoked, or its tenant suspended or deleted.
    pub async fn dismissal(&self, tenant: &Tenant, key: TokenKey, worker: usize) -> Error {
        loop {
            let changed = tenant.shard(worker).changed.notified();
            match self.with_credential(key, |credential| credential.expires) {
                Err(error) => return error,
                Ok(None) => changed.await,
                Ok(Some(expires)) => {
                    let left = expires.duration_since(Timestamp::now()).try_into();
                    _ = Box::pin(tokio::time::timeout(left.unwrap_or_default(), changed)).await;
                }
            }
        }
    }

    fn with_credential<T>(&self, key: TokenKey, read: impl FnOnce(&Credential) -> T) -> Result<T> {
        let (by_token, unknown) = (self.by_token.load(), "the token is not valid");
        let found = by_token.get(&key.0).ok_or_else(|| Error::new(Code::Unauthorized, unknown))?;
        found.check().map(|()| read(found))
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
