//! A wave goes to a shared sidecar, or to its tenant's own if it has native kernels.

use std::sync::Arc;

use wavegate_wave::Result;

use super::native::Task;
use super::{Broker, Finished, InFlight, Order};

/// A submitted wave. Dropping it cancels the wave.
pub enum Launched {
    Shared(InFlight),
    Native(Task),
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
            Self::Native(task) => task.wait().await,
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
}
