//! Waves with native kernels. Each runs alone in a jailed sidecar of its tenant's own, and its
//! outputs are copied out at once. So ending that sidecar stops this wave, and costs no other.

mod channel;
mod session;

use std::sync::Arc;

use tokio::task::JoinHandle;
use wavegate_protocol::{DeviceInfo, NativeEnqueue};
use wavegate_wave::kernel::Native;
use wavegate_wave::{Code, Error, Result, limits};

pub use self::channel::{Channel, distrust, private_copy};
use self::session::Session;
use super::{Broker, Device, Finished, InFlight, Order};
use crate::blocking;

/// A submitted wave. Dropping it cancels the wave.
pub enum Launched {
    Shared(InFlight),
    Native(Task),
}

pub struct Task(JoinHandle<Result<Finished>>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Launched {
    /// Whether it writes into an input, which is then spoilt even if it fails.
    pub fn overwrites(&self) -> bool {
        matches!(self, Self::Shared(wave) if wave.overwrites)
    }

    /// Whether anything but its device or its deadline could fail it.
    pub fn may_fail(&self) -> bool {
        !matches!(self, Self::Shared(wave) if !wave.makes_checks)
    }

    /// Whether next to nothing would be lost if it were run in vain.
    pub fn is_trifle(&self) -> bool {
        matches!(self, Self::Shared(wave) if wave.is_quick() && !self.may_fail() && !wave.overwrites)
    }

    pub async fn wait(self) -> Result<Finished> {
        match self {
            Self::Shared(wave) => wave.wait().await,
            Self::Native(mut task) => blocking::joined((&mut task.0).await),
        }
    }
}

impl Broker {
    /// Validates a wave, and starts it on its way to the sidecar that may run it.
    pub async fn launch(self: &Arc<Self>, order: Order<'_>) -> Result<Launched> {
        if order.wave.linked.native_kernels().next().is_none() {
            return self.submit(order).await.map(Launched::Shared);
        }
        Box::pin(self.submit_native(order)).await.map(Launched::Native)
    }

    async fn submit_native(&self, mut order: Order<'_>) -> Result<Task> {
        // A guest may have held the wave since before the grant was taken away.
        if let Some(kernel) = order.wave.linked.native_kernels().next()
            && !order.tenant.terms().native_kernels
        {
            return Err(kernel.locate("language", kernel.language.refusal()));
        }
        let signature = order.wave.signature(&order.inputs).await?;
        (order.admit)(&signature.outputs)?;
        let device = self.native_device(&order)?.clone();

        let mut room = limits::ARENA_BYTES;
        let mut stage = |bytes: usize| {
            let left = room
                .checked_sub(Channel::span(bytes))
                .filter(|_| bytes <= limits::STAGED_TENSOR_BYTES);
            left.inspect(|&left| room = left).is_some()
        };
        for input in &mut order.inputs {
            if input.arena_offset().is_some() && !stage(input.ty().bytes()) {
                *input = input.unsaved().await?;
            }
        }
        let staged: Vec<_> = signature.outputs.iter().map(|ty| stage(ty.bytes())).collect();
        let session = Session {
            device,
            variant: order.variant(&signature, staged.into_iter(), Vec::new())?.clone(),
            outputs: signature.outputs.clone(),
            meter: order.tenant.meter(order.worker).clone(),
            turns: order.tenant.plans.native_turns.clone(),
            explain: order.explain,
            deadline: order.deadline,
            inputs: order.inputs.into_vec(),
        };
        Ok(Task(tokio::spawn(session.run())))
    }

    /// Of the devices that the job allows which have all that its kernels need: the one where its
    /// tenant has a sidecar, or else the one with the fewest.
    fn native_device(&self, order: &Order) -> Result<&Arc<Device>> {
        let (mut able, mut lacks) = (Vec::new(), Vec::new());
        for device in self.devices.iter().filter(|device| order.target.allows(device)) {
            match order.wave.linked.native_kernels().find_map(|kernel| lack(&device.info, kernel)) {
                Some(lack) => lacks.push(lack),
                None => able.push(device),
            }
        }
        let tenant = order.tenant.share().tenant;
        let best = able.into_iter().min_by_key(|device| device.annexes.crowding(tenant));
        best.ok_or_else(|| Error::new(Code::DeviceUnavailable, lacks.join("; ")).within("device"))
    }
}

fn lack(device: &DeviceInfo, Native { language, capacity, .. }: &Native) -> Option<String> {
    if !device.native_languages.contains(&language.to_string()) {
        return Some(format!("{} does not run \"{language}\" kernels", device.id));
    }
    (capacity.is_some() && !device.enqueue.native.contains(&NativeEnqueue::Supported))
        .then(|| format!("{} has no device-side enqueue for native kernels", device.id))
}
