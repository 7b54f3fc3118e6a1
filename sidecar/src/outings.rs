//! Waves that run in the device's extra sidecars. Each asks the main one first, so that one fair
//! queue and one count of memory span them all.
//!
//! The driver divides the device evenly among busy processes, and this one cannot pause another's
//! wave. So a tenant is charged for as long as it has any wave out, and whoever gets ahead by that
//! waits: here for its next slice, and there for its next wave.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use wavegate_protocol::{Answer, Outing};

use crate::dispatch::Dispatcher;
use crate::run::Run;

/// By tenant.
#[derive(Default)]
pub struct Outings(HashMap<u64, Party>);

struct Party {
    /// With the serials of their requests.
    asked: VecDeque<(u64, Outing)>,
    out: Vec<Outing>,
    charged_at: Instant,
}

impl Outings {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, tenant: u64) -> bool {
        self.0.contains_key(&tenant)
    }

    pub fn is_anyone_waiting(&self) -> bool {
        self.0.values().any(|party| !party.asked.is_empty())
    }

    /// The tenants that have a wave out.
    pub fn tenants(&self) -> impl Iterator<Item = u64> {
        self.0.iter().filter(|(_, party)| !party.out.is_empty()).map(|(&tenant, _)| tenant)
    }

    pub fn tenants_out(&self) -> usize {
        self.tenants().count()
    }

    pub fn reserved_bytes(&self, tenant: u64) -> u64 {
        self.0.get(&tenant).into_iter().flat_map(|it| &it.out).map(|it| it.reserved_bytes).sum()
    }

    /// What the waves are expected to take.
    pub fn backlog(&self) -> Duration {
        let all = self.0.values().flat_map(|it| it.asked.iter().map(|it| &it.1).chain(&it.out));
        all.map(|outing| Duration::from_nanos(outing.run_ns)).sum()
    }
}

impl Dispatcher<'_> {
    pub fn ask_outing(&mut self, serial: u64, outing: Outing, now: Instant) {
        self.queues.enrol(outing.share);
        let new = || Party { asked: VecDeque::new(), out: Vec::new(), charged_at: now };
        let party = self.outings.0.entry(outing.share.tenant).or_insert_with(new);
        party.asked.push_back((serial, outing));
    }

    pub fn end_outing(&mut self, Outing { id, share, .. }: Outing) {
        let Some(party) = self.outings.0.get_mut(&share.tenant) else { return };
        party.out.retain(|outing| outing.id != id);
        let asked = party.asked.iter().position(|(_, outing)| outing.id == id);
        if let Some((serial, _)) = asked.and_then(|at| party.asked.remove(at)) {
            self.state.replies.answer(serial, Ok(Answer::NoRoom));
        }
        if party.asked.is_empty() && party.out.is_empty() {
            self.outings.0.remove(&share.tenant);
        }
    }

    /// Charges as time passes, so that nobody owes for a time when no other wanted the device.
    pub fn charge_outings(&mut self, now: Instant) {
        for (&tenant, party) in &mut self.outings.0 {
            let time = now - std::mem::replace(&mut party.charged_at, now);
            if !party.out.is_empty() {
                self.queues.note(tenant, now);
                self.queues.amend(tenant, |account| account.serve(time));
            }
        }
        let running = self.running(now);
        self.outings.tenants().for_each(|tenant| self.queues.advance(tenant, &running));
    }

    /// Lets out the waves whose tenants' shares and memory allow it.
    pub fn admit_outings(&mut self, now: Instant) {
        let running = self.running(now);
        for (&tenant, Party { asked, out, .. }) in &mut self.outings.0 {
            if asked.is_empty() || !self.queues.may_run(tenant, &running, now) {
                continue;
            }
            let runs = self.lanes.of(tenant).chain(&self.queues.tenant(tenant).paused);
            let held = runs.map(Run::reserved_bytes).chain(out.iter().map(|it| it.reserved_bytes));
            let mut held_bytes: u64 = held.sum();
            while let Some(&(serial, outing)) = asked.front()
                && (held_bytes == 0
                    || held_bytes + outing.reserved_bytes <= outing.share.memory_bytes)
            {
                held_bytes += outing.reserved_bytes;
                asked.pop_front();
                out.push(outing);
                self.state.replies.answer(serial, Ok(Answer::Done));
            }
        }
    }
}
