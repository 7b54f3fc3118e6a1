//! `wavegate schema`.

use std::io::{self, Write};

use serde_json::{Value, json};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Subject {
    /// The JSON Schema of a job file, for editors.
    Job,
    /// The OpenAPI document of the HTTP API.
    Openapi,
}

pub fn print(subject: Subject) -> anyhow::Result<()> {
    let schema = match subject {
        Subject::Job => with_files(wavegate_gateway::job_schema()),
        Subject::Openapi => wavegate_gateway::openapi(),
    };
    Ok(writeln!(io::stdout(), "{schema:#}")?)
}

/// Adds what only the command line reads: the forms that name a file.
fn with_files(mut schema: Value) -> Value {
    let tensor = json!({
        "description": "A .npy file, or one tensor of a .safetensors file.",
        "type": "object",
        "properties": {"file": {"type": "string"}, "tensor": {"type": "string"}},
        "required": ["file"],
        "additionalProperties": false,
    });
    let tensors =
        json!({"description": "All the tensors of a .safetensors file.", "type": "string"});
    for (pointer, form) in [
        ("/$defs/Tensor", &tensor),
        ("/properties/inputs", &tensors),
        ("/$defs/Wave/properties/constants", &tensors),
    ] {
        let place = schema.pointer_mut(pointer).expect("a descriptor has it");
        *place = json!({"anyOf": [place.take(), form]});
    }
    schema
}
