use super::{Form, Function, NOTICE, Parameter, Results, functions, list};

const KEYWORDS: &[&str] = &["and", "if", "not", "or"];
const IMPORTS: &str = "from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from .backend import Dtype
from .tensors import Operand, Tensor, apply
";

pub fn write() -> String {
    let names = list(functions().map(|function| format!("{:?}", function.name_beside(KEYWORDS))));
    let functions: String = functions().map(|function| define(&function)).collect();
    format!("\"\"\"{NOTICE}\"\"\"\n\n{IMPORTS}\n__all__ = [{names}]\n{functions}")
}

fn define(function: &Function) -> String {
    let Function { operator, required, optional, results, .. } = function;
    let mut parameters: Vec<_> =
        required.iter().map(|each| format!("{}: {}", each.name, hint(each))).collect();
    parameters.extend((*results == Results::Counted).then(|| "count: int".to_owned()));
    let keywords_from = optional.iter().position(|each| each.attribute.is_some());
    for (index, each) in optional.iter().enumerate() {
        parameters.extend((keywords_from == Some(index)).then(|| "*".to_owned()));
        parameters.push(format!("{}: {} | None = None", each.name, hint(each)));
    }
    let spread = |each: &Parameter| if each.form == Form::Operands { "*" } else { "" };
    let inputs = list(function.inputs().map(|each| format!("{}{}", spread(each), each.name)));
    let attributes =
        list(function.attributes().map(|(key, each)| format!("{key:?}: {}", each.name)));
    let call = format!("apply({:?}, [{inputs}], {{{attributes}}}", operator.name);
    let (returns, body) = match results {
        Results::One => ("Tensor", format!("return {call})[0]")),
        Results::ValuesAndIndices => (
            "tuple[Tensor, Tensor]",
            format!("values, indices = {call}, 2)\n    return values, indices"),
        ),
        Results::Counted => ("list[Tensor]", format!("return {call}, count)")),
    };
    let (name, parameters, about) =
        (function.name_beside(KEYWORDS), list(parameters), operator.about);
    format!("\n\ndef {name}({parameters}) -> {returns}:\n    {about:?}\n    {body}\n")
}

fn hint(parameter: &Parameter) -> String {
    match parameter.form {
        Form::Operand => "Operand",
        Form::Operands => "Sequence[Operand]",
        Form::Integer => "int",
        Form::Flag => "bool",
        Form::Number => "float",
        Form::Integers => "Sequence[int]",
        Form::Text => "str",
        Form::Choice(choices) => return format!("Literal{choices:?}"),
        Form::Dtype => "Dtype",
        Form::Json => "Any",
    }
    .to_owned()
}
