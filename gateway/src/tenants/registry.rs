//! The list of tenants, and the operator's changes to it. Those block.

use std::collections::HashMap;
use std::ops::Bound;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wavegate_wave::json::parse_object;
use wavegate_wave::{Code, Error, Result};

use super::audit::Deed;
use super::books::Totals;
use super::catalog::Catalog;
use super::tenant::Terms;
use super::tokens::Token;
use super::{Change, QuotaFields, Tenant, Tenants, name, record};
use crate::blocking;

const KEYS: &str = "tenant/";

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

/// What it leaves out stays as it is. A null in `quota` gives that field its default again.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `quota`, `suspended` or `native_kernels`")]
pub struct Amendment {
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
    pub(super) fn load_registry(&self, totals: &mut Totals) -> anyhow::Result<()> {
        let mut registry = self.registry.lock();
        for (name, record) in self.store.list(KEYS)? {
            let mut saved: Saved = serde_json::from_str(&record.value)?;
            if let Some(digest) = saved.token_blake3.take() {
                saved.tokens.push(Token::main(hex::FromHex::from_hex(digest)?, None));
            }
            let tenant = self.new_tenant(&name, &saved, Catalog::load(&self.store, &name)?, totals);
            self.enter(&mut registry, &tenant, Some(saved));
        }
        Ok(())
    }

    /// Up to `limit` of those with the prefix, in order of name.
    pub fn page(&self, prefix: &str, after: &str, limit: usize) -> Vec<Arc<Tenant>> {
        let start = if after < prefix { Bound::Included(prefix) } else { Bound::Excluded(after) };
        let by_name = self.by_name.load();
        let following = by_name.range::<_, str>((start, Bound::Unbounded)).take(limit);
        following.take_while(|(name, _)| name.starts_with(prefix)).map(|it| it.1.clone()).collect()
    }

    pub fn named(&self, name: &str) -> Result<Arc<Tenant>> {
        self.by_name.load().get(name).cloned().ok_or_else(|| missing(name))
    }

    /// Gives the new tenant's token, which is stored only as its digest.
    pub fn create(&self, name: &str, quota: QuotaFields, native_kernels: bool) -> Result<String> {
        name::check_tenant_name(name).map_err(|error| error.within("name"))?;
        let mut registry = self.registry.lock();
        if registry.contains_key(name) {
            return Err(Error::new(Code::Conflict, format!("there is already a tenant {name:?}"))
                .within("name"));
        }
        let ((token, secret), created) = (Token::new_main()?, Some(Timestamp::now()));
        let saved =
            Saved { tokens: vec![token], created, quota, native_kernels, ..Saved::default() };
        let tenant = self.new_tenant(name, &saved, Catalog::default(), &mut Totals::default());
        let deed =
            Deed::new("create-tenant", json!({"quota": quota, "native_kernels": native_kernels}));
        self.save(&mut registry, &tenant, saved, deed).map(|()| secret)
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

    /// The change holds at once, for the requests in progress too.
    pub(super) fn change(
        &self,
        name: &str,
        deed: Deed,
        edit: impl FnOnce(&mut Saved) -> Result<()>,
    ) -> Result<Arc<Tenant>> {
        let mut registry = self.registry.lock();
        let (mut saved, tenant) = find(&registry, name)?;
        edit(&mut saved)?;
        let terms = self.terms(&saved);
        self.save(&mut registry, &tenant, saved, deed)?;
        tenant.set_terms(terms);
        Ok(tenant)
    }

    /// Stops a tenant's jobs, and deletes all that it has stored. Its metered use stays.
    pub fn delete(&self, name: &str) -> Result<()> {
        let mut registry = self.registry.lock();
        let (saved, tenant) = find(&registry, name)?;
        let mut is_deleted = tenant.committing.blocking_lock();
        let deed = Deed::new("delete-tenant", json!({"stored_bytes": tenant.usage().stored_bytes}));
        let mut records = deed.records(Some(name));
        records.push((format!("{KEYS}{name}"), None));
        for (kind, thing_name, thing) in tenant.catalog.load_full().all() {
            records.extend(Change::new(kind, thing_name.clone(), None).records(name, Some(thing)));
        }
        self.store.commit(&records).map_err(blocking::failed)?;
        *is_deleted = true;
        self.books.lock().departed.push(tenant.clone());
        self.enter(&mut registry, &tenant, None);
        tenant.set_terms(Terms { is_suspended: true, ..self.terms(&saved) });
        tenant.catalog.store(Arc::default());
        tenant.queue.abort_all(tenant.meter(0));
        self.compiler.forget(name);
        Ok(())
    }

    fn terms(&self, saved: &Saved) -> Terms {
        Terms {
            quota: saved.quota.or(self.default_quota).complete(),
            is_suspended: saved.suspended,
            native_kernels: saved.native_kernels,
        }
    }

    fn new_tenant(
        &self,
        name: &str,
        saved: &Saved,
        catalog: Catalog,
        totals: &mut Totals,
    ) -> Arc<Tenant> {
        let account = totals.account(name, saved.created);
        Tenant::new(name, self.terms(saved), catalog, account, &self.surroundings)
    }

    fn save(
        &self,
        registry: &mut Registry,
        tenant: &Arc<Tenant>,
        saved: Saved,
        deed: Deed,
    ) -> Result<()> {
        let mut records = deed.records(Some(&tenant.name));
        records.push((format!("{KEYS}{}", tenant.name), record(&saved)));
        // A full disk must not keep the operator from shutting someone out.
        self.store.commit_urgently(&records).map_err(blocking::failed)?;
        self.enter(registry, tenant, Some(saved));
        Ok(())
    }

    /// Shows the workers a tenant as it is saved, or that it is gone.
    fn enter(&self, registry: &mut Registry, tenant: &Arc<Tenant>, saved: Option<Saved>) {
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

pub(super) fn find(registry: &Registry, name: &str) -> Result<(Saved, Arc<Tenant>)> {
    registry.get(name).cloned().ok_or_else(|| missing(name))
}

fn missing(name: &str) -> Error {
    Error::new(Code::NotFound, format!("there is no tenant named {:?}", Error::excerpt(name)))
}
