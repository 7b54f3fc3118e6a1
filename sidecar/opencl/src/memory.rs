//! Device buffers, and the pinned host memory that copies without blocking.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Sender};

use ocl::core::{self as cl, CommandQueue, Context, MapFlags, Mem, MemFlags};
use parking_lot::Mutex;
use wavegate_device::{DeviceError, Result};
use wavegate_provider::Block;

use crate::event::{NO_EVENT, NO_WAITS};
use crate::failed;

/// A bulk copy goes a piece at a time, so that a wave's own copy never waits long behind it.
const PIECE_BYTES: usize = 8 << 20;

static ALLOCATED_BYTES: AtomicU64 = AtomicU64::new(0);

/// The memory that tensors and frames hold now, on all of this process's OpenCL devices.
pub fn allocated_bytes() -> u64 {
    ALLOCATED_BYTES.load(Ordering::Relaxed)
}

pub struct Heap {
    context: &'static Context,
    transfers: CommandQueue,
    serials: AtomicU64,
    /// Releasing a buffer may wait for the whole device, so a thread of its own does that.
    releases: Sender<Buffer>,
    spare_pinned: Mutex<Vec<Mapping>>,
}

pub struct Buffer {
    pub memory: Mem,
    /// Unlike a handle, never used again for another buffer.
    pub serial: u64,
    bytes: usize,
}

pub struct Allocation {
    heap: &'static Heap,
    /// `None` only while it is dropped.
    buffer: Option<Buffer>,
}

/// A host buffer that stays mapped until the process ends. Its size is a power of two.
struct Mapping {
    _memory: Mem,
    bytes: &'static mut [u8],
}

/// It starts with unspecified contents.
pub struct Pinned {
    heap: &'static Heap,
    /// `None` only while it is dropped.
    mapping: Option<Mapping>,
}

impl Heap {
    pub fn new(context: &'static Context, transfers: CommandQueue) -> Result<Self> {
        let (releases, released) = mpsc::channel();
        let releaser = std::thread::Builder::new().name("release".into());
        releaser.spawn(move || released.into_iter().for_each(drop)).map_err(|error| {
            DeviceError::NotSubmitted(format!("cannot start a thread to free memory: {error}"))
        })?;
        Ok(Self {
            context,
            transfers,
            serials: AtomicU64::new(1),
            releases,
            spare_pinned: Mutex::default(),
        })
    }

    pub fn allocate(&'static self, bytes: usize) -> Result<Allocation> {
        let bytes = bytes.max(1);
        let memory = self.create(MemFlags::READ_WRITE, bytes)?;
        let buffer = Buffer { memory, serial: self.serials.fetch_add(1, Ordering::Relaxed), bytes };
        ALLOCATED_BYTES.fetch_add(bytes as u64, Ordering::Relaxed);
        Ok(Allocation { heap: self, buffer: Some(buffer) })
    }

    pub fn load(&'static self, bytes: &[u8]) -> Result<Allocation> {
        let allocation = self.allocate(bytes.len())?;
        allocation.write_at(0, bytes)?;
        Ok(allocation)
    }

    pub fn pinned(&'static self, bytes: usize) -> Result<Pinned> {
        let bytes = bytes.next_power_of_two();
        let spare =
            self.spare_pinned.lock().extract_if(.., |spare| spare.bytes.len() == bytes).next();
        Ok(Pinned { heap: self, mapping: Some(spare.map_or_else(|| self.map(bytes), Ok)?) })
    }

    fn map(&self, bytes: usize) -> Result<Mapping> {
        let memory = self.create(MemFlags::ALLOC_HOST_PTR, bytes)?;
        let (queue, flags) = (&self.transfers, MapFlags::READ | MapFlags::WRITE);
        // SAFETY: the buffer is never unmapped or released, and no command names it.
        let bytes = unsafe {
            let mapped = cl::enqueue_map_buffer::<u8, _, _, _>(
                queue, &memory, true, flags, 0, bytes, NO_WAITS, NO_EVENT,
            );
            let start = mapped.map_err(failed)?.as_mut_ptr();
            start.write_bytes(0, bytes);
            std::slice::from_raw_parts_mut(start, bytes)
        };
        Ok(Mapping { _memory: memory, bytes })
    }

    fn create(&self, flags: MemFlags, bytes: usize) -> Result<Mem> {
        // SAFETY: no host memory is lent.
        unsafe { cl::create_buffer::<_, u8>(self.context, flags, bytes, None) }.map_err(failed)
    }

    fn release(&self, buffer: Buffer) {
        ALLOCATED_BYTES.fetch_sub(buffer.bytes as u64, Ordering::Relaxed);
        self.releases.send(buffer).expect("the thread outlives its sender");
    }
}

impl Allocation {
    pub fn buffer(&self) -> &Buffer {
        self.buffer.as_ref().expect("it has not been dropped")
    }
}

impl Block for Allocation {
    fn read_at(&self, start: usize, into: &mut [u8]) -> Result<()> {
        let (queue, from) = (&self.heap.transfers, &self.buffer().memory);
        (start..).step_by(PIECE_BYTES).zip(into.chunks_mut(PIECE_BYTES)).try_for_each(
            |(at, piece)| {
                // SAFETY: the call blocks until it has filled the piece.
                unsafe { cl::enqueue_read_buffer(queue, from, true, at, piece, NO_WAITS, NO_EVENT) }
                    .map_err(failed)
            },
        )
    }

    fn write_at(&self, start: usize, bytes: &[u8]) -> Result<()> {
        let (queue, to) = (&self.heap.transfers, &self.buffer().memory);
        for (offset, piece) in (start..).step_by(PIECE_BYTES).zip(bytes.chunks(PIECE_BYTES)) {
            // SAFETY: the call blocks until it has done with the piece.
            unsafe { cl::enqueue_write_buffer(queue, to, true, offset, piece, NO_WAITS, NO_EVENT) }
                .map_err(failed)?;
        }
        // A blocking write may return before other queues can see it.
        cl::finish(queue).map_err(failed)
    }

    fn copy_from(&self, source: &Self, bytes: usize) -> Result<()> {
        let (queue, from, to) =
            (&self.heap.transfers, &source.buffer().memory, &self.buffer().memory);
        (0..bytes).step_by(PIECE_BYTES).try_for_each(|at| {
            let length = PIECE_BYTES.min(bytes - at);
            cl::enqueue_copy_buffer::<u8, _, _, _>(
                queue, from, to, at, at, length, NO_WAITS, NO_EVENT,
            )
            .and_then(|()| cl::finish(queue))
            .map_err(failed)
        })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.buffer.take().into_iter().for_each(|buffer| self.heap.release(buffer));
    }
}

impl Pinned {
    pub fn bytes(&self) -> &[u8] {
        self.mapping.as_ref().expect("it has not been dropped").bytes
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.mapping.as_mut().expect("it has not been dropped").bytes
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.heap.spare_pinned.lock().extend(self.mapping.take());
    }
}
