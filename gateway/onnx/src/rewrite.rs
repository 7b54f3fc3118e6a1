//! Nodes that a wave writes in another way: those of older opsets, and a few that need no operator.

use serde_json::{Map, Value, json};

use crate::graph::Importer;
use crate::node::WaveNode;

type Constants = Map<String, Value>;
/// The error says what is unsupported.
type Rewritten = Result<Vec<WaveNode>, String>;

/// An operator, the opset at which these attributes became its next inputs, and their names.
const MOVED_TO_INPUTS: &[(&str, i64, &[&str])] = &[
    ("Clip", 11, &["min", "max"]),
    ("Pad", 11, &["pads", "value"]),
    ("Slice", 10, &["starts", "ends", "axes"]),
    ("Split", 13, &["split"]),
    ("Squeeze", 13, &["axes"]),
    ("TopK", 10, &["k"]),
    ("Unsqueeze", 13, &["axes"]),
];
/// Operators that meant something else before these opsets.
const REDEFINED: &[(&str, i64)] = &[("GroupNormalization", 21), ("Resize", 11)];

impl Importer<'_> {
    pub fn rewrite(
        &mut self,
        mut node: WaveNode,
        opset: i64,
        constants: &mut Constants,
    ) -> Rewritten {
        let is_older = |op: &str, since: i64| op == node.op && opset < since;
        if let Some((op, since)) = REDEFINED.iter().find(|(op, since)| is_older(op, *since)) {
            return Err(format!("{op} before opset {since}"));
        }
        let moved = MOVED_TO_INPUTS.iter().find(|(op, since, _)| is_older(op, *since));
        if let Some((.., names)) = moved {
            return Ok(self.move_to_inputs(node, names, constants));
        }
        match (&*node.op, node.inputs.len(), node.outputs.len()) {
            ("Constant", 0, 1) if let Some(value) = node.attrs.remove("value") => {
                constants.insert(node.outputs.remove(0), value);
                return Ok(Vec::new());
            }
            ("Softmax" | "LogSoftmax", 1, 1) if opset < 13 => return Ok(self.flat_softmax(node)),
            ("Dropout", 1 | 2, 1 | 2) => return Ok(self.dropout(&node)),
            ("Dropout", 3, 1 | 2) if constants.get(&node.inputs[2]).is_some_and(is_false) => {
                return Ok(self.dropout(&node));
            }
            ("Dropout", ..) => return Err("Dropout that may be in training".into()),
            ("Scatter", ..) => node.op = "ScatterElements".into(),
            ("Upsample", 1 | 2, _) => return Ok(vec![self.upsample(node, constants)]),
            ("Loop", 2.., _) => return self.repeat(node, constants),
            ("DFT", ..) if opset < 20 => _ = node.attrs.entry("axis").or_insert(json!(1)),
            ("BatchNormalization", ..) => drop_default(&mut node, "spatial", &json!(1)),
            ("LSTM", ..) => {
                drop_default(&mut node, "input_forget", &json!(0));
                drop_activations(&mut node, &["Sigmoid", "Tanh", "Tanh"]);
            }
            ("GRU", ..) => drop_activations(&mut node, &["Sigmoid", "Tanh"]),
            _ => {}
        }
        Ok(vec![node])
    }

    fn named_constant(&mut self, dtype: &str, data: Value, constants: &mut Constants) -> String {
        let name = self.fresh_name();
        constants.insert(name.clone(), json!({"dtype": dtype, "data": data}));
        name
    }

    /// Gives the name of the output of a new node.
    fn add(&mut self, op: &str, inputs: &[&str], nodes: &mut Vec<WaveNode>) -> String {
        let output = self.fresh_name();
        nodes.push(WaveNode::new(op, inputs, &output));
        output
    }

    fn move_to_inputs(
        &mut self,
        mut node: WaveNode,
        names: &[&str],
        constants: &mut Constants,
    ) -> Vec<WaveNode> {
        let (mut nodes, data) = (Vec::new(), node.inputs.first().cloned().unwrap_or_default());
        for (position, &name) in (1..).zip(names) {
            let input = match node.attrs.remove(name) {
                Some(value) if value.is_f64() || value.is_string() => {
                    let number = self.named_constant("f32", value, constants);
                    self.add("CastLike", &[&number, &data], &mut nodes)
                }
                Some(value) => self.named_constant("i64", value, constants),
                None => continue,
            };
            node.inputs.resize(position, String::new());
            node.inputs.push(input);
        }
        nodes.push(node);
        nodes
    }

    /// It took all the axes from `axis` on as one.
    fn flat_softmax(&mut self, mut node: WaveNode) -> Vec<WaveNode> {
        let axis = node.attrs.remove("axis").unwrap_or(json!(1));
        if axis == -1 {
            return vec![node];
        }
        let (x, flat) = (&*node.inputs[0], self.fresh_name());
        let mut nodes = vec![WaveNode::new("Flatten", &[x], &flat).with("axis", axis)];
        let (rows, shape) =
            (self.add(&node.op, &[&flat], &mut nodes), self.add("Shape", &[x], &mut nodes));
        nodes.push(
            WaveNode::new("Reshape", &[&rows, &shape], &node.outputs[0])
                .with("allowzero", json!(1)),
        );
        nodes
    }

    fn upsample(&mut self, mut node: WaveNode, constants: &mut Constants) -> WaveNode {
        node.inputs.insert(1, String::new());
        let scales = node.attrs.remove("scales");
        node.inputs.extend(scales.map(|scales| self.named_constant("f32", scales, constants)));
        WaveNode { op: "Resize".into(), ..node }
            .with("coordinate_transformation_mode", json!("asymmetric"))
            .with("nearest_mode", json!("floor"))
    }

    /// Outside training it drops nothing.
    fn dropout(&mut self, node: &WaveNode) -> Vec<WaveNode> {
        let mut nodes = vec![WaveNode::new("Identity", &[&node.inputs[0]], &node.outputs[0])];
        if let Some(mask) = node.outputs.get(1) {
            let shape = self.add("Shape", &[&node.inputs[0]], &mut nodes);
            let kept = json!({"dtype": "bool", "data": true});
            nodes.push(WaveNode::new("ConstantOfShape", &[&shape], mask).with("value", kept));
        }
        nodes
    }

    /// A loop's body also takes its condition, which is true in every turn that runs.
    fn repeat(&mut self, mut node: WaveNode, constants: &mut Constants) -> Rewritten {
        let (most, condition) = (node.inputs[0].clone(), node.inputs.remove(1));
        let ports = node.inputs.len();
        let body = node.attrs.get_mut("body").filter(|body| {
            let count = |field: &str| body[field].as_array().map(Vec::len);
            count("inputs") == Some(ports + 1) && count("outputs") == Some(ports)
        });
        let body = body.ok_or("Loop with scan outputs")?;
        let go_on =
            body["inputs"].as_array_mut().map(|inputs| inputs.remove(1)).unwrap_or_default();
        body["constants"][go_on.as_str().unwrap_or_default()] =
            json!({"dtype": "bool", "data": true});
        let mut nodes = Vec::new();
        if most.is_empty() {
            node.inputs[0] = self.named_constant("i64", json!(i64::MAX), constants);
        }
        if condition.is_empty() {
            body["outputs"][0] = go_on;
        } else {
            let none = self.named_constant("i64", json!(0), constants);
            node.inputs[0] = self.add("Where", &[&condition, &node.inputs[0], &none], &mut nodes);
        }
        nodes.push(WaveNode { op: "Repeat".into(), ..node });
        Ok(nodes)
    }
}

/// A small constant has its bytes in base64.
fn is_false(constant: &Value) -> bool {
    constant["dtype"] == "bool" && constant["base64"] == "AA=="
}

fn drop_default(node: &mut WaveNode, name: &str, default: &Value) {
    node.attrs.retain(|key, value| key != name || value != default);
}

/// They are listed for each direction.
fn drop_activations(node: &mut WaveNode, usual: &[&str]) {
    (1..=2).for_each(|times| drop_default(node, "activations", &json!(usual.repeat(times))));
}
