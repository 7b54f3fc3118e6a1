//! The built-in guest: runs the job's wave on the job's inputs.
//!
//! Every job that names a wave pays for an instance of it, so it does without `std`.
#![no_std]

extern crate alloc;

mod heap;

use alloc::string::String;
use alloc::vec::Vec;
use core::mem::ManuallyDrop;

use wavegate_guest::{Result, job};

wavegate_guest::raw_entry!(run);

// The host releases all handles at the end, so dropping each would be a wasted host call.
fn run() -> Result<Option<String>> {
    let wave = ManuallyDrop::new(job::wave()?);
    let inputs = ManuallyDrop::new(job::inputs()?);
    let outputs = ManuallyDrop::new(wave.run(&inputs.iter().collect::<Vec<_>>())?);
    outputs.iter().try_for_each(|(name, tensor)| job::output(name, tensor))?;
    Ok(None)
}

#[panic_handler]
fn trap(_: &core::panic::PanicInfo) -> ! {
    core::arch::wasm32::unreachable()
}
