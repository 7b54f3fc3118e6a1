//! The JSON of a job that has succeeded. Tensors' text is written straight into it.

use serde::Serialize;
use wavegate_protocol::DeviceTime;
use wavegate_wave::json::write_tensor;

use super::outputs::{Fate, Output};
use super::trace::WaveTrace;
use crate::blocking;

pub struct Rest<'a> {
    pub id: &'a str,
    /// A module's own JSON.
    pub value: Option<String>,
    pub log: &'a str,
    pub device_time: DeviceTime,
    pub guest_ns: u64,
    pub traces: Option<&'a [WaveTrace]>,
}

#[derive(Serialize)]
struct Usage {
    device_ns: DeviceTime,
    guest_ns: u64,
}

#[derive(Serialize)]
struct Trace<'a> {
    waves: &'a [WaveTrace],
}

pub async fn write(outputs: Vec<Output>, rest: Rest<'_>) -> Vec<u8> {
    let returned = outputs.iter().filter(|output| matches!(output.fate, Fate::Returned(_)));
    let bytes = returned.map(|output| output.ty.bytes()).sum();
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
        match fate {
            Fate::Returned(bytes) => write_tensor(ty, bytes, &mut json),
            Fate::Written(stored) => {
                append(&mut json, br#"{"dtype":"#, ty.dtype());
                append(&mut json, br#","shape":"#, ty.shape());
                append(&mut json, br#","ref":"#, stored);
                json.push(b'}');
            }
        }
    }
    json.push(b'}');
    json
}

fn append(json: &mut Vec<u8>, before: &[u8], value: impl Serialize) {
    json.extend_from_slice(before);
    serde_json::to_writer(json, &value).expect("it is plain data");
}
