//! What can be said of a stored wave's inputs and outputs before any job gives it tensors.

use crate::dimension::Symbols;
use crate::{Contract, Dtype, HostTensor, Input, LinkedWave, Refusal, Scalar, TensorType, limits};

/// The extents that symbols are tried at. They are far apart, so that few dimensions which depend
/// on a symbol are the same at all that a wave accepts.
const EXTENTS: [usize; 5] = [1, 7, 64, 224, 1200];

/// An input or an output. Whatever is `None` depends on the job.
pub struct Outline {
    pub name: String,
    pub dtype: Option<Dtype>,
    pub shape: Option<Vec<Option<usize>>>,
}

struct Trial {
    outputs: Vec<TensorType>,
    used_values: bool,
}

impl LinkedWave {
    pub fn input_outlines(&self) -> Vec<Outline> {
        let outlines = self.graph().inputs.iter().map(|input| Outline {
            name: input.name.clone(),
            dtype: input.dtype,
            shape: input.shape.as_ref().map(|shape| {
                shape.iter().map(|dimension| dimension.evaluate(&Symbols::default())).collect()
            }),
        });
        outlines.collect()
    }

    /// Found by validating the wave a few times.
    pub fn output_outlines(&self) -> Vec<Outline> {
        let can_vary = self.symbols().next().is_some();
        let extents = &EXTENTS[..if can_vary { EXTENTS.len() } else { 1 }];
        let trials: Vec<_> = extents.iter().filter_map(|&extent| self.trial(extent)).collect();
        let is_known = (!can_vary || trials.len() > 1) && trials.iter().all(|it| !it.used_values);
        let outline = |(index, name): (usize, &String)| {
            let types = || trials.iter().map(move |trial| &trial.outputs[index]);
            let fixed = |(axis, &extent): (usize, &usize)| {
                let is_same = types().all(|ty| ty.shape().get(axis) == Some(&extent));
                (is_known && is_same).then_some(extent)
            };
            let first = types().next();
            let shape = first.map(|ty| ty.shape().iter().enumerate().map(fixed).collect());
            Outline { name: name.clone(), dtype: first.map(TensorType::dtype), shape }
        };
        self.output_names().iter().enumerate().map(outline).collect()
    }

    fn symbols(&self) -> impl Iterator<Item = &str> {
        let shapes = self.graph().inputs.iter().flat_map(|input| input.shape.iter().flatten());
        shapes.flat_map(|dimension| dimension.symbols())
    }

    /// With every symbol at `extent`, and ones in any input that decides a shape.
    fn trial(&self, extent: usize) -> Option<Trial> {
        let mut inputs = self.inputs_at(&self.symbols().map(|name| (name, extent)).collect())?;
        let mut used_values = false;
        loop {
            match Contract::validate(self, &inputs) {
                Ok(contract) => {
                    return Some(Trial { outputs: contract.outputs().to_vec(), used_values });
                }
                Err(Refusal::NeedsValue(_)) if !used_values => used_values = true,
                Err(_) => return None,
            }
            for Input { ty, value } in &mut inputs {
                let ones = std::iter::repeat_n(Scalar::from_i128(ty.dtype(), 1), ty.elements());
                if ty.bytes() <= limits::HOST_VALUE_BYTES {
                    *value = HostTensor::from_scalars(ty.clone(), ones).ok();
                }
            }
        }
    }

    /// `None` unless each input's type is declared, and follows from the symbols.
    pub(crate) fn inputs_at(&self, symbols: &Symbols) -> Option<Vec<Input>> {
        let inputs = self.graph().inputs.iter().map(|parameter| {
            let shape = parameter.shape.as_ref()?.iter().map(|it| it.evaluate(symbols));
            let ty = TensorType::new(parameter.dtype?, &shape.collect::<Option<Vec<_>>>()?).ok()?;
            Some(Input { ty, value: None })
        });
        inputs.collect()
    }
}
