//! A wave and its inputs' types, through validation and on to the kernels that a device would get.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;
use wavegate_compiler::schedule::{Tier, schedule};
use wavegate_compiler::target::Target;
use wavegate_compiler::{fuse, write};
use wavegate_wave::{
    Code, Contract, Dtype, Error, HostTensor, Input, Library, LinkedWave, Refusal, Result, Rows,
    Scalar, TensorType, Wave, limits,
};

/// A larger program is only validated, since scheduling it would slow the search.
const SCHEDULED_NODES: usize = 300;

#[derive(Deserialize)]
struct Case<'a> {
    #[serde(borrow)]
    wave: &'a RawValue,
    /// The numbers repeat as need be, so that a shape can change without them.
    inputs: HashMap<String, (Dtype, Vec<usize>, Vec<f64>)>,
}

struct Empty;

impl Library for Empty {
    fn tensor(&mut self, name: &str) -> Result<Input> {
        Err(Error::new(Code::NotFound, name))
    }

    fn wave(&mut self, name: &str) -> Result<Arc<Wave>> {
        Err(Error::new(Code::NotFound, name))
    }
}

pub fn contract(input: &[u8]) {
    let Ok(case) = serde_json::from_slice::<Case>(input) else { return };
    let linked = Wave::parse(case.wave.get()).and_then(|wave| wave.link(&mut Empty));
    let Ok((wave, _)) = linked else { return };
    _ = wave.check();
    let Some((contract, inputs)) = validate(&wave, &case) else { return };
    _ = Rows::prove(&wave, &inputs, &contract);
    if contract.program().nodes.len() > SCHEDULED_NODES {
        return;
    }
    let (fused, tier) = [(true, Tier::Generated), (false, Tier::ReadyBuilt)][input.len() % 2];
    let plan = fuse::plan(contract.program(), &fuse::Options { fused, keep_conv: false });
    if let Ok(schedule) = schedule(&plan, &Target::cuda(132), tier) {
        for kernel in schedule.kernels.iter().filter(|_| fused) {
            write::source(kernel, write::Dialect::Cuda);
        }
    }
}

/// As the gateway does it: an input's value is given only when it is asked for.
fn validate(wave: &LinkedWave, case: &Case) -> Option<(Contract, Vec<Input>)> {
    let given: Vec<_> =
        wave.input_names().iter().map(|name| case.inputs.get(name)).collect::<Option<_>>()?;
    let types = given.iter().map(|(dtype, shape, _)| TensorType::new(*dtype, shape));
    let inputs = types.map(|ty| Some(Input { ty: ty.ok()?, value: None }));
    let mut inputs: Vec<_> = inputs.collect::<Option<_>>()?;
    loop {
        match Contract::validate(wave, &inputs) {
            Ok(contract) => return Some((contract, inputs)),
            Err(Refusal::NeedsValue(at)) if inputs[at].ty.bytes() <= limits::HOST_VALUE_BYTES => {
                let (ty, numbers) = (inputs[at].ty.clone(), given[at].2.iter().chain(&[0.0]));
                let scalars = numbers.cycle().map(|&number| Scalar::from_f64(ty.dtype(), number));
                let value = HostTensor::from_scalars(ty.clone(), scalars.take(ty.elements()));
                assert!(inputs[at].value.replace(value.ok()?).is_none(), "it was asked for twice");
            }
            Err(_) => return None,
        }
    }
}
