//! A linked wave, and the signatures that it has been validated at.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use smallvec::SmallVec;
use wavegate_wave::program::InPlace;
use wavegate_wave::{
    Code, Contract, Error, Input, LinkedWave, Refusal, Result, TensorType, limits,
};

use super::health::Health;
use super::recent::{Found, Recent};
use super::variant::Variant;
use super::{Tensor, fresh_id};
use crate::blocking;

/// One tenant's wave with the stored things that it names resolved, ready to be submitted.
#[repr(align(128))]
pub struct ReadyWave {
    pub linked: Arc<LinkedWave>,
    pub(super) id: u64,
    pub(super) constants: Arc<[Arc<Tensor>]>,
    pub(super) health: Arc<Health>,
    /// For each input, whether its value has been found to decide a shape.
    decides_shape: Box<[AtomicBool]>,
    signatures: Recent<Signature, { limits::CACHED_SIGNATURES }>,
    /// Jobs that arrive together wait for one validation.
    validating: Arc<tokio::sync::Mutex<()>>,
    /// Whether it last took a device less time than a job takes a worker.
    is_quick: AtomicBool,
}

/// Inputs for which the wave's contract holds.
#[repr(align(128))]
pub struct Signature {
    pub inputs: Vec<Input>,
    pub outputs: Vec<TensorType>,
    pub updates: Vec<InPlace>,
    /// The primitives that it lowers to.
    pub nodes: usize,
    /// Whether its tensors' elements can fail it, as an index that is out of range does.
    pub makes_checks: bool,
    pub variants: Recent<Variant, { limits::CACHED_VARIANTS }>,
}

impl Signature {
    fn validate(wave: &LinkedWave, inputs: Vec<Input>) -> Result<Self, Refusal> {
        let contract = Contract::validate(wave, &inputs)?;
        Ok(Self {
            inputs,
            outputs: contract.outputs().to_vec(),
            updates: contract.updates(),
            nodes: contract.program().nodes.len(),
            makes_checks: contract.makes_checks(),
            variants: Recent::default(),
        })
    }
}

impl ReadyWave {
    pub fn new(linked: LinkedWave, constants: Arc<[Arc<Tensor>]>) -> Self {
        Self {
            decides_shape: linked.input_names().iter().map(|_| AtomicBool::new(false)).collect(),
            linked: Arc::new(linked),
            id: fresh_id(),
            constants,
            health: Arc::default(),
            signatures: Recent::default(),
            validating: Arc::default(),
            is_quick: AtomicBool::new(false),
        }
    }

    pub fn constants(&self) -> &[Arc<Tensor>] {
        &self.constants
    }

    pub(super) fn expect_run(&self, run: Duration) {
        // Every worker reads this, so it is written only when it changes.
        if self.is_quick.load(Relaxed) != (run < limits::QUICK_RUN) {
            self.is_quick.store(run < limits::QUICK_RUN, Relaxed);
        }
    }

    pub fn is_quick(&self) -> bool {
        self.is_quick.load(Relaxed)
    }

    /// Checks tensors, in the order of the wave's inputs, against its contract.
    pub(super) async fn signature(&self, tensors: &[Arc<Tensor>]) -> Result<Found<Signature>> {
        loop {
            let mut inputs = SmallVec::<[Input; 2]>::new();
            for (tensor, decides_shape) in tensors.iter().zip(&self.decides_shape) {
                let value = if decides_shape.load(Relaxed) {
                    Box::pin(tensor.value()).await?
                } else {
                    None
                };
                inputs.push(Input { ty: tensor.ty().clone(), value });
            }
            if let Some(signature) = self.try_signature(&inputs).await? {
                return Ok(signature);
            }
        }
    }

    pub fn decides_shape(&self, input: usize) -> bool {
        self.decides_shape[input].load(Relaxed)
    }

    /// `None` if one more input has been found to decide a shape. Ask again, with its value.
    pub async fn try_signature(&self, inputs: &[Input]) -> Result<Option<Found<Signature>>> {
        if let Some(signature) = self.find(inputs, || None) {
            return Ok(Some(signature));
        }
        match Box::pin(self.validate(inputs)).await {
            Ok(signature) => Ok(Some(signature)),
            Err(Refusal::Invalid(error)) => Err(error),
            Err(Refusal::NeedsValue(input))
                if inputs[input].ty.bytes() > limits::HOST_VALUE_BYTES =>
            {
                let detail = format!(
                    "an input that decides a shape has at most {} bytes",
                    limits::HOST_VALUE_BYTES
                );
                let error = Error::new(Code::NotKnownOnHost, detail);
                Err(error.within(&self.linked.input_names()[input]).within("inputs"))
            }
            Err(Refusal::NeedsValue(input)) => {
                self.decides_shape[input].store(true, Relaxed);
                Ok(None)
            }
        }
    }

    fn find(
        &self,
        inputs: &[Input],
        make: impl FnOnce() -> Option<Signature>,
    ) -> Option<Found<Signature>> {
        self.signatures.find(|signature| signature.inputs == inputs, make)
    }

    async fn validate(&self, inputs: &[Input]) -> Result<Found<Signature>, Refusal> {
        let turn = self.validating.clone().lock_owned().await;
        if let Some(signature) = self.find(inputs, || None) {
            return Ok(signature);
        }
        let (linked, given) = (self.linked.clone(), inputs.to_vec());
        let (new, _turn) = blocking::run(move || (Signature::validate(&linked, given), turn)).await;
        let new = new?;
        Ok(self.find(inputs, || Some(new)).expect("it is made if it is not found"))
    }
}
