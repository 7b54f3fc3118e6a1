//! The workers' counts added up, and the service's state, as Prometheus reads them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram as Durations};
use prometheus_client::registry::Registry;
use strum::VariantArray;
use wavegate_protocol::DeviceKind;

use super::histogram::Histogram;
use super::{DeviceCounts, Metrics, STAGES};
use crate::Service;
use crate::peers::Need;

const FAMILIES: &[(&str, MetricType, &str)] = &[
    ("request_seconds", Durations, "Time to a reply's headers."),
    ("failures", Counter, "Requests that failed, by error code."),
    ("unlogged_failures", Counter, "Failures that came too fast to be logged."),
    ("requests_in_progress", Gauge, "Authenticated requests that have not ended."),
    ("connections", Gauge, "Open connections."),
    ("evicted_connections", Counter, "Idle connections that were closed to make room."),
    ("draining", Gauge, "1 once the service has been told to stop."),
    ("cluster_silence_seconds", Gauge, "How long ago this node was last known to be up to date."),
    ("cluster_position", Gauge, "How much of the cluster's log this node has."),
    ("blob_cache_bytes", Gauge, "The cluster's blobs on this node's disk."),
    ("tenants", Gauge, "Tenants."),
    ("running_jobs", Gauge, "Jobs in progress."),
    ("async_jobs", Gauge, "Async jobs that have not ended."),
    ("waiting_jobs", Gauge, "Async jobs that lack only a node to run them, over the cluster."),
    ("nodes", Gauge, "The cluster's nodes that take jobs."),
    ("stored_bytes", Gauge, "What all tenants store."),
    ("host_memory_bytes", Gauge, "Bodies, inputs, guests' memories and unsent replies."),
    ("host_memory_limit_bytes", Gauge, "The limit on those."),
    ("waves", Counter, "Waves that have succeeded."),
    ("device_seconds", Counter, "Their time on the device."),
    ("stage_seconds", Durations, "Host time in each stage of a dispatch."),
    ("queued_seconds", Durations, "How long a dispatch's first wave waited in the sidecar."),
    ("candidate_dispatches", Counter, "Dispatches that used each candidate."),
    ("graph_updates", Counter, "Attempts to update a recorded graph, by outcome."),
    ("device_ready", Gauge, "1 while the device has a sidecar that responds."),
    ("device_budget_bytes", Gauge, "The device memory that the service may use."),
    ("device_used_bytes", Gauge, "The device memory that its sidecar has counted as taken."),
    ("waves_in_flight", Gauge, "Waves that are queued or running in the device's sidecar."),
    ("evictions", Counter, "Tensors that the device's present sidecar has evicted."),
    ("sidecar_restarts", Counter, "How often the device's sidecar has been replaced."),
];

