//! The manual's page of operators, written from their table.

use super::FAMILIES;
use super::entry::{Attribute, Kind, Operator, Port};

const INTRODUCTION: &str = include_str!("reference.md");
const HEADER: &str = "| operator | T | inputs | outputs | attributes | result |\n\
                      | --- | --- | --- | --- | --- | --- |\n";

/// The text of `docs/operators.md`.
pub fn operator_reference() -> String {
    let mut page = INTRODUCTION.to_owned();
    for (family, tables) in FAMILIES {
        page += &format!("\n## {family}\n\n{HEADER}");
        page.extend(tables.iter().copied().flatten().map(row));
    }
    page
}

fn row(operator: &Operator) -> String {
    let Operator { name, about, class, .. } = operator;
    let has_data = operator.inputs.iter().any(|port| port.class.is_none());
    let class = if has_data { class.to_string() } else { String::new() };
    let (inputs, outputs) = (ports(operator.inputs), ports(operator.outputs));
    let attributes: Vec<_> = operator.attributes.iter().map(attribute).collect();
    let attributes = attributes.join("; ");
    format!("| `{name}` | {class} | {inputs} | {outputs} | {attributes} | {about} |\n")
}

fn ports(ports: &[Port]) -> String {
    let describe = |port: &Port| {
        let count = match (port.is_optional, port.repeats) {
            (false, false) => "",
            (true, false) => "?",
            (false, true) => "+",
            (true, true) => "*",
        };
        let dtype = port.class.map(|class| format!(": {class}")).unwrap_or_default();
        format!("`{}{count}`{dtype}{}", port.name, if port.is_on_host { " (host)" } else { "" })
    };
    ports.iter().map(describe).collect::<Vec<_>>().join(", ")
}

fn attribute(attribute: &Attribute) -> String {
    let value = match attribute.kind {
        Kind::Int(Some(default)) => format!("= {default}"),
        Kind::Flag(default) => format!("= {default}"),
        Kind::Float(Some(default)) => format!("= {default:?}"),
        Kind::Choice(choices) => choices.join(" / "),
        Kind::Int(None) => "integer".to_owned(),
        Kind::Float(None) => "float".to_owned(),
        Kind::Ints => "integers".to_owned(),
        Kind::Text => "text".to_owned(),
        Kind::Dtype => "dtype".to_owned(),
        Kind::Tensor(_) => "tensor".to_owned(),
        Kind::Graph => "wave".to_owned(),
        Kind::WaveName => "name".to_owned(),
        Kind::OfKernel(what) => what.to_owned(),
    };
    format!("`{}` {value}{}", attribute.name, if attribute.required { " (required)" } else { "" })
}
