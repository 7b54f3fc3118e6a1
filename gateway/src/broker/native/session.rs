//! One native wave's stay in its tenant's sidecar.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::OptionFuture;
use smallvec::SmallVec;
use tokio::sync::{Mutex, OwnedMutexGuard};
use wavegate_protocol::{DeviceTime, Slot, Submission, Trace};
use wavegate_wave::{Code, Dtype, Error, Result, TensorType, limits};

use super::Channel;
use crate::blocking;
use crate::broker::allotment::Claim;
use crate::broker::annex::Annex;
use crate::broker::outing::Leave;
use crate::broker::sidecar::{Sidecar, lost};
use crate::broker::variant::Variant;
use crate::broker::{Device, Finished, Tensor};
use crate::tenants::{Meter, Reserved};

pub struct Session {
    pub device: Arc<Device>,
    pub variant: Arc<Variant>,
    pub inputs: Vec<Arc<Tensor>>,
    pub outputs: Vec<TensorType>,
    pub meter: Arc<Meter>,
    /// The tenant's native waves run one at a time.
    pub turns: Arc<Mutex<()>>,
    pub explain: bool,
    pub deadline: Instant,
}

/// Kills the sidecar if the job gives up while it is at work.
struct Visit(Option<Arc<Annex>>);

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.iter().for_each(|annex| annex.end());
    }
}

/// What a wave keeps until its completion or its sidecar's exit, whatever becomes of the job.
struct Stake {
    reserved: Reserved,
    claim: Option<Claim>,
    _leave: Option<Leave>,
    /// The next wave must see what this one has used.
    _turn: Arc<OwnedMutexGuard<()>>,
}

impl Stake {
    fn end(self, used: DeviceTime) {
        self.reserved.end(used);
        self.claim.into_iter().for_each(|claim| claim.end(used));
    }
}

/// Where an output is, once the wave has run.
enum Output {
    Staged { offset: usize },
    Resident(Tensor),
}

impl Session {
    pub async fn run(self) -> Result<Finished> {
        let turn = Arc::new(self.turns.clone().lock_owned().await);
        // While it waits for its quota, it must not hold one of the device's few places.
        if let Some(allotment) = self.variant.allotment(self.device.info.id) {
            allotment.claim().await;
        }
        let mut may_retry = true;
        loop {
            let annex = self.device.own_annex(self.variant.spec.share).await?;
            let (is_used, sidecar) = (annex.is_started(), annex.sidecar().await?);
            let mut visit = Visit(Some(annex.clone()));
            let outcome = self.run_in(&annex, &sidecar, turn.clone()).await;
            if !sidecar.has_exited() {
                visit.0 = None;
                return outcome.map_err(|error| self.reword(error));
            }
            // An earlier wave's kernel may have damaged the process.
            if !(is_used && std::mem::take(&mut may_retry)) {
                let detail =
                    format!("the tenant's sidecar on {} ended: {}", sidecar.device, annex.ending());
                return outcome.map_err(|_| Error::new(Code::KernelFailed, detail));
            }
        }
    }

