//! Tenants: who they are, what they may use, and what they have stored.

mod access;
mod audit;
mod books;
mod catalog;
mod change;
mod commit;
mod compiling;
mod held;
mod kept;
mod library;
mod load;
mod meter;
mod mirror;
mod model;
mod moving;
mod name;
mod operator;
mod pins;
mod quota;
mod registry;
mod rollup;
mod rows;
mod scope;
mod shard;
mod tenant;
mod thing;
mod tokens;
mod waves;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use serde::Serialize;
use wavegate_store::{Record, Store};

use self::access::Credential;
pub use self::access::{TokenKey, new_token};
pub use self::audit::AuditEntry;
use self::books::Books;
pub use self::books::minutes_around;
pub use self::catalog::View;
pub use self::change::{Change, Precondition, check_keep};
pub use self::held::{Held, HostMemory};
pub use self::kept::Afar;
pub use self::meter::{Meter, Reserved, Used};
pub use self::model::Model;
pub use self::moving::{copy_from_cluster, move_into_cluster};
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
    /// Only the store's watcher changes this and those two.
    registry: Mutex<Registry>,
    books: Mutex<Books>,
    /// Deleted tenants, until their last waves have stopped and been counted.
    departed: Mutex<Vec<Arc<Tenant>>>,
    has_missed_a_change: AtomicBool,
    /// How long a node that is out of touch honours tokens.
    cut_off: Duration,
    default_quota: QuotaFields,
    surroundings: Surroundings,
}

impl Tenants {
    pub fn load(
        store: Arc<Store>,
        compiler: Arc<Compiler>,
        config: &Config,
        given_token: Option<&str>,
        data: &Path,
    ) -> anyhow::Result<Arc<Self>> {
        let surroundings = Surroundings {
            workers: config.workers(),
            new_lanes: Arc::default(),
            host_memory: Arc::new(HostMemory::new(config.limits.host_memory_bytes as u64)),
            node: store.cluster().map(|cluster| cluster.node().to_owned()),
            counts_storage: Arc::new(store.cluster().is_none().into()),
        };
        let terms = Terms { quota: quota::UNLIMITED, is_suspended: false, native_kernels: true };
        let tenants = Arc::new(Self {
            store,
            compiler,
            operator: Tenant::new(OPERATOR, terms, None, &surroundings),
            by_token: ArcSwap::default(),
            by_name: ArcSwap::default(),
            registry: Mutex::default(),
            books: Mutex::default(),
            departed: Mutex::default(),
            has_missed_a_change: false.into(),
            cut_off: Duration::from_millis(config.cluster.cut_off_ms.into()),
            default_quota: config.quota,
            surroundings,
        });
        tenants.admit_operator(operator::settle(&tenants.store, given_token, data)?);
        tenants.store.watch(|| tenants.mirror())?;
        Ok(tenants)
    }

    /// The operator too.
    pub fn find(&self, name: &str) -> Option<Arc<Tenant>> {
        if name == OPERATOR {
            Some(self.operator.clone())
        } else {
            self.by_name.load().get(name).cloned()
        }
    }

    /// The operator too.
    pub fn all(&self) -> Vec<Arc<Tenant>> {
        self.by_name.load().values().chain([&self.operator]).cloned().collect()
    }

    /// Ready when some tenant has async jobs that nothing looks after yet.
    pub async fn new_lane(&self) {
        self.surroundings.new_lanes.notified().await;
    }

    pub fn host_memory(&self) -> &HostMemory {
        &self.surroundings.host_memory
    }

    /// What a tenant can read, as it stands now.
    pub fn view(&self, tenant: &Tenant) -> View {
        View::new(&tenant.catalog.load(), &self.operator.catalog.load())
    }
}

/// A value as a commit takes it.
fn record(value: &impl Serialize) -> Option<Record> {
    Some(Record { value: serde_json::to_string(value).expect("it is plain data"), blob: None })
}
