//! A CPU driver keeps a whole workgroup's private memory on the stack of one of its threads, and
//! leaves their size to `ulimit -s`. Where that is unlimited, glibc gives them only 2 MiB.

use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;

use libc::{pthread_attr_destroy, pthread_attr_init, pthread_attr_setstacksize, pthread_attr_t};

/// A work-item of a tenant's has up to 64 KiB of padded arrays and 16 KiB of values that outlast a
/// barrier, and a workgroup has 256. The rest is for the driver.
const STACK_BYTES: usize = 32 << 20;

unsafe extern "C" {
    fn pthread_setattr_default_np(attributes: *const pthread_attr_t) -> c_int;
}

/// Gives room for any WGSL kernel to the threads that a driver starts from now on.
pub fn enlarge() -> io::Result<()> {
    let mut attributes = MaybeUninit::uninit();
    let attributes = attributes.as_mut_ptr();
    // SAFETY: the attributes are initialised first, which cannot fail on Linux, and are copied.
    let status = unsafe {
        pthread_attr_init(attributes);
        pthread_attr_setstacksize(attributes, STACK_BYTES);
        let status = pthread_setattr_default_np(attributes);
        pthread_attr_destroy(attributes);
        status
    };
    if status == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(status)) }
}
