//! One node of a model, as one of a wave.

use serde_json::{Map, Value, json};
use wavegate_wave::operators::{self, Kind};
use wavegate_wave::{Error, Result};

use crate::graph::{Body, Importer, NODE_BYTES, Scope, Written};
use crate::proto::{self, Held};
use crate::tensor;

/// Operators of waves that a model cannot name.
const NOT_IN_ONNX: &[&str] = &["Call", "Expm1", "Kernel", "Log1p", "Random", "Repeat", "Sort"];

pub struct WaveNode {
    pub op: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attrs: Map<String, Value>,
}

impl WaveNode {
    pub fn new(op: &str, inputs: &[&str], output: &str) -> Self {
        let inputs = inputs.iter().map(|&input| input.into()).collect();
        Self { op: op.into(), inputs, outputs: vec![output.into()], attrs: Map::new() }
    }

    pub fn with(mut self, attribute: &str, value: Value) -> Self {
        self.attrs.insert(attribute.into(), value);
        self
    }

    pub fn into_json(self) -> Value {
        let mut node = json!({"op": self.op, "in": self.inputs, "out": self.outputs});
        if !self.attrs.is_empty() {
            node["attrs"] = self.attrs.into();
        }
        node
    }
}

impl<'a> Importer<'a> {
    pub fn node(
        &mut self,
        node: &'a proto::Node,
        scope: &Scope<'a, '_>,
        body: &mut Body,
    ) -> Result<()> {
        let mut attrs = Map::new();
        for (name, written) in scope.attributes(node) {
            attrs.insert(name.into(), self.attribute(written)?);
        }
        let (inputs, outputs) =
            (self.names(&node.inputs, scope)?, self.names(&node.outputs, scope)?);
        let mut written =
            WaveNode { op: Error::excerpt(&node.operator).into(), inputs, outputs, attrs };
        for names in [&mut written.inputs, &mut written.outputs] {
            while names.pop_if(|name| name.is_empty()).is_some() {}
        }
        let rewritten = match &*node.operator {
            op if !proto::is_standard(&node.domain) => Err(format!("{}.{op}", node.domain)),
            op if NOT_IN_ONNX.contains(&op) => Err(op.to_owned()),
            _ => self.rewrite(written, scope.opset, &mut body.constants),
        };
        for (index, node) in self.supported(rewritten).into_iter().flatten().enumerate() {
            self.budget.spend(index.min(1) * NODE_BYTES)?;
            body.nodes.extend(self.supported(typed(node)));
        }
        Ok(())
    }

    fn attribute(&mut self, (attribute, scope): Written<'a, '_>) -> Result<Value> {
        let proto::Attribute { text, floats, ints, texts, .. } = attribute;
        let values = floats.len() + ints.len() + texts.len();
        let text_bytes = text.len() + texts.iter().map(String::len).sum::<usize>();
        self.budget.spend(values * size_of::<Value>() + text_bytes)?;
        Ok(match (attribute.held(), &attribute.tensor, &attribute.graph) {
            (Held::Float, ..) => float(attribute.float),
            (Held::Int, ..) => json!(attribute.int),
            (Held::Text, ..) => json!(text),
            (Held::Floats, ..) => floats.iter().copied().map(float).collect(),
            (Held::Ints, ..) => json!(ints),
            (Held::Texts, ..) => json!(texts),
            (Held::Tensor, Some(tensor), _) => self.constant(tensor)?,
            (Held::Graph, _, Some(graph)) => self.graph(graph, scope)?.0,
            _ => Value::Null,
        })
    }
}

fn float(value: f32) -> Value {
    match f64::from(value) {
        f64::INFINITY => json!("Infinity"),
        f64::NEG_INFINITY => json!("-Infinity"),
        value if value.is_nan() => json!("NaN"),
        value => json!(value),
    }
}

/// Spells attributes as the operator's entry wants them. The error says what is unsupported.
fn typed(mut node: WaveNode) -> Result<WaveNode, String> {
    let operator = operators::all().iter().find(|operator| operator.name == node.op);
    let operator = operator.ok_or_else(|| node.op.clone())?;
    for (name, mut value) in std::mem::take(&mut node.attrs) {
        let entry = operator.attributes.iter().find(|attribute| attribute.name == name);
        let entry = entry.ok_or_else(|| format!("{} with {name}", node.op))?;
        match (entry.kind, value.as_i64()) {
            (Kind::Dtype, Some(0)) => continue,
            (Kind::Dtype, Some(code)) => value = json!(tensor::dtype(code)?),
            (Kind::Flag(_), Some(flag)) => value = json!(flag != 0),
            (Kind::Choice(choices), _)
                if let Some(choice) = value.as_str()
                    && !choices.contains(&choice) =>
            {
                return Err(format!("{} with {name} {choice}", node.op));
            }
            _ => {}
        }
        node.attrs.insert(name, value);
    }
    Ok(node)
}
