//! The last resort against a kernel that will not stop: the sidecar ends, which stops it. The
//! tensors that only this process has go to the gateway first.

use std::os::fd::OwnedFd;

use wavegate_protocol::{Answer, Duty};
use wavegate_wave::Result;

use crate::state::State;
use crate::{exit, failed};

pub fn end_for(state: &State, tenants: impl Iterator<Item = u64>) -> ! {
    // Nothing is kept in an extra sidecar.
    if state.duty == Duty::Main {
        tenants.for_each(|tenant| state.replies.tell(Answer::Stuck { tenant }, &[]));
        if let Err(error) = bequeath(state) {
            tracing::error!(%error, "kept tensors cannot be saved");
        }
    }
    exit("a stopped wave has not left the device")
}

fn bequeath(state: &State) -> Result<()> {
    let tensors = state.tensors.lock().clone();
    for (tensor, resident) in tensors {
        if let Some(extent) = resident.copy_to_disk(&state.ledger.spill)? {
            let (file, offset) = extent.place();
            let file = OwnedFd::from(file.try_clone().map_err(failed)?);
            state.replies.tell(Answer::Bequest { tensor, offset }, &[file]);
            state.tell_pulse();
            // Dropping it would give its part of the file back.
            std::mem::forget(extent);
        }
    }
    Ok(())
}
