//! Keeps what the workers see in step with the store, whichever node has written to it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use wavegate_store::Watcher;
use wavegate_wave::{Code, Error, Result};

use super::{Change, Kind, Tenant, Tenants, Thing, books, catalog, operator, registry};

impl Tenants {
    /// Loads everything, and gives what is to be told of changes.
    pub(super) fn mirror(self: &Arc<Self>) -> anyhow::Result<Watcher> {
        let catalog = catalog::Catalog::load(&self.store, &self.operator.name)?;
        self.operator.revise(|empty| *empty = catalog.clone());
        self.operator.load_totals(&self.store)?;
        self.reload_operator()?;
        for (name, _) in self.store.list(&registry::key(""))? {
            self.reload_tenant(&name)?;
        }
        let tenants = Arc::downgrade(self);
        Ok(Box::new(move |keys| {
            if let Some(tenants) = tenants.upgrade()
                && let Err(error) = tenants.reload(keys)
            {
                tracing::error!(
                    error = format!("{error:#}"),
                    "a change was missed: restart this node"
                );
                tenants.has_missed_a_change.store(true, Relaxed);
            }
        }))
    }

    fn reload(&self, keys: &[String]) -> anyhow::Result<()> {
        for name in keys.iter().filter_map(|key| key.strip_prefix(registry::KEYS)) {
            self.reload_tenant(name)?;
        }
        if keys.iter().any(|key| key == operator::KEY) {
            self.reload_operator()?;
        }
        // A commit's changes to one tenant appear together.
        let mut changes = HashMap::<_, (Arc<Tenant>, Vec<_>)>::new();
        for key in keys {
            let mut parts = key.splitn(3, '/');
            let [Some(table), Some(owner), Some(name)] = [(); 3].map(|()| parts.next()) else {
                continue;
            };
            let Some(tenant) = self.find(owner) else { continue };
            if key.starts_with(books::TOTALS) {
                tenant.reload_total(&self.store, key)?;
            } else if let Ok(kind) = table.parse() {
                let change = self.difference(&tenant, kind, name)?;
                changes.entry(owner).or_insert((tenant, Vec::new())).1.extend(change);
            }
        }
        for (tenant, changes) in changes.into_values() {
            let readers = self.readers(&tenant, changes.iter().map(|change| &change.name));
            tenant.apply(changes, &readers);
        }
        Ok(())
    }

    /// What makes a tenant's catalog agree with the store about a name.
    fn difference(
        &self,
        tenant: &Tenant,
        kind: Kind,
        name: &str,
    ) -> anyhow::Result<Option<Change>> {
        let old = tenant.catalog.load().get(kind, name).filter(|old| old.is_recorded()).cloned();
        let new = Thing::load(&self.store, &tenant.name, kind, name, old.as_deref())?;
        let is_same = old.map(|old| old.version) == new.as_ref().map(|new| new.version);
        Ok((!is_same).then(|| Change::new(kind, name.to_owned(), new.map(Arc::new))))
    }

    /// Afterwards this node shows all that any node had acknowledged before the call.
    pub async fn catch_up(&self) -> Result<()> {
        let Some(cluster) = self.store.cluster() else { return Ok(()) };
        cluster.catch_up().await.map_err(|_| out_of_touch(cluster.silence()))
    }

    /// A node stops asking for requests well before it must refuse them.
    pub fn check_ready(&self) -> Result<()> {
        self.check_within(self.cut_off / 2)
    }

    /// Whether this node can still tell a good token from a revoked one.
    pub(super) fn check_current(&self) -> Result<()> {
        self.check_within(self.cut_off)
    }

    fn check_within(&self, longest: Duration) -> Result<()> {
        if self.has_missed_a_change.load(Relaxed) {
            return Err(Error::new(
                Code::StorageFailed,
                "this node could not read a change; its log has the cause",
            ));
        }
        let silence = self.store.cluster().map(|cluster| cluster.silence());
        silence.filter(|&silence| silence > longest).map_or(Ok(()), |it| Err(out_of_touch(it)))
    }
}

fn out_of_touch(silence: Duration) -> Error {
    let detail = format!("this node has been out of touch with its cluster for {silence:.1?}");
    Error::new(Code::StorageFailed, detail)
}
