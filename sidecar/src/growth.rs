//! Stored tensors that grow. The versions of one share a block, of which each reads only its own
//! bytes, so rows are added while runs of shorter versions go on. OpenCL leaves it undefined to
//! write any part of a buffer that another queue is using, so there a block in use is copied.

use std::sync::Arc;
use std::time::Instant;

use wavegate_protocol::Extension;
use wavegate_wave::Result;

use crate::plan::mismatch;
use crate::providers::Driver;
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

    let roomy = old.clone().filter(|old| old.bytes >= total_bytes as u64);
    let needs_seclusion = !Driver::of(state.device.info().id.kind).writes_beside_runs;
    let seclusion = roomy.as_ref().filter(|_| needs_seclusion).and_then(Resident::seclude);
    let tensor = match roomy {
        Some(old) if !needs_seclusion || seclusion.is_some() => old,
        _ => enlarge(state, old.as_deref(), extension)?,
    };
    tensor.set_pieces(pieces);
    let pin = match tensor.pin(Instant::now()) {
        Presence::Here(pin) => Some(pin),
        Presence::Leaving | Presence::Away => seclusion.as_ref().map(|it| it.pin.clone()),
    };
    if let Some(pin) = pin {
        let more = &file.open().map_err(failed)?[held_bytes - file_start..];
        tensor.fetch(&pin, &*state.device)?.write(held_bytes, more).map_err(survive)?;
    }
    // Plans and runs that have the old block keep it until they end.
    let old = state.tensors.lock().insert(id, tensor);
    drop(old);
    Ok(())
}

/// A new tensor with room to grow. It is on the device if the old one is, and there is room for both.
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
