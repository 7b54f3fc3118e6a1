//! The protocol's response. Tensors' text is written straight into it.

use schemars::JsonSchema;
use serde::Serialize;
use wavegate_protocol::DeviceTime;
use wavegate_wave::json::schema::Data;
use wavegate_wave::json::{write_elements, write_shape};
use wavegate_wave::{Code, Error, Result};

use super::{Datatype, VERSION};
use crate::blocking;
use crate::job::form::{Encoding, Parts};
use crate::job::outputs::{Fate, Output};
use crate::job::result::{Rest, append, text_outputs_bytes};

/// What a request asks of its response.
#[derive(Clone)]
pub struct Wishes {
    pub(super) model: String,
    pub(super) id: Option<String>,
    /// In the order in which they are wanted. If there are none, all are, in `encoding`.
    pub(super) outputs: Vec<(String, Encoding)>,
    pub(super) encoding: Encoding,
}

/// In binary, the outputs' bytes follow this, in its order.
#[derive(JsonSchema)]
#[schemars(rename = "InferenceResponse")]
#[expect(dead_code, reason = "it is the schema of what is written below")]
pub struct Response {
    model_name: String,
    model_version: String,
    /// The request's, or else the job's.
    id: String,
    outputs: Vec<InferenceOutput>,
    parameters: ResponseParameters,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it is the schema of what is written below")]
struct InferenceOutput {
    name: String,
    datatype: Datatype,
    shape: Vec<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Data>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parameters: Option<BinaryData>,
}

#[derive(Serialize, JsonSchema)]
struct BinaryData {
    binary_data_size: usize,
}

#[derive(Serialize, JsonSchema)]
struct ResponseParameters {
    device_ns: DeviceTime,
    guest_ns: u64,
    /// A module's own JSON, as a string, since a parameter cannot be an object.
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    log: String,
}

impl Wishes {
    pub fn encoding(&self, output: &str) -> Option<Encoding> {
        if self.outputs.is_empty() {
            return Some(self.encoding);
        }
        self.outputs.iter().find(|(name, _)| name == output).map(|(_, encoding)| *encoding)
    }

    /// Refuses a wish for an output that is not among these.
    pub fn check<'a>(&self, known: impl Iterator<Item = &'a str> + Clone) -> Result<()> {
        let is_unknown = |(name, _): &(String, _)| known.clone().all(|known| known != name);
        self.outputs.iter().position(is_unknown).map_or(Ok(()), |at| {
            let error = Error::unknown(Code::UndefinedName, "output", &self.outputs[at].0, known);
            Err(error.within(at).within("outputs"))
        })
    }

    pub(in crate::job) async fn write(
        &self,
        mut outputs: Vec<Output>,
        rest: Rest<'_>,
    ) -> Result<Parts> {
        if !self.outputs.is_empty() {
            let place = |it: &Output| self.outputs.iter().position(|(name, _)| *name == it.name);
            outputs.sort_by_cached_key(place);
        }
        let Rest { id, value: result, log, device_time: device_ns, guest_ns, .. } = rest;
        let bytes = text_outputs_bytes(&outputs) + result.as_ref().map_or(0, String::len);
        let parameters = ResponseParameters { device_ns, guest_ns, result, log: log.to_owned() };
        let mut json = Vec::with_capacity(256 + 4 * bytes);
        append(&mut json, br#"{"model_name":"#, &self.model);
        append(&mut json, br#","model_version":"#, VERSION);
        append(&mut json, br#","id":"#, self.id.as_deref().unwrap_or(id));
        Ok(blocking::run_sized(bytes, move || finish(json, outputs, parameters)).await)
    }
}

fn finish(mut json: Vec<u8>, outputs: Vec<Output>, parameters: ResponseParameters) -> Parts {
    let mut tensors = Vec::new();
    json.extend_from_slice(br#","outputs":["#);
    for (index, Output { name, ty, fate }) in outputs.into_iter().enumerate() {
        append(&mut json, if index == 0 { br#"{"name":"# } else { br#",{"name":"# }, name);
        append(&mut json, br#","datatype":"#, Datatype(ty.dtype()).name());
        json.extend_from_slice(br#","shape":"#);
        write_shape(ty.shape(), &mut json);
        match fate {
            Fate::Returned(bytes, Encoding::Text) => {
                json.extend_from_slice(br#","data":"#);
                write_elements(ty.dtype(), &bytes, &mut json);
            }
            Fate::Returned(bytes, Encoding::Binary) => {
                append(
                    &mut json,
                    br#","parameters":"#,
                    BinaryData { binary_data_size: bytes.len() },
                );
                tensors.push(bytes);
            }
            Fate::Written(_) => unreachable!("the protocol has no way to store an output"),
        }
        json.push(b'}');
    }
    append(&mut json, br#"],"parameters":"#, parameters);
    json.push(b'}');
    Parts { head: json.into(), tensors }
}
