//! Tenants: who they are, what they may use, and what they have stored.

mod catalog;
mod commit;
mod meter;
mod model;
mod name;
mod quota;
mod registry;
mod rows;
mod tenant;
mod thing;
mod token;
mod waves;

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use wavegate_store::Store;

use self::catalog::Catalog;
pub use self::catalog::View;
pub use self::commit::{Change, Precondition, check_keep};
pub use self::meter::{Meter, Reserved};
pub use self::model::Model;
pub use self::name::{SHARED, check_name};
pub use self::quota::QuotaFields;
pub use self::registry::Amendment;
use self::registry::Registry;
pub use self::rows::joined_type;
use self::tenant::Terms;
pub use self::tenant::{Held, Tenant};
pub use self::thing::{Content, Kind, Module, Thing};
pub use self::token::{admin_token, new_token};
use crate::Config;
use crate::compiler::Compiler;

/// No tenant's name has a tilde.
const OPERATOR: &str = "~operator";

pub struct Tenants {
    pub store: Arc<Store>,
    pub compiler: Arc<Compiler>,
    operator: Arc<Tenant>,
    /// Looked up by the digest of a token, so that the time taken says nothing of any token.
    by_token: ArcSwap<imbl::HashMap<[u8; 32], Arc<Tenant>>>,
    /// Held while `by_token` is changed.
    registry: Mutex<Registry>,
    default_quota: QuotaFields,
    workers: usize,
}

impl Tenants {
    pub fn load(
        store: Arc<Store>,
        compiler: Arc<Compiler>,
        config: &Config,
        admin_token: &str,
    ) -> anyhow::Result<Self> {
        let terms = Terms { quota: quota::UNLIMITED, is_suspended: false };
        let (workers, catalog) = (config.workers(), Catalog::load(&store, OPERATOR)?);
        let operator = Arc::new(Tenant::new(OPERATOR.into(), terms, catalog, workers));
        let by_token = imbl::HashMap::unit(token::digest(admin_token.as_bytes()), operator.clone());
        let (by_token, registry) = (ArcSwap::from_pointee(by_token), Mutex::default());
        let tenants = Self {
            store,
            compiler,
            operator,
            by_token,
            registry,
            default_quota: config.quota,
            workers,
        };
        tenants.load_registry()?;
        Ok(tenants)
    }

    /// The operator too.
    pub fn all(&self) -> Vec<Arc<Tenant>> {
        self.by_token.load().values().cloned().collect()
    }

    pub fn authenticate(&self, token: &[u8]) -> Option<Arc<Tenant>> {
        self.by_token.load().get(&token::digest(token)).cloned()
    }

    /// What a tenant can read, as it stands now.
    pub fn view(&self, tenant: &Tenant) -> View {
        View::new(tenant.catalog.load_full(), self.operator.catalog.load_full())
    }
}
