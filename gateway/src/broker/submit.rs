//! A wave's way from a job to the sidecar that is to run it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use wavegate_protocol::{Duty, PlanSpec};
use wavegate_wave::program::InPlace;
use wavegate_wave::{Result, TensorType};

use super::flight::{Errand, Output, Seat, Tensors};
use super::padding;
use super::placement::Traffic;
use super::recent::Found;
use super::sidecar::Sidecar;
use super::variant::Variant;
use super::wave::Signature;
use super::{Broker, InFlight, ReadyWave, Target, Tensor};
use crate::tenants::Tenant;

pub struct Order<'a> {
    pub worker: usize,
    pub tenant: &'a Tenant,
    pub target: &'a Target,
    pub wave: &'a ReadyWave,
    /// In the order of the wave's inputs.
    pub inputs: Tensors,
    /// Inputs that nothing will read again, so that the wave may overwrite them.
    pub given_up: &'a [Arc<Tensor>],
    /// Whether the output of this name is to stay on the device.
    pub stays: &'a (dyn Fn(&str) -> bool + Sync),
    /// May refuse the wave, on seeing its outputs' types.
    pub admit: &'a mut (dyn FnMut(&[TensorType]) -> Result<()> + Send),
    pub explain: bool,
    pub deadline: Instant,
}

impl Broker {
    /// Validates a wave, places it, brings its tensors there and queues it.
    pub(super) async fn submit(self: &Arc<Self>, mut order: Order<'_>) -> Result<InFlight> {
        let (worker, port) = (order.worker, &self.ports[order.worker]);
        let trim = match order.wave.linked.paddings() {
            [] => None,
            _ => Box::pin(padding::pad(&mut order, &port.arena)).await?,
        };
        let probation = match order.wave.health.is_suspect() {
            true => Box::pin(order.wave.health.admit()).await?,
            false => None,
        };
        let signature = order.wave.signature(&order.inputs).await?;
        (order.admit)(&signature.outputs)?;
        let (mut leases, mut returned_bytes) = (SmallVec::<[_; 2]>::new(), 0);
        for (ty, name) in signature.outputs.iter().zip(order.wave.linked.output_names()) {
            let stays = (order.stays)(name);
            let lease = if stays { None } else { Tensor::lease(ty, &port.arena) };
            returned_bytes += if stays || lease.is_some() { 0 } else { ty.bytes() };
            leases.push(lease);
        }
        let (in_place, home) = order.in_place(&signature, |output| leases[output].is_none());
        let variant = order.variant(&signature, leases.iter().map(Option::is_some), in_place)?;
        let traffic = Traffic { inputs: &order.inputs, returned_bytes };
        let overwrites = home.is_some();
        let usual = self.only_device(order.target).filter(|_| !overwrites);
        let (seat, bids) = match usual.and_then(|device| Seat::ready(&variant, device)) {
            Some(seat) => (seat, Vec::new()),
            None => {
                let (sidecar, bids) = match home {
                    Some(sidecar) => (sidecar, Vec::new()),
                    None => Box::pin(self.place(worker, order.target, &variant, traffic)).await?,
                };
                (self.seat(&variant, &sidecar).await?, bids)
            }
        };
        order.wave.expect_run(Duration::from_nanos(seat.plan.run_ns()));
        let outputs =
            signature.outputs.iter().cloned().zip(leases).map(|(ty, lease)| match lease {
                Some(lease) => Output::Staged(Arc::new(Tensor::staged(ty, lease))),
                None => Output::Resident(ty),
            });
        let Order { deadline, explain, inputs, tenant, .. } = order;
        let outputs = outputs.collect();
        let errand = Errand { worker, deadline, explain, inputs, outputs, probation };
        let flight = self.send(errand, seat, tenant.meter(worker)).await?;
        Ok(InFlight { flight, overwrites, makes_checks: signature.makes_checks, trim, bids })
    }
}

impl Order<'_> {
    /// The updates that can be made in place, and the sidecar that has their inputs.
    fn in_place(
        &self,
        signature: &Signature,
        is_resident: impl Fn(usize) -> bool,
    ) -> (Vec<InPlace>, Option<Arc<Sidecar>>) {
        let (mut pairs, mut home) = (Vec::new(), None);
        let mut is_possible = |pair: &InPlace| {
            let input = self.inputs.get(pair.operand).filter(|_| is_resident(pair.output));
            let input = input.filter(|input| self.given_up.iter().any(|it| Arc::ptr_eq(it, input)));
            let birthplace = input.and_then(|input| input.birthplace());
            birthplace.filter(|sidecar| sidecar.duty == Duty::Main).is_some_and(|sidecar| {
                home.get_or_insert_with(|| sidecar.clone()).serial == sidecar.serial
            })
        };
        for pair in &signature.updates {
            if pair.joins(&pairs) && is_possible(pair) {
                pairs.push(*pair);
            }
        }
        (pairs, home)
    }

    pub(super) fn variant(
        &self,
        signature: &Signature,
        staged_outputs: impl Iterator<Item = bool> + Clone,
        in_place: Vec<InPlace>,
    ) -> Result<Found<Variant>> {
        let staged_inputs = self.inputs.iter().map(|input| input.arena_offset().is_some());
        let wanted = |Variant { spec, .. }: &Variant| {
            spec.candidate == self.target.candidate
                && spec.in_place == in_place
                && staged_inputs.clone().eq(spec.staged_inputs.iter().copied())
                && staged_outputs.clone().eq(spec.staged_outputs.iter().copied())
        };
        let mut refusal = None;
        let make = || {
            self.tenant.check_compiling().map_err(|error| refusal = Some(error)).ok()?;
            let spec = PlanSpec {
                share: self.tenant.share(),
                wave_id: self.wave.id,
                wave: self.wave.linked.clone(),
                inputs: signature.inputs.clone(),
                staged_inputs: staged_inputs.clone().collect(),
                staged_outputs: staged_outputs.clone().collect(),
                in_place: in_place.clone(),
                candidate: self.target.candidate,
            };
            Some(Variant::new(spec, self.wave, signature.nodes, self.tenant))
        };
        let variant = signature.variants.find(wanted, make);
        variant.ok_or_else(|| refusal.expect("it is made unless that is refused"))
    }
}
