//! Changes to what a tenant has stored: all of them or none, and saved before anyone sees them.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::sleep;
use wavegate_store::Commit;
use wavegate_wave::{Code, Error, Result, limits};

use super::catalog::Catalog;
use super::thing::{self, Kind};
use super::{Action, Change, Held, SHARED, Scope, Tenant, Tenants, View, check_name, registry};
use crate::blocking;

/// A tenant's commits under way on one node. Each has a thread.
pub(super) const COMMITS: u32 = 64;
const CONFLICTS: u64 = 1000;
/// A node's commits that do not see other nodes' can add one such part of the room that is left.
const ROOM_PARTS: u64 = 64;
/// A commit that has more than this to upload does so outside its turn, to hold up no other.
const UPLOAD_BYTES: u64 = 16 << 20;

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
        let is_kept = |change: &Change| change.thing.as_ref().is_some_and(|it| !it.is_recorded());
        let is_alone = changes.iter().any(is_kept);
        self.commit_in_turn(tenant, is_alone, |_| async { Ok(changes) }).await
    }

    /// Commits what `decide` makes of the tenant's things. It is asked again if another commit, on
    /// any node, gets to one of the same names first.
    pub async fn commit_with<F: Future<Output = Result<Vec<Change>>>>(
        &self,
        tenant: &Arc<Tenant>,
        decide: impl FnOnce(View) -> F + Clone,
    ) -> Result<bool> {
        self.commit_in_turn(tenant, false, decide).await
    }

    /// A tenant's commits go side by side, but for one that `is_alone` or keeps losing.
    pub(super) async fn commit_in_turn<F: Future<Output = Result<Vec<Change>>>>(
        &self,
        tenant: &Arc<Tenant>,
        mut is_alone: bool,
        decide: impl FnOnce(View) -> F + Clone,
    ) -> Result<bool> {
        for conflicts in 0..CONFLICTS {
            let turns = tenant.committing.clone();
            let turn = turns.acquire_many_owned(if is_alone { COMMITS } else { 1 }).await;
            let (turn, since) = (turn.expect("it is never closed"), self.store.position());
            if tenant.is_deleted.load(Relaxed) {
                return Err(Error::new(Code::Unauthorized, "the operator has deleted this tenant"));
            }
            let before = tenant.catalog.load_full();
            let changes =
                decide.clone()(View::new(&before, &self.operator.catalog.load_full())).await?;
            match self.attempt(tenant, before, changes, since, turn).await? {
                Attempt::Done(replaced) => return Ok(replaced),
                Attempt::Crowded => is_alone = true,
                // Another node may be writing to the same names.
                Attempt::Conflict if is_alone => {
                    sleep(Duration::from_millis(fastrand::u64(..=conflicts.min(20)))).await;
                }
                Attempt::Conflict => is_alone = conflicts > 0,
            }
        }
        Err(Error::new(Code::Overloaded, "too many others are writing to the same names"))
    }

    async fn attempt(
        &self,
        tenant: &Arc<Tenant>,
        before: Arc<Catalog>,
        changes: Vec<Change>,
        since: u64,
        turn: OwnedSemaphorePermit,
    ) -> Result<Attempt> {
        let is_alone = turn.num_permits() == COMMITS as usize;
        let readers = self.readers(tenant, changes.iter().map(|change| &change.name));
        let Plan { mut commit, after, replaced } = Plan::new(tenant, &before, &changes)?;
        let growth = after.stored_bytes.saturating_sub(before.stored_bytes);
        if commit.changes.is_empty() {
            // A lone node's kept tensors have no records, so the store cannot see their conflicts.
            if !is_alone {
                return Ok(Attempt::Crowded);
            } else if !tenant.publish(&before, after) {
                return Ok(Attempt::Conflict);
            }
            if replaced {
                readers.forget_stale();
            }
            return Ok(Attempt::Done(replaced));
        }
        drop((before, after));
        let store = self.store.clone();
        if commit.unsent_bytes() > UPLOAD_BYTES {
            drop(turn);
            let sent = blocking::run(move || store.send_ahead(&commit)).await;
            return sent.map(|()| Attempt::Conflict).map_err(blocking::failed);
        }

        // Small growth need not wait for others', since much of it would fit. What could fill the
        // quota conflicts with all other growth.
        let room = || tenant.terms().quota.stored_bytes.saturating_sub(tenant.stored_bytes());
        let growing = Held::take(&tenant.growing_bytes, growth, u64::MAX);
        let room_key = format!("room/{}", tenant.name);
        match growth {
            0 => {}
            _ if tenant.growing_bytes.load(SeqCst) <= room() / ROOM_PARTS => {
                commit.reads.push(room_key)
            }
            _ if is_alone => commit.changes.push((room_key, None)),
            _ => return Ok(Attempt::Crowded),
        }
        let writer = tenant.clone();
        let then = move || writer.apply(changes, &readers);
        let commit = Commit { since, then: Some(Box::new(then)), ..commit };
        let write = move || {
            let _held = (turn, growing);
            store.commit(commit)
        };
        match blocking::run(write).await {
            Ok(()) => Ok(Attempt::Done(replaced)),
            Err(wavegate_store::Error::Conflict) => Ok(Attempt::Conflict),
            Err(error) => Err(blocking::failed(error)),
        }
    }

    /// The tenants that can read things of these names.
    pub(super) fn readers<'a>(
        &self,
        owner: &Arc<Tenant>,
        mut names: impl Iterator<Item = &'a String>,
    ) -> Readers {
        let is_shared = names.any(|name| name.starts_with(SHARED));
        let tenants = if is_shared { self.all() } else { vec![owner.clone()] };
        Readers { tenants, operator: self.operator.clone() }
    }
}

