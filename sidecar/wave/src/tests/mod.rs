//! Waves from their JSON to their results, with no device.

mod contracts;
mod evaluate;
mod fuzz;
mod results;
mod rows;

use std::sync::Arc;
use std::{env, fs};

use serde_json::{Value as Json, json};

use crate::json::{TensorJson, TensorSource};
use crate::{Code, Contract, Error, HostTensor, Input, Library, LinkedWave, Refusal, Result, Wave};

/// Stored waves by name. It has no tensors.
struct Waves(Json);

impl Library for Waves {
    fn tensor(&mut self, name: &str) -> Result<Input> {
        Err(Error::new(Code::NotFound, name))
    }

    fn wave(&mut self, name: &str) -> Result<Arc<Wave>> {
        let wave = self.0.get(name).ok_or_else(|| Error::new(Code::NotFound, name))?;
        Wave::parse(&wave.to_string()).map(Arc::new)
    }
}

fn link(wave: &Json, stored: &Json) -> Result<LinkedWave> {
    Ok(Wave::parse(&wave.to_string())?.link(&mut Waves(stored.clone()))?.0)
}

fn tensor(written: &Json) -> HostTensor {
    match crate::json::parse::<TensorJson>(&written.to_string()).unwrap().source(None).unwrap() {
        TensorSource::Given(elements) => elements.to_host().unwrap(),
        TensorSource::Stored(_) => panic!("{written} has no elements"),
    }
}

/// Validates as a gateway does: an input's value is given only when it is asked for.
fn validate(wave: &LinkedWave, tensors: &[HostTensor]) -> Result<(Contract, Vec<Input>)> {
    let mut inputs: Vec<_> =
        tensors.iter().map(|t| Input { ty: t.ty().clone(), value: None }).collect();
    loop {
        match Contract::validate(wave, &inputs) {
            Ok(contract) => return Ok((contract, inputs)),
            Err(Refusal::Invalid(error)) => return Err(error),
            Err(Refusal::NeedsValue(at)) => {
                assert!(inputs[at].value.replace(tensors[at].clone()).is_none(), "asked twice");
            }
        }
    }
}

/// Runs a descriptor, whose extra field `stored` holds the waves that it may call.
fn run(job: &Json) -> Result<Vec<HostTensor>> {
    let wave = link(&job["wave"], &job["stored"]).map_err(|error| error.within("wave"))?;
    let given: Vec<_> = job["inputs"].as_object().into_iter().flatten().collect();
    let order = wave.order_inputs(&Vec::from_iter(given.iter().map(|(name, _)| name.as_str())))?;
    let tensors: Vec<_> = order.iter().map(|&at| tensor(given[at].1)).collect();
    evaluate::outputs(&validate(&wave, &tensors)?.0, &tensors)
}

/// A job of one node, whose inputs are named `a`, `b` and so on. A null skips one.
fn one_node(op: &str, inputs: &[Json], attrs: Json) -> Json {
    let name = |(input, letter): (&Json, char)| {
        if input.is_null() { String::new() } else { letter.into() }
    };
    let names: Vec<_> = inputs.iter().zip('a'..).map(name).collect();
    let given =
        names.iter().cloned().zip(inputs.iter().cloned()).filter(|(name, _)| !name.is_empty());
    let node = json!({"op": op, "in": names, "out": ["y"], "attrs": attrs});
    json!({"wave": {"nodes": [node], "outputs": ["y"]}, "inputs": Json::from_iter(given)})
}

fn of(dtype: &str, data: Json) -> Json {
    json!({"dtype": dtype, "data": data})
}

fn ints(data: &[i64]) -> Json {
    of("i64", data.into())
}

fn zeros(shape: &[usize]) -> Json {
    json!({"dtype": "f32", "shape": shape, "data": vec![0; shape.iter().product()]})
}

#[test]
fn the_operator_reference_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/operators.md");
    if env::var_os("WAVEGATE_BLESS").is_some() {
        fs::write(path, crate::operator_reference()).unwrap();
    }
    let is_current = fs::read_to_string(path).unwrap() == crate::operator_reference();
    assert!(is_current, "run this test with WAVEGATE_BLESS=1 to renew {path}");
}
