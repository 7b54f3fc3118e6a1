//! Reads the attributes of a `Kernel`, which refer to each other and to the node's inputs.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value as Json;
use strum::VariantNames;

use super::attribute::{invalid, value};
use super::written::{NodeJson, dimensions};
use super::{Parser, native};
use crate::graph::{KernelOutput, KernelSetting};
use crate::json::Entries;
use crate::kernel::{Language, Queue, Source, Written};
use crate::{Code, Dtype, Error, Result, Scalar, limits};

const WGSL: &str = "wgsl";
pub(super) const DEFAULT_CAPACITY: u64 = 4096;
const DEFAULT_DEPTH: u64 = 8;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an output's dtype and shape, or the input it is from")]
struct OutputJson {
    dtype: Option<Dtype>,
    shape: Option<Vec<Json>>,
    from: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "entries, a capacity and a depth")]
struct EnqueueJson {
    entries: Vec<String>,
    capacity: Option<u64>,
    depth: Option<u64>,
}

impl Parser {
    /// `None` for WGSL. A tenant without the grant hears of that before any other fault.
    pub(super) fn language(&self, node: &NodeJson) -> Result<Option<Language>> {
        let check = |name: String| match name.parse() {
            Ok(language) if self.is_granted => Ok(Some(language)),
            Ok(language) => Err(Language::refusal(language)),
            Err(_) if name == WGSL => Ok(None),
            Err(_) => {
                let known = [WGSL].into_iter().chain(Language::VARIANTS.iter().copied());
                Err(Error::unknown(Code::InvalidAttribute, "language", &name, known))
            }
        };
        attribute(node, "language", check).map(Option::flatten)
    }

    /// The node is known to have the required attributes.
    pub(super) fn kernel(&mut self, node: &NodeJson) -> Result<KernelSetting> {
        let text = attribute(node, "source", text)?.unwrap_or_default();
        let (written, queue) = match self.language(node)? {
            Some(language) => (Written::Native(native::kernel(node, language, text)?), None),
            None => shader(node, text)?,
        };
        let groups = attribute(node, "workgroups", |counts: Vec<Json>| match counts.len() {
            1..=3 => dimensions(&counts),
            _ => Err(invalid("workgroups has 1 to 3 counts")),
        })?;
        let outputs = attribute(node, "outputs", |written| outputs(written, node))?;
        let arguments = attribute(node, "arguments", |values: Vec<Json>| match values.len() {
            0..=limits::RANK => dimensions(&values),
            _ => Err(invalid(format!("a kernel has at most {} arguments", limits::RANK))),
        })?;
        self.kernels.push(self.locate(written));
        Ok(KernelSetting {
            kernel: self.kernels.len() - 1,
            groups: groups.unwrap_or_default(),
            outputs: outputs.unwrap_or_default(),
            queue,
            arguments: arguments.unwrap_or_default(),
        })
    }
}

fn shader(node: &NodeJson, text: String) -> Result<(Written, Option<Queue>)> {
    for name in ["workgroup_size", "workgroup_bytes", "arguments"] {
        forbid(node, name, "native kernels")?;
    }
    let (children, queue) = attribute(node, "enqueue", enqueue)?.unzip();
    let source = Source {
        text,
        entry: attribute(node, "entry", Ok)?,
        overrides: attribute(node, "overrides", overrides)?.unwrap_or_default(),
        children: children.unwrap_or_default(),
    };
    Ok((Written::Wgsl(source), queue))
}

/// Refuses an attribute of another language.
pub(super) fn forbid(node: &NodeJson, name: &str, owner: &str) -> Result<()> {
    let refuse = |IgnoredAny| Err::<(), _>(invalid(format!("`{name}` is only for {owner}")));
    attribute(node, name, refuse).map(drop)
}

pub(super) fn bounded(what: &str, count: u64, most: usize) -> Result<u32> {
    if (1..=most as u64).contains(&count) {
        return Ok(count as u32);
    }
    Err(invalid(format!("{what} must be from 1 to {most}, not {count}")))
}

pub(super) fn attribute<'a, W: Deserialize<'a>, T>(
    node: &NodeJson<'a>,
    name: &str,
    read: impl FnOnce(W) -> Result<T>,
) -> Result<Option<T>> {
    let Some((_, written)) = node.attrs.0.iter().find(|(given, _)| given == name) else {
        return Ok(None);
    };
    value(written.get())
        .and_then(read)
        .map(Some)
        .map_err(|error| error.within(name).within("attrs"))
}

fn text(text: String) -> Result<String> {
    if text.len() > limits::KERNEL_SOURCE_BYTES {
        let detail = format!("a kernel's source has at most {} bytes", limits::KERNEL_SOURCE_BYTES);
        return Err(Error::new(Code::LimitExceeded, detail));
    }
    Ok(text)
}

fn overrides(Entries(entries): Entries<Json>) -> Result<Vec<(String, Scalar)>> {
    let entry = |(name, value): (std::borrow::Cow<str>, Json)| match value
        .as_f64()
        .or(value.as_bool().map(f64::from))
    {
        Some(number) => Ok((name.into_owned(), Scalar::from_f64(Dtype::F64, number))),
        None => Err(invalid("expected a number or a bool").within(Error::excerpt(&name))),
    };
    entries.into_iter().map(entry).collect()
}

fn enqueue(EnqueueJson { entries, capacity, depth }: EnqueueJson) -> Result<(Vec<String>, Queue)> {
    let bounded = |field, count, most| bounded(field, count, most).map_err(|e| e.within(field));
    bounded("entries", entries.len() as u64, limits::KERNEL_CHILDREN)?;
    if let Some(at) = (1..entries.len()).find(|&at| entries[..at].contains(&entries[at])) {
        return Err(invalid("this entry point is listed twice").within(at).within("entries"));
    }
    let capacity = capacity.unwrap_or(DEFAULT_CAPACITY);
    let capacity = bounded("capacity", capacity, limits::ENQUEUE_CAPACITY)?;
    let depth = bounded("depth", depth.unwrap_or(DEFAULT_DEPTH), limits::ENQUEUE_DEPTH)?;
    Ok((entries, Queue { capacity, depth }))
}

fn outputs(written: Vec<OutputJson>, node: &NodeJson) -> Result<Vec<KernelOutput>> {
    let (described, named) = (written.len(), node.outputs.len());
    if described != named {
        let detail = format!("it describes {described} outputs, and the node names {named}");
        return Err(Error::new(Code::WrongArity, detail));
    } else if node.inputs.len() + named > limits::KERNEL_BINDINGS {
        let detail = format!("a kernel has at most {} inputs and outputs", limits::KERNEL_BINDINGS);
        return Err(Error::new(Code::LimitExceeded, detail));
    }
    let each = |(at, written)| output(written, &node.inputs).map_err(|error| error.within(at));
    written.into_iter().enumerate().map(each).collect()
}

fn output(
    OutputJson { dtype, shape, from }: OutputJson,
    inputs: &[String],
) -> Result<KernelOutput> {
    if from.is_none() && (dtype.is_none() || shape.is_none()) {
        return Err(invalid("an output needs a `dtype` and a `shape`, or else `from`"));
    }
    let position = |name: String| {
        inputs.iter().position(|input| *input == name).ok_or_else(|| {
            let known = inputs.iter().map(String::as_str);
            Error::unknown(Code::InvalidAttribute, "input of the node", &name, known).within("from")
        })
    };
    let shape = shape.map(|shape| dimensions(&shape).map_err(|error| error.within("shape")));
    Ok(KernelOutput { dtype, shape: shape.transpose()?, from: from.map(position).transpose()? })
}
