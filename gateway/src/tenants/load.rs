//! Holds quotas across a cluster. A few times a second each node says what its tenants are using,
//! and counts what the others say as if it were used here. No request waits for any of this.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};
use wavegate_protocol::DeviceId;
use wavegate_store::Cluster;

use super::{Tenant, Tenants};
use crate::text::to_json;

const SUBJECT: &str = "wavegate.load";
const INTERVAL: Duration = Duration::from_millis(250);
/// A node that has said nothing for this long is taken to be running nothing.
const SILENCE: Duration = Duration::from_secs(2);
/// Keeps a report within a message.
const TENANTS_AT_ONCE: usize = 1000;

#[derive(Serialize, Deserialize)]
struct Report {
    node: String,
    /// Those that are idle, and were in the last report too, are left out.
    tenants: Vec<(String, Load)>,
}

/// The jobs are those running now, and the rest is what has been used since the last report.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Load {
    jobs: u64,
    requests: u64,
    compile_ns: u64,
    /// Only of a tenant that has a `device_ms_per_minute`.
    device_ns: Vec<(DeviceId, u64)>,
}

struct Neighbours<'a> {
    tenants: &'a Tenants,
    cluster: &'a Cluster,
    started: Instant,
    heard_at: HashMap<String, Instant>,
    /// By tenant, and then by node.
    jobs: HashMap<String, HashMap<String, (u64, Instant)>>,
    /// The tenants that this node last said to have jobs.
    busy: Vec<Arc<Tenant>>,
    is_cut_off: bool,
}

impl Tenants {
    pub async fn share_load(&self) -> Infallible {
        let Some(cluster) = self.store.cluster() else { return std::future::pending().await };
        let mut reports = cluster.client().subscribe(SUBJECT).await.expect("the client is open");
        let (heard_at, jobs, busy, is_cut_off) = Default::default();
        let started = Instant::now();
        let mut neighbours =
            Neighbours { tenants: self, cluster, started, heard_at, jobs, busy, is_cut_off };
        let mut ticks = tokio::time::interval(INTERVAL);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                Some(message) = reports.next() => {
                    if let Ok(report) = serde_json::from_slice(&message.payload) {
                        neighbours.hear(report);
                    }
                }
                _ = ticks.tick() => {
                    neighbours.report();
                    neighbours.review();
                }
            }
        }
    }
}

impl Neighbours<'_> {
    fn report(&mut self) {
        let mut loads = HashMap::new();
        loads.extend(self.busy.drain(..).map(|tenant| (tenant.name.clone(), Load::default())));
        for tenant in self.tenants.all() {
            let load = tenant.take_load();
            if load != Load::default() {
                self.busy.extend((load.jobs > 0).then(|| tenant.clone()));
                loads.insert(tenant.name.clone(), load);
            }
        }
        let loads = Vec::from_iter(loads);
        for part in loads.chunks(TENANTS_AT_ONCE).chain(loads.is_empty().then_some(&[][..])) {
            let report = Report { node: self.cluster.node().to_owned(), tenants: part.to_vec() };
            // One that has to wait would be out of date.
            self.cluster.client().publish(SUBJECT, to_json(&report)).now_or_never();
        }
    }

    fn hear(&mut self, Report { node, tenants }: Report) {
        let now = Instant::now();
        for (name, load) in tenants.into_iter().filter(|_| node != self.cluster.node()) {
            let Some(tenant) = self.tenants.find(&name) else { continue };
            let jobs = self.jobs.entry(name).or_default();
            jobs.insert(node.clone(), (load.jobs, now));
            tenant.jobs_elsewhere.store(jobs.values().map(|it| it.0).sum(), Relaxed);
            tenant.charge(load);
        }
        self.heard_at.insert(node, now);
    }

    fn review(&mut self) {
        self.jobs.retain(|name, jobs| {
            jobs.retain(|_, (count, at)| *count > 0 && at.elapsed() < SILENCE);
            let count = jobs.values().map(|it| it.0).sum();
            self.tenants.find(name).iter().for_each(|it| it.jobs_elsewhere.store(count, Relaxed));
            count > 0
        });
        // A node hears itself too, unless it is cut off.
        self.heard_at.retain(|_, at| at.elapsed() < SILENCE);
        let is_first = self.heard_at.keys().min().is_some_and(|node| node == self.cluster.node());
        self.tenants.count_storage(is_first && self.started.elapsed() > 2 * INTERVAL);

        let is_cut_off = self.tenants.check_current().is_err();
        if is_cut_off && !self.is_cut_off {
            self.tenants.all().iter().for_each(|tenant| tenant.review_requests());
        }
        self.is_cut_off = is_cut_off;
    }
}

impl Tenant {
    fn take_load(&self) -> Load {
        let rate = self.rate.load();
        rate.repay(0);
        Load {
            jobs: self.jobs_here(),
            requests: rate.take_drawn(),
            compile_ns: self.compile_debt.take_own().as_nanos() as u64,
            device_ns: self.plans.allotments.take_untold(),
        }
    }

    fn charge(&self, load: Load) {
        self.rate.load().repay(load.requests);
        self.owe_compiling(Duration::from_nanos(load.compile_ns));
        for (device, ns) in load.device_ns {
            self.plans.allotments.charge(device, self.share(), Duration::from_nanos(ns));
        }
    }
}
