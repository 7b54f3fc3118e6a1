//! The default on-device queue, into which native kernels launch their children.

use ocl::core::{CommandQueue, Context};
use ocl::ffi::*;
use parking_lot::Mutex;
use wavegate_device::Result;
use wavegate_protocol::NativeEnqueue;
use wavegate_provider::Step;

use crate::adapter::Adapter;
use crate::backend::{Call, OpenCl};
use crate::check;

/// A queue is sized in bytes. This holds one launch and a few captured variables.
const LAUNCH_BYTES: u64 = 256;

pub struct DefaultQueue {
    context: &'static Context,
    adapter: Adapter,
    abilities: Vec<NativeEnqueue>,
    current: Mutex<Option<CommandQueue>>,
}

impl DefaultQueue {
    pub fn new(context: &'static Context, adapter: Adapter) -> Self {
        Self { context, adapter, abilities: adapter.native_enqueue(), current: Mutex::new(None) }
    }

    /// Gives a run of native kernels a queue: its own where the default can be replaced, and else
    /// the one that all runs share. No other such run is in flight.
    pub fn ready_for(&self, steps: &[Step<OpenCl>]) -> Result<()> {
        // PoCL 3.1 exits if it is so much as asked for one.
        if self.abilities.is_empty() {
            return Ok(());
        }
        let capacities = steps.iter().filter_map(|step| match step {
            Step::Call { call: Call::Native(call), .. } => Some(call.capacity()),
            _ => None,
        });
        let Some(capacity) = capacities.max() else { return Ok(()) };
        let mut current = self.current.lock();
        if self.abilities.contains(&NativeEnqueue::ReplaceableDefault) {
            let queue = self.create(0, u64::from(capacity) * LAUNCH_BYTES)?;
            let (context, device) = (self.context.as_ptr(), self.adapter.handle.as_raw());
            // SAFETY: the queue is on this device, and is kept until another has replaced it.
            let status = unsafe { clSetDefaultDeviceCommandQueue(context, device, queue.as_ptr()) };
            check("clSetDefaultDeviceCommandQueue", status)?;
            *current = Some(queue);
        } else if current.is_none() {
            *current = Some(self.create(CL_QUEUE_ON_DEVICE_DEFAULT, u64::MAX)?);
        }
        Ok(())
    }

    fn create(&self, flags: u64, wanted_bytes: u64) -> Result<CommandQueue> {
        let bytes = wanted_bytes
            .max(self.adapter.number(CL_DEVICE_QUEUE_ON_DEVICE_PREFERRED_SIZE))
            .min(self.adapter.number(CL_DEVICE_QUEUE_ON_DEVICE_MAX_SIZE));
        let flags = flags | CL_QUEUE_ON_DEVICE | CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
        let properties = [CL_QUEUE_PROPERTIES.into(), flags, CL_QUEUE_SIZE.into(), bytes, 0];
        let (context, device, mut status) =
            (self.context.as_ptr(), self.adapter.handle.as_raw(), 0);
        // SAFETY: the list ends with a zero, and the queue is new.
        unsafe {
            let queue = clCreateCommandQueueWithProperties(
                context,
                device,
                properties.as_ptr(),
                &mut status,
            );
            check("creating an on-device queue", status)
                .map(|()| CommandQueue::from_raw_create_ptr(queue))
        }
    }
}
