//! A wave with its inputs, and what it should give.

use std::sync::{Arc, OnceLock};

use fastrand::Rng;
use serde_json::Value;
use wavegate_device::{Device, Route, Staging};
use wavegate_protocol::Candidate;
use wavegate_wave::program::Program;
use wavegate_wave::{
    Contract, Dtype, HostTensor, Input, Library, Resident, Result, Scalar, TensorType, Wave, limits,
};

use crate::{Bound, name};

/// Large tensors repeat after this many elements, which is prime so that no two rows are alike.
const PERIOD: usize = 100_003;

pub struct Case {
    pub wave: Value,
    pub operands: Vec<HostTensor>,
    /// One for each output; the last stands for any that follow.
    pub tolerances: Vec<Tolerance>,
    contract: Contract,
    expected: OnceLock<Vec<HostTensor>>,
}

/// How far a float may be from the interpreter's. Other elements must be equal.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tolerance {
    pub absolute: f64,
    pub relative: f64,
}

struct NothingStored;

impl Library for NothingStored {
    fn tensor(&mut self, name: &str) -> Result<Input> {
        panic!("a case names the stored tensor {name}")
    }

    fn wave(&mut self, name: &str) -> Result<Arc<Wave>> {
        panic!("a case names the stored wave {name}")
    }
}

impl Case {
    /// It starts with no tolerance. Inputs that the wave does not use are left out.
    pub fn new(wave: Value, inputs: &[(impl AsRef<str>, HostTensor)]) -> Result<Self, String> {
        let linked = Wave::parse(&wave.to_string()).and_then(|wave| wave.link(&mut NothingStored));
        let (linked, constants) = linked.map_err(|error| error.to_string())?;
        let given = |name: &String| inputs.iter().find(|(given, _)| given.as_ref() == name);
        let used =
            linked.input_names().iter().map(|name| given(name).ok_or(format!("no input {name}")));
        let mut operands: Vec<_> =
            used.map(|input| Ok(input?.1.clone())).collect::<Result<_, String>>()?;
        let known = operands.iter().map(|tensor| Input {
            ty: tensor.ty().clone(),
            value: (tensor.bytes().len() <= limits::HOST_VALUE_BYTES).then(|| tensor.clone()),
        });
        // Values are withheld at first, so that the device does the work and not validation.
        let mut typed: Vec<_> = known.clone().map(|input| Input { value: None, ..input }).collect();
        let contract = Contract::validate(&linked, &typed).or_else(|_| {
            typed = known.collect();
            Contract::validate(&linked, &typed)
        });
        let contract = contract.map_err(|refusal| format!("{refusal:?}"))?;
        operands.extend(constants.into_iter().filter_map(|constant| match constant {
            Resident::Inline(tensor) => Some(tensor),
            Resident::Stored(_) => None,
        }));
        Ok(Self {
            wave,
            operands,
            tolerances: vec![Tolerance::default()],
            contract,
            expected: OnceLock::new(),
        })
    }

    pub fn within(self, absolute: f64, relative: f64) -> Self {
        Self { tolerances: vec![Tolerance { absolute, relative }], ..self }
    }

    pub fn program(&self) -> &Program {
        self.contract.program()
    }

    /// `staged` is asked of each operand's type, and then of each output's.
    pub fn staging(&self, mut staged: impl FnMut(&TensorType) -> bool) -> Staging {
        let program = self.program();
        let operands = program.operands.iter().map(&mut staged).collect();
        Staging {
            operands,
            outputs: program.outputs.iter().map(|&at| staged(program.ty(at))).collect(),
        }
    }

    /// The interpreter's outputs.
    pub fn expected(&self) -> &[HostTensor] {
        static CPU: OnceLock<Arc<dyn Device>> = OnceLock::new();
        self.expected.get_or_init(|| {
            let (cpu, staging) = (&**CPU.get_or_init(wavegate_cpu::open), self.staging(|_| true));
            let route = self.route(cpu, &staging, Candidate::SharedRuntime);
            let mut bound = Bound::new(cpu, self.program(), &staging, &self.operands);
            let mut frame = route.frame(None).unwrap();
            bound.run(&mut *frame, false);
            bound.outputs(&*frame)
        })
    }