type Labels = Vec<(&'static str, String)>;

/// Each family uses the part that suits its type.
#[derive(Debug, Default)]
struct Scrape(BTreeMap<&'static str, BTreeMap<Labels, (f64, Histogram)>>);

pub fn exposition(service: &Service) -> String {
    let mut scrape = Scrape::default();
    service.metrics.iter().for_each(|metrics| scrape.add_worker(metrics));
    scrape.add_tenants(service);
    scrape.add_devices(service);
    let others = service.peers.as_ref().map_or(0, |it| it.count_others_serving(&Need::default()));
    scrape.add("nodes", &[], others as u64 + u64::from(!service.is_draining()));
    scrape.add("draining", &[], service.is_draining().into());
    let (mut registry, mut text) = (Registry::with_prefix("wavegate"), String::new());
    registry.register_collector(Box::new(scrape));
    text::encode(&mut text, &registry).expect("a string takes any text");
    text
}

type Given<'a> = &'a [(&'static str, &'a dyn fmt::Display)];

impl Scrape {
    fn series(&mut self, family: &'static str, labels: Given) -> &mut (f64, Histogram) {
        debug_assert!(FAMILIES.iter().any(|(name, ..)| *name == family), "{family}");
        let labels = labels.iter().map(|(label, value)| (*label, value.to_string())).collect();
        self.0.entry(family).or_default().entry(labels).or_default()
    }

    fn add(&mut self, family: &'static str, labels: Given, value: u64) {
        self.series(family, labels).0 += value as f64;
    }

    fn add_worker(&mut self, metrics: &Metrics) {
        let closed = metrics.closed.load(Relaxed);
        self.add("connections", &[], metrics.accepted.load(Relaxed).saturating_sub(closed));
        self.add("evicted_connections", &[], metrics.evicted.load(Relaxed));
        self.add("requests_in_progress", &[], metrics.requests.load(Relaxed));
        self.add("unlogged_failures", &[], metrics.unlogged_failures.load(Relaxed));
        let counts = metrics.counts.lock().clone();
        for ((route, status), took) in &counts.replies {
            self.series("request_seconds", &[("route", route), ("status", status)]).1.add(took);
        }
        for (code, &count) in &counts.failures {
            self.add("failures", &[("code", code)], count);
        }
        for (device, counts) in &counts.devices {
            self.add_waves(("device", device), counts);
        }
    }

    fn add_waves(&mut self, device: (&'static str, &dyn fmt::Display), counts: &DeviceCounts) {
        self.add("waves", &[device], counts.waves);
        self.series("device_seconds", &[device]).0 += counts.device_ns as f64 / 1e9;
        self.series("queued_seconds", &[device]).1.add(&counts.queued);
        for (stage, took) in STAGES.iter().zip(&counts.stages) {
            self.series("stage_seconds", &[device, ("stage", stage)]).1.add(took);
        }
        for (candidate, &count) in &counts.candidates {
            self.add("candidate_dispatches", &[device, ("candidate", candidate)], count);
        }
        for (outcome, &count) in &counts.graph_updates {
            self.add("graph_updates", &[device, ("outcome", outcome)], count);
        }
    }

    fn add_tenants(&mut self, service: &Service) {
        for tenant in service.tenants.all() {
            let usage = tenant.usage();
            self.add("tenants", &[], (!tenant.is_operator()).into());
            self.add("running_jobs", &[], tenant.jobs_here());
            self.add("stored_bytes", &[], usage.stored_bytes);
            self.add("async_jobs", &[], tenant.queue.unended() as u64);
            for (kind, jobs) in tenant.queue.waiting(service, &tenant) {
                self.add("waiting_jobs", &[("device", &kind)], jobs as u64);
            }
        }
        self.add("waiting_jobs", &[("device", &"auto")], 0);
        DeviceKind::VARIANTS
            .iter()
            .for_each(|kind| self.add("waiting_jobs", &[("device", kind)], 0));
        if let Some(cluster) = service.tenants.store.cluster() {
            self.series("cluster_silence_seconds", &[]).0 = cluster.silence().as_secs_f64();
            self.add("cluster_position", &[], service.tenants.store.position());
            self.add("blob_cache_bytes", &[], cluster.cached_bytes());
        }
        let memory = service.tenants.host_memory();
        self.add("host_memory_bytes", &[], memory.used_bytes());
        self.add("host_memory_limit_bytes", &[], memory.limit_bytes);
    }

    /// Every series that a device can have is there from the start, so that its first rise shows.
    fn add_devices(&mut self, service: &Service) {
        for device in service.broker.devices() {
            let label: (_, &dyn fmt::Display) = ("device", &device.info.id);
            let outcomes = ["success", "topology-changed", "other"];
            let zeros = DeviceCounts {
                candidates: device.info.candidates.iter().map(|it| (it, 0)).collect(),
                graph_updates: outcomes.into_iter().map(|it| (it, 0)).collect(),
                ..DeviceCounts::default()
            };
            self.add_waves(label, &zeros);
            self.add("device_ready", &[label], device.is_ready().into());
            self.add("device_budget_bytes", &[label], device.budget_bytes());
            self.add("device_used_bytes", &[label], device.pulse().used_bytes);
            self.add("waves_in_flight", &[label], device.in_flight() as u64);
            self.add("evictions", &[label], device.pulse().evictions);
            self.add("sidecar_restarts", &[label], device.restarts());
        }
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for &(name, kind, help) in FAMILIES {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (labels, (value, took)) in self.0.get(name).into_iter().flatten() {
                let encode = |series: &mut MetricEncoder| match kind {
                    Counter => series.encode_counter::<NoLabelSet, _, f64>(value, None),
                    Durations => {
                        let (sum, buckets) = (took.sum_seconds(), took.buckets());
                        series.encode_histogram::<NoLabelSet>(sum, took.count(), &buckets, None)
                    }
                    _ => series.encode_gauge(value),
                };
                match labels.is_empty() {
                    true => encode(&mut family)?,
                    false => encode(&mut family.encode_family(labels)?)?,
                }
            }
        }
        Ok(())
    }
}
