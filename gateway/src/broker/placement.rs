//! Which device gets a wave: of those that the job allows, the one that would finish it soonest.

use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use strum::VariantArray;
use wavegate_protocol::{Candidate, DeviceId, DeviceKind};
use wavegate_wave::{Code, Error, Result};

use super::sidecar::Sidecar;
use super::tensor::copy_ns;
use super::variant::{SETTLED_RUNS, Variant};
use super::{Broker, Device, Tensor};

/// No provider can launch a kernel and see it end in less than this.
const PROVIDER_FLOOR_NS: u64 = 8_000;
/// A hot wave is tried on a device that is guessed to be up to this many times slower.
const DOUBT_FACTOR: u64 = 3;

/// A descriptor's `device`.
#[derive(Clone, Copy)]
pub enum Selector {
    Auto,
    Kind(DeviceKind),
    Id(DeviceId),
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let auto = || (text == "auto").then_some(Self::Auto);
        let selector = text.parse().map(Self::Kind).ok().or_else(auto);
        selector.or_else(|| text.parse().map(Self::Id).ok()).ok_or_else(|| {
            let kinds = Vec::from_iter(DeviceKind::VARIANTS.iter().map(DeviceKind::to_string));
            let known = ["auto"].into_iter().chain(kinds.iter().map(String::as_str));
            Error::unknown(Code::DeviceUnavailable, "device", text, known)
        })
    }
}

impl Selector {
    fn selects(self, device: &Device) -> bool {
        match self {
            Self::Auto => true,
            Self::Kind(kind) => device.info.id.kind == kind,
            Self::Id(id) => device.info.id == id,
        }
    }
}

impl Target {
    /// Whether the job allows a device, even one that is passed over for its twin.
    pub(super) fn allows(&self, device: &Device) -> bool {
        self.selector.selects(device)
    }
}

/// Where a job's waves may run.
#[derive(Clone)]
pub struct Target {
    /// Places in the broker's list, at least one.
    devices: SmallVec<[usize; 4]>,
    selector: Selector,
    pub(super) candidate: Option<Candidate>,
}

/// What a wave would cost on one device, in nanoseconds, or why it cannot run there.
pub struct Bid {
    pub device: DeviceId,
    pub cost: Result<u64>,
}

/// The tensors that a wave would have to move.
pub(super) struct Traffic<'a> {
    pub inputs: &'a [Arc<Tensor>],
    /// The resident outputs that will be read back.
    pub returned_bytes: usize,
}

impl Broker {
    /// Pointers in errors are relative to the job descriptor.
    pub fn target(&self, selector: Selector, candidate: Option<Candidate>) -> Result<Target> {
        let selected = |device: &Device| selector.selects(device);
        let mut devices = SmallVec::<[usize; 4]>::new();
        for (index, device) in self.devices.iter().enumerate() {
            // Of two providers for one physical device, the first is the better.
            let is_twin = |&other: &usize| {
                let (other, this) = (&self.devices[other].info, &device.info);
                other.memory == this.memory && other.id.kind != this.id.kind
            };
            let has_candidate =
                candidate.is_none_or(|pinned| device.info.candidates.contains(pinned));
            if selected(device) && has_candidate && !devices.iter().any(is_twin) {
                devices.push(index);
            }
        }
        if !devices.is_empty() {
            return Ok(Target { devices, selector, candidate });
        }
        let selected: Vec<_> = self.devices.iter().filter(|device| selected(device)).collect();
        match candidate {
            Some(pinned) if !selected.is_empty() => {
                let detail = format!("{pinned} is not a candidate of {}", names(selected));
                Err(Error::new(Code::CandidateUnavailable, detail).within("candidate"))
            }
            _ => Err(Error::new(Code::DeviceUnavailable, self.absence(selector)).within("device")),
        }
    }

    pub fn devices_of(&self, target: &Target) -> impl Iterator<Item = &Device> {
        target.devices.iter().map(|&index| &*self.devices[index])
    }

    pub(super) fn only_device(&self, target: &Target) -> Option<&Arc<Device>> {
        let [only] = target.devices[..] else { return None };
        Some(&self.devices[only])
    }

