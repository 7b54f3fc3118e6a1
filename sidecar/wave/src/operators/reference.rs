//! The manual's page of operators, written from their table.

use super::FAMILIES;
use super::entry::{Attribute, Kind, Operator, Port};

const INTRODUCTION: &str = include_str!("reference.md");

/// The text of `docs/operators.md`.
pub fn operator_reference() -> String {
    let mut page = INTRODUCTION.to_owned();
    for (family, tables) in FAMILIES {
        page +=
            &format!("\n## {family}\n\n| operator | inputs | outputs | attributes | result |\n");
        page += "| --- | --- | --- | --- | --- |\n";
        page.extend(tables.iter().copied().flatten().map(row));
    }
    page
}

fn row(operator: &Operator) -> String {
    let Operator { name, about, class, .. } = operator;
    let mut inputs = ports(operator.inputs);
    if operator.inputs.iter().any(|port| port.class.is_none()) {
        inputs += &format!(". T is {class}");
    }
    let attributes: Vec<_> = operator.attributes.iter().map(attribute).collect();
    let (outputs, attributes) = (ports(operator.outputs), attributes.join("; "));
    format!("| `{name}` | {inputs} | {outputs} | {attributes} | {about} |\n")
}

fn ports(ports: &[Port]) -> String {
    let describe = |port: &Port| {
        let count = match (port.is_optional, port.repeats) {
            (false, false) => "",
            (true, false) => "?",
            (false, true) => "+",
            (true, true) => "*",
        };
        let dtype = port.class.map_or("T".to_owned(), |class| class.to_string());
        format!("`{}{count}` {dtype}{}", port.name, if port.is_on_host { " (host)" } else { "" })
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
    };
    format!("`{}` {value}{}", attribute.name, if attribute.required { " (required)" } else { "" })
}
