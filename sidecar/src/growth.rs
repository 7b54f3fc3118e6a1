//! Resident tensors that grow. All the versions of one are the same block, of which each reads
//! only its own bytes, so rows are added while runs of shorter versions go on.

use std::sync::Arc;

use wavegate_protocol::{Answer, Extension, Frozen};
use wavegate_wave::Result;

use crate::plan::mismatch;
use crate::state::{Resident, State};
use crate::survive;

/// A block that is outgrown is replaced by one with room for one part in this many more.
const HEADROOM_SHARE: usize = 4;

pub fn extend(state: &State, extension: Extension, file: &Frozen) -> Result<Answer> {
    let Extension { tensor: id, held_bytes, file_start, total_bytes } = extension;
    let more = held_bytes.checked_sub(file_start).and_then(|skipped| file.get(skipped..));
    let more = more.filter(|more| held_bytes + more.len() <= total_bytes);
    let more = more.ok_or_else(|| mismatch("its rows are not where the tensor ends"))?;
    let old = (held_bytes > 0).then(|| state.tensor(id)).transpose()?;
    let tensor = match old {
        Some(old) if old.charge.bytes() >= total_bytes as u64 => old,
        old => {
            let Some(new) = allocate(state, total_bytes)? else { return Ok(Answer::NoRoom) };
            if let Some(old) = old {
                new.memory.copy_from(&*old.memory, held_bytes).map_err(survive)?;
            }
            Arc::new(new)
        }
    };
    tensor.memory.write(held_bytes, more).map_err(survive)?;
    // Plans and runs that have the old block keep it until they end.
    let old = state.tensors.lock().insert(id, tensor);
    drop(old);
    Ok(Answer::Done)
}

/// Without headroom if there is no room for that.
fn allocate(state: &State, bytes: usize) -> Result<Option<Resident>> {
    crate::control::check_fits(state, bytes as u64)?;
    let back = |bytes: usize| {
        let charge = state.ledger.charge(bytes as u64)?;
        Some(state.device.allocate(bytes).map(|memory| Resident { memory, charge }))
    };
    match back(bytes + bytes / HEADROOM_SHARE) {
        Some(Ok(roomy)) => Ok(Some(roomy)),
        _ => back(bytes).transpose().map_err(survive),
    }
}
