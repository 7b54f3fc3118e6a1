//! From the protocol's request to a descriptor. The protocol lets clients add fields and parameters
//! of their own, so those are ignored, but for Triton's that would change the answer.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::num::NonZero;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::{RawValue, to_raw_value};
use smallvec::SmallVec;
use wavegate_protocol::Candidate;
use wavegate_wave::json::{
    self, Descriptor, Entries, HasInputs, NameOr, TensorJson, Whole, raw_text,
};
use wavegate_wave::{Code, Error, Result, Shape, TensorType};

use super::{Datatype, Wishes, kind_of};
use crate::job::descriptor::check_count;
use crate::job::form::Encoding;
use crate::tenants::{Kind, View};

/// What a request says outside its body.
#[derive(Clone)]
pub struct Call {
    pub model: String,
    /// Its `Inference-Header-Content-Length`.
    pub json_bytes: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an inference request")]
#[schemars(rename = "InferenceRequest")]
pub struct Request<'a> {
    id: Option<String>,
    /// `binary_data_output`, `timeout` in microseconds, `device` and `candidate`. The others are a
    /// module's `args`.
    #[serde(borrow)]
    #[schemars(with = "Option<Entries<serde_json::Value>>")]
    parameters: Option<Entries<'a, &'a RawValue>>,
    #[serde(borrow)]
    inputs: Vec<Input<'a>>,
    /// All of them, if this is left out.
    outputs: Option<Vec<Output>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an input")]
#[schemars(rename = "InferenceInput")]
struct Input<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[schemars(with = "Vec<usize>", length(max = wavegate_wave::limits::RANK))]
    shape: SmallVec<[Whole<usize>; 4]>,
    datatype: Datatype,
    #[serde(default, deserialize_with = "json::object_if_given")]
    parameters: Option<TensorParameters>,
    #[serde(borrow, default, deserialize_with = "raw_text")]
    #[schemars(with = "Option<json::schema::Data>")]
    data: Option<&'a str>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an output")]
#[schemars(rename = "RequestedOutput")]
struct Output {
    name: String,
    #[serde(default, deserialize_with = "json::object_if_given")]
    parameters: Option<TensorParameters>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(expecting = "an object of parameters")]
struct TensorParameters {
    /// The bytes that an input has after the JSON, in place of `data`.
    #[serde(default, deserialize_with = "json::whole_if_given")]
    binary_data_size: Option<usize>,
    /// Whether an output is to follow the JSON.
    binary_data: Option<bool>,
    #[schemars(skip)]
    classification: Option<IgnoredAny>,
    #[schemars(skip)]
    shared_memory_region: Option<IgnoredAny>,
}

impl<'a> HasInputs<'a> for Request<'a> {
    fn data_mut<'s>(&'s mut self) -> impl Iterator<Item = &'s mut &'a str>
    where
        'a: 's,
    {
        self.inputs.iter_mut().filter_map(|input| input.data.as_mut())
    }
}

impl Call {
    /// The JSON, and the tensors' bytes that follow it.
    pub fn split<'a>(&self, body: &'a [u8]) -> Result<(&'a [u8], &'a [u8])> {
        let Some(json_bytes) = self.json_bytes else { return Ok((body, &[])) };
        let parts = body.split_at_checked(json_bytes);
        parts.filter(|(json, _)| json.trim_ascii_end().ends_with(b"}")).ok_or_else(|| {
            let detail = format!(
                "Inference-Header-Content-Length is {json_bytes}, but the JSON does not end there. \
                 Triton's client leaves that header in a `headers` dict, so share none between calls"
            );
            Error::new(Code::BadRequest, detail)
        })
    }

    /// `args` is where a module's are put, for the descriptor to refer to.
    pub fn translate<'a>(
        self,
        request: Request<'a>,
        binary: &'a [u8],
        view: &View,
        args: &'a mut Option<Box<RawValue>>,
    ) -> Result<(Descriptor<'a, Candidate>, Wishes)> {
        let kind = kind_of(view, &self.model)?;
        let (mut descriptor, mut others) = (Descriptor::default(), BTreeMap::new());
        let mut is_binary = false;
        for (name, value) in request.parameters.unwrap_or_default().0 {
            let known = apply(&name, value.get(), &mut descriptor, &mut is_binary);
            if !known.map_err(|error| error.within(&name).within("parameters"))? {
                others.insert(name, value);
            }
        }
        descriptor.inputs = inputs(request.inputs, binary)?;
        if kind == Kind::Wave {
            descriptor.wave = Some(NameOr::Name(self.model.clone().into()));
        } else {
            descriptor.module = Some(self.model.clone());
            descriptor.args = Some(args.insert(to_raw_value(&others).expect("it is JSON")));
        }
        let outputs = outputs(request.outputs.unwrap_or_default(), is_binary)?;
        let encoding = encoding(is_binary);
        Ok((descriptor, Wishes { model: self.model, id: request.id, outputs, encoding }))
    }
}

