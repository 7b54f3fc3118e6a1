//! The device's memory, which is the host's.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use memmap2::{Advice, MmapOptions, MmapRaw};
use parking_lot::Mutex;
use wavegate_device::{DeviceError, Memory, Result};
use wavegate_protocol::Region;

use crate::span::Span;

/// A block of this size or more is a mapping of its own.
const MAPPED_BYTES: usize = 256 << 10;
/// Freed mappings are kept, since touching fresh pages costs more than most of the work that is
/// done on them. They stay within these bounds, and within the room that nothing is reserved for.
const SPARE_MAPPINGS: usize = 16;
const SPARE_BYTES: usize = 1 << 30;
/// Unmapping this much is left to another thread.
const SLOW_UNMAP_BYTES: usize = 16 << 20;
/// A debug build starts so much of each block as NaNs. A step that reads what nothing has written
/// would show another tenant's data, and so must not pass its tests by finding zeros.
const SOILED_BYTES: usize = 1 << 20;

/// Oldest first.
static SPARE: Mutex<VecDeque<MmapRaw>> = Mutex::new(VecDeque::new());

#[derive(Clone, Copy)]
#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "it is used through a span")] [u8; 64]);

/// Memory that starts on a cache line. It may hold what an earlier block did, so only what has
/// been written since may be given out.
pub struct Block {
    span: Span,
    _lines: Vec<CacheLine>,
    mapping: Option<MmapRaw>,
}

impl Block {
    pub fn new(bytes: usize) -> Result<Self> {
        let mut block = match bytes {
            ..MAPPED_BYTES => Self::on_heap(bytes),
            _ => Self::mapped(bytes)?,
        };
        if cfg!(debug_assertions) {
            block.bytes_mut()[..bytes.min(SOILED_BYTES)].fill(u8::MAX);
        }
        Ok(block)
    }

    pub fn copy_of(bytes: &[u8]) -> Self {
        let mut block = Self::on_heap(bytes.len());
        block.bytes_mut().copy_from_slice(bytes);
        block
    }

    fn mapped(bytes: usize) -> Result<Self> {
        let mapping = take_spare(bytes).map_or_else(|| map(bytes), Ok)?;
        let span = Span::new(mapping.as_mut_ptr(), bytes);
        Ok(Self { span, _lines: Vec::new(), mapping: Some(mapping) })
    }

    fn on_heap(bytes: usize) -> Self {
        let mut lines = vec![CacheLine([0; 64]); bytes.div_ceil(size_of::<CacheLine>())];
        Self { span: Span::new(lines.as_mut_ptr().cast(), bytes), _lines: lines, mapping: None }
    }

    pub fn span(&self) -> Span {
        self.span
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: whoever uses the span holds on to the block meanwhile.
        unsafe { self.span.write(0..self.span.bytes()) }
    }
}

fn take_spare(bytes: usize) -> Option<MmapRaw> {
    let mut spare = SPARE.lock();
    let position = spare.iter().rposition(|mapping| mapping.len() == bytes)?;
    spare.remove(position)
}

fn map(bytes: usize) -> Result<MmapRaw> {
    let failed = |error| DeviceError::NotSubmitted(format!("cannot map {bytes} bytes: {error}"));
    let mapping = MmapOptions::new().len(bytes).map_anon().map_err(failed)?;
    // Only a hint, which a kernel without huge pages refuses.
    _ = mapping.advise(Advice::HugePage);
    Ok(mapping.into())
}

impl Drop for Block {
    fn drop(&mut self) {
        let Some(mapping) = self.mapping.take() else { return };
        SPARE.lock().push_back(mapping);
        trim_spare(SPARE_BYTES);
    }
}

/// Unmaps the oldest freed mappings, until the rest fit in so many bytes.
pub fn trim_spare(bytes: usize) {
    let (mut spare, mut evicted) = (SPARE.lock(), Vec::new());
    while spare.len() > SPARE_MAPPINGS || spare.iter().map(MmapRaw::len).sum::<usize>() > bytes {
        evicted.extend(spare.pop_front());
    }
    drop(spare);
    if evicted.iter().any(|mapping| mapping.len() >= SLOW_UNMAP_BYTES) {
        // If no thread can start, the closure is dropped here, which unmaps them too.
        _ = std::thread::Builder::new().spawn(move || drop(evicted));
    }
}

pub enum Resident {
    /// The gateway's own mapping, which is read-only.
    Loaded(Region),
    Computed(Block),
}

impl Resident {
    pub fn of(memory: &Arc<dyn Memory>) -> Result<&Self> {
        let foreign = || DeviceError::NotSubmitted("a tensor belongs to another device".into());
        (&**memory as &dyn Any).downcast_ref().ok_or_else(foreign)
    }

    pub fn span(&self) -> Span {
        match self {
            Self::Loaded(region) => Span::new(region.as_ptr(), region.len()),
            Self::Computed(block) => block.span(),
        }
    }
}

impl Memory for Resident {
    fn read(&self, into: &mut [u8]) -> Result<()> {
        // SAFETY: the trait promises that no run which writes them is in flight.
        into.copy_from_slice(unsafe { self.span().read(0..into.len()) });
        Ok(())
    }

    fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let Self::Computed(block) = self else { unreachable!("a loaded tensor is never written") };
        // SAFETY: the trait promises that no run uses this place.
        unsafe { block.span().write(offset..offset + bytes.len()) }.copy_from_slice(bytes);
        Ok(())
    }

    fn copy_from(&self, source: &dyn Memory, bytes: usize) -> Result<()> {
        let source: &Self = (source as &dyn Any).downcast_ref().expect("it is of this device");
        // SAFETY: the bytes that a tensor has are never written again.
        self.write(0, unsafe { source.span().read(0..bytes) })
    }
}
