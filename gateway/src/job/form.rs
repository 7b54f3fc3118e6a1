//! The forms in which a job's result can be asked for.

use std::collections::HashMap;

use bytes::Bytes;
use wavegate_wave::{Code, Error, Result};

use super::inference::Wishes;
use super::outputs::{Fate, Output};
use super::result::{self, Rest};
use crate::tenants::Held;
use crate::{blocking, npy, safetensors};

#[derive(Clone)]
pub enum Form {
    Json,
    /// The one output that is returned, and nothing else.
    Npy,
    /// The outputs, with the rest of the result as JSON in the metadata's `result`.
    Safetensors,
    Inference(Wishes),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Text,
    Binary,
}

/// A reply's body. Tensors in binary follow its head, and are not copied.
pub struct Parts {
    pub head: Bytes,
    pub tensors: Vec<Bytes>,
}

impl Parts {
    /// Keeps `held` until the last part has been sent.
    pub(super) fn holding(mut self, held: Option<Held>) -> Self {
        let last = self.tensors.iter_mut().rfind(|it| !it.is_empty()).unwrap_or(&mut self.head);
        *last = Held::attach(held, std::mem::take(last));
        self
    }
}

impl Form {
    /// `None` for an output that is not wanted.
    pub fn encoding(&self, output: &str) -> Option<Encoding> {
        match self {
            Self::Json => Some(Encoding::Text),
            Self::Npy | Self::Safetensors => Some(Encoding::Binary),
            Self::Inference(wishes) => wishes.encoding(output),
        }
    }

    pub(super) async fn write(&self, outputs: Vec<Output>, rest: Rest<'_>) -> Result<Parts> {
        match self {
            Self::Json => {
                Ok(Parts { head: result::write(outputs, rest).await.into(), tensors: Vec::new() })
            }
            Self::Npy => as_npy(&outputs),
            Self::Safetensors => Box::pin(as_safetensors(outputs, rest)).await,
            Self::Inference(wishes) => wishes.write(outputs, rest).await,
        }
    }
}

fn in_binary(outputs: &[Output]) -> impl Iterator<Item = (&Output, Bytes)> {
    outputs.iter().filter_map(|output| match &output.fate {
        Fate::Returned(bytes, Encoding::Binary) => Some((output, bytes.clone())),
        _ => None,
    })
}

fn as_npy(outputs: &[Output]) -> Result<Parts> {
    match &Vec::from_iter(in_binary(outputs))[..] {
        [(output, bytes)] => {
            Ok(Parts { head: npy::header(&output.ty)?.into(), tensors: vec![bytes.clone()] })
        }
        all => {
            let (count, other) = (all.len(), safetensors::MEDIA_TYPE);
            let detail =
                format!(".npy holds one tensor, and the job returns {count}: ask for {other}");
            Err(Error::new(Code::UnsupportedMediaType, detail))
        }
    }
}

async fn as_safetensors(outputs: Vec<Output>, rest: Rest<'_>) -> Result<Parts> {
    let tensors = in_binary(&outputs).map(|(it, bytes)| (it.name.clone(), it.ty.clone(), bytes));
    let tensors = tensors.collect();
    let result = result::write(outputs, rest).await;
    blocking::run_sized(result.len(), move || {
        let result = String::from_utf8(result).expect("it is JSON");
        let metadata = HashMap::from([("result".to_owned(), result)]);
        let (head, tensors) = safetensors::arrange(tensors, Some(metadata))?;
        Ok(Parts { head: head.into(), tensors })
    })
    .await
}
