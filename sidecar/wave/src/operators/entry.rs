//! What an entry in the table of operators says, and the checks that follow from it.

use super::Site;
use crate::builder::Tensor;
use crate::{Code, Dtype, Error, Result, TensorType};

type One = for<'s, 'b> fn(&Site<'s, 'b>) -> Result<Tensor<'b>>;
type Many = for<'s, 'b> fn(&Site<'s, 'b>) -> Result<Vec<Tensor<'b>>>;

#[derive(Clone, Copy)]
enum Lowering {
    One(One),
    Many(Many),
}

#[derive(Clone, Copy)]
pub struct Operator {
    pub name: &'static str,
    pub about: &'static str,
    /// What the dtype may be that its [`data`] ports share.
    pub class: Class,
    pub inputs: &'static [Port],
    pub outputs: &'static [Port],
    pub attributes: &'static [Attribute],
    lowering: Lowering,
}

/// A set of dtypes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Class {
    #[strum(to_string = "any dtype")]
    Any,
    #[strum(to_string = "a number")]
    Number,
    #[strum(to_string = "a float")]
    Float,
    #[strum(to_string = "an integer")]
    Integer,
    #[strum(to_string = "an unsigned integer")]
    Unsigned,
    #[strum(to_string = "bool")]
    Bool,
}

impl Class {
    pub fn contains(self, dtype: Dtype) -> bool {
        match self {
            Self::Any => true,
            Self::Number => dtype != Dtype::Bool,
            Self::Float => dtype.is_float(),
            Self::Integer => dtype.is_integer(),
            Self::Unsigned => dtype.is_unsigned_integer(),
            Self::Bool => dtype == Dtype::Bool,
        }
    }
}

/// An input or an output.
#[derive(Clone, Copy)]
pub struct Port {
    pub name: &'static str,
    /// `None` where it has the dtype that the operator's data ports share.
    pub class: Option<Class>,
    pub is_optional: bool,
    /// Stands for any number of tensors. Only a last port does.
    pub repeats: bool,
    /// Its value decides a shape.
    pub is_on_host: bool,
}

/// A port of the operator's own dtype. Such an output is cast to it, so a lowering may leave its
/// result widened.
pub const fn data(name: &'static str) -> Port {
    Port { name, class: None, is_optional: false, repeats: false, is_on_host: false }
}

/// A port with a dtype of its own.
pub const fn port(name: &'static str, class: Class) -> Port {
    Port { class: Some(class), ..data(name) }
}

impl Port {
    pub const fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    pub const fn repeated(self) -> Self {
        Self { repeats: true, ..self }
    }

    pub const fn on_host(self) -> Self {
        Self { is_on_host: true, ..self }
    }
}

#[derive(Clone, Copy)]
pub struct Attribute {
    pub name: &'static str,
    pub kind: Kind,
    pub required: bool,
}

/// An attribute's type, with its default.
#[derive(Clone, Copy)]
pub enum Kind {
    Int(Option<i64>),
    Flag(bool),
    Float(Option<f64>),
    Ints,
    Text,
    /// The first is the default.
    Choice(&'static [&'static str]),
    Dtype,
    /// With the dtype that bare numbers have.
    Tensor(Option<Dtype>),
    Graph,
    WaveName,
    /// Only noted as given, and then read with the rest of a `Kernel`. It says what it holds.
    OfKernel(&'static str),
}

/// See [`Site::working_dtype`].
pub const STASH_TYPE: Attribute = optional("stash_type", Kind::Dtype);

pub const fn optional(name: &'static str, kind: Kind) -> Attribute {
    Attribute { name, kind, required: false }
}

pub const fn required(name: &'static str, kind: Kind) -> Attribute {
    Attribute { name, kind, required: true }
}

pub const fn int(name: &'static str, default: i64) -> Attribute {
    optional(name, Kind::Int(Some(default)))
}

pub const fn flag(name: &'static str, default: bool) -> Attribute {
    optional(name, Kind::Flag(default))
}

pub const fn float(name: &'static str, default: f64) -> Attribute {
    optional(name, Kind::Float(Some(default)))
}

