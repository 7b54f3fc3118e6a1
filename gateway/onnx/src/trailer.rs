//! What can be added to a model by writing more bytes after it, since protocol buffers merge.

use std::collections::BTreeSet;

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use serde_json::{Map, Value, json};
use wavegate_wave::{Code, Error, Result};

use crate::budget::Budget;
use crate::proto::{self, Attachment, Entry, Graph, Model, Node};

const PAD_KEY: &str = "wavegate.pad";
const MATH_KEY: &str = "wavegate.math";
const DEFAULT_MULTIPLE: u64 = 32;

/// The fields of a wave that ONNX has no place for. A model holds them in its `metadata_props`.
#[derive(Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// `SYMBOL` or `SYMBOL:MULTIPLE`, with commas between several.
    pub pad: Option<String>,
    pub math: Option<String>,
}

impl Settings {
    /// The bytes that give these to the model that they follow.
    pub fn trailer(self) -> Vec<u8> {
        let given = [(PAD_KEY, self.pad), (MATH_KEY, self.math)].into_iter();
        let entries =
            given.filter_map(|(key, value)| Some(Entry { key: key.into(), value: value? }));
        Model { metadata: entries.collect(), ..Model::default() }.encode_to_vec()
    }
}

pub(crate) fn apply_settings(model: &Model, wave: &mut Value) -> Result<()> {
    if let Some(math) = proto::lookup(&model.metadata, MATH_KEY) {
        wave["math"] = Error::excerpt(math).into();
    }
    let pad = Error::excerpt(proto::lookup(&model.metadata, PAD_KEY).unwrap_or_default());
    let entry = |entry: &str| match entry.split_once(':') {
        None => Ok((entry.to_owned(), json!(DEFAULT_MULTIPLE))),
        Some((symbol, multiple)) if let Ok(multiple) = multiple.parse::<u32>() => {
            Ok((symbol.to_owned(), json!(multiple)))
        }
        Some(_) => {
            let detail = format!("`pad` takes SYMBOL or SYMBOL:MULTIPLE, not {entry:?}");
            Err(Error::new(Code::InvalidField, detail))
        }
    };
    if !pad.is_empty() {
        wave["pad"] = pad.split(',').map(entry).collect::<Result<Map<_, _>>>()?.into();
    }
    Ok(())
}

/// What goes between a model and the contents of one of its [`external_files`].
pub fn attachment_head(location: &str, file_bytes: u64) -> Vec<u8> {
    let mut inner = Attachment { location: location.into(), data: Bytes::new() }.encode_to_vec();
    encode_key(2, WireType::LengthDelimited, &mut inner);
    encode_varint(file_bytes, &mut inner);
    let mut head = Vec::new();
    encode_key(1000, WireType::LengthDelimited, &mut head);
    encode_varint(inner.len() as u64 + file_bytes, &mut head);
    [head, inner].concat()
}

/// The locations of a model's external data that it does not carry.
pub fn external_files(file: Bytes) -> Result<BTreeSet<String>> {
    let (model, mut found) = (Budget::default().decode(file)?, BTreeSet::new());
    model.graph.iter().for_each(|graph| in_graph(graph, &mut found));
    model.functions.iter().for_each(|function| in_nodes(&function.nodes, &mut found));
    for attachment in &model.attachments {
        found.remove(&attachment.location);
    }
    Ok(found)
}

fn in_graph(graph: &Graph, found: &mut BTreeSet<String>) {
    found.extend(graph.initializers.iter().filter_map(location));
    in_nodes(&graph.nodes, found);
}

fn in_nodes(nodes: &[Node], found: &mut BTreeSet<String>) {
    for attribute in nodes.iter().flat_map(|node| &node.attributes) {
        found.extend(attribute.tensor.as_deref().and_then(location));
        attribute.graph.iter().for_each(|graph| in_graph(graph, found));
    }
}

fn location(tensor: &proto::Tensor) -> Option<String> {
    proto::lookup(&tensor.external, "location").filter(|_| tensor.is_external).map(str::to_owned)
}
