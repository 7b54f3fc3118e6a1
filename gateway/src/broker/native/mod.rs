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
use super::{Broker, Device, Finished, Order};
use crate::blocking;

/// Dropping it cancels its wave.
pub struct Task(JoinHandle<Result<Finished>>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Task {
    pub async fn wait(mut self) -> Result<Finished> {
        blocking::joined((&mut self.0).await)
    }
}

impl Broker {
    pub(super) async fn submit_native(&self, mut order: Order<'_>) -> Result<Task> {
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
