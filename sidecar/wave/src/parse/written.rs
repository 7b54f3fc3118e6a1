//! The fields of a wave's JSON.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::dimension::Dimension;
use crate::json::{self, Entries, TensorJson};
use crate::link::Size;
use crate::tensor::check_rank;
use crate::{Code, Dtype, Error, Result};

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a wave")]
pub struct GraphJson<'a> {
    /// The contract. An inline wave may leave it out, and take the types of the job's inputs.
    #[serde(borrow)]
    #[schemars(with = "Option<json::schema::Declarations>")]
    pub inputs: Option<&'a RawValue>,
    #[serde(borrow, default)]
    pub constants: Entries<'a, TensorJson<'a>>,
    #[serde(borrow, default)]
    pub nodes: Vec<NodeJson<'a>>,
    #[schemars(length(min = 1))]
    pub outputs: Vec<String>,
    /// `fast` allows TF32 and approximate functions.
    pub math: Option<Math>,
    /// Symbols that may be padded with zeros to a multiple, so that different lengths batch.
    #[serde(borrow, default)]
    #[schemars(with = "Entries<usize>")]
    pub pad: Entries<'a, json::Whole<usize>>,
}

#[derive(Deserialize, PartialEq, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Math {
    Exact,
    Fast,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a node")]
#[schemars(rename = "Node")]
pub struct NodeJson<'a> {
    #[schemars(with = "json::schema::OperatorName")]
    pub op: String,
    #[serde(rename = "in", default)]
    pub inputs: Vec<String>,
    #[serde(rename = "out")]
    pub outputs: Vec<String>,
    #[serde(borrow, default)]
    #[schemars(with = "Entries<serde_json::Value>")]
    pub attrs: Entries<'a, &'a RawValue>,
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an input's dtype and shape")]
pub struct Declaration {
    pub dtype: Option<Dtype>,
    #[schemars(with = "Option<Vec<json::schema::Dimension>>")]
    shape: Option<Vec<serde_json::Value>>,
}

impl GraphJson<'_> {
    /// The inputs, which are either an object of declarations or only a list of names.
    pub fn declarations(&self) -> Result<Vec<(String, Declaration)>> {
        let text = self.inputs.map_or("[]", RawValue::get);
        if text.starts_with('[') {
            let names: Vec<String> = json::parse(text)?;
            return Ok(names.into_iter().map(|name| (name, Declaration::default())).collect());
        }
        let Entries(entries) = json::parse(text)?;
        Ok(entries.into_iter().map(|(name, declared)| (name.into_owned(), declared)).collect())
    }

    /// The size of this graph without those nested in it.
    pub fn size(&self) -> Size {
        let edges: usize = self.nodes.iter().map(|n| n.inputs.len() + n.outputs.len()).sum();
        // Binding a declaration takes time in step with its text.
        let declared = self.inputs.map_or(0, |text| text.get().len() / 4);
        let names = edges + declared + self.constants.0.len() + self.outputs.len();
        Size { nodes: self.nodes.len(), names, ..Size::default() }
    }
}

impl Declaration {
    pub fn dimensions(&self) -> Result<Option<Vec<Dimension>>> {
        self.shape.as_deref().map(dimensions).transpose().map_err(|error| error.within("shape"))
    }
}

pub fn dimensions(shape: &[serde_json::Value]) -> Result<Vec<Dimension>> {
    check_rank(shape.len())?;
    let dimension = |(axis, written): (usize, &serde_json::Value)| {
        let count = written.as_number().map(|number| json::whole(number).into());
        let written = count.as_ref().unwrap_or(written);
        let text = written.as_str().map_or_else(|| written.to_string(), str::to_owned);
        let parsed = match written.is_string() || written.is_u64() {
            true => Dimension::parse(&text),
            false => {
                let text = Error::excerpt(&text);
                let detail = format!("a dimension is a count or a string, not {text}");
                Err(Error::new(Code::InvalidField, detail))
            }
        };
        parsed.map_err(|error| error.within(axis))
    };
    shape.iter().enumerate().map(dimension).collect()
}
