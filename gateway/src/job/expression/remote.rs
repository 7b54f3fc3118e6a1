//! One operator's contract, for a client that builds a wave from array expressions as a guest does.
//! So bare numbers get their dtypes by the same rules in both.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use wavegate_sandbox::{Application, Argument, TensorHandle};
use wavegate_wave::json::{self, Entries, NameOr, write_tensor};
use wavegate_wave::{Code, Contract, Dtype, Error, Input, Refusal, Result, TensorType, operators};

use super::argument::{head, literal_at, shared_dtype};
use crate::blocking;
use crate::tenants::{Tenant, View};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an operator with its inputs")]
pub struct Question<'a> {
    #[schemars(with = "json::schema::OperatorName")]
    op: String,
    /// Null skips an optional one.
    #[serde(rename = "in")]
    inputs: Vec<Option<Operand>>,
    #[serde(borrow, default)]
    #[schemars(with = "Entries<Value>")]
    attrs: Entries<'a, &'a RawValue>,
    /// How many of its outputs are wanted.
    #[schemars(with = "usize")]
    outputs: json::Whole<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "an input is a number, a list of them, or a tensor's type")]
enum Operand {
    Integer(i64),
    Integers(Vec<i64>),
    Number(Number),
    Numbers(Vec<Number>),
    Tensor(Typed),
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
enum Number {
    NaN,
    Infinity,
    #[serde(rename = "-Infinity")]
    MinusInfinity,
    #[serde(untagged)]
    Finite(f64),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "TensorType")]
struct Typed {
    dtype: Dtype,
    shape: Vec<usize>,
    /// The value of an input that decides a shape.
    #[serde(skip_serializing_if = "Option::is_none")]
    base64: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Answer {
    /// For each input, the constant that its numbers or its value become.
    #[schemars(with = "Vec<Option<json::TensorJson>>")]
    constants: Vec<Option<Value>>,
    outputs: Vec<Typed>,
}

impl Question<'_> {
    pub async fn answer(mut self, tenant: &Arc<Tenant>, view: &View) -> Result<Answer> {
        self.inputs.truncate(self.inputs.iter().rposition(Option::is_some).map_or(0, |at| at + 1));
        let (application, operator) =
            (self.application(), operators::get(operators::find(&self.op)?));
        application.check_size()?;
        operator.check_counts(self.inputs.len(), self.outputs.0)?;
        let shared =
            shared_dtype(operator, &application.inputs, |at| self.tensor(at.0 as usize).dtype);
        let constant = |(index, input): (usize, &Option<Operand>)| match input {
            None => Ok(None),
            Some(Operand::Tensor(typed)) => Ok(typed.base64.is_some().then(|| json!(typed))),
            Some(_) => {
                let tensor = literal_at(operator, index, shared, &application.inputs[index])?;
                let mut json = Vec::new();
                write_tensor(tensor.ty(), tensor.bytes(), &mut json);
                Ok(serde_json::from_slice(&json).expect("it is JSON"))
            }
        };
        let constants: Vec<_> =
            self.inputs.iter().enumerate().map(constant).collect::<Result<_>>()?;
        let wave = self.wave(&head(operator, &application.attributes)?, &constants);
        let outputs = self.validate(tenant, view, &wave, &constants).await.map_err(relative)?;
        Ok(Answer { constants, outputs })
    }

    fn tensor(&self, index: usize) -> &Typed {
        let Some(Operand::Tensor(typed)) = &self.inputs[index] else {
            unreachable!("it is no number")
        };
        typed
    }

    fn application(&self) -> Application {
        let input = |(index, input): (usize, &Option<Operand>)| match input {
            None => Argument::Absent,
            Some(Operand::Integer(value)) => Argument::Integer(*value),
            Some(Operand::Integers(list)) => Argument::Integers(list.clone()),
            Some(Operand::Number(number)) => Argument::Number(number.value()),
            Some(Operand::Numbers(list)) => {
                Argument::Numbers(list.iter().map(Number::value).collect())
            }
            Some(Operand::Tensor(_)) => Argument::Tensor(TensorHandle(index as u32)),
        };
        let attributes = self.attrs.0.iter();
        Application {
            operator: self.op.clone(),
            inputs: self.inputs.iter().enumerate().map(input).collect(),
            attributes: attributes
                .map(|(name, value)| (name.to_string(), Argument::Json(value.get().to_owned())))
                .collect(),
            outputs: self.outputs.0,
        }
    }

    fn wave(&self, head: &str, constants: &[Option<Value>]) -> String {
        let named = self.inputs.iter().enumerate();
        let inputs = json!(Vec::from_iter(
            named.map(|(at, it)| it.as_ref().map_or(String::new(), |_| name(at)))
        ));
        let outputs = json!(Vec::from_iter((0..self.outputs.0).map(|at| format!("y{at}"))));
        let constants =
            constants.iter().enumerate().filter_map(|(at, it)| Some((name(at), it.clone()?)));
        let constants = Value::Object(Map::from_iter(constants));
        format!(
            r#"{{"constants":{constants},"nodes":[{{{head},"in":{inputs},"out":{outputs}}}],"outputs":{outputs}}}"#
        )
    }

    async fn validate(
        &self,
        tenant: &Arc<Tenant>,
        view: &View,
        wave: &str,
        constants: &[Option<Value>],
    ) -> Result<Vec<Typed>> {
        let linked = tenant.wave(&view.disclosed(), &NameOr::Inline(wave)).await?.linked.clone();
        let is_input = |&at: &usize| self.inputs[at].is_some() && constants[at].is_none();
        let given = Vec::from_iter((0..self.inputs.len()).filter(is_input));
        let names = Vec::from_iter(given.iter().copied().map(name));
        let order = linked.order_inputs(&Vec::from_iter(names.iter().map(String::as_str)))?;
        let places = Vec::from_iter(order.iter().map(|&at| given[at]));
        let input = |typed: &Typed| {
            Ok(Input { ty: TensorType::new(typed.dtype, &typed.shape)?, value: None })
        };
        let inputs: Vec<_> =
            places.iter().map(|&at| input(self.tensor(at))).collect::<Result<_>>()?;
        let validate = move || match Contract::validate(&linked, &inputs) {
            Ok(contract) => Ok(contract.outputs().iter().map(Typed::of).collect()),
            Err(Refusal::Invalid(error)) => Err(error),
            Err(Refusal::NeedsValue(input)) => {
                let detail = "this input decides a shape, so its value is needed";
                Err(Error::new(Code::NotKnownOnHost, detail).within(places[input]).within("in"))
            }
        };
        let (turn, tenant) = (tenant.admit_decode().await, tenant.clone());
        blocking::run(move || (tenant.compile(validate), turn)).await.0
    }
}

impl Number {
    fn value(&self) -> f64 {
        match *self {
            Self::NaN => f64::NAN,
            Self::Infinity => f64::INFINITY,
            Self::MinusInfinity => f64::NEG_INFINITY,
            Self::Finite(value) => value,
        }
    }
}

impl Typed {
    fn of(ty: &TensorType) -> Self {
        Self { dtype: ty.dtype(), shape: ty.shape().to_vec(), base64: None }
    }
}

fn name(input: usize) -> String {
    format!("x{input}")
}

/// The question is the wave's one node.
fn relative(error: Error) -> Error {
    let pointer = error.pointer.as_deref().unwrap_or_default();
    let pointer = pointer.trim_start_matches("/wave").trim_start_matches("/nodes/0");
    let pointer =
        ["/in/", "/attrs"].iter().any(|it| pointer.starts_with(it)).then(|| pointer.to_owned());
    Error { pointer, ..error }
}
