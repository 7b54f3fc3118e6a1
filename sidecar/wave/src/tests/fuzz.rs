//! Throws random operands and attributes at every operator. It may refuse them, but must not
//! panic, break a promise to devices, or claim rows independent that are not.
//!
//! For a longer run, set `WAVEGATE_FUZZ_FACTOR`, and perhaps `WAVEGATE_FUZZ_OPERATORS=Conv,Pad`.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use serde_json::{Map, Value as Json, json};

use super::{evaluate, link, one_node, rows, tensor, validate};
use crate::Dtype;
use crate::operators::{self, Class, Kind, Operator, Port};

/// Each operator is tried until it has accepted this many jobs.
const ACCEPTED: usize = 20;
const MOST_ATTEMPTS: usize = 1000 * ACCEPTED;
/// Larger programs are only validated.
const EVALUATED_ELEMENTS: usize = 20_000;
/// Their many operands seldom fit together by chance, so they need not accept any.
const INTRICATE: &[&str] = &["LSTM", "GRU", "RotaryEmbedding", "QLinearMatMul", "QLinearConv"];
const EXTREMES: [i64; 8] =
    [i64::MIN, i64::MAX, i64::MIN + 1, 1 << 40, -(1 << 40), 1 << 31, 1 << 20, 37];

/// What the operands of one job mostly share, so that they often fit together.
struct Theme {
    rng: Rng,
    dtype: Dtype,
    shape: Vec<usize>,
}