enum Attempt {
    /// Whether anything was replaced or deleted.
    Done(bool),
    /// It must be made while no other of the tenant's is.
    Crowded,
    /// It must be decided again.
    Conflict,
}

/// What changes come to, once they have been checked against a catalog.
struct Plan {
    commit: Commit,
    after: Catalog,
    replaced: bool,
}

impl Plan {
    fn new(tenant: &Tenant, before: &Catalog, changes: &[Change]) -> Result<Self> {
        let (mut after, mut commit, mut replaced) = (before.clone(), Commit::default(), false);
        let mut keys = Vec::new();
        for change in changes {
            after.check_key(&change.name, change.thing.as_deref())?;
            let old = after.set(change.kind, &change.name, change.thing.clone());
            change.check(old.as_ref())?;
            let deed = change.deed(old.as_ref()).into_iter().flat_map(|it| it.records(None));
            let records = change.records(&tenant.name, old.as_deref());
            if records.is_empty() {
                commit.reads.push(thing::key(&tenant.name, change.kind, &change.name));
            }
            commit.changes.extend(records.into_iter().chain(deed));
            keys.extend(
                change.thing.as_ref().filter(|_| old.is_none()).and_then(|it| it.idempotency_key()),
            );
            replaced |= old.is_some();
        }
        tenant.check_room(before.stored_bytes, after.stored_bytes, before.stored_bytes)?;
        if after.len() > limits::STORED_NAMES.max(before.len()) {
            let detail = format!("a tenant stores at most {} things", limits::STORED_NAMES);
            return Err(Error::new(Code::QuotaExceeded, detail));
        }
        commit.is_urgent = after.stored_bytes < before.stored_bytes
            || commit.changes.iter().any(|(_, record)| record.is_none());
        // These have no records. They make two jobs with one idempotency key conflict.
        commit
            .changes
            .extend(keys.iter().map(|key| (format!("job-key/{}/{key}", tenant.name), None)));
        commit.reads.push(registry::key(&tenant.name));
        Ok(Self { commit, after, replaced })
    }
}

pub(super) struct Readers {
    tenants: Vec<Arc<Tenant>>,
    operator: Arc<Tenant>,
}

impl Readers {
    fn forget_stale(&self) {
        for reader in &self.tenants {
            let view = View::new(&reader.catalog.load(), &self.operator.catalog.load());
            reader.waves.forget_stale(&view);
        }
    }
}

impl Tenant {
    /// Shows changes that have been saved.
    pub(super) fn apply(&self, changes: Vec<Change>, readers: &Readers) {
        let mut is_stale = false;
        self.revise(|catalog| {
            for Change { kind, name, thing, .. } in &changes {
                is_stale |= catalog.set(*kind, name, thing.clone()).is_some() && *kind != Kind::Job;
            }
        });
        if is_stale {
            readers.forget_stale();
        }
    }

    pub(super) fn revise(&self, mut edit: impl FnMut(&mut Catalog)) {
        loop {
            let before = self.catalog.load_full();
            let mut after = Catalog::clone(&before);
            edit(&mut after);
            if self.publish(&before, after) {
                return;
            }
        }
    }

    /// The one place where a catalog is replaced. False if `before` is not what it has now.
    fn publish(&self, before: &Arc<Catalog>, after: Catalog) -> bool {
        let mut lanes = self.queue.lock();
        let is_current = Arc::ptr_eq(&self.catalog.load(), before);
        if is_current {
            let after = Arc::new(after);
            self.catalog.store(after.clone());
            after.changed_jobs(before).for_each(|(id, [old, new])| lanes.notice(id, old, new));
        }
        is_current
    }
}
