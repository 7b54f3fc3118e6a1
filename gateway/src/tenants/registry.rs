//! The list of tenants, and the operator's changes to it. Those block.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wavegate_store::Commit;
use wavegate_wave::json::parse_object;
use wavegate_wave::{Code, Error, Result};

use super::audit::Deed;
use super::catalog::Catalog;
use super::tenant::Terms;
use super::tokens::Token;
use super::{QuotaFields, Tenant, Tenants, name, record, thing};
use crate::blocking;

pub(super) const KEYS: &str = "tenant/";

/// By name. The operator is not among them.
pub(super) type Registry = HashMap<String, (Saved, Arc<Tenant>)>;

/// What is stored under `tenant/NAME`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Saved {
    /// The one token of a tenant in format 1.
    #[serde(skip_serializing)]
    token_blake3: Option<String>,
    pub tokens: Vec<Token>,
    created: Option<Timestamp>,
    /// Only what the operator gave, so that the rest follows the configuration.
    quota: QuotaFields,
    suspended: bool,
    native_kernels: bool,
}

impl Saved {
    fn parse(json: &str) -> anyhow::Result<Self> {
        let mut saved: Self = serde_json::from_str(json)?;
        if let Some(digest) = saved.token_blake3.take() {
            saved.tokens.push(Token::main(hex::FromHex::from_hex(digest)?, None));
        }
        Ok(saved)
    }
}

/// What it leaves out stays as it is. A null in `quota` gives that field its default again.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `quota`, `suspended` or `native_kernels`")]
pub struct Amendment {
    #[serde(default, deserialize_with = "wavegate_wave::json::object_if_given")]
    quota: Option<QuotaFields>,
    suspended: Option<bool>,
    native_kernels: Option<bool>,
    /// The fields of `quota` that are null.
    #[serde(skip_deserializing, skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    reset: Vec<String>,
}

impl Amendment {
    pub fn parse(json: &str) -> Result<Self> {
        let (amendment, written): (Self, Value) = (parse_object(json)?, parse_object(json)?);
        let fields = written["quota"].as_object().into_iter().flatten();
        let nulls = fields.filter(|(_, value)| value.is_null());
        Ok(Self { reset: nulls.map(|(field, _)| field.clone()).collect(), ..amendment })
    }
}

impl Tenants {
    /// Shows the workers a tenant as the store has it, the requests in progress too.
    pub(super) fn reload_tenant(&self, name: &str) -> anyhow::Result<()> {
        let saved = self.store.get(&key(name))?.map(|it| Saved::parse(&it.value)).transpose()?;
        let known = self.registry.lock().get(name).cloned();
        let tenant = match known {
            // A node that was behind may hear of a deletion and of a new namesake at once.
            Some((old, tenant)) if saved.as_ref().is_none_or(|it| it.created != old.created) => {
                self.retire(&tenant);
                None
            }
            known => known.map(|(_, tenant)| tenant),
        };
        let Some(saved) = saved else { return Ok(()) };
        let (terms, tenant) =
            (self.terms(&saved), tenant.map_or_else(|| self.load_tenant(name, &saved), Ok)?);
        self.enter(&tenant, Some(saved));
        tenant.set_terms(terms);
        Ok(())
    }

    fn load_tenant(&self, name: &str, saved: &Saved) -> anyhow::Result<Arc<Tenant>> {
        let tenant = Tenant::new(name, self.terms(saved), saved.created, &self.surroundings);
        let catalog = Catalog::load(&self.store, name)?;
        tenant.revise(|empty| *empty = catalog.clone());
        tenant.load_totals(&self.store).map(|()| tenant)
    }

    fn retire(&self, tenant: &Arc<Tenant>) {
        tenant.is_deleted.store(true, Relaxed);
        self.departed.lock().push(tenant.clone());
        self.enter(tenant, None);
        tenant.set_terms(Terms { is_suspended: true, ..tenant.terms() });
        // Its async jobs have failed, which one node counts.
        if self.surroundings.counts_storage.load(Relaxed) {
            (0..tenant.queue.unended()).for_each(|_| tenant.meter(0).count_job(false));
        }
        tenant.revise(|catalog| *catalog = Catalog::default());
        self.compiler.forget(&tenant.name);
    }

    /// Up to `limit` of those with the prefix, in order of name.
    pub fn page(&self, prefix: &str, after: &str, limit: usize) -> Vec<Arc<Tenant>> {
        let by_name = self.by_name.load();
        let following = by_name.range::<_, str>(name::page_range(prefix, after)).take(limit);
        following.take_while(|(name, _)| name.starts_with(prefix)).map(|it| it.1.clone()).collect()
    }

