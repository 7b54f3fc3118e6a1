use alloc::vec::Vec;

use crate::bindings::wavegate::host::waves;
use crate::{Result, Tensor, Tensors};

/// A graph of nodes over tensors. It can be run any number of times.
#[derive(Debug)]
pub struct Wave(pub(crate) waves::Wave);

impl Wave {
    /// A wave from the JSON that a job descriptor has under `wave`.
    pub fn from_json(json: &str) -> Result<Self> {
        waves::Wave::parse(json).map(Self)
    }

    /// One of the tenant's stored waves.
    pub fn stored(name: &str) -> Result<Self> {
        waves::Wave::stored(name).map(Self)
    }

    /// Submits the wave and waits for its outputs.
    pub fn run(&self, inputs: &[(&str, &Tensor)]) -> Result<Tensors> {
        self.submit(inputs)?.wait()
    }

    /// Checks the inputs against the wave's contract and queues it, without waiting for it.
    pub fn submit(&self, inputs: &[(&str, &Tensor)]) -> Result<Completion> {
        let inputs = inputs.iter().map(|&(name, tensor)| Ok((name, tensor.handle()?)));
        self.0.submit(&inputs.collect::<Result<Vec<_>>>()?).map(Completion)
    }
}

/// A wave in flight.
#[derive(Debug)]
#[must_use = "dropping a completion discards the wave's outputs"]
pub struct Completion(waves::Completion);

impl Completion {
    /// Waits for the wave's outputs, which come in their declared order.
    pub fn wait(self) -> Result<Tensors> {
        waves::Completion::wait(self.0).map(Tensors::new)
    }
}
