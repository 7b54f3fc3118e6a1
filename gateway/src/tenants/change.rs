//! One change to what a tenant has stored, its conditions, and the records that it is saved as.

use std::sync::Arc;

use serde_json::json;
use wavegate_store::{Piece, Record};
use wavegate_wave::{Code, Error, Result};

use super::SHARED;
use super::audit::Deed;
use super::catalog::not_found;
use super::thing::{self, Kind, Thing};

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

impl Change {
    pub fn new(kind: Kind, name: String, thing: Option<Arc<Thing>>) -> Self {
        Self { kind, name, thing, precondition: Precondition::default() }
    }

    pub(super) fn check(&self, old: Option<&Arc<Thing>>) -> Result<()> {
        match &self.thing {
            Some(new) => check_keep(&self.name, new.is_saved(), old)?,
            None if old.is_none() => return Err(not_found(self.kind, &self.name)),
            None => {}
        }
        self.precondition.check(old)
    }

    /// What the audit log is to say, if this changes what the operator publishes.
    pub(super) fn deed(&self, old: Option<&Arc<Thing>>) -> Option<Deed> {
        let etag = |thing: Option<&Arc<Thing>>| thing.map(|thing| thing.etag());
        let new = self.thing.as_ref();
        (self.name.starts_with(SHARED) && etag(new) != etag(old)).then(|| {
            let action = if new.is_some() { "publish" } else { "withdraw" };
            let details = json!({"name": self.name, "etag": etag(new)});
            Deed::new(format!("{action}-{}", self.kind), details)
        })
    }

    /// None where only a lone node's kept tensors are involved.
    pub(super) fn records(
        &self,
        tenant: &str,
        old: Option<&Thing>,
    ) -> Vec<(String, Option<Record>)> {
        let new = self.thing.as_deref();
        let mut records = Vec::new();
        if new.or(old).is_some_and(Thing::is_recorded) {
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