    fn absence(&self, selector: Selector) -> String {
        let (kind, name) = match selector {
            Selector::Auto => return "this service has no devices".to_owned(),
            Selector::Kind(kind) => (kind, kind.to_string()),
            Selector::Id(id) => (id.kind, id.to_string()),
        };
        match self.unavailable.iter().find(|unavailable| unavailable.provider == kind) {
            Some(unavailable) => format!("{name} is unavailable: {}", unavailable.reason),
            None => format!("there is no {name}; the devices are {}", names(&self.devices)),
        }
    }

    /// The chosen sidecar, and the bids that it was chosen from if there was a choice.
    pub(super) async fn place(
        &self,
        worker: usize,
        target: &Target,
        variant: &Variant,
        traffic: Traffic<'_>,
    ) -> Result<(Arc<Sidecar>, Vec<Bid>)> {
        if let Some(only) = self.only_device(target) {
            return Ok((only.sidecar().await?, Vec::new()));
        }
        let placements = variant.placements.fetch_add(1, Relaxed) + 1;
        traffic.inputs.iter().chain(&*variant.constants).for_each(|tensor| tensor.count_use());
        let (mut best, mut bids) = (None::<(u64, Arc<Sidecar>)>, Vec::new());
        for device in target.devices.iter().map(|&index| &self.devices[index]) {
            let cost = Box::pin(async {
                let sidecar = device.sidecar().await?;
                let cost = cost(&sidecar, variant, &traffic, placements).await?;
                let (total_ns, hoped_ns) = cost.with_backlog(sidecar.links[worker].backlog_ns());
                if best.as_ref().is_none_or(|(best_ns, _)| hoped_ns < *best_ns) {
                    best = Some((hoped_ns, sidecar));
                }
                Ok(total_ns)
            });
            let cost = cost.await;
            let is_unbeatable = cost.as_ref().is_ok_and(|&total_ns| total_ns < PROVIDER_FLOOR_NS);
            bids.push(Bid { device: device.info.id, cost });
            if is_unbeatable {
                break;
            }
        }
        match best {
            Some((_, sidecar)) => Ok((sidecar, bids)),
            None => {
                Err(bids.into_iter().find_map(|bid| bid.cost.err()).expect("every device refused"))
            }
        }
    }
}

struct Cost {
    run_ns: u64,
    /// Preparation and transfers.
    overhead_ns: u64,
    /// The wave is hot, and this device's `run_ns` is still partly a guess.
    is_doubtful: bool,
}

impl Cost {
    /// The likely total, and what it might be if the guess is wrong.
    fn with_backlog(&self, backlog_ns: u64) -> (u64, u64) {
        let doubt = if self.is_doubtful { DOUBT_FACTOR } else { 1 };
        let rest_ns = self.overhead_ns + backlog_ns;
        (self.run_ns + rest_ns, self.run_ns / doubt + rest_ns)
    }
}

async fn cost(
    sidecar: &Arc<Sidecar>,
    variant: &Variant,
    traffic: &Traffic<'_>,
    placements: u64,
) -> Result<Cost> {
    let transfer_ns = |tensors: &[Arc<Tensor>]| {
        tensors.iter().map(|tensor| tensor.transfer_ns(sidecar)).sum::<u64>()
    };
    let (run_ns, runs, preparation_ns) = match variant.prepared(sidecar) {
        Some(plan) => (plan.run_ns(), plan.runs(), 0),
        None => {
            let quote = variant.quote(sidecar).await?;
            (quote.run_ns, 0, quote.preparation_ns / placements + transfer_ns(&variant.constants))
        }
    };
    let return_ns =
        if traffic.returned_bytes > 0 { copy_ns(traffic.returned_bytes, sidecar) } else { 0 };
    let overhead_ns = preparation_ns + transfer_ns(traffic.inputs) + return_ns;
    Ok(Cost { run_ns, overhead_ns, is_doubtful: placements > SETTLED_RUNS && runs < SETTLED_RUNS })
}

fn names<'a>(devices: impl IntoIterator<Item = &'a Arc<Device>>) -> String {
    devices.into_iter().map(|device| device.info.id.to_string()).collect::<Vec<_>>().join(", ")
}
