//! Operators that a guest has written out once, with blanks, so that applying one takes only numbers.

use wasmtime::{bail, ensure, format_err};
use wavegate_wave::{Code, Error, Result, limits};

use crate::{Application, Argument, TensorHandle};

/// What a form counts for, besides its numbers and text: once, and for each argument.
const PART_BYTES: usize = 64;

#[derive(Default)]
pub struct Forms {
    forms: Vec<Form>,
    bytes: usize,
}

struct Form {
    /// Its blanks hold what they were last filled with.
    application: Application,
    /// Places among its inputs.
    blanks: Vec<usize>,
}

impl Forms {
    /// A blank holds any argument of its kind. When there is no more room, all are forgotten.
    pub fn define(&mut self, application: Application, blanks: Vec<usize>) -> Result<u32> {
        application.check_size()?;
        let Application { operator, inputs, attributes, .. } = &application;
        let is_tensor = |argument: &&Argument| matches!(argument, Argument::Tensor(_));
        let tensors = inputs.iter().chain(attributes.iter().map(|(_, value)| value));
        let blank_tensors = blanks.iter().map(|&place| &inputs[place]).filter(is_tensor);
        if tensors.filter(is_tensor).count() > blank_tensors.count() {
            return Err(Error::new(Code::InvalidValue, "a form takes tensors only in its blanks"));
        }
        wavegate_wave::operators::find(operator)?;
        if self.bytes > limits::ARGUMENT_BYTES {
            *self = Self::default();
        }
        self.bytes += application.bytes() + PART_BYTES * (1 + inputs.len() + attributes.len());
        self.forms.push(Form { application, blanks });
        Ok(self.forms.len() as u32 - 1)
    }

    /// `tensor` looks a tensor's number up.
    pub fn fill(
        &mut self,
        form: u32,
        values: &[f64],
        tensor: impl Fn(u32) -> wasmtime::Result<TensorHandle>,
    ) -> wasmtime::Result<&Application> {
        let found = self.forms.get_mut(form as usize);
        let Form { application, blanks } =
            found.ok_or_else(|| format_err!("there is no form {form}"))?;
        let (wanted, given) = (blanks.len(), values.len());
        ensure!(wanted <= given, "form {form} has {wanted} blanks, but was given {given} values");
        for (&place, &value) in blanks.iter().zip(values) {
            match &mut application.inputs[place] {
                Argument::Number(number) => *number = value,
                Argument::Integer(integer) if value as i64 as f64 == value => *integer = value as _,
                Argument::Tensor(handle) if f64::from(value as u32) == value => {
                    *handle = tensor(value as u32)?;
                }
                _ => bail!("{value} does not fit input {place} of form {form}"),
            }
        }
        Ok(application)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(inputs: Vec<Argument>) -> Application {
        Application { operator: "Sum".into(), inputs, attributes: Vec::new(), outputs: 1 }
    }

    fn tensor() -> Argument {
        Argument::Tensor(TensorHandle(0))
    }

    #[test]
    fn a_blank_takes_only_its_own_kind() {
        let mut forms = Forms::default();
        forms
            .define(sum(vec![Argument::Integer(0), Argument::Absent, tensor()]), vec![0, 2])
            .unwrap();
        let mut fill = |values: &[f64]| {
            let filled = forms.fill(0, values, |number| Ok(TensorHandle(number))).ok()?;
            Some(format!("{:?}", filled.inputs))
        };
        assert_eq!(fill(&[-3.0, 7.0]).unwrap(), "[Integer(-3), Absent, Tensor(TensorHandle(7))]");
        for values in [&[1.0][..], &[0.5, 1.0], &[f64::NAN, 1.0], &[1.0, -1.0], &[1.0, 1e10]] {
            assert_eq!(fill(values), None, "{values:?}");
        }
    }

    #[test]
    fn a_form_keeps_no_handle() {
        let mut attributed = sum(vec![tensor()]);
        attributed.attributes.push(("axis".into(), tensor()));
        for application in [sum(vec![tensor(), tensor()]), attributed] {
            let refusal = Forms::default().define(application, vec![0]).unwrap_err();
            assert_eq!(refusal.code, Code::InvalidValue);
        }
    }

    #[test]
    fn forms_are_forgotten_when_they_fill_their_room() {
        let mut forms = Forms::default();
        let large = || sum(vec![Argument::Numbers(vec![0.0; limits::ARGUMENT_BYTES / 12])]);
        assert_eq!([(); 5].map(|()| forms.define(large(), Vec::new()).unwrap()), [0, 1, 0, 1, 0]);
    }
}
