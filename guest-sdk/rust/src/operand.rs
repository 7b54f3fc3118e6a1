//! Applies operators. The host checks each at once, and runs it when its result is needed.

use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;

use crate::bindings::wavegate::host::operators::{self, Argument};
use crate::{Dtype, Result, Tensor};

/// An operator's input or attribute. As an input, numbers take the dtype that the operator wants in
/// their place, or else `i64` or `f32`.
#[derive(Clone, Debug, Default)]
pub enum Operand {
    #[default]
    Absent,
    Tensor(Tensor),
    Integer(i64),
    Number(f64),
    Integers(Vec<i64>),
    Numbers(Vec<f64>),
    Text(String),
    Json(String),
}

macro_rules! operands {
    ($($type:ty => $variant:ident),*) => {
        $(impl From<$type> for Operand {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        })*
    };
}

operands!(Tensor => Tensor, &str => Text, f32 => Number, f64 => Number, &[f64] => Numbers);
operands!(bool => Integer, i32 => Integer, u32 => Integer, i64 => Integer, &[i64] => Integers);

impl From<&Tensor> for Operand {
    fn from(tensor: &Tensor) -> Self {
        Self::Tensor(tensor.clone())
    }
}

impl<const N: usize> From<[i64; N]> for Operand {
    fn from(integers: [i64; N]) -> Self {
        Self::Integers(integers.into())
    }
}

impl From<Dtype> for Operand {
    fn from(dtype: Dtype) -> Self {
        let name = format!("{dtype:?}");
        Self::Text(name.trim_start_matches("Dtype::").to_ascii_lowercase())
    }
}

impl Operand {
    fn argument(&self) -> Result<Argument<'_>> {
        Ok(match self {
            Self::Absent => Argument::Absent,
            Self::Tensor(tensor) => Argument::Tensor(tensor.handle()?),
            Self::Integer(value) => Argument::Integer(*value),
            Self::Number(value) => Argument::Number(*value),
            Self::Integers(values) => Argument::Integers(values),
            Self::Numbers(values) => Argument::Numbers(values),
            Self::Text(text) => Argument::Text(text),
            Self::Json(json) => Argument::Json(json),
        })
    }
}

/// The first `count` outputs of any operator.
pub fn apply(
    operator: &str,
    inputs: &[Operand],
    attributes: &[(&str, Operand)],
    count: usize,
) -> Result<Vec<Tensor>> {
    let inputs = inputs.iter().map(Operand::argument).collect::<Result<Vec<_>>>()?;
    let attributes = attributes.iter().map(|(name, value)| Ok((*name, value.argument()?)));
    let attributes = attributes.collect::<Result<Vec<_>>>()?;
    let outputs = operators::apply(operator, &inputs, &attributes, count as u32)?;
    Ok(outputs.into_iter().map(Tensor::of).collect())
}

/// As [`apply`], with a refusal held in each output.
pub(crate) fn outputs<const N: usize>(
    operator: &str,
    inputs: &[Operand],
    attributes: &[(&str, Operand)],
) -> [Tensor; N] {
    match apply(operator, inputs, attributes, N) {
        Ok(outputs) => core::array::from_fn(|index| outputs[index].clone()),
        Err(error) => core::array::from_fn(|_| Tensor(Rc::new(Err(error.clone())))),
    }
}

pub(crate) fn one(operator: &str, inputs: &[Operand], attributes: &[(&str, Operand)]) -> Tensor {
    let [output] = outputs(operator, inputs, attributes);
    output
}

/// Computes several tensors now, in one wave, so that they share its work.
pub fn evaluate(tensors: &[&Tensor]) -> Result<()> {
    operators::evaluate(&tensors.iter().map(|each| each.handle()).collect::<Result<Vec<_>>>()?)
}
