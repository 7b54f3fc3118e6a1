//! A job as a safetensors file: its descriptor is in the metadata, and its tensors are inputs.

use wavegate_wave::json::TensorJson;
use wavegate_wave::{Code, Error, Result, TensorType};

use super::descriptor::{Descriptor, check_count};
use crate::safetensors::{self, Header};

const DESCRIPTOR_KEY: &str = "job";

pub struct Bundle<'a> {
    pub descriptor: String,
    tensors: Vec<(String, TensorType)>,
    data: &'a [u8],
}

impl<'a> Bundle<'a> {
    pub fn read(mut body: &'a [u8]) -> Result<Self> {
        let Header { tensors, mut metadata } = safetensors::read_header(&mut body)?;
        check_count("inputs", tensors.len())?;
        let descriptor = metadata.remove(DESCRIPTOR_KEY).ok_or_else(|| {
            let detail =
                format!("a job in safetensors has its JSON in the metadata's `{DESCRIPTOR_KEY}`");
            Error::new(Code::MissingField, detail)
        })?;
        let bytes = tensors.iter().fold(0, |sum: usize, (_, ty)| sum.saturating_add(ty.bytes()));
        if bytes != body.len() {
            let detail =
                format!("the tensors have {bytes} bytes, but {} follow the header", body.len());
            return Err(Error::new(Code::DataLength, detail));
        }
        Ok(Self { descriptor, tensors, data: body })
    }

    pub fn add_inputs(&'a self, descriptor: &mut Descriptor<'a>) -> Result<()> {
        let (inputs, mut rest) = (&mut descriptor.inputs.0, self.data);
        check_count("inputs", inputs.len())?;
        for (name, ty) in &self.tensors {
            if inputs.iter().any(|(given, _)| given == name) {
                let error = Error::new(Code::DuplicateName, "the file also has this tensor");
                return Err(error.within(Error::excerpt(name)).within("inputs"));
            }
            let bytes = rest.split_off(..ty.bytes()).expect("the lengths add up");
            inputs.push((name.into(), TensorJson::of_bytes(ty.clone(), bytes)));
        }
        Ok(())
    }
}
