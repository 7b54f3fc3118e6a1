//! The main sidecar's leave for a wave to run in one of the others. It has the device's one fair
//! queue, and counts each tenant's memory there.

use std::sync::Arc;

use wavegate_protocol::{Outing, Request};

use super::sidecar::Sidecar;
use super::variant::Plan;
use super::{Device, fresh_id};

/// Keep it until the wave has left the device.
pub struct Leave {
    main: Arc<Sidecar>,
    outing: Outing,
}

impl Device {
    /// Waits until the tenant's share and memory allow the wave. One that finds no main sidecar
    /// has nobody there to be fair to.
    pub(super) async fn leave(self: &Arc<Self>, plan: &Plan, reserved_bytes: u64) -> Option<Leave> {
        let main = self.sidecar().await.ok()?;
        // A tenant's own sidecar could claim any time.
        let run_ns = plan.run_ns().min(u32::MAX.into());
        let outing = Outing { id: fresh_id(), share: plan.share, reserved_bytes, run_ns };
        let leave = Leave { main, outing };
        leave.main.ask(Request::BeginOuting(outing), None, ()).await.ok()?;
        Some(leave)
    }
}

impl Drop for Leave {
    fn drop(&mut self) {
        self.main.tell(Request::EndOuting(self.outing));
    }
}
