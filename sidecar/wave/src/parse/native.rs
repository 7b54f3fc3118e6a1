//! Reads the attributes of a `Kernel` in a native language.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;

use super::attribute::invalid;
use super::kernel::{DEFAULT_CAPACITY, attribute, bounded, forbid};
use super::written::NodeJson;
use crate::kernel::{Binding, Language, Native, Translation};
use crate::{Code, Error, Result, limits};

const SPIRV_MAGIC: [u8; 4] = 0x0723_0203u32.to_le_bytes();

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a capacity")]
struct EnqueueJson {
    capacity: Option<u64>,
}

pub fn kernel(node: &NodeJson, language: Language, text: String) -> Result<Translation> {
    forbid(node, "overrides", "WGSL")?;
    if let Language::Opencl | Language::Spirv = language {
        forbid(node, "workgroup_bytes", "CUDA C++ and PTX")?;
    }
    let native = Native {
        language,
        entry: attribute(node, "entry", Ok)?,
        workgroup: attribute(node, "workgroup_size", workgroup)?,
        workgroup_bytes: attribute(node, "workgroup_bytes", Ok)?.unwrap_or(0),
        capacity: attribute(node, "enqueue", capacity)?,
        pointer: None,
    };
    let binding = |(slot, name): (usize, &String)| Binding {
        slot,
        name: name.clone(),
        is_written: slot >= node.inputs.len(),
        least_bytes: 0,
        stride: None,
        float: None,
    };
    Ok(Translation {
        bindings: node.inputs.iter().chain(&node.outputs).enumerate().map(binding).collect(),
        code: code(language, text).map_err(|error| error.within("source").within("attrs"))?,
        native: Some(native),
    })
}

fn code(language: Language, text: String) -> Result<Vec<u8>> {
    let code = match language {
        Language::Spirv => BASE64_STANDARD
            .decode(text)
            .ok()
            .filter(|code| code.starts_with(&SPIRV_MAGIC) && code.len().is_multiple_of(4))
            .ok_or("this is not a little-endian SPIR-V module in base64"),
        _ if text.contains('\0') => Err("the source has a NUL character"),
        _ => Ok(text.into_bytes()),
    };
    code.map_err(|detail| Error::new(Code::InvalidKernel, detail))
}

fn workgroup(counts: Vec<u32>) -> Result<[u32; 3]> {
    if !(1..=3).contains(&counts.len()) {
        return Err(invalid("workgroup_size has 1 to 3 counts"));
    }
    let items = counts.iter().fold(1, |items: u64, &count| items.saturating_mul(count.into()));
    bounded("a workgroup's items", items, limits::WORKGROUP_ITEMS)?;
    Ok(std::array::from_fn(|axis| counts.get(axis).copied().unwrap_or(1)))
}

fn capacity(EnqueueJson { capacity }: EnqueueJson) -> Result<u32> {
    bounded("capacity", capacity.unwrap_or(DEFAULT_CAPACITY), limits::ENQUEUE_CAPACITY)
        .map_err(|error| error.within("capacity"))
}
