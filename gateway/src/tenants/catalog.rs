//! Snapshots of what tenants have stored. A job reads one from start to end, and takes no lock.

use std::borrow::Cow;
use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use strum::VariantArray;
use wavegate_store::Store;
use wavegate_wave::{Code, Error, Result};

use super::name::page_range;
use super::thing::{self, Kind, Thing};
use super::{Action, SHARED, Scope};
use crate::broker::Tensor;
use crate::near::Near;

/// A clone shares its maps' nodes, so a commit costs what it changes.
#[derive(Clone, Default)]
#[repr(align(128))]
pub struct Catalog {
    things: [OrdMap<String, Arc<Thing>>; Kind::VARIANTS.len()],
    /// Jobs' ids, by their idempotency keys.
    job_keys: imbl::HashMap<String, String>,
    pub stored_bytes: u64,
    /// Rises with every change.
    generation: u64,
}

impl Catalog {
    pub fn load(store: &Store, tenant: &str) -> anyhow::Result<Self> {
        let mut catalog = Self::default();
        for &kind in Kind::VARIANTS {
            for (name, record) in store.list(&thing::key(tenant, kind, ""))? {
                let thing = Thing::complete(store, tenant, kind, &name, record, None)?;
                catalog.set(kind, &name, Some(Arc::new(thing)));
            }
        }
        Ok(catalog)
    }

    /// Gives what had the name before.
    pub fn set(&mut self, kind: Kind, name: &str, thing: Option<Arc<Thing>>) -> Option<Arc<Thing>> {
        let things = &mut self.things[kind as usize];
        self.generation += 1;
        self.stored_bytes += thing.as_ref().map_or(0, |thing| thing.stored_bytes());
        let key = thing.as_ref().and_then(|thing| thing.idempotency_key()).cloned();
        let old = match thing {
            Some(thing) => things.insert(name.to_owned(), thing),
            None => things.remove(name),
        };
        self.stored_bytes -= old.as_ref().map_or(0, |old| old.stored_bytes());
        // A node that was behind may hear of the key's next job before this one's deletion.
        if let Some(old_key) = old.as_ref().and_then(|old| old.idempotency_key())
            && self.job_keys.get(old_key).is_some_and(|holder| holder == name)
        {
            self.job_keys.remove(old_key);
        }
        self.job_keys.extend(key.map(|key| (key, name.to_owned())));
        old
    }

    /// Refuses a job whose idempotency key another has.
    pub fn check_key(&self, id: &str, thing: Option<&Thing>) -> Result<()> {
        match thing.and_then(Thing::idempotency_key).and_then(|key| self.job_keys.get(key)) {
            Some(other) if other != id => {
                Err(Error::new(Code::Conflict, format!("job {other} has this key")))
            }
            _ => Ok(()),
        }
    }

    pub fn get(&self, kind: Kind, name: &str) -> Option<&Arc<Thing>> {
        self.things[kind as usize].get(name)
    }

    /// Each job that differs from an earlier catalog's, as it was and as it is.
    pub fn changed_jobs<'a>(
        &'a self,
        before: &'a Self,
    ) -> impl Iterator<Item = (&'a str, [Option<&'a Arc<Thing>>; 2])> {
        let [before, after] = [before, self].map(|it| &it.things[Kind::Job as usize]);
        before.diff(after).map(|difference| match difference {
            DiffItem::Add(id, job) => (&**id, [None, Some(job)]),
            DiffItem::Update { old, new } => (&**new.0, [Some(old.1), Some(new.1)]),
            DiffItem::Remove(id, job) => (&**id, [Some(job), None]),
        })
    }

    pub fn len(&self) -> usize {
        self.things.iter().map(OrdMap::len).sum()
    }
}

/// What one tenant can read: its own things, and those that the operator publishes.
pub struct View {
    own: Near<Catalog>,
    operators: Near<Catalog>,
    pub scope: Scope,
    /// Whether what is looked up could reach the token's bearer.
    is_disclosed: bool,
}

impl Clone for View {
    fn clone(&self) -> Self {
        Self { is_disclosed: self.is_disclosed, ..Self::new(&self.own, &self.operators) }
            .within(&self.scope)
    }
}

