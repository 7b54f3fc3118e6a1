use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use wavegate_device::Device;
use wavegate_protocol::ring::{Receiver, Ring, Sender};
use wavegate_protocol::{Completion, Order, Region};
use wavegate_wave::{Code, Error, Result};

/// The sidecar's end of its connection to one gateway worker.
pub struct Link {
    pub orders: Receiver<Order>,
    pub completions: Sender<Completion>,
    arena: &'static Region,
}

impl Link {
    /// Takes the descriptors of an `Attach`.
    pub fn attach(files: Vec<OwnedFd>, device: &dyn Device) -> io::Result<Self> {
        let [arena, orders, completions, doorbell] =
            files.try_into().map_err(|_| io::Error::other("a link takes four descriptors"))?;
        let arena = Box::leak(Box::new(Arc::new(Region::open(arena.as_fd())?)));
        device.pin(arena).map_err(io::Error::other)?;
        Ok(Self {
            orders: Receiver::new(Ring::open(orders)?),
            completions: Sender::new(Ring::open(completions)?, Arc::new(doorbell.into())),
            arena,
        })
    }

    /// A submission's input. It must be dropped before the submission's completion is sent.
    pub fn input(&self, offset: usize, bytes: usize) -> Result<&'static [u8]> {
        self.check(offset, bytes)?;
        // SAFETY: the gateway writes a leased input before it submits, and not again.
        Ok(unsafe { self.arena.slice(offset, bytes) })
    }

    /// A submission's output. It must be dropped before the submission's completion is sent.
    pub fn output(&self, offset: usize, bytes: usize) -> Result<&'static mut [u8]> {
        self.check(offset, bytes)?;
        // SAFETY: the gateway leases each output anew, and leaves it alone until the completion.
        Ok(unsafe { self.arena.slice_mut(offset, bytes) })
    }

    fn check(&self, offset: usize, bytes: usize) -> Result<()> {
        match offset.checked_add(bytes) {
            Some(end) if end <= self.arena.len() => Ok(()),
            _ => Err(Error::new(Code::DeviceFailed, "a submitted tensor lies outside its arena")),
        }
    }
}
