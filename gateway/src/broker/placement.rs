//! Which device gets a wave: of those that the job allows, the one that would finish it soonest.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use wavegate_protocol::DeviceId;
use wavegate_wave::Result;

use super::sidecar::Sidecar;
use super::tensor::copy_ns;
use super::variant::{SETTLED_RUNS, Variant};
use super::{Broker, Target, Tensor};

/// No provider can launch a kernel and see it end in less than this.
const PROVIDER_FLOOR_NS: u64 = 8_000;
/// A hot wave is tried on a device that is guessed to be up to this many times slower.
const DOUBT_FACTOR: u64 = 3;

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
        for device in self.devices_of(target) {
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
