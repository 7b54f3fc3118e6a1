//! Changes to what a tenant has stored: all of them or none, and on disk before anyone sees them.

use std::sync::Arc;

use serde_json::json;
use wavegate_store::{Blob, Piece, Record, Store};
use wavegate_wave::{Code, Error, Result, limits};

use super::audit::Deed;
use super::catalog::{Catalog, not_found};
use super::thing::{self, Content, Kind, Thing};
use super::{Action, SHARED, Scope, Tenant, Tenants, View, check_name};
use crate::blocking;

#[derive(Clone)]
pub struct Change {
    pub kind: Kind,
    pub name: String,
    /// `None` deletes.
    pub thing: Option<Arc<Thing>>,
    pub precondition: Precondition,
}

/// The values of `If-Match` and `If-None-Match`.
#[derive(Clone, Default)]
pub struct Precondition {
    pub matches: Option<String>,
    pub matches_none: Option<String>,
}

impl Precondition {
    /// That nothing has replaced a thing.
    pub fn still(thing: &Thing) -> Self {
        Self { matches: Some(thing.etag()), matches_none: None }
    }

    pub fn check(&self, current: Option<&Arc<Thing>>) -> Result<()> {
        // A weak tag counts only against `If-None-Match` (RFC 9110, 13.1).
        let names = |tags: &String, weak: &str| {
            current.is_some_and(|thing| {
                tags.split(',')
                    .map(|tag| tag.trim().trim_start_matches(weak))
                    .any(|tag| tag == "*" || tag == thing.etag())
            })
        };
        let header = if !self.matches.as_ref().is_none_or(|tags| names(tags, "")) {
            "If-Match"
        } else if self.matches_none.as_ref().is_some_and(|tags| names(tags, "W/")) {
            "If-None-Match"
        } else {
            return Ok(());
        };
        let state = current.map_or("nothing has this name".into(), |thing| {
            format!("the ETag is {}", thing.etag())
        });
        Err(Error::new(Code::PreconditionFailed, format!("{header} does not hold: {state}")))
    }
}

impl Tenant {
    pub fn check_writable(&self, scope: &Scope, action: Action, name: &str) -> Result<()> {
        check_name(name)?;
        scope.check_action(action)?;
        scope.check_name(name)?;
        if name.starts_with(SHARED) && !self.is_operator() {
            return Err(Error::new(
                Code::Forbidden,
                format!("only the operator writes under {SHARED:?}"),
            ));
        }
        Ok(())
    }

    /// Whether a tenant that has `stored_bytes` may make a change. One that adds nothing on balance
    /// is always allowed, so a tenant whose quota has been lowered can still delete.
    pub fn check_room(&self, stored_bytes: u64, added_bytes: u64, freed_bytes: u64) -> Result<()> {
        let more_bytes = added_bytes.saturating_sub(freed_bytes);
        let (bytes, limit) = (stored_bytes + more_bytes, self.terms().quota.stored_bytes);
        if more_bytes == 0 || bytes <= limit {
            return Ok(());
        }
        let detail = format!(
            "this would bring what is stored to {bytes} bytes, and the `stored_bytes` quota is {limit}"
        );
        Err(Error::new(Code::QuotaExceeded, detail))
    }
}

impl Tenants {
    /// Says whether anything was replaced or deleted. Once it has begun to write, it finishes even
    /// if the future is dropped.
    pub async fn commit(&self, tenant: &Arc<Tenant>, changes: Vec<Change>) -> Result<bool> {
        self.commit_with(tenant, |_| async { Ok(changes) }).await
    }

    /// Commits what `decide` makes of the tenant's things, which nothing else changes meanwhile.
    pub async fn commit_with<F: Future<Output = Result<Vec<Change>>>>(
        &self,
        tenant: &Arc<Tenant>,
        decide: impl FnOnce(View) -> F,
    ) -> Result<bool> {
        let alone = tenant.committing.clone().lock_owned().await;
        if *alone {
            return Err(Error::new(Code::Unauthorized, "the operator has deleted this tenant"));
        }
        let changes = decide(self.view(tenant)).await?;
        let before = tenant.catalog.load_full();
        let (mut after, mut records, mut replaced) = (Catalog::clone(&before), Vec::new(), false);
        for change in &changes {
            after.check_key(&change.name, change.thing.as_deref())?;
            let old = after.set(change.kind, &change.name, change.thing.clone());
            change.check(old.as_ref())?;
            records.extend(change.records(&tenant.name, old.as_deref()));
            records.extend(change.deed(old.as_ref()).into_iter().flat_map(|it| it.records(None)));
            replaced |= old.is_some();
        }
        tenant.check_room(before.stored_bytes, after.stored_bytes, before.stored_bytes)?;
        if after.len() > limits::STORED_NAMES {
            return Err(Error::new(
                Code::QuotaExceeded,
                format!("a tenant stores at most {} things", limits::STORED_NAMES),
            ));
        }

        let readers = match changes.iter().any(|change| change.name.starts_with(SHARED)) {
            true => self.all(),
            false => vec![tenant.clone()],
        };
        let (store, writer, operator) = (self.store.clone(), tenant.clone(), self.operator.clone());
        let (is_saved, frees_room) =
            (!records.is_empty(), after.stored_bytes < before.stored_bytes);
        let publish = move || {
            let _alone = alone;
            if is_saved {
                let commit = if frees_room { Store::commit_urgently } else { Store::commit };
                commit(&store, &records).map_err(blocking::failed)?;
            }
            writer.catalog.store(Arc::new(after));
            for reader in readers.iter().filter(|_| replaced) {
                reader.waves.forget_stale(&View::new(
                    reader.catalog.load_full(),
                    operator.catalog.load_full(),
                ));
            }
            Ok(replaced)
        };
        if is_saved { blocking::run(publish).await } else { publish() }
    }

