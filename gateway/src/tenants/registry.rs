//! The list of tenants, and the operator's changes to it. These calls block.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wavegate_store::Record;
use wavegate_wave::{Code, Error, Result};

use super::catalog::Catalog;
use super::tenant::Terms;
use super::{Change, QuotaFields, Tenant, Tenants, name, new_token, token};
use crate::blocking;

const KEYS: &str = "tenant/";

/// By name. The operator is not among them.
pub type Registry = BTreeMap<String, (Saved, Arc<Tenant>)>;

/// What is stored under `tenant/NAME`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Saved {
    #[serde(with = "hex")]
    token_blake3: [u8; 32],
    /// Only what the operator gave, so that the rest follows the configuration.
    quota: QuotaFields,
    suspended: bool,
}

/// What it leaves out stays as it is.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `quota` or `suspended`")]
pub struct Amendment {
    quota: Option<QuotaFields>,
    suspended: Option<bool>,
}

impl Tenants {
    pub(super) fn load_registry(&self) -> anyhow::Result<()> {
        let mut registry = self.registry.lock();
        for (name, record) in self.store.list(KEYS)? {
            let saved = serde_json::from_str(&record.value)?;
            let tenant = self.new_tenant(&name, &saved, Catalog::load(&self.store, &name)?);
            self.enter(&mut registry, saved, tenant);
        }
        Ok(())
    }

    pub fn in_order(&self) -> Vec<Arc<Tenant>> {
        self.registry.lock().values().map(|(_, tenant)| tenant.clone()).collect()
    }

    pub fn named(&self, name: &str) -> Result<Arc<Tenant>> {
        Ok(find(&self.registry.lock(), name)?.1)
    }

    /// Gives the new tenant's token, which is stored only as its digest.
    pub fn create(&self, name: &str, quota: QuotaFields) -> Result<String> {
        name::check_tenant_name(name).map_err(|error| error.within("name"))?;
        let mut registry = self.registry.lock();
        if registry.contains_key(name) {
            return Err(Error::new(Code::Conflict, format!("there is already a tenant {name:?}"))
                .within("name"));
        }
        let token = new_token().map_err(blocking::failed)?;
        let saved =
            Saved { token_blake3: token::digest(token.as_bytes()), quota, suspended: false };
        let tenant = self.new_tenant(name, &saved, Catalog::default());
        self.save(&mut registry, saved, tenant).map(|()| token)
    }

    pub fn amend(
        &self,
        name: &str,
        Amendment { quota, suspended }: Amendment,
    ) -> Result<Arc<Tenant>> {
        let mut registry = self.registry.lock();
        let (mut saved, tenant) = find(&registry, name)?;
        saved.quota = quota.unwrap_or_default().or(saved.quota);
        saved.suspended = suspended.unwrap_or(saved.suspended);
        let terms = self.terms(&saved);
        self.save(&mut registry, saved, tenant.clone())?;
        tenant.set_terms(terms);
        Ok(tenant)
    }

    /// The old token stops working at once.
    pub fn replace_token(&self, name: &str) -> Result<String> {
        let mut registry = self.registry.lock();
        let ((saved, tenant), token) =
            (find(&registry, name)?, new_token().map_err(blocking::failed)?);
        let saved = Saved { token_blake3: token::digest(token.as_bytes()), ..saved };
        self.save(&mut registry, saved, tenant.clone())?;
        tenant.queue.dismiss_followers();
        Ok(token)
    }

    /// Deletes a tenant with all that it has stored. Its jobs in progress can commit nothing.
    pub fn delete(&self, name: &str) -> Result<()> {
        let mut registry = self.registry.lock();
        let (saved, tenant) = find(&registry, name)?;
        let mut is_deleted = tenant.committing.blocking_lock();
        let mut records = vec![(format!("{KEYS}{name}"), None)];
        for (kind, thing_name, thing) in tenant.catalog.load_full().all() {
            records.extend(Change::new(kind, thing_name.clone(), None).records(name, Some(thing)));
        }
        self.store.commit(&records).map_err(blocking::failed)?;
        *is_deleted = true;
        registry.remove(name);
        self.by_token.store(Arc::new(self.by_token.load().without(&saved.token_blake3)));
        tenant.set_terms(Terms { is_suspended: true, ..self.terms(&saved) });
        tenant.catalog.store(Arc::default());
        tenant.queue.abort_all();
        Ok(())
    }

    fn terms(&self, saved: &Saved) -> Terms {
        Terms {
            quota: saved.quota.or(self.default_quota).complete(),
            is_suspended: saved.suspended,
        }
    }

    fn new_tenant(&self, name: &str, saved: &Saved, catalog: Catalog) -> Arc<Tenant> {
        Arc::new(Tenant::new(name.to_owned(), self.terms(saved), catalog, self.workers))
    }

    fn save(&self, registry: &mut Registry, saved: Saved, tenant: Arc<Tenant>) -> Result<()> {
        let record =
            Record { value: serde_json::to_string(&saved).expect("it is plain data"), blob: None };
        self.store
            .commit(&[(format!("{KEYS}{}", tenant.name), Some(record))])
            .map_err(blocking::failed)?;
        self.enter(registry, saved, tenant);
        Ok(())
    }

    fn enter(&self, registry: &mut Registry, saved: Saved, tenant: Arc<Tenant>) {
        let (mut by_token, digest) =
            (imbl::HashMap::clone(&self.by_token.load()), saved.token_blake3);
        if let Some((old, _)) = registry.insert(tenant.name.clone(), (saved, tenant.clone())) {
            by_token.remove(&old.token_blake3);
        }
        by_token.insert(digest, tenant);
        self.by_token.store(Arc::new(by_token));
    }
}

fn find(registry: &Registry, name: &str) -> Result<(Saved, Arc<Tenant>)> {
    let missing = || {
        Error::new(Code::NotFound, format!("there is no tenant named {:?}", Error::excerpt(name)))
    };
    registry.get(name).cloned().ok_or_else(missing)
}
