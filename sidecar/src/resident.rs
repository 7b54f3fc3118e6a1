//! A tensor that the sidecar holds: on the device, in files, or both. It comes to the device when
//! a run needs it, and leaves when it is idle and the room is wanted.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;
use wavegate_device::{Device, Memory};
use wavegate_wave::Result;

use crate::charge::Charge;
use crate::spill::{Extent, Spill};
use crate::{failed, survive};

pub struct Resident {
    /// What it takes on the device. One that grows has room to spare.
    pub bytes: u64,
    stay: Mutex<Stay>,
}

/// Either the block is filled, or the pieces hold the whole tensor.
struct Stay {
    block: Option<Arc<Block>>,
    pieces: Vec<Piece>,
    /// The block is being spilled or extended, so no run may begin to use it.
    is_leaving: bool,
    used: Instant,
}

/// An extent, and where in the tensor it starts.
pub type Piece = (usize, Arc<Extent>);

struct Block {
    /// Filled once, by whichever thread comes first.
    memory: OnceLock<Result<Arc<dyn Memory>>>,
    charge: Charge,
}

/// Keeps a tensor on the device.
pub struct Pin(Arc<Block>);

pub struct Seclusion {
    tensor: Arc<Resident>,
    pub pin: Pin,
}

impl Drop for Seclusion {
    fn drop(&mut self) {
        self.tensor.stay.lock().is_leaving = false;
    }
}

pub enum Presence {
    Here(Pin),
    Leaving,
    Away,
}

pub enum Eviction {
    /// It is no longer on the device.
    Done,
    /// It has been used at this later time, and stays.
    Used(Instant),
    Refused,
    /// It is leaving, and [`Resident::spill`] must be called.
    MustSpill,
}

impl Resident {
    pub fn in_files(bytes: u64, pieces: Vec<Piece>) -> Arc<Self> {
        let stay = Stay { block: None, pieces, is_leaving: false, used: Instant::now() };
        Arc::new(Self { bytes, stay: Mutex::new(stay) })
    }

    /// Memory that is, or is about to be, written on the device.
    pub fn on_device(memory: Arc<dyn Memory>, charge: Charge) -> (Arc<Self>, Pin) {
        let tensor = Self::in_files(charge.bytes(), Vec::new());
        let block = Arc::new(Block { memory: Ok(memory).into(), charge });
        tensor.stay.lock().block = Some(block.clone());
        (tensor, Pin(block))
    }

    pub fn pin(&self, now: Instant) -> Presence {
        let mut stay = self.stay.lock();
        stay.used = now;
        match &stay.block {
            Some(_) if stay.is_leaving => Presence::Leaving,
            Some(block) => Presence::Here(Pin::new(block)),
            None => Presence::Away,
        }
    }

    /// Keeps runs off it until the result is dropped. `None` unless it is idle on the device.
    pub fn seclude(self: &Arc<Self>) -> Option<Seclusion> {
        let mut stay = self.stay.lock();
        let idle = stay.block.as_ref().filter(|block| block.charge.is_idle() && !stay.is_leaving);
        let pin = Pin::new(idle?);
        stay.is_leaving = true;
        Some(Seclusion { tensor: self.clone(), pin })
    }

    /// Gives it room on the device, which [`Self::fetch`] fills.
    pub fn admit(&self, charge: Charge) -> Pin {
        match &mut self.stay.lock().block {
            Some(block) => Pin::new(block),
            none => Pin(none.insert(Arc::new(Block { memory: OnceLock::new(), charge })).clone()),
        }
    }

