//! Tenants: who they are, what they may use, and what they have stored.

mod access;
mod audit;
mod books;
mod catalog;
mod commit;
mod compiling;
mod held;
mod meter;
mod model;
mod name;
mod pins;
mod quota;
mod registry;
mod rows;
mod scope;
mod shard;
mod tenant;
mod thing;
mod token;
mod tokens;
mod waves;

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use serde::Serialize;
use wavegate_store::{Record, Store};

use self::access::Credential;
pub use self::access::TokenKey;
pub use self::audit::AuditEntry;
pub use self::books::minutes_around;
use self::books::{Books, Totals};
use self::catalog::Catalog;
pub use self::catalog::View;
pub use self::commit::{Change, Precondition, check_keep};
pub use self::held::{Held, HostMemory};
pub use self::meter::{Meter, Reserved, Used};
pub use self::model::Model;
pub use self::name::{SHARED, check_name};
pub use self::quota::QuotaFields;
pub use self::registry::Amendment;
use self::registry::Registry;
pub use self::rows::joined_type;
pub use self::scope::{Action, Scope};
pub use self::shard::{Shard, has_room};
use self::tenant::{Surroundings, Terms};
pub use self::tenant::{Tenant, Usage};
pub use self::thing::{Content, Kind, Module, Thing};
pub use self::token::{admin_token, new_token};
use self::tokens::Token;
pub use self::tokens::{About, Issued, NewToken};
use crate::Config;
use crate::compiler::Compiler;

/// No tenant's name has a tilde.
const OPERATOR: &str = "~operator";

pub struct Tenants {
    pub store: Arc<Store>,
    pub compiler: Arc<Compiler>,
    operator: Arc<Tenant>,
    /// Looked up by the digest of a token, so that the time taken says nothing of any token.
    by_token: ArcSwap<imbl::HashMap<[u8; 32], Arc<Credential>>>,
    by_name: ArcSwap<imbl::OrdMap<String, Arc<Tenant>>>,
    /// Held while those two are changed.
    registry: Mutex<Registry>,
    books: Mutex<Books>,
    default_quota: QuotaFields,
    surroundings: Surroundings,
}

impl Tenants {
    pub fn load(
        store: Arc<Store>,
        compiler: Arc<Compiler>,
        config: &Config,
        admin_token: &str,
    ) -> anyhow::Result<Self> {
        let host_memory = Arc::new(HostMemory::new(config.limits.host_memory_bytes as u64));
        let surroundings = Surroundings { workers: config.workers(), host_memory };
        let terms = Terms { quota: quota::UNLIMITED, is_suspended: false, native_kernels: true };
        let (catalog, mut totals) = (Catalog::load(&store, OPERATOR)?, Totals::load(&store)?);
        let account = totals.account(OPERATOR, None);
        let operator = Tenant::new(OPERATOR, terms, catalog, account, &surroundings);
        let token = Token::main(token::digest(admin_token.as_bytes()), None);
        let by_token = imbl::HashMap::unit(token.blake3, token.credential(operator.clone()).into());
        let tenants = Self {
            store,
            compiler,
            operator,
            by_token: ArcSwap::from_pointee(by_token),
            by_name: ArcSwap::default(),
            registry: Mutex::default(),
            books: Mutex::default(),
            default_quota: config.quota,
            surroundings,
        };
        tenants.load_registry(&mut totals)?;
        Ok(tenants)
    }

    /// The operator too.
    pub fn all(&self) -> Vec<Arc<Tenant>> {
        self.by_name.load().values().chain([&self.operator]).cloned().collect()
    }

    pub fn host_memory(&self) -> &HostMemory {
        &self.surroundings.host_memory
    }

    /// What a tenant can read, as it stands now.
    pub fn view(&self, tenant: &Tenant) -> View {
        View::new(tenant.catalog.load_full(), self.operator.catalog.load_full())
    }
}

/// A value as a commit takes it.
fn record(value: &impl Serialize) -> Option<Record> {
    Some(Record { value: serde_json::to_string(value).expect("it is plain data"), blob: None })
}
