//! The JSON of a job that has succeeded. Tensors' text is written straight into it.

use serde::Serialize;
use wavegate_protocol::DeviceTime;
use wavegate_wave::Dtype;
use wavegate_wave::json::schema::Data;
use wavegate_wave::json::{Entries, write_tensor};

use super::form::Encoding;
use super::outputs::{Fate, Output};
use super::trace::WaveTrace;
use crate::blocking;
use crate::queue::Status;

pub struct Rest<'a> {
    pub id: &'a str,
    /// A module's own JSON.
    pub value: Option<String>,
    pub log: &'a str,
    pub device_time: DeviceTime,
    pub guest_ns: u64,
    pub traces: Option<&'a [WaveTrace]>,
}

#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "JobUsage")]
struct Usage {
    device_ns: DeviceTime,
    guest_ns: u64,
}

#[derive(Serialize, schemars::JsonSchema)]
struct Trace<'a> {
    waves: &'a [WaveTrace],
}

#[derive(schemars::JsonSchema)]
#[expect(dead_code, reason = "it is the schema of what is written below")]
pub struct JobResult {
    id: String,
    status: Status,
    /// In their declared order.
    outputs: Entries<'static, JobOutput>,
    /// A module's own JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    log: Option<String>,
    usage: Usage,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace: Option<Trace<'static>>,
}

#[derive(schemars::JsonSchema)]
#[expect(dead_code, reason = "it is the schema of what is written below")]
struct JobOutput {
    dtype: Dtype,
    shape: Vec<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Data>,
    /// In place of `data`, the name that it was stored or kept under.
    #[serde(skip_serializing_if = "Option::is_none")]
    r#ref: Option<String>,
}

/// The bytes of the tensors that are to be written as text.
pub fn text_outputs_bytes(outputs: &[Output]) -> usize {
    let in_text = outputs.iter().filter(|it| matches!(it.fate, Fate::Returned(_, Encoding::Text)));
    in_text.map(|output| output.ty.bytes()).sum()
}

pub async fn write(outputs: Vec<Output>, rest: Rest<'_>) -> Vec<u8> {
    let bytes = text_outputs_bytes(&outputs);
    let mut json = Vec::with_capacity(256 + 4 * bytes);
    append(&mut json, br#"{"id":"#, rest.id);
    let mut json = blocking::run_sized(bytes, move || write_outputs(json, &outputs)).await;
    if let Some(value) = rest.value {
        json.extend_from_slice(br#","result":"#);
        json.extend_from_slice(value.as_bytes());
    }
    if !rest.log.is_empty() {
        append(&mut json, br#","log":"#, rest.log);
    }
    append(
        &mut json,
        br#","usage":"#,
        Usage { device_ns: rest.device_time, guest_ns: rest.guest_ns },
    );
    if let Some(waves) = rest.traces {
        append(&mut json, br#","trace":"#, Trace { waves });
    }
    json.push(b'}');
    json
}

fn write_outputs(mut json: Vec<u8>, outputs: &[Output]) -> Vec<u8> {
    json.extend_from_slice(br#","status":"succeeded","outputs":{"#);
    for (index, Output { name, ty, fate }) in outputs.iter().enumerate() {
        append(&mut json, if index == 0 { b"" } else { b"," }, name);
        json.push(b':');
        if let Fate::Returned(bytes, Encoding::Text) = fate {
            write_tensor(ty, bytes, &mut json);
            continue;
        }
        append(&mut json, br#"{"dtype":"#, ty.dtype());
        append(&mut json, br#","shape":"#, ty.shape());
        if let Fate::Written(stored) = fate {
            append(&mut json, br#","ref":"#, stored);
        }
        json.push(b'}');
    }
    json.push(b'}');
    json
}

pub fn append(json: &mut Vec<u8>, before: &[u8], value: impl Serialize) {
    json.extend_from_slice(before);
    serde_json::to_writer(json, &value).expect("it is plain data");
}