impl Theme {
    fn new(seed: u64, class: Class) -> Self {
        let mut theme = Self { rng: Rng::with_seed(seed), dtype: Dtype::F32, shape: Vec::new() };
        theme.dtype = theme.dtype(class);
        theme.shape = theme.any_shape();
        theme
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn dtype(&mut self, class: Class) -> Dtype {
        let class = if self.one_in(30) { Class::Any } else { class };
        self.pick(&Vec::from_iter(
            Dtype::ALL.iter().copied().filter(|&dtype| class.contains(dtype)),
        ))
    }

    fn any_shape(&mut self) -> Vec<usize> {
        let rank = if self.one_in(30) { 8 } else { self.rng.usize(..=4) };
        let extents: &[_] = if rank == 8 { &[1, 1, 2] } else { &[0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 4] };
        (0..rank).map(|_| self.pick(extents)).collect()
    }

    fn integer(&mut self) -> i64 {
        if self.one_in(10) {
            self.pick(&EXTREMES)
        } else {
            self.pick(&[-2, -1, 0, 0, 1, 1, 1, 2, 2, 3])
        }
    }

    fn element(&mut self, dtype: Dtype) -> Json {
        match dtype.integer_range() {
            _ if dtype == Dtype::Bool => self.rng.bool().into(),
            Some(range) => {
                (i128::from(self.integer()).clamp(*range.start(), *range.end()) as i64).into()
            }
            None if self.one_in(12) => self.pick(&[
                json!("NaN"),
                json!("Infinity"),
                json!("-Infinity"),
                json!(1e-30),
                json!(6e4),
            ]),
            None => self.pick(&[-1.5, 0.0, 0.5, 1.0, 1.0, 2.0, 3.0]).into(),
        }
    }

    /// A length that suits a list about the axes, or about the spatial ones.
    fn list_length(&mut self) -> usize {
        let (rank, space) = (self.shape.len(), self.shape.len().saturating_sub(2));
        self.pick(&[1, 1, rank, rank, 2 * rank, space, space, 2 * space])
    }

    fn operand(&mut self, port: Port, is_first: bool) -> Json {
        let dtype = port.class.map_or(self.dtype, |class| self.dtype(class));
        let shape = match self.rng.u8(..8) {
            _ if port.is_on_host => vec![self.list_length()],
            _ if is_first => self.shape.clone(),
            0 => self.any_shape(),
            1 => Vec::new(),
            2..=4 => self.shape.get(1).into_iter().copied().collect(),
            _ => self.shape.clone(),
        };
        let data: Vec<_> =
            (0..shape.iter().product()).map(|_: usize| self.element(dtype)).collect();
        json!({"dtype": dtype, "shape": shape, "data": data})
    }

    fn setting(&mut self, kind: Kind) -> Json {
        match kind {
            Kind::Int(_) => self.integer().into(),
            Kind::Flag(_) => self.rng.bool().into(),
            Kind::Float(_) => self.element(Dtype::F64),
            Kind::Ints => (0..self.list_length()).map(|_| self.integer()).collect(),
            Kind::Choice(choices) => self.pick(choices).into(),
            Kind::Dtype => json!(self.dtype(Class::Any)),
            Kind::Tensor(_) => {
                self.operand(Port { is_on_host: true, ..operators::data("") }, false)
            }
            Kind::Text => {
                let pieces = ["i", "j", "ij", "k", "...", "...", ",", ",", "->", "é"];
                (0..self.rng.u8(..6)).map(|_| self.pick(&pieces)).collect::<String>().into()
            }
            Kind::Graph => {
                let nodes = json!([{"op": "Less", "in": ["i", "i"], "out": ["no"]}]);
                self.pick(&[
                    json!({"outputs": ["a"]}),
                    json!({"inputs": ["i"], "nodes": nodes, "outputs": ["no"]}),
                    json!({"inputs": ["i", "v"], "nodes": nodes, "outputs": ["no", "v"]}),
                ])
            }
            Kind::WaveName => "callee".into(),
            Kind::OfKernel(_) => unreachable!("a kernel needs a translator"),
        }
    }

    fn job(&mut self, operator: &Operator) -> Json {
        let mut inputs = Vec::new();
        for &port in operator.inputs {
            for _ in 0..if port.repeats { self.rng.u8(1..4) } else { 1 } {
                let skips = port.is_optional && !port.repeats && !self.one_in(3);
                inputs.push(if skips { Json::Null } else { self.operand(port, inputs.is_empty()) });
            }
        }
        let mut attrs = Map::new();
        for attribute in operator.attributes {
            if attribute.required || self.one_in(3) {
                attrs.insert(attribute.name.into(), self.setting(attribute.kind));
            }
        }
        let mut job = one_node(operator.name, &inputs, attrs.into());
        let most = operator.outputs.len() + usize::from(operator.outputs[0].repeats);
        let outputs = Json::from_iter((0..self.rng.usize(1..=most)).map(|at| format!("y{at}")));
        job["wave"]["nodes"][0]["out"] = outputs.clone();
        job["wave"]["outputs"] = outputs;
        job["wave"]["inputs"] = self.declarations(&job["inputs"]);
        job
    }

    /// The operands of the theme's shape lead with the symbol `n`. Some extents have their own.
    fn declarations(&mut self, inputs: &Json) -> Json {
        let declare = |(name, input): (&String, &Json)| {
            let mut shape = input["shape"].clone();
            if shape == json!(self.shape) && !self.shape.is_empty() {
                shape[0] = "n".into();
            }
            for (axis, extent) in shape.as_array_mut().unwrap().iter_mut().enumerate() {
                if self.one_in(8) {
                    *extent = format!("{name}{axis}").into();
                }
            }
            (name.clone(), json!({"dtype": input["dtype"], "shape": shape}))
        };
        inputs.as_object().unwrap().iter().map(declare).collect()
    }
}

fn is_accepted(job: &Json) -> bool {
    let stored = json!({"callee": {"inputs": ["x"], "outputs": ["x"]}});
    let Ok(wave) = link(&job["wave"], &stored) else { return false };
    let tensors: Vec<_> =
        wave.input_names().iter().map(|name| tensor(&job["inputs"][name])).collect();

    let contract = match validate(&wave, &tensors) {
        Ok((contract, _)) => contract,
        Err(error) => {
            assert!(
                error.pointer.as_ref().is_some_and(|at| at.starts_with("/wave/nodes/0")),
                "{error}"
            );
            return false;
        }
    };
    wave.check().expect("a wave that can run can be stored");
    evaluate::check_promises(contract.program());
    if contract.program().nodes.iter().all(|node| node.ty.elements() <= EVALUATED_ELEMENTS) {
        _ = evaluate::outputs(&contract, &tensors);
        rows::check_against_single_rows(&wave, &tensors);
    }
    true
}

#[test]
fn no_operator_can_be_made_to_misbehave() {
    let factor = std::env::var("WAVEGATE_FUZZ_FACTOR").map_or(1, |factor| factor.parse().unwrap());
    let only = std::env::var("WAVEGATE_FUZZ_OPERATORS").unwrap_or_default();
    for operator in operators::all()
        .iter()
        .filter(|operator| operator.name != operators::KERNEL)
        .filter(|operator| only.is_empty() || only.split(',').any(|name| name == operator.name))
    {
        let accepts = |&seed: &usize| {
            let job = Theme::new(seed as u64, operator.class).job(operator);
            catch_unwind(AssertUnwindSafe(|| is_accepted(&job))).unwrap_or_else(|_| panic!("{job}"))
        };
        let accepted = (0..MOST_ATTEMPTS * factor).filter(accepts).take(ACCEPTED * factor).count();
        let is_enough = accepted == ACCEPTED * factor || INTRICATE.contains(&operator.name);
        assert!(is_enough, "{} accepts too few jobs", operator.name);
    }
}
