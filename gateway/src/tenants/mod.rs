//! Tenants: who they are, what they may use, and what they have stored.

mod catalog;
mod commit;
mod meter;
mod name;
mod quota;
mod tenant;
mod thing;
mod token;
mod waves;

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use wavegate_store::{Record, Store};
use wavegate_wave::{Code, Error, Result};

use self::catalog::Catalog;
pub use self::catalog::View;
pub use self::commit::{Change, Precondition, check_keep};
pub use self::meter::{Meter, Reserved};
pub use self::name::{SHARED, check_name};
pub use self::quota::QuotaFields;
pub use self::tenant::{Held, Tenant};
pub use self::thing::{Content, Kind, Module, Thing};
pub use self::token::{admin_token, new_token};
use crate::compiler::Compiler;
use crate::{Config, blocking};

const TENANT_KEYS: &str = "tenant/";
/// No tenant's name has a tilde.
const OPERATOR: &str = "~operator";

pub struct Tenants {
    pub store: Arc<Store>,
    pub compiler: Arc<Compiler>,
    operator: Arc<Tenant>,
    /// Looked up by the digest of a token, so that the time taken says nothing of any token.
    by_token: Arc<ArcSwap<imbl::HashMap<[u8; 32], Arc<Tenant>>>>,
    creating: Arc<Mutex<()>>,
    default_quota: QuotaFields,
    workers: usize,
}

/// What is stored under `tenant/NAME`.
#[derive(Serialize, Deserialize)]
struct TenantRecord {
    token_blake3: String,
    /// Only what the operator gave, so that the rest follows the configuration.
    quota: QuotaFields,
}

impl Tenants {
    pub fn load(
        store: Arc<Store>,
        compiler: Arc<Compiler>,
        config: &Config,
        admin_token: &str,
    ) -> anyhow::Result<Self> {
        let (workers, default_quota) = (config.workers(), config.quota);
        let catalog = Catalog::load(&store, OPERATOR)?;
        let operator = Arc::new(Tenant::new(OPERATOR.into(), quota::UNLIMITED, catalog, workers));
        let mut by_token =
            imbl::HashMap::unit(token::digest(admin_token.as_bytes()), operator.clone());
        for (name, record) in store.list(TENANT_KEYS)? {
            let TenantRecord { token_blake3, quota } = serde_json::from_str(&record.value)?;
            let catalog = Catalog::load(&store, &name)?;
            let tenant = Tenant::new(name, quota.over(default_quota), catalog, workers);
            by_token.insert(blake3::Hash::from_hex(token_blake3)?.into(), Arc::new(tenant));
        }
        let by_token = Arc::new(ArcSwap::from_pointee(by_token));
        Ok(Self {
            store,
            compiler,
            operator,
            by_token,
            creating: Arc::default(),
            default_quota,
            workers,
        })
    }

    pub fn authenticate(&self, token: &[u8]) -> Option<Arc<Tenant>> {
        self.by_token.load().get(&token::digest(token)).cloned()
    }

    /// What a tenant can read, as it stands now.
    pub fn view(&self, tenant: &Tenant) -> View {
        View::new(tenant.catalog.load_full(), self.operator.catalog.load_full())
    }

    /// Gives the new tenant's token, which is stored only as its digest.
    pub async fn create(&self, name: String, quota: QuotaFields) -> Result<String> {
        name::check_tenant_name(&name).map_err(|error| error.within("name"))?;
        let token = new_token().map_err(blocking::failed)?;
        let digest = token::digest(token.as_bytes());
        let record = TenantRecord { token_blake3: hex::encode(digest), quota };
        let record =
            Record { value: serde_json::to_string(&record).map_err(blocking::failed)?, blob: None };
        let tenant =
            Tenant::new(name, quota.over(self.default_quota), Catalog::default(), self.workers);
        let (store, by_token, creating) =
            (self.store.clone(), self.by_token.clone(), self.creating.clone());
        blocking::run(move || {
            let _alone = creating.lock();
            let key = format!("{TENANT_KEYS}{}", tenant.name);
            if store.contains(&key).map_err(blocking::failed)? {
                let detail = format!("there is already a tenant {:?}", tenant.name);
                return Err(Error::new(Code::Conflict, detail).within("name"));
            }
            store.commit(&[(key, Some(record))]).map_err(blocking::failed)?;
            by_token.store(Arc::new(by_token.load().update(digest, Arc::new(tenant))));
            Ok(token)
        })
        .await
    }
}
