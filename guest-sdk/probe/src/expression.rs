//! Programs of operators, written as JSON, for tests of the host's expressions.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use wavegate_guest::{Dtype, Operand, Result, Tensor, apply, evaluate, job};

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Step {
    /// Binds `out` anew. A string in `in` is a name, where `turn` is the turn's number.
    Apply {
        op: String,
        #[serde(rename = "in")]
        inputs: Vec<Value>,
        #[serde(default)]
        attrs: Map<String, Value>,
        out: Vec<String>,
    },
    Evaluate {
        evaluate: Vec<String>,
    },
    /// Adds the tensor's elements to the result.
    Read {
        read: String,
    },
    /// Adds the code of the error that reading the tensor gives, if any, to the result.
    Attempt {
        attempt: String,
    },
    /// Binds `to` to another handle's tensor.
    Copy {
        copy: String,
        to: String,
    },
    /// Never gives the tensor's handle up.
    Leak {
        leak: String,
    },
}

/// Takes the steps `turns` times over the job's inputs, and outputs `y` if there is one.
pub fn run(steps: &[Step], turns: u32) -> Result<Value> {
    let inputs = job::inputs()?;
    let mut names: HashMap<&str, Tensor> = inputs.iter().map(|(n, t)| (n, t.clone())).collect();
    let mut reads = Vec::new();
    for (turn, step) in (0..turns).flat_map(|turn| steps.iter().map(move |step| (turn, step))) {
        match step {
            Step::Apply { op, inputs, attrs, out } => {
                let input = |value: &Value| match value.as_str() {
                    Some("turn") => i64::from(turn).into(),
                    Some(name) => Operand::from(&names[name]),
                    None => operand(value),
                };
                let inputs: Vec<_> = inputs.iter().map(input).collect();
                let attrs: Vec<_> = attrs.iter().map(|(name, v)| (&**name, operand(v))).collect();
                let outputs = apply(op, &inputs, &attrs, out.len())?;
                names.extend(out.iter().map(String::as_str).zip(outputs));
            }
            Step::Evaluate { evaluate: all } => {
                evaluate(&all.iter().map(|name| &names[&**name]).collect::<Vec<_>>())?;
            }
            Step::Read { read } => reads.push(match names[&**read].dtype()? {
                Dtype::I64 => json!(names[&**read].to_vec::<i64>()?),
                _ => json!(names[&**read].to_vec::<f32>()?),
            }),
            Step::Attempt { attempt } => {
                reads.push(names[&**attempt].to_bytes().err().map(|error| error.code).into());
            }
            Step::Copy { copy, to } => _ = names.insert(to, names[&**copy].clone()),
            Step::Leak { leak } => std::mem::forget(names[&**leak].clone()),
        }
    }
    names.get("y").map_or(Ok(()), |y| job::output("y", y))?;
    Ok(reads.into())
}

fn operand(value: &Value) -> Operand {
    let integers = serde_json::from_value(value.clone()).map(Operand::Integers);
    match value {
        Value::Null => Operand::Absent,
        Value::Number(n) => n.as_i64().map_or_else(|| n.as_f64().unwrap().into(), Operand::from),
        Value::String(text) => Operand::Text(text.clone()),
        _ => integers.unwrap_or_else(|_| Operand::Json(value.to_string())),
    }
}