    /// The first route that uses a candidate, built.
    pub fn route(
        &self,
        device: &dyn Device,
        staging: &Staging,
        candidate: Candidate,
    ) -> Arc<dyn Route> {
        let offer = device.routes(self.program(), staging);
        let route = offer.routes.into_iter().find(|route| route.candidates().contains(candidate));
        let route = route.unwrap_or_else(|| panic!("no {candidate}: {:?}", offer.refused));
        route.build().unwrap();
        route
    }

    /// Runs every route of a device, each in a frame that has first run on other operands at other
    /// addresses, so that anything stale shows. Gives what went wrong.
    pub fn check(&self, device: &dyn Device, staging: &Staging) -> Vec<String> {
        let (offer, id) = (device.routes(self.program(), staging), device.info().id);
        if offer.routes.is_empty() {
            return vec![format!("{id} has no route: {:?}", offer.refused)];
        }
        let others: Vec<_> = self.operands.iter().map(rotated).collect();
        let check = |route: &dyn Route| {
            route.build().map_err(|error| error.to_string())?;
            let mut frame = route.frame(None).map_err(|error| error.to_string())?;
            let mut decoy = Bound::new(device, self.program(), staging, &others);
            decoy.run(&mut *frame, false);
            let mut bound = Bound::new(device, self.program(), staging, &self.operands);
            bound.run(&mut *frame, false);
            let outputs = bound.outputs(&*frame);
            self.compare(self.expected(), &outputs)?;
            bound.run(&mut *frame, true);
            (bound.outputs(&*frame) == outputs)
                .then_some(())
                .ok_or("a second run gave other bits".to_owned())
        };
        let fault = |route: &Arc<dyn Route>| {
            check(&**route).err().map(|fault| format!("{id} {}: {fault}", name(&**route)))
        };
        offer.routes.iter().filter_map(fault).collect()
    }

    pub fn compare(&self, expected: &[HostTensor], found: &[HostTensor]) -> Result<(), String> {
        for (output, (expected, found)) in expected.iter().zip(found).enumerate() {
            if expected == found {
                continue;
            }
            let tolerance = self.tolerances[output.min(self.tolerances.len() - 1)];
            let mut pairs = expected.scalars().zip(found.scalars()).enumerate();
            if let Some((at, (right, wrong))) = pairs.find(|(_, (a, b))| !tolerance.admits(*a, *b))
            {
                let name = &self.wave["outputs"][output];
                let [right, wrong] =
                    [right, wrong].map(|x| format!("{:?} ({:#x})", x.to_f64(), x.bits()));
                return Err(format!("{name}, {}, has {wrong} at {at}, not {right}", expected.ty()));
            }
        }
        Ok(())
    }
}

impl Tolerance {
    fn admits(self, expected: Scalar, found: Scalar) -> bool {
        let (a, b) = (expected.to_f64(), found.to_f64());
        let near = a.is_finite() && (a - b).abs() <= self.absolute + self.relative * a.abs();
        expected == found || expected.dtype().is_float() && (near || a.is_nan() && b.is_nan())
    }
}

/// The same elements, one place on.
fn rotated(tensor: &HostTensor) -> HostTensor {
    let mut bytes = tensor.bytes().to_vec();
    bytes.rotate_left(tensor.ty().dtype().bytes().min(tensor.bytes().len()));
    HostTensor::new(tensor.ty().clone(), bytes).unwrap()
}

/// Floats spread evenly over a range.
pub fn noise(rng: &mut Rng, dtype: Dtype, shape: &[usize], low: f64, high: f64) -> HostTensor {
    filled(dtype, shape, || Scalar::from_f64(dtype, low + (high - low) * rng.f64()))
}

/// Small whole numbers, whose sums and products are exact in any order.
pub fn whole(rng: &mut Rng, dtype: Dtype, shape: &[usize]) -> HostTensor {
    let range = if dtype == Dtype::Bool { 0..=1 } else { -3..=3 };
    filled(dtype, shape, || Scalar::from_i128(dtype, rng.i128(range.clone())))
}

fn filled(dtype: Dtype, shape: &[usize], element: impl FnMut() -> Scalar) -> HostTensor {
    let ty = TensorType::new(dtype, shape).unwrap();
    let period = TensorType::new(dtype, &[ty.elements().min(PERIOD)]).unwrap();
    let elements = std::iter::repeat_with(element).take(period.elements());
    let mut bytes = HostTensor::from_scalars(period, elements)
        .unwrap()
        .bytes()
        .repeat(ty.elements().div_ceil(PERIOD));
    bytes.truncate(ty.bytes());
    HostTensor::new(ty, bytes).unwrap()
}