    /// Returns once the pinned block has the tensor's bytes.
    pub fn fetch<'p>(&self, pin: &'p Pin, device: &dyn Device) -> Result<&'p Arc<dyn Memory>> {
        let load =
            || self.load(&self.pieces(), device).inspect_err(|_| self.stay.lock().block = None);
        let memory = pin.0.memory.get_or_init(load).as_ref().map_err(Clone::clone)?;
        // Its files may go only now that a reader would find the block filled.
        let mut stay = self.stay.lock();
        if stay.pieces.iter().any(|(_, extent)| !extent.is_lasting) {
            let pieces = std::mem::take(&mut stay.pieces);
            drop((stay, pieces));
        }
        Ok(memory)
    }

    fn load(&self, pieces: &[Piece], device: &dyn Device) -> Result<Arc<dyn Memory>> {
        if let [(_, extent)] = pieces
            && extent.bytes as u64 == self.bytes
            && let Some(region) = extent.whole()
        {
            return device.load(region.map_err(failed)?).map_err(survive);
        }
        let memory = device.allocate(self.bytes as usize).map_err(survive)?;
        for (start, extent) in pieces {
            memory.write(*start, &extent.open().map_err(failed)?).map_err(survive)?;
        }
        Ok(memory)
    }

    pub fn pieces(&self) -> Vec<Piece> {
        self.stay.lock().pieces.clone()
    }

    /// For a stored tensor that has grown.
    pub fn set_pieces(&self, pieces: Vec<Piece>) {
        let old = std::mem::replace(&mut self.stay.lock().pieces, pieces);
        drop(old);
    }

    /// Copies out a computed tensor, from wherever it is.
    pub fn read(&self, into: &mut [u8]) -> Result<()> {
        let stay = self.stay.lock();
        let (block, pieces) = (stay.block.clone(), stay.pieces.clone());
        drop(stay);
        if let Some(Ok(memory)) = block.as_ref().and_then(|block| block.memory.get()) {
            return memory.read(into).map_err(survive);
        }
        pieces.iter().try_for_each(|(start, extent)| {
            into[*start..][..extent.bytes].copy_from_slice(&extent.open().map_err(failed)?);
            Ok(())
        })
    }

    /// Has it leave the device, if it has been idle from `since` on.
    pub fn evict(&self, since: Instant, may_spill: bool) -> Eviction {
        let mut stay = self.stay.lock();
        match &stay.block {
            None => Eviction::Done,
            Some(_) if stay.used > since => Eviction::Used(stay.used),
            Some(block) if !block.charge.is_idle() || stay.is_leaving => Eviction::Refused,
            Some(_) if !stay.pieces.is_empty() => {
                let block = stay.block.take();
                drop((stay, block));
                Eviction::Done
            }
            Some(_) if may_spill => {
                stay.is_leaving = true;
                Eviction::MustSpill
            }
            Some(_) => Eviction::Refused,
        }
    }

    /// A file's part that has the tensor, unless it is a stored one.
    pub fn copy_to_disk(&self, spill: &Spill) -> Result<Option<Arc<Extent>>> {
        match self.pieces().pop() {
            Some((_, extent)) => Ok((!extent.is_lasting).then_some(extent)),
            None => self.write(spill).map(Some),
        }
    }

    fn write(&self, spill: &Spill) -> Result<Arc<Extent>> {
        let (extent, read) =
            spill.write(self.bytes as usize, |into| self.read(into)).map_err(failed)?;
        read.map(|()| extent.into())
    }

    /// Writes a tensor that is leaving to disk. After a failure it is still on the device.
    pub fn spill(&self, spill: &Spill) -> Result<()> {
        let extent = self.write(spill);
        let mut stay = self.stay.lock();
        stay.is_leaving = false;
        stay.pieces = vec![(0, extent?)];
        let block = stay.block.take();
        drop((stay, block));
        Ok(())
    }
}

impl Pin {
    fn new(block: &Arc<Block>) -> Self {
        block.charge.begin_use();
        Self(block.clone())
    }

    /// `None` until the tensor has been fetched.
    pub fn memory(&self) -> Option<&Arc<dyn Memory>> {
        self.0.memory.get()?.as_ref().ok()
    }
}

impl Clone for Pin {
    fn clone(&self) -> Self {
        Self::new(&self.0)
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.0.charge.end_use();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::charge::Totals;

    #[test]
    fn a_spilled_tensor_can_be_read_all_through_its_return() {
        const BYTES: [u8; 4096] = [7; 4096];
        let (folder, device) = (tempfile::tempdir().unwrap(), wavegate_cpu::open());
        let (spill, totals) = (Spill::new(folder.path().into()), Arc::<Totals>::default());
        for _ in 0..100 {
            let (extent, ()) =
                spill.write(BYTES.len(), |into| into.copy_from_slice(&BYTES)).unwrap();
            let tensor = Resident::in_files(BYTES.len() as u64, vec![(0, extent.into())]);
            let pin = tensor.admit(totals.charge(tensor.bytes, u64::MAX).unwrap());
            std::thread::scope(|scope| {
                let fetch = scope.spawn(|| tensor.fetch(&pin, &*device).map(drop).unwrap());
                // The moment that matters is the one at which its file is let go.
                while !fetch.is_finished() && !tensor.stay.lock().pieces.is_empty() {
                    std::thread::yield_now();
                }
                let mut read = [0; BYTES.len()];
                tensor.read(&mut read).unwrap();
                assert!(read == BYTES);
            });
        }
    }
}