impl View {
    pub(super) fn new(own: &Arc<Catalog>, operators: &Arc<Catalog>) -> Self {
        let (own, operators) = (Near::to(own), Near::to(operators));
        Self { own, operators, scope: Scope::default(), is_disclosed: false }
    }

    /// As one token sees it.
    pub fn within(self, scope: &Scope) -> Self {
        Self { scope: scope.clone(), ..self }
    }

    /// For the names in a request's own tensors and waves. Those can copy whatever they name, so
    /// the token must be one that may read.
    pub fn disclosed(&self) -> Cow<'_, Self> {
        match self.scope.is_whole() {
            true => Cow::Borrowed(self),
            false => Cow::Owned(Self { is_disclosed: true, ..self.clone() }),
        }
    }

    fn check_reach(&self, kind: Kind, name: &str) -> Result<()> {
        if self.is_disclosed {
            self.scope.check_action(Action::Read)?;
        }
        if kind == Kind::Job { Ok(()) } else { self.scope.check_name(name) }
    }

    fn shows(&self, kind: Kind, name: &str, thing: &Thing) -> bool {
        self.scope.is_whole()
            || self.check_reach(kind, name).is_ok()
                && (kind != Kind::Job || self.scope.has_job_of(&thing.job().scope))
    }

    fn things(&self, kind: Kind, name: &str) -> &OrdMap<String, Arc<Thing>> {
        let catalog = if name.starts_with(SHARED) { &self.operators } else { &self.own };
        &catalog.things[kind as usize]
    }

    pub fn find(&self, kind: Kind, name: &str) -> Option<&Arc<Thing>> {
        self.things(kind, name).get(name).filter(|thing| self.shows(kind, name, thing))
    }

    pub fn get(&self, kind: Kind, name: &str) -> Result<&Arc<Thing>> {
        self.check_reach(kind, name)?;
        self.find(kind, name).ok_or_else(|| not_found(kind, name))
    }

    pub fn tensor(&self, name: &str) -> Result<Arc<Tensor>> {
        Ok(self.get(Kind::Tensor, name)?.tensor().expect("each kind has a map of its own").clone())
    }

    /// In order of name. The published things are listed only by a prefix that asks for them.
    pub fn list<'a>(
        &'a self,
        kind: Kind,
        prefix: &'a str,
        after: &'a str,
    ) -> impl Iterator<Item = (&'a String, &'a Arc<Thing>)> {
        let things = self.things(kind, prefix).range::<_, str>(page_range(prefix, after));
        things
            .take_while(move |(name, _)| name.starts_with(prefix))
            .filter(move |(name, thing)| self.shows(kind, name, thing))
    }

    /// Whether both have the very same tensors, waves and modules.
    pub fn agrees_with(&self, other: &Self) -> bool {
        [Kind::Tensor, Kind::Wave, Kind::Module].into_iter().all(|kind| {
            ["", SHARED].iter().all(|name| self.things(kind, name).ptr_eq(other.things(kind, name)))
        })
    }

    pub fn job_with_key(&self, key: &str) -> Option<&String> {
        self.own.job_keys.get(key)
    }

    pub fn stored_bytes(&self) -> u64 {
        self.own.stored_bytes
    }

    /// Two of one tenant's views with the same generations show the same things.
    pub(super) fn generations(&self) -> (u64, u64) {
        (self.own.generation, self.operators.generation)
    }
}

pub fn not_found(kind: Kind, name: &str) -> Error {
    Error::new(Code::NotFound, format!("there is no {kind} named {:?}", Error::excerpt(name)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::tenants::Content;

    #[test]
    fn a_key_stays_with_its_new_job_when_the_old_ones_deletion_is_heard_later() {
        let state = json!({"status": "succeeded", "submitted_ms": 0, "idempotency_key": "key"});
        let job = Thing::new(Content::Job(serde_json::from_value(state).unwrap(), None), 0);
        let mut catalog = Catalog::default();
        for (id, thing) in [("old", Some(job.clone())), ("new", Some(job.clone())), ("old", None)] {
            catalog.set(Kind::Job, id, thing);
        }
        assert!(catalog.check_key("third", Some(&job)).is_err());
        catalog.set(Kind::Job, "new", None);
        assert!(catalog.check_key("third", Some(&job)).is_ok());
    }
}
