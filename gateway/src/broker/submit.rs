//! A wave's way from a job to a sidecar's ring, and its completion's way back.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::oneshot;
use tokio::time::timeout_at;
use wavegate_protocol::{
    Completion, DeviceId, DeviceTime, Dispatch, PlanSpec, Report, Slot, Submission, Trace,
};
use wavegate_wave::program::InPlace;
use wavegate_wave::{Result, TensorType};

use super::padding::{self, Trim};
use super::placement::Traffic;
use super::sidecar::{Sidecar, lost};
use super::variant::{Plan, Variant};
use super::watch::Watch;
use super::wave::Signature;
use super::{Bid, Broker, ReadyWave, Target, Tensor};
use crate::tenants::{Meter, Reserved, Tenant};

type Tensors = SmallVec<[Arc<Tensor>; 2]>;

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
}

/// All that a submission uses. The link holds it until the completion or the sidecar's exit,
/// whatever becomes of the job.
pub struct Pending {
    // First, so that the reservation has ended by the time that the job hears.
    reserved: Reserved,
    reply: oneshot::Sender<Reply>,
    plan: Arc<Plan>,
    _inputs: Tensors,
    outputs: Tensors,
}

struct Reply {
    device_time: DeviceTime,
    outcome: Result<(Tensors, Report)>,
}

impl Pending {
    pub fn complete(self, Completion { device_time, outcome, .. }: Completion) {
        self.reserved.end(device_time);
        let outcome = outcome.map(|report| {
            self.plan.record(report.run_ns);
            (self.outputs, report)
        });
        _ = self.reply.send(Reply { device_time, outcome });
    }
}

/// A submitted wave. Dropping it cancels the wave.
pub struct InFlight {
    broker: Arc<Broker>,
    worker: usize,
    plan: Arc<Plan>,
    /// Whether it writes into an input, which is then spoilt even if it fails.
    pub overwrites: bool,
    /// `None` once the wave has ended.
    ticket: Option<u64>,
    trim: Option<Box<Trim>>,
    bids: Vec<Bid>,
    watch: Option<Watch>,
    reply: oneshot::Receiver<Reply>,
}

pub struct Finished {
    pub outputs: Tensors,
    pub device: DeviceId,
    pub device_time: DeviceTime,
    pub bids: Vec<Bid>,
    pub dispatch: Option<Dispatch>,
    pub trace: Option<Box<Trace>>,
}

impl InFlight {
    async fn reply(&mut self) -> Result<Reply, oneshot::error::RecvError> {
        if let Some(watch @ Watch { begins: Some(begins), .. }) = self.watch {
            if let Ok(reply) = timeout_at(begins.into(), &mut self.reply).await {
                return reply;
            }
            self.plan.handle.sidecar.links[self.worker].watch(watch);
            self.broker.ports[self.worker].submitted.notify_one();
        }
        (&mut self.reply).await
    }

    pub async fn wait(mut self) -> Result<Finished> {
        let device = self.plan.handle.sidecar.device;
        let reply = self.reply().await;
        self.ticket = None;
        let Reply { device_time, outcome } = reply.map_err(|_| lost(device))?;
        let (mut outputs, Report { dispatch, trace, .. }) = outcome?;
        if let Some(trim) = self.trim.take() {
            Box::pin(trim.apply(&mut outputs)).await?;
        }
        Ok(Finished {
            outputs,
            device,
            device_time,
            bids: std::mem::take(&mut self.bids),
            dispatch,
            trace,
        })
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.plan.handle.sidecar.links[self.worker].cancel(ticket, self.plan.handle.id);
            self.broker.ports[self.worker].submitted.notify_one();
        }
    }
}

impl Broker {
    /// Validates a wave, places it, brings its tensors there and queues it.
    pub async fn submit(self: &Arc<Self>, mut order: Order<'_>) -> Result<InFlight> {
        let (worker, port) = (order.worker, &self.ports[order.worker]);
        let trim = match order.wave.linked.paddings() {
            [] => None,
            _ => Box::pin(padding::pad(&mut order, &port.arena)).await?,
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
        let variant = order.variant(&signature, leases.iter().map(Option::is_some), in_place);
        let traffic = Traffic { inputs: &order.inputs, returned_bytes };
        let overwrites = home.is_some();
        let (sidecar, bids) = match home {
            Some(sidecar) => (sidecar, Vec::new()),
            None => self.place(worker, order.target, &variant, traffic).await?,
        };
        let plan = variant.plan(&sidecar).await?;

        let mut submission = Submission {
            ticket: 0,
            plan: plan.handle.id,
            inputs: SmallVec::new(),
            outputs: SmallVec::new(),
            explain: order.explain,
        };
        for input in &order.inputs {
            submission.inputs.push(match input.arena_offset() {
                Some(offset) => Slot::Arena { offset },
                None => Slot::Resident(input.resident(&sidecar).await?.id),
            });
        }
        let outputs = signature.outputs.iter().cloned().zip(leases).map(|(ty, lease)| {
            let (slot, tensor) = match lease {
                Some(lease) => (Slot::Arena { offset: lease.offset() }, Tensor::staged(ty, lease)),
                None => {
                    let (tensor, id) = Tensor::on_device(ty, sidecar.clone());
                    (Slot::Resident(id), tensor)
                }
            };
            submission.outputs.push(slot);
            Arc::new(tensor)
        });
        let (outputs, (sender, reply)) = (outputs.collect(), oneshot::channel());
        let reserved = Meter::reserve(order.tenant.meter(worker), plan.reserved_bytes);
        let pending =
            Pending { reserved, reply: sender, plan: plan.clone(), _inputs: order.inputs, outputs };
        let run = Duration::from_nanos(plan.run_ns());
        order.wave.expect_run(run);
        let watch = Watch::for_run(sidecar.device.kind, run);
        let ticket = sidecar.links[worker].submit(
            submission,
            pending,
            watch.filter(|watch| watch.begins.is_none()),
        );
        let ticket = Some(ticket.ok_or_else(|| lost(sidecar.device))?);
        port.submitted.notify_one();
        Ok(InFlight {
            broker: self.clone(),
            worker,
            plan,
            overwrites,
            ticket,
            trim,
            bids,
            reply,
            watch,
        })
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
            input.and_then(|input| input.birthplace()).is_some_and(|sidecar| {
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

    fn variant(
        &self,
        signature: &Signature,
        staged_outputs: impl Iterator<Item = bool> + Clone,
        in_place: Vec<InPlace>,
    ) -> Arc<Variant> {
        let staged_inputs = self.inputs.iter().map(|input| input.arena_offset().is_some());
        let wanted = |Variant { spec, .. }: &Variant| {
            spec.candidate == self.target.candidate
                && spec.in_place == in_place
                && staged_inputs.clone().eq(spec.staged_inputs.iter().copied())
                && staged_outputs.clone().eq(spec.staged_outputs.iter().copied())
        };
        let make = || {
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
            Some(Variant::new(
                spec,
                self.wave.constants.clone(),
                signature.nodes,
                self.tenant.plans.clone(),
            ))
        };
        signature.variants.find(wanted, make).expect("it is made if it is not found")
    }
}
