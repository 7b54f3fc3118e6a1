//! A wave at one signature: checked, with every shape known, and lowered to a program.

use serde::{Deserialize, Serialize};

use crate::bind::bind;
use crate::builder::{Builder, Built};
use crate::dimension::Symbols;
use crate::program::{InPlace, Program, Value};
use crate::updates;
use crate::{Code, Error, HostTensor, LinkedWave, Result, TensorType, lower};

/// What symbols start from when a wave is tried with no job, besides 1, which broadcasts. A slice
/// clamps differently at small and large extents.
const PROBE_EXTENTS: [usize; 3] = [0, 6, 1200];

/// What validation knows of one input.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Input {
    pub ty: TensorType,
    /// Needed only where it decides a shape.
    pub value: Option<HostTensor>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The input at this position decides a shape. Validate again with its value.
    NeedsValue(usize),
    Invalid(Error),
}

/// Proof that a wave is valid for some inputs. Only [`Contract::validate`] makes one.
#[derive(Debug)]
pub struct Contract {
    built: Built,
    outputs: Vec<TensorType>,
}

impl Contract {
    /// `inputs` follow [`LinkedWave::input_names`]. Pointers in errors are relative to the job
    /// descriptor.
    pub fn validate(wave: &LinkedWave, inputs: &[Input]) -> Result<Self, Refusal> {
        let symbols = bind_inputs(wave, inputs).map_err(Refusal::Invalid)?;
        let builder = Builder::new(inputs, &wave.residents);
        let built = lower::wave(&builder, wave, symbols)
            .map(|outputs| builder.finish(&outputs, wave.fast_math))
            .map_err(|error| match builder.wanted_input() {
                Some(input) => Refusal::NeedsValue(input),
                None => Refusal::Invalid(error.within("wave")),
            })?;
        let declared = &built.program.outputs[..wave.output_names().len()];
        let outputs = declared.iter().map(|&value| built.program.ty(value).clone()).collect();
        Ok(Self { built, outputs })
    }

    pub fn program(&self) -> &Program {
        &self.built.program
    }

    /// The types of the declared outputs.
    pub fn outputs(&self) -> &[TensorType] {
        &self.outputs
    }

    /// The outputs that could take over an operand's memory. Pairs may share either.
    pub fn updates(&self) -> Vec<InPlace> {
        updates::find(self.program())
    }

    /// Promises that each pair will be bound to one memory. `None` unless all are
    /// [`Self::updates`], and no two clash.
    pub fn in_place(mut self, pairs: &[InPlace]) -> Option<Self> {
        let possible = if pairs.is_empty() { Vec::new() } else { self.updates() };
        self.built.program.in_place = pairs.to_vec();
        let fits =
            |(at, pair): (usize, &InPlace)| possible.contains(pair) && pair.joins(&pairs[..at]);
        pairs.iter().enumerate().all(fits).then_some(self)
    }

    /// Whether the program has one more output: its fault word, a `u32` that is 0 if all is well.
    pub fn makes_checks(&self) -> bool {
        self.program().outputs.len() > self.outputs.len()
    }

    /// What a fault word other than 0 means.
    pub fn fault(&self, word: u32) -> Error {
        match self.built.fault(word) {
            Some(error) => error.clone().within("wave"),
            None => Error::new(Code::DeviceFailed, format!("{word} is no fault of this wave")),
        }
    }

    /// The position of the wave's node that a value was lowered from.
    pub(crate) fn origin(&self, value: Value) -> Option<usize> {
        self.built.origins[value.index()]
    }
}

fn bind_inputs<'a>(wave: &'a LinkedWave, inputs: &[Input]) -> Result<Symbols<'a>> {
    let parameters = &wave.graph().inputs;
    let is_sound = |input: &Input| input.value.as_ref().is_none_or(|value| *value.ty() == input.ty);
    if inputs.len() != parameters.len() || !inputs.iter().all(is_sound) {
        let detail = format!("the wave takes {} inputs, each of one type", parameters.len());
        return Err(Error::new(Code::MissingInput, detail).within("inputs"));
    }
    let types: Vec<_> = inputs.iter().map(|input| input.ty.clone()).collect();
    let mut symbols = Symbols::default();
    bind(parameters, &types, &mut symbols)?;
    Ok(symbols)
}

impl LinkedWave {
    /// Refuses a wave that is to be stored if it fails for one and the same cause at very
    /// different extents of its symbols. That is sound because an error about extents names them.
    /// Pointers in errors are relative to the wave.
    pub fn check(&self) -> Result<()> {
        if !self.declares_inputs() && !self.input_names().is_empty() {
            let name = &self.input_names()[0];
            let detail = format!("a stored wave declares its `inputs`, and this one uses {name:?}");
            return Err(Error::new(Code::MissingField, detail).within("inputs"));
        }
        // What is too large for the host at the least extents is so at all that have elements.
        let least = self.probe(1);
        if let Some(error) = least.clone().filter(|error| error.code == Code::NotKnownOnHost) {
            return Err(error);
        }
        let Some(mut shared) = least else { return Ok(()) };
        for extent in PROBE_EXTENTS {
            let Some(error) = self.probe(extent) else { return Ok(()) };
            if !lower::have_one_cause(&shared, &error) {
                return Ok(());
            }
            shared = error;
        }
        Err(shared)
    }

    /// How the wave fails with its symbols at multiples of `extent`, where that tells anything.
    fn probe(&self, extent: usize) -> Option<Error> {
        let parameters = &self.graph().inputs;
        let mut symbols = Symbols::default();
        for name in
            parameters.iter().flat_map(|p| p.shape.iter().flatten()).flat_map(|d| d.symbols())
        {
            let value = extent + symbols.len() * (extent / 2);
            symbols.entry(name).or_insert(value);
        }
        let inputs = self.inputs_at(&symbols)?;
        let has_symbols = !symbols.is_empty();
        let builder = Builder::new(&inputs, &self.residents);
        let error = lower::wave(&builder, self, symbols).err()?;
        let may_differ = builder.wanted_input().is_some() || has_symbols && builder.has_branched();
        (!may_differ).then_some(error)
    }
}
