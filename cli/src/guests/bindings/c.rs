use super::{Form, Function, NOTICE, Parameter, Results, functions, list};

const START: &str = r#"// Required arguments go in order, and the others by name: wg_softmax(x, .axis = 0).
#include <math.h>

// A named argument overrides its mark of absence, and the rest are left as zeros.
#pragma clang diagnostic ignored "-Winitializer-overrides"
#define WG_UNSET INT64_MIN
#define WG_INTEGER(value) ((value) == WG_UNSET ? (wg_tensor){0} : wg_integer(value))
#define WG_NUMBER(value) (isnan(value) ? (wg_tensor){0} : wg_number(value))
"#;

pub fn write() -> String {
    let functions: String = functions().map(|function| define(&function)).collect();
    format!("// {NOTICE}\n{START}{functions}")
}

fn define(function: &Function) -> String {
    let Function { operator, required, optional, results, .. } = function;
    let field = |each: &Parameter| format!("{}{};", hint(each), each.name);
    let mut fields: Vec<_> = required.iter().map(field).collect();
    fields.extend((*results == Results::Counted).then(|| "wg_tensor *into; size_t count;".into()));
    fields.extend(optional.iter().map(field));
    let mut initializers: Vec<_> = optional.iter().filter_map(absence).collect();
    initializers.push(match required.first() {
        Some(first) => format!(".{} = __VA_ARGS__", first.name),
        None => "__VA_ARGS__".to_owned(),
    });
    let (name, about) = (format!("wg_{}", function.name), operator.about);
    let (fields, initializers, call) = (fields.join(" "), list(initializers), call(function));
    let (returns, body) = match results {
        Results::One => ("wg_tensor", format!("wg_tensor y;\n  {call}, &y, 1);\n  return y;")),
        Results::ValuesAndIndices => (
            "wg_pair",
            format!("wg_tensor y[2];\n  {call}, y, 2);\n  return (wg_pair){{y[0], y[1]}};"),
        ),
        Results::Counted => ("void", format!("{call}, a.into, a.count);")),
    };
    format!(
        "
// {about}
struct {name}_arguments {{ {fields} }};
#define {name}(...) {name}_((struct {name}_arguments){{{initializers}}})
static inline {returns} {name}_(struct {name}_arguments a) {{
  {body}
}}
"
    )
}

/// The call of `wg_apply`, short of its outputs.
fn call(function: &Function) -> String {
    let argument = |each: &Parameter| format!("a.{}", each.name);
    let (lists, singles): (Vec<_>, Vec<_>) =
        function.inputs().partition(|each| each.form == Form::Operands);
    let inputs = match singles.is_empty() {
        true => "(wg_list){0}".to_owned(),
        false => format!("WG_LIST({})", list(singles.into_iter().map(argument))),
    };
    let more = lists.first().copied().map_or_else(|| "(wg_list){0}".to_owned(), argument);
    let named = |(key, each): (&str, &Parameter)| {
        let convert = match each.form {
            Form::Integer | Form::Flag => "WG_INTEGER",
            Form::Number => "WG_NUMBER",
            Form::Text | Form::Choice(_) => "wg_text",
            Form::Dtype => "wg_dtype_name",
            Form::Json => "wg_json",
            Form::Operand | Form::Operands | Form::Integers => "",
        };
        format!("{{{key:?}, {convert}(a.{})}}", each.name)
    };
    let attributes = match list(function.attributes().map(named)) {
        none if none.is_empty() => "NULL, 0".to_owned(),
        some => format!("WG_ITEMS(wg_named, {some})"),
    };
    format!("wg_apply({:?}, {inputs}, {more}, {attributes}", function.operator.name)
}

/// Where zero is a value, something else has to mark an argument that was left out.
fn absence(Parameter { name, form, .. }: &Parameter) -> Option<String> {
    match form {
        Form::Integer | Form::Flag | Form::Dtype => Some(format!(".{name} = WG_UNSET")),
        Form::Number => Some(format!(".{name} = NAN")),
        _ => None,
    }
}

fn hint(parameter: &Parameter) -> &'static str {
    match parameter.form {
        Form::Operand | Form::Integers => "wg_tensor ",
        Form::Operands => "wg_list ",
        Form::Integer | Form::Flag | Form::Dtype => "int64_t ",
        Form::Number => "double ",
        Form::Text | Form::Choice(_) | Form::Json => "const char *",
    }
}
