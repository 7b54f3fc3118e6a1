//! Each SDK's function for each operator, written from the table of operators.

pub mod c;
pub mod js;
pub mod python;
pub mod rust;

use wavegate_wave::operators::{self, Attribute, Kind, Operator, Port};

const NOTICE: &str = "Written by `wavegate build` from the table of operators.";

/// Names that array libraries spell in their own way, or use for something else.
const SPELLINGS: &[(&str, &str)] = &[
    ("ArgMax", "argmax"),
    ("ArgMin", "argmin"),
    ("CumSum", "cumsum"),
    ("IsInf", "isinf"),
    ("IsNaN", "isnan"),
    ("MatMul", "matmul"),
    ("Max", "maximum"),
    ("Mean", "mean_of"),
    ("Min", "minimum"),
    ("PRelu", "prelu"),
    ("Sum", "sum_of"),
    ("TopK", "topk"),
];

struct Function {
    operator: &'static Operator,
    /// In snake case, as are its parameters'.
    name: String,
    /// Inputs come before attributes in both.
    required: Vec<Parameter>,
    optional: Vec<Parameter>,
    results: Results,
}

struct Parameter {
    name: String,
    /// The attribute that it sets, if it is not an input.
    attribute: Option<&'static str>,
    form: Form,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Operand,
    Operands,
    Integer,
    Flag,
    Number,
    Integers,
    Text,
    Choice(&'static [&'static str]),
    Dtype,
    Json,
}

#[derive(Clone, Copy, PartialEq)]
enum Results {
    /// The first output. `apply` reaches any others.
    One,
    ValuesAndIndices,
    /// As many as the parameter `count` says, which follows the required ones.
    Counted,
}

fn functions() -> impl Iterator<Item = Function> {
    operators::all().iter().copied().map(Function::new)
}

impl Function {
    fn new(operator: &'static Operator) -> Self {
        let (mut required, mut optional) = (Vec::new(), Vec::new());
        let mut add = |is_required, parameter| match is_required {
            true => required.push(parameter),
            false => optional.push(parameter),
        };
        match operator.name {
            "Max" | "Min" => required_pair().into_iter().for_each(|input| add(true, input)),
            _ => operator.inputs.iter().for_each(|port| {
                add(!port.is_optional || port.repeats, Parameter::input(port));
            }),
        }
        // Some attributes are only an older way to give an input.
        let is_input = |name| operator.inputs.iter().any(|port| port.name == name);
        for attribute in operator.attributes.iter().filter(|attribute| !is_input(attribute.name)) {
            add(attribute.required, Parameter::attribute(attribute));
        }
        let results = match operator.outputs[0] {
            Port { repeats: true, .. } => Results::Counted,
            Port { name: "values", .. } => Results::ValuesAndIndices,
            _ => Results::One,
        };
        let spelling = SPELLINGS.iter().find(|(name, _)| *name == operator.name);
        let name = spelling.map_or_else(|| snake_case(operator.name), |(_, name)| (*name).into());
        Self { operator, name, required, optional, results }
    }

    /// Its name, unless a language has reserved that.
    fn name_beside(&self, keywords: &[&str]) -> String {
        self.name.clone() + if keywords.contains(&&*self.name) { "_" } else { "" }
    }

    fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.required.iter().chain(&self.optional)
    }

    fn inputs(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters().filter(|parameter| parameter.attribute.is_none())
    }

    fn attributes(&self) -> impl Iterator<Item = (&'static str, &Parameter)> {
        self.parameters().filter_map(|parameter| Some((parameter.attribute?, parameter)))
    }
}

fn required_pair() -> [Parameter; 2] {
    ["a", "b"].map(|name| Parameter { name: name.into(), attribute: None, form: Form::Operand })
}

impl Parameter {
    fn input(port: &Port) -> Self {
        let form = if port.repeats { Form::Operands } else { Form::Operand };
        Self { name: snake_case(port.name), attribute: None, form }
    }

    fn attribute(attribute: &Attribute) -> Self {
        let form = match attribute.kind {
            Kind::Int(_) => Form::Integer,
            Kind::Flag(_) => Form::Flag,
            Kind::Float(_) => Form::Number,
            Kind::Ints => Form::Integers,
            Kind::Text | Kind::WaveName | Kind::OfKernel("text") => Form::Text,
            Kind::Choice(choices) => Form::Choice(choices),
            Kind::Dtype => Form::Dtype,
            _ => Form::Json,
        };
        Self { name: snake_case(attribute.name), attribute: Some(attribute.name), form }
    }
}

/// `RMSNormalization` is `rms_normalization`, and `ReduceL1` is `reduce_l1`.
fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    for (at, letter) in name.char_indices() {
        let is_lower = |text: &str| text.starts_with(|letter: char| letter.is_ascii_lowercase());
        if letter.is_ascii_uppercase()
            && at > 0
            && (is_lower(&name[at - 1..]) || is_lower(&name[at + 1..]))
        {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}