    async fn run_in(
        &self,
        annex: &Arc<Annex>,
        sidecar: &Arc<Sidecar>,
        turn: Arc<OwnedMutexGuard<()>>,
    ) -> Result<Finished> {
        let plan = self.variant.plan(sidecar).await?;
        let (inputs, outputs) = (SmallVec::new(), SmallVec::new());
        let patience_us = (self.deadline - Instant::now()).as_micros() as u64;
        let mut submission = Submission {
            ticket: 0,
            plan: plan.handle.id,
            inputs,
            outputs,
            explain: self.explain,
            patience_us,
            may_move: false,
        };

        let mut end = 0;
        let mut place = |ty: &TensorType| {
            end += Channel::span(ty.bytes());
            end - Channel::span(ty.bytes())
        };
        for input in &self.inputs {
            submission.inputs.push(if input.arena_offset().is_some() {
                let (offset, bytes) = (place(input.ty()), input.bytes().await?);
                with_channel(sidecar, |channel| channel.write(offset, &bytes))?;
                Slot::Arena { offset }
            } else {
                Slot::Resident(input.resident(sidecar).await?.id)
            });
        }
        let mut outputs = Vec::new();
        for (ty, &is_staged) in self.outputs.iter().zip(&self.variant.spec.staged_outputs) {
            let (slot, output) = if is_staged {
                let offset = place(ty);
                (Slot::Arena { offset }, Output::Staged { offset })
            } else {
                let (tensor, id) = Tensor::on_device(ty.clone(), sidecar.clone(), None, None);
                (Slot::Resident(id), Output::Resident(tensor))
            };
            submission.outputs.push(slot);
            outputs.push(output);
        }
        let bytes = self.device.context_bytes() + plan.reserved_bytes.min(sidecar.budget_bytes);
        let claim = OptionFuture::from(plan.allotment.as_ref().map(|it| it.claim())).await;
        let _leave = self.device.leave(&plan, bytes).await;
        let stake = Stake { reserved: self.meter.reserve(bytes), claim, _leave, _turn: turn };
        let (device_time, trace) = Self::dispatch(annex, sidecar, submission, stake).await?;
        let mut copies = SmallVec::new();
        for (ty, output) in self.outputs.iter().zip(outputs) {
            copies.push(Arc::new(fetch(sidecar, ty, output).await?));
        }
        let (device, bids) = (sidecar.device, Vec::new());
        Ok(Finished { outputs: copies, device, device_time, bids, dispatch: None, trace })
    }

    /// The sidecar could claim any time, so the tenant pays for as long as this waits.
    async fn dispatch(
        annex: &Arc<Annex>,
        sidecar: &Arc<Sidecar>,
        submission: Submission,
        stake: Stake,
    ) -> Result<(DeviceTime, Option<Box<Trace>>)> {
        let (annex, sidecar) = (annex.clone(), sidecar.clone());
        blocking::run(move || {
            let started = Instant::now();
            let completion =
                with_channel(&sidecar, |channel| channel.run(submission, || sidecar.has_exited()));
            if completion.is_err() {
                annex.end();
                while !sidecar.has_exited() {
                    std::thread::sleep(limits::SHORT_RUN);
                }
            }
            let time = DeviceTime { ns: started.elapsed().as_nanos() as u64 };
            stake.end(time);
            Ok((time, completion?.outcome?.trace))
        })
        .await
    }

    /// An answer of the wrong kind is not the service's fault either.
    fn reword(&self, Error { code, mut detail, pointer }: Error) -> Error {
        if code == Code::MemoryLimit {
            let bytes = self.device.context_bytes();
            detail += &format!(
                ", in a sidecar of the tenant's own, which has its quota less {bytes} bytes for its context"
            );
        }
        Error {
            code: if code == Code::DeviceFailed { Code::KernelFailed } else { code },
            detail,
            pointer,
        }
    }
}

fn with_channel<T>(
    sidecar: &Sidecar,
    work: impl FnOnce(&mut Channel) -> io::Result<T>,
) -> Result<T> {
    let outcome = sidecar.channel.lock().as_mut().map(work);
    outcome.and_then(io::Result::ok).ok_or_else(|| lost(sidecar.device))
}

/// A copy that the sidecar cannot change, and that shared sidecars can safely be given.
async fn fetch(sidecar: &Sidecar, ty: &TensorType, output: Output) -> Result<Tensor> {
    let mut bytes = match output {
        Output::Staged { offset } => {
            with_channel(sidecar, |channel| channel.read(offset, ty.bytes()))?
        }
        Output::Resident(tensor) => {
            let shared = tensor.bytes().await?;
            blocking::run(move || shared.to_vec()).await
        }
    };
    // Operators rely on a bool being 0 or 1.
    if ty.dtype() == Dtype::Bool {
        let mend = move || bytes.into_iter().map(|byte| u8::from(byte != 0)).collect();
        bytes = blocking::run_sized(ty.bytes(), mend).await;
    }
    Ok(Tensor::on_heap(ty.clone(), bytes.into()))
}
