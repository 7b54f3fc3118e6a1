//! A guest for tests. Its args, such as `{"do": "loop"}`, name a host call or a misdeed.

mod expression;

use std::hint::black_box;
use std::mem;

use serde::Deserialize;
use serde_json::{Value, json};
use wavegate_guest::{Completion, Error, Result, Tensor, Wave, checkpoint, entry, job};

const NEGATE: &str = r#"{"nodes": [{"op": "Neg", "in": ["x"], "out": ["y"]}], "outputs": ["y"]}"#;

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
enum Action {
    /// Returns `value`.
    Echo {
        value: Value,
    },
    /// Outputs each of the job's inputs, and returns their shapes.
    CopyInputs,
    /// Returns the negated `values`, from a wave submitted `times` times before any wait.
    Negate {
        values: Vec<f32>,
        times: usize,
    },
    /// Runs `wave`, a stored wave's name or a wave, on the job's inputs, for the job's outputs.
    Run {
        wave: Value,
    },
    /// Returns the elements of a stored `f32` tensor.
    ReadStored {
        name: String,
    },
    /// Makes an `f32` tensor of `values`, which need not fit `shape`, and outputs it as `y`.
    Create {
        shape: Vec<usize>,
        values: Vec<f32>,
    },
    /// Sums `0..turns` slowly, and both returns the sum and outputs it as `sum`.
    Count {
        turns: u64,
    },
    /// Logs `lines` numbered lines.
    Log {
        lines: u32,
    },
    /// Emits `count` JSON texts, each with its progress, and then does `then`.
    Emit {
        json: String,
        count: u64,
        then: Box<Action>,
    },
    /// Negates `length` ones `steps` times, emitting and logging each step's number, and saves a
    /// checkpoint after every `every`. Step `stall` never ends unless the run began at a checkpoint.
    /// Outputs the first element as `y`, and returns the step that it began at.
    Resume {
        length: usize,
        steps: u32,
        every: u32,
        stall: Option<u32>,
    },
    /// Returns the ids of the job's devices.
    Devices,
    /// Runs a program of operators. See [`expression::run`].
    Express {
        steps: Vec<expression::Step>,
        turns: u32,
    },
    /// Fails with an error that it made up.
    Fail {
        code: String,
    },
    /// Submits a wave and gives it up, but not its completion. Then parses `bytes` of nonsense.
    ParseInFlight {
        bytes: usize,
    },
    Panic,
    Loop,
    Recurse,
    Allocate,
    LeakHandles,
    TrapInFlight,
    BadJson,
}

wavegate_guest::raw_entry!(|| match serde_json::from_str(&job::args_json()) {
    Ok(Action::BadJson) => Ok(Some("{not json".to_owned())),
    _ => entry::call(act),
});

fn act(action: Action) -> Result<Value> {
    match action {
        Action::Echo { value } => return Ok(value),
        Action::CopyInputs => return copy_inputs(),
        Action::Negate { values, times } => return negate(&values, times),
        Action::Run { wave } => run(&wave)?,
        Action::ReadStored { name } => return Ok(json!(Tensor::stored(&name)?.to_vec::<f32>()?)),
        Action::Create { shape, values } => job::output("y", &Tensor::new(&shape, &values)?)?,
        Action::Count { turns } => return count(turns),
        Action::Log { lines } => (0..lines).for_each(|line| job::log(&format!("line {line}"))),
        Action::Emit { json, count, then } => {
            for done in 1..=count {
                job::emit_json(&json)?;
                job::progress(done, count);
            }
            return act(*then);
        }
        Action::Resume { length, steps, every, stall } => {
            return resume(length, steps, every, stall);
        }
        Action::Devices => return Ok(job::devices().into_iter().map(|each| each.id).collect()),
        Action::Express { steps, turns } => return expression::run(&steps, turns),
        Action::Fail { code } => {
            return Err(Error { code, ..Error::new("made up").at("/args/code") });
        }
        Action::ParseInFlight { bytes } => {
            let _in_flight = submit_any()?;
            Wave::from_json(&"?".repeat(bytes))?;
        }
        Action::Panic => panic!("the probe was told to panic"),
        Action::Loop => spin(),
        Action::Recurse => return Ok(json!(recurse(0))),
        Action::Allocate => loop {
            mem::forget(black_box(vec![1u8; 1 << 20]));
        },
        Action::LeakHandles => loop {
            mem::forget(Tensor::scalar(0f32)?);
        },
        Action::TrapInFlight => {
            let _in_flight = submit_any()?;
            std::process::abort();
        }
        Action::BadJson => unreachable!("the entry point answers this one"),
    }
    Ok(Value::Null)
}

fn submit_any() -> Result<Completion> {
    Wave::from_json(NEGATE)?.submit(&[("x", &Tensor::scalar(1f32)?)])
}

fn copy_inputs() -> Result<Value> {
    let inputs = job::inputs()?;
    inputs.iter().try_for_each(|(name, tensor)| job::output(name, tensor))?;
    inputs.iter().map(|(name, tensor)| Ok((name, tensor.shape()?))).collect()
}

fn count(turns: u64) -> Result<Value> {
    let sum: u64 = (0..turns).map(black_box).sum();
    job::output("sum", &Tensor::scalar(sum)?)?;
    Ok(json!(sum))
}

fn resume(length: usize, steps: u32, every: u32, stall: Option<u32>) -> Result<Value> {
    let wave = Wave::from_json(NEGATE)?;
    let (first, mut x) = match checkpoint::load::<u32>()? {
        Some((done, mut tensors)) => (done, tensors.take("x")?),
        None => (0, Tensor::new(&[length], &vec![1f32; length])?),
    };
    for step in first..steps {
        x = wave.run(&[("x", &x)])?.take("y")?;
        while first == 0 && stall == Some(step) {
            x = wave.run(&[("x", &x)])?.take("y")?;
        }
        job::emit(&step)?;
        job::log(&format!("step {step}"));
        if (step + 1).is_multiple_of(every) {
            checkpoint::save(&(step + 1), &[("x", &x)])?;
        }
    }
    job::output("y", &Tensor::new(&[1], &x.to_vec::<f32>()?[..1])?)?;
    Ok(json!(first))
}

fn negate(values: &[f32], times: usize) -> Result<Value> {
    let wave = Wave::from_json(NEGATE)?;
    let x = Tensor::new(&[values.len()], values)?;
    let in_flight = (0..times).map(|_| wave.submit(&[("x", &x)])).collect::<Result<Vec<_>>>()?;
    in_flight.into_iter().map(|completion| completion.wait()?.get("y")?.to_vec::<f32>()).collect()
}

fn run(wave: &Value) -> Result<()> {
    let wave = match wave {
        Value::String(name) => Wave::stored(name)?,
        inline => Wave::from_json(&inline.to_string())?,
    };
    let outputs = wave.run(&job::inputs()?.iter().collect::<Vec<_>>())?;
    outputs.iter().try_for_each(|(name, tensor)| job::output(name, tensor))
}

#[inline(never)]
fn spin() {
    while black_box(true) {}
}

#[inline(never)]
fn recurse(depth: u64) -> u64 {
    if black_box(true) { black_box(recurse(depth + 1)) } else { depth }
}
