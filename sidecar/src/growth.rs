//! Stored tensors that grow. The versions of one share a block, of which each reads only its own
//! bytes, so rows are added while runs of shorter versions go on.

use std::sync::Arc;
use std::time::Instant;

use wavegate_protocol::Extension;
use wavegate_wave::Result;

use crate::plan::mismatch;
use crate::resident::{Pin, Presence, Resident};
use crate::spill::Extent;
use crate::state::State;
use crate::{failed, survive};

/// A block that is outgrown is replaced by one with room for one part in this many more, of the
/// tensor or of the rest of the device.
const HEADROOM_SHARE: u64 = 4;

pub fn extend(state: &State, extension: Extension, file: Extent) -> Result<()> {
    let Extension { tensor: id, held_bytes, file_start, total_bytes } = extension;
    let file_end = file_start + file.bytes;
    if !(file_start..=file_end).contains(&held_bytes) || file_end > total_bytes {
        return Err(mismatch("its rows are not where the tensor ends"));
    }
    let old = (held_bytes > 0).then(|| state.tensor(id)).transpose()?;
    let mut pieces = old.as_ref().map(|old| old.pieces()).unwrap_or_default();
    pieces.retain(|(start, _)| *start < file_start);
    let file = Arc::new(file);
    pieces.push((file_start, file.clone()));

    let tensor = match old {
        Some(old) if old.bytes >= total_bytes as u64 => old,
        old => enlarge(state, old.as_deref(), extension)?,
    };
    tensor.set_pieces(pieces);
    if let Presence::Here(pin) = tensor.pin(Instant::now()) {
        let more = &file.open().map_err(failed)?[held_bytes - file_start..];
        tensor.fetch(&pin, &*state.device)?.write(held_bytes, more).map_err(survive)?;
    }
    // Plans and runs that have the old block keep it until they end.
    let old = state.tensors.lock().insert(id, tensor);
    drop(old);
    Ok(())
}

/// A roomier tensor. It is on the device if the old one is, and there is room for both.
fn enlarge(state: &State, old: Option<&Resident>, extension: Extension) -> Result<Arc<Resident>> {
    let (total_bytes, now) = (extension.total_bytes as u64, Instant::now());
    state.check_fits(total_bytes)?;
    let rest_bytes = state.ledger.budget_bytes() - total_bytes;
    let bytes = total_bytes + total_bytes.min(rest_bytes) / HEADROOM_SHARE;
    let pieces = old.map(Resident::pieces).unwrap_or_default();
    if let Some(Presence::Here(pin)) = old.map(|old| old.pin(now))
        && let Some(source) = Pin::memory(&pin)
        && let Some(charge) = state.ledger.charge(bytes)
    {
        let memory = state.device.allocate(bytes as usize).map_err(survive)?;
        memory.copy_from(&**source, extension.held_bytes).map_err(survive)?;
        let (tensor, _pin) = Resident::on_device(memory, charge);
        tensor.set_pieces(pieces);
        state.ledger.enlist(&tensor, now);
        return Ok(tensor);
    }
    Ok(Resident::in_files(bytes, pieces))
}
