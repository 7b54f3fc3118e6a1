use super::{Form, Function, NOTICE, Parameter, Results, functions, list};

const KEYWORDS: &[&str] = &["if", "mod", "where"];
const IMPORTS: &str = "use alloc::vec::Vec;

use crate::operand::{one, outputs};
use crate::{Dtype, Operand, Result, Tensor};
";

pub fn write() -> String {
    let functions: String = functions().map(|function| define(&function)).collect();
    format!("// {NOTICE}\n\n{IMPORTS}{functions}")
}

fn define(function: &Function) -> String {
    let Function { operator, required, optional, results, .. } = function;
    let is_counted = *results == Results::Counted;
    let declared = required.iter().map(|each| format!("{}: {}", each.name, hint(each)));
    let parameters = list(declared.chain(is_counted.then(|| "count: usize".to_owned())));
    let returns = match results {
        Results::One => "Tensor",
        Results::ValuesAndIndices => "(Tensor, Tensor)",
        Results::Counted => "Result<Vec<Tensor>>",
    };
    let (name, about, options) = (function.name_beside(KEYWORDS), operator.about, operator.name);
    let head = format!("\n/// {about}\npub fn {name}({parameters}) -> {returns}");
    let body = body(function);
    if optional.is_empty() {
        return format!("{head} {{\n    {body}\n}}\n");
    }
    let names = required.iter().map(|each| each.name.clone());
    let arguments = list(names.chain(is_counted.then(|| "count".to_owned())));
    let fields = list(optional.iter().map(|each| format!("{}: Operand", each.name)));
    let setters: String = optional.iter().map(setter).collect();
    format!(
        "{head} {{
    {options}::default().apply({arguments})
}}

/// [`{name}`], with options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct {options} {{ {fields} }}

impl {options} {{{setters}
    pub fn apply(self, {parameters}) -> {returns} {{
        {body}
    }}
}}
"
    )
}

fn setter(parameter: &Parameter) -> String {
    let (name, hint, operand) = (&parameter.name, hint(parameter), operand(parameter));
    format!(
        "
    pub fn {name}(mut self, {name}: {hint}) -> Self {{
        self.{name} = {operand};
        self
    }}
"
    )
}

fn body(function: &Function) -> String {
    let value = |each: &Parameter| match function.optional.iter().any(|it| it.name == each.name) {
        true => format!("self.{}", each.name),
        false => operand(each),
    };
    let single = list(function.inputs().filter(|each| each.form != Form::Operands).map(value));
    let inputs = match function.inputs().find(|each| each.form == Form::Operands) {
        None => format!("&[{single}]"),
        Some(Parameter { name, .. }) => format!(
            "&[{single}].into_iter().chain({name}.into_iter().map(Into::into)).collect::<Vec<_>>()"
        ),
    };
    let attributes =
        list(function.attributes().map(|(key, it)| format!("({key:?}, {})", value(it))));
    let arguments = format!("{:?}, {inputs}, &[{attributes}]", function.operator.name);
    match function.results {
        Results::One => format!("one({arguments})"),
        Results::ValuesAndIndices => format!("outputs::<2>({arguments}).into()"),
        Results::Counted => format!("crate::apply({arguments}, count)"),
    }
}

fn operand(Parameter { name, form, .. }: &Parameter) -> String {
    match form {
        Form::Json => format!("Operand::Json({name}.into())"),
        _ => format!("{name}.into()"),
    }
}

fn hint(parameter: &Parameter) -> &'static str {
    match parameter.form {
        Form::Operand => "impl Into<Operand>",
        Form::Operands => "impl IntoIterator<Item: Into<Operand>>",
        Form::Integer => "i64",
        Form::Flag => "bool",
        Form::Number => "f64",
        Form::Integers => "&[i64]",
        Form::Text | Form::Choice(_) | Form::Json => "&str",
        Form::Dtype => "Dtype",
    }
}