    pub fn named(&self, name: &str) -> Result<Arc<Tenant>> {
        self.by_name.load().get(name).cloned().ok_or_else(|| missing(name))
    }

    /// Gives the new tenant's token, which is stored only as its digest.
    pub fn create(&self, name: &str, quota: QuotaFields, native_kernels: bool) -> Result<String> {
        name::check_tenant_name(name).map_err(|error| error.within("name"))?;
        let ((token, secret), created) = (Token::new_main()?, Some(Timestamp::now()));
        let saved =
            Saved { tokens: vec![token], created, quota, native_kernels, ..Saved::default() };
        let deed =
            Deed::new("create-tenant", json!({"quota": quota, "native_kernels": native_kernels}));
        let taken = || Error::new(Code::Conflict, format!("there is already a tenant {name:?}"));
        self.save(name, deed, |old| match old {
            Some(_) => Err(taken().within("name")),
            None => Ok(Some(saved.clone())),
        })?;
        Ok(secret)
    }

    pub fn amend(&self, name: &str, amendment: Amendment) -> Result<Arc<Tenant>> {
        self.change(name, Deed::new("change-tenant", &amendment), |saved| {
            saved.quota =
                amendment.quota.unwrap_or_default().or(saved.quota.without(&amendment.reset));
            saved.suspended = amendment.suspended.unwrap_or(saved.suspended);
            saved.native_kernels = amendment.native_kernels.unwrap_or(saved.native_kernels);
            Ok(())
        })
    }

    pub(super) fn change(
        &self,
        name: &str,
        deed: Deed,
        edit: impl FnOnce(&mut Saved) -> Result<()> + Clone,
    ) -> Result<Arc<Tenant>> {
        self.save(name, deed, |old| {
            let mut saved = old.ok_or_else(|| missing(name))?;
            edit.clone()(&mut saved).map(|()| Some(saved))
        })?;
        self.named(name)
    }

    /// Stops a tenant's jobs, and deletes all that it has stored. Its metered use stays.
    pub fn delete(&self, name: &str) -> Result<()> {
        let deed =
            Deed::new("delete-tenant", json!({"stored_bytes": self.named(name)?.stored_bytes()}));
        self.save(name, deed, |old| old.map(|_| None).ok_or_else(|| missing(name)))
    }

    pub(super) fn saved(&self, name: &str) -> Option<Saved> {
        self.registry.lock().get(name).map(|(saved, _)| saved.clone())
    }

    fn terms(&self, saved: &Saved) -> Terms {
        Terms {
            quota: saved.quota.or(self.default_quota).complete(),
            is_suspended: saved.suspended,
            native_kernels: saved.native_kernels,
        }
    }

    /// Replaces a tenant's record by what `next` makes of it, where `None` is no tenant.
    fn save(
        &self,
        name: &str,
        deed: Deed,
        next: impl Fn(Option<Saved>) -> Result<Option<Saved>>,
    ) -> Result<()> {
        let deed = deed.records(Some(name));
        loop {
            let since = self.store.position();
            let saved = next(self.saved(name))?;
            let clears = if saved.is_none() { thing::prefixes(name) } else { Vec::new() };
            let changes = [&deed[..], &[(key(name), saved.as_ref().and_then(record))]].concat();
            // A full disk must not keep the operator from shutting someone out.
            let commit = Commit { since, clears, changes, is_urgent: true, ..Commit::default() };
            match self.store.commit(commit) {
                Err(wavegate_store::Error::Conflict) => {}
                outcome => return outcome.map_err(blocking::failed),
            }
        }
    }

    /// Makes a tenant's name and tokens known, or unknown.
    fn enter(&self, tenant: &Arc<Tenant>, saved: Option<Saved>) {
        let mut registry = self.registry.lock();
        let mut by_token = imbl::HashMap::clone(&self.by_token.load());
        let mut by_name = self.by_name.load().without(&tenant.name);
        for token in registry.remove(&tenant.name).into_iter().flat_map(|(old, _)| old.tokens) {
            by_token.remove(&token.blake3);
        }
        if let Some(saved) = saved {
            let credential = |it: &Token| (it.blake3, Arc::new(it.credential(tenant.clone())));
            by_token.extend(saved.tokens.iter().map(credential));
            by_name.insert(tenant.name.clone(), tenant.clone());
            registry.insert(tenant.name.clone(), (saved, tenant.clone()));
        }
        self.by_token.store(Arc::new(by_token));
        self.by_name.store(Arc::new(by_name));
    }
}

pub(super) fn key(name: &str) -> String {
    format!("{KEYS}{name}")
}

pub(super) fn missing(name: &str) -> Error {
    Error::new(Code::NotFound, format!("there is no tenant named {:?}", Error::excerpt(name)))
}
