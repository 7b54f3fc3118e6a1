//! Lets a long async job go on after a crash, instead of starting over.

use alloc::vec::Vec;

use crate::bindings::wavegate::host::checkpoints;
use crate::{Result, Tensor, Tensors};

/// Replaces the job's checkpoint, and returns once that is on disk. Only an async job keeps one.
#[cfg(feature = "std")]
pub fn save(state: &impl serde::Serialize, tensors: &[(&str, &Tensor)]) -> Result<()> {
    save_bytes(&serde_json::to_vec(state)?, tensors)
}

/// What the job last saved, if it has saved anything.
#[cfg(feature = "std")]
pub fn load<T: serde::de::DeserializeOwned>() -> Result<Option<(T, Tensors)>> {
    let Some((state, tensors)) = load_bytes()? else { return Ok(None) };
    Ok(Some((serde_json::from_slice(&state)?, tensors)))
}

pub fn save_bytes(state: &[u8], tensors: &[(&str, &Tensor)]) -> Result<()> {
    let handles = tensors.iter().map(|&(name, tensor)| Ok((name, tensor.handle()?)));
    checkpoints::save(state, &handles.collect::<Result<Vec<_>>>()?)
}

pub fn load_bytes() -> Result<Option<(Vec<u8>, Tensors)>> {
    Ok(checkpoints::load()?.map(|saved| (saved.state, Tensors::new(saved.tensors))))
}