    /// A module's native code. After an upgrade of the engine it is compiled and saved again.
    pub async fn code(&self, tenant: &Arc<Tenant>, view: &View, name: &str) -> Result<Arc<Blob>> {
        let thing = view.get(Kind::Module, name)?;
        let Content::Module(module) = &thing.content else {
            unreachable!("each kind has a map of its own")
        };
        if let Some(code) = module.code.get() {
            return Ok(code.clone());
        }
        let owner = if name.starts_with(SHARED) { &self.operator } else { tenant };
        let compile = || self.compiler.clone().compile(owner.clone(), module.component.clone());
        let code = module.code.get_or_try_init(compile).await?;
        let precondition = Precondition::still(thing);
        let change = Change {
            kind: Kind::Module,
            name: name.to_owned(),
            thing: Some(thing.clone()),
            precondition,
        };
        // If it has been replaced meanwhile, or cannot be saved, this job can run all the same.
        _ = self.commit(owner, vec![change]).await;
        Ok(code.clone())
    }
}

impl Change {
    pub fn new(kind: Kind, name: String, thing: Option<Arc<Thing>>) -> Self {
        Self { kind, name, thing, precondition: Precondition::default() }
    }

    fn check(&self, old: Option<&Arc<Thing>>) -> Result<()> {
        match &self.thing {
            Some(new) => check_keep(&self.name, new.is_saved(), old)?,
            None if old.is_none() => return Err(not_found(self.kind, &self.name)),
            None => {}
        }
        self.precondition.check(old)
    }

    /// What the audit log is to say, if this changes what the operator publishes.
    fn deed(&self, old: Option<&Arc<Thing>>) -> Option<Deed> {
        let etag = |thing: Option<&Arc<Thing>>| thing.map(|thing| thing.etag());
        let new = self.thing.as_ref();
        (self.name.starts_with(SHARED) && etag(new) != etag(old)).then(|| {
            let action = if new.is_some() { "publish" } else { "withdraw" };
            let details = json!({"name": self.name, "etag": etag(new)});
            Deed::new(format!("{action}-{}", self.kind), details)
        })
    }

    /// None where only kept tensors are involved.
    pub(super) fn records(
        &self,
        tenant: &str,
        old: Option<&Thing>,
    ) -> Vec<(String, Option<Record>)> {
        let new = self.thing.as_deref();
        let mut records = Vec::new();
        if new.or(old).is_some_and(Thing::is_saved) {
            records.push((thing::key(tenant, self.kind, &self.name), new.and_then(Thing::record)));
        }
        if self.kind == Kind::Module {
            records.push((thing::code_key(tenant, &self.name), new.and_then(Thing::code_record)));
        }
        let pieces = |thing| Vec::from_iter(Option::into_iter(thing).flat_map(Thing::later_pieces));
        let (old, new) = (pieces(old), pieces(new));
        let is_same =
            |(a, b): &(&&Piece, &&Piece)| a.start == b.start && Arc::ptr_eq(&a.blob, &b.blob);
        let same = old.iter().zip(&new).take_while(is_same).count();
        let key = |piece: &Piece| thing::piece_key(tenant, self.kind, &self.name, piece.start);
        let record =
            |piece: &Piece| Record { value: String::new(), blob: Some(piece.blob.clone()) };
        records.extend(old[same..].iter().map(|piece| (key(piece), None)));
        records.extend(new[same..].iter().map(|piece| (key(piece), Some(record(piece)))));
        records
    }
}

/// An unsaved tensor never takes the place of a saved one, since a crash would then lose both.
pub fn check_keep(name: &str, is_saved: bool, old: Option<&Arc<Thing>>) -> Result<()> {
    if is_saved || old.is_none_or(|old| !old.is_saved()) {
        return Ok(());
    }
    let detail = format!("{name:?} is stored, and `keep` would put an unsaved tensor in its place");
    Err(Error::new(Code::Conflict, detail).within("keep"))
}