/// Says whether the parameter is the service's.
fn apply(
    name: &str,
    value: &str,
    descriptor: &mut Descriptor<Candidate>,
    is_binary: &mut bool,
) -> Result<bool> {
    match name {
        "binary_data_output" => *is_binary = json::parse(value)?,
        "timeout" => {
            descriptor.limits.timeout_ms = NonZero::new(json::parse::<u64>(value)?.div_ceil(1000));
        }
        "device" => descriptor.device = json::parse(value)?,
        "candidate" => descriptor.candidate = json::parse(value)?,
        "priority" => {}
        "sequence_id" => return Err(unsupported("sequence", "`keep` a job's state instead")),
        _ => return Ok(false),
    }
    Ok(true)
}

fn inputs<'a>(inputs: Vec<Input<'a>>, mut binary: &'a [u8]) -> Result<Entries<'a, TensorJson<'a>>> {
    check_count("inputs", inputs.len())?;
    let mut entries = Vec::<(Cow<str>, _)>::with_capacity(inputs.len());
    for (index, input) in inputs.into_iter().enumerate() {
        let is_repeated = entries.iter().any(|(name, _)| *name == input.name);
        let tensor = if is_repeated { Err(repeated(&input.name)) } else { input.take(&mut binary) };
        entries.push((input.name, tensor.map_err(|error| error.within(index).within("inputs"))?));
    }
    if !binary.is_empty() {
        let detail =
            format!("no input's `binary_data_size` claims the last {} bytes", binary.len());
        return Err(Error::new(Code::DataLength, detail));
    }
    Ok(Entries(entries))
}

impl<'a> Input<'a> {
    fn take(&self, binary: &mut &'a [u8]) -> Result<TensorJson<'a>> {
        let shape: Shape = self.shape.iter().map(|extent| extent.0).collect();
        let ty = TensorType::new(self.datatype.0, &shape).map_err(|it| it.within("shape"))?;
        match (self.data, self.parameters.unwrap_or_default().supported()?.binary_data_size) {
            (Some(data), None) => Ok(TensorJson::of_data(ty, data)),
            (None, Some(bytes)) => match binary.split_off(..bytes) {
                Some(bytes) => Ok(TensorJson::of_bytes(ty, bytes)),
                None => {
                    let left = binary.len();
                    let detail =
                        format!("`binary_data_size` is {bytes}, but {left} bytes are left");
                    Err(Error::new(Code::DataLength, detail))
                }
            },
            _ => {
                let detail = "an input has either `data` or the parameter `binary_data_size`";
                Err(Error::new(Code::InvalidField, detail))
            }
        }
    }
}

fn outputs(outputs: Vec<Output>, is_binary: bool) -> Result<Vec<(String, Encoding)>> {
    check_count("outputs", outputs.len())?;
    let mut wanted = Vec::with_capacity(outputs.len());
    for (index, Output { name, parameters }) in outputs.into_iter().enumerate() {
        let parameters = match wanted.iter().any(|(known, _)| *known == name) {
            true => Err(repeated(&name)),
            false => parameters.unwrap_or_default().supported(),
        };
        let parameters = parameters.map_err(|error| error.within(index).within("outputs"))?;
        wanted.push((name, encoding(parameters.binary_data.unwrap_or(is_binary))));
    }
    Ok(wanted)
}

impl TensorParameters {
    fn supported(self) -> Result<Self> {
        match (self.classification, self.shared_memory_region) {
            (None, None) => Ok(self),
            (Some(_), _) => Err(unsupported("classification", "end the wave with TopK instead")),
            (_, Some(_)) => Err(unsupported("shared memory", "send binary data instead")),
        }
    }
}

fn encoding(is_binary: bool) -> Encoding {
    if is_binary { Encoding::Binary } else { Encoding::Text }
}

fn repeated(name: &str) -> Error {
    Error::new(Code::DuplicateName, format!("{:?} is given twice", Error::excerpt(name)))
}

fn unsupported(extension: &str, advice: &str) -> Error {
    Error::new(Code::InvalidField, format!("Triton's {extension} extension is not here: {advice}"))
}
