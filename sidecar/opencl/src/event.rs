//! Events: when a command ended, and being woken then.

use std::ffi::c_void;
use std::task::Waker;

use ocl::core::{self as cl, CommandExecutionStatus, CommandQueue, Event, ProfilingInfo};
use ocl::ffi::{CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, cl_event, clGetEventInfo};
use wavegate_device::{DeviceError, Result};

use crate::{check, failed};

pub const NO_WAITS: Option<&Event> = None;
pub const NO_EVENT: Option<&mut Event> = None;

/// An event that completes when all that is on the queue has.
pub fn mark(queue: &CommandQueue) -> Result<Event> {
    let (mut event, version) = (Event::null(), cl::OpenclVersion::new(1, 2));
    cl::enqueue_marker_with_wait_list(queue, NO_WAITS, Some(&mut event), Some(&version))
        .map_err(failed)?;
    Ok(event)
}

/// Unlike `ocl`'s own test, this tells a command that failed from one that is running.
pub fn is_complete(event: &Event) -> Result<bool> {
    let mut status = 0i32;
    let (query, size) = (CL_EVENT_COMMAND_EXECUTION_STATUS, size_of::<i32>());
    // SAFETY: the call writes the status.
    check("clGetEventInfo", unsafe {
        let (event, value) = (*event.as_ptr_ref(), (&raw mut status).cast());
        clGetEventInfo(event, query, size, value, std::ptr::null_mut())
    })?;
    if status < 0 {
        return Err(DeviceError::Indeterminate(format!("a command failed with status {status}")));
    }
    Ok(status == CL_COMPLETE)
}

/// The device's clock when a command ended. A driver may not know that of a marker yet, even
/// though the commands after it have completed.
pub fn ended_ns(event: &Event) -> Option<u64> {
    cl::get_event_profiling_info(event, ProfilingInfo::End).and_then(|end| end.time()).ok()
}

/// Wakes when the command completes or fails.
pub fn wake_after(event: &Event, waker: &Waker) -> Result<()> {
    extern "C" fn wake(_event: cl_event, _status: i32, waker: *mut c_void) {
        // SAFETY: this is the box that was registered, and the driver calls back once.
        unsafe { Box::from_raw(waker.cast::<Waker>()) }.wake();
    }
    let waker = Box::into_raw(Box::new(waker.clone())).cast();
    // SAFETY: the callback takes what it is given.
    unsafe { cl::set_event_callback(event, CommandExecutionStatus::Complete, Some(wake), waker) }
        .map_err(failed)
}