pub const fn choice(name: &'static str, choices: &'static [&'static str]) -> Attribute {
    optional(name, Kind::Choice(choices))
}

/// An operator from `X` to `Y`, until it is given other ports.
pub const fn operator(
    name: &'static str,
    class: Class,
    about: &'static str,
    lower: One,
) -> Operator {
    Operator::new(name, class, about, Lowering::One(lower))
}

/// An operator whose lowering gives at least as many outputs as the node names.
pub const fn operator_of_many(
    name: &'static str,
    class: Class,
    about: &'static str,
    lower: Many,
) -> Operator {
    Operator::new(name, class, about, Lowering::Many(lower))
}

impl Operator {
    const fn new(
        name: &'static str,
        class: Class,
        about: &'static str,
        lowering: Lowering,
    ) -> Self {
        let (inputs, outputs) = const { (&[data("X")], &[data("Y")]) };
        Self { name, about, class, inputs, outputs, attributes: &[], lowering }
    }

    pub const fn takes(self, inputs: &'static [Port]) -> Self {
        Self { inputs, ..self }
    }

    pub const fn gives(self, outputs: &'static [Port]) -> Self {
        Self { outputs, ..self }
    }

    pub const fn with(self, attributes: &'static [Attribute]) -> Self {
        Self { attributes, ..self }
    }

    pub fn check_counts(&self, inputs: usize, outputs: usize) -> Result<()> {
        self.check_count("input", self.inputs, inputs).map_err(|e| e.within("in"))?;
        self.check_count("output", self.outputs, outputs).map_err(|e| e.within("out"))
    }

    pub fn check_arity(&self, inputs: &[String], outputs: &[String]) -> Result<()> {
        self.check_counts(inputs.len(), outputs.len())?;
        for (index, port) in (0..inputs.len()).map(|index| (index, port_at(self.inputs, index))) {
            if inputs[index].is_empty() && (!port.is_optional || port.repeats) {
                let detail = format!("{} cannot skip its input {}", self.name, port.name);
                return Err(Error::new(Code::WrongArity, detail).within(index).within("in"));
            }
        }
        Ok(())
    }

    fn check_count(&self, noun: &str, ports: &[Port], count: usize) -> Result<()> {
        let least = ports.iter().filter(|port| !port.is_optional).count();
        let repeats = ports.iter().any(|port| port.repeats);
        if count >= least && (repeats || count <= ports.len()) {
            return Ok(());
        }
        let range = match ports.len() {
            _ if repeats => format!("{least} or more {noun}s"),
            1 if least == 1 => format!("1 {noun}"),
            most if most == least => format!("{most} {noun}s"),
            most => format!("{least} to {most} {noun}s"),
        };
        Err(Error::new(Code::WrongArity, format!("{} has {range}, not {count}", self.name)))
    }

    pub fn input_port(&self, index: usize) -> Port {
        port_at(self.inputs, index)
    }

    /// One tensor for each output that the node names.
    pub(crate) fn lower<'b>(&self, site: &Site<'_, 'b>) -> Result<Vec<Tensor<'b>>> {
        let shared = self.check_dtypes(site)?;
        let mut outputs = match self.lowering {
            Lowering::One(lower) => vec![lower(site)?],
            Lowering::Many(lower) => lower(site)?,
        };
        if outputs.len() < site.output_count() {
            let (made, named) = (outputs.len(), site.output_count());
            let detail = format!("it has {made} outputs here, not {named}");
            return Err(Error::new(Code::WrongArity, detail).within("out"));
        }
        outputs.truncate(site.output_count());
        for (index, output) in outputs.iter_mut().enumerate() {
            if let (None, Some(dtype)) = (port_at(self.outputs, index).class, shared) {
                *output = output.cast(dtype)?;
            }
            TensorType::new(output.dtype(), &output.shape())?;
        }
        Ok(outputs)
    }

    /// Returns the dtype that the data inputs share.
    fn check_dtypes(&self, site: &Site) -> Result<Option<Dtype>> {
        let mut shared = None;
        for (index, input) in site.given_inputs() {
            let (port, dtype) = (port_at(self.inputs, index), input.dtype());
            let class = port.class.unwrap_or(self.class);
            let expected = if port.class.is_some() { dtype } else { *shared.get_or_insert(dtype) };
            let detail = if dtype != expected {
                format!("{} must be {expected} like the input before it, not {dtype}", port.name)
            } else if !class.contains(dtype) {
                format!("{} must be {class}, not {dtype}", port.name)
            } else {
                continue;
            };
            return Err(Error::new(Code::DtypeMismatch, detail).within(index).within("in"));
        }
        Ok(shared)
    }
}

fn port_at(ports: &[Port], index: usize) -> Port {
    ports[index.min(ports.len() - 1)]
}
