//! Exercises the Rust SDK. Every language's guest here takes the same args.

use std::hint::black_box;
use std::mem::forget;

use serde::Deserialize;
use serde_json::{Value, json};
use wavegate_guest::{Dtype, Error, Result, Tensor, Wave, checkpoint, job, ops};

wavegate_guest::entry!(main);

const NEGATE: &str = r#"{"nodes": [{"op": "Neg", "in": ["x"], "out": ["y"]}], "outputs": ["y"]}"#;
const SQUARE: &str = "@group(0) @binding(0) var<storage> x: vec4f;
@group(0) @binding(1) var<storage, read_write> y: vec4f;
@compute @workgroup_size(1) fn main() { y = x * x; }";

#[derive(Clone, Deserialize)]
struct Args {
    r#do: String,
    #[serde(default)]
    turns: u32,
}

fn main(args: Args) -> Result<Value> {
    match &*args.r#do {
        "tour" => tour(),
        "check" => check(),
        "chain" => {
            let mut x = Tensor::scalar(0f32)?;
            for turn in 0..args.turns {
                x = x + turn;
                if turn % 20 == 0 {
                    x.item::<f32>()?;
                }
            }
            Ok(x.item::<f32>()?.into())
        }
        "checkpoint" => {
            let is_new = checkpoint::load::<u32>()?.is_none();
            let x = job::inputs()?.take("x")?;
            checkpoint::save(&7, &[("x", &-&x), ("a", &x)])?;
            let Some((state, tensors)) = checkpoint::load::<u32>()? else { return Ok(Value::Null) };
            job::output("y", tensors.get("x")?)?;
            Ok(json!([is_new, state]))
        }
        "refuse" => {
            let zeros = ops::constant_of_shape([2, 3]);
            Ok(zeros.matmul(&zeros).item::<f32>()?.into())
        }
        "fail" => Err(Error::new("told to fail")),
        "recurse" => black_box(main(black_box(args.clone()))),
        "allocate" => loop {
            forget(black_box(vec![0u8; 1 << 20]));
        },
        "leak" => loop {
            forget(Tensor::scalar(0u8)?);
        },
        _ => loop {
            black_box(());
        },
    }
}

fn tour() -> Result<Value> {
    let x = job::inputs()?.take("x")?;
    let (values, indices) = ops::TopK::default().largest(false).apply(&x, [1]);
    let halves = ops::Split::default().axis(1).num_outputs(2).apply(&x, 2)?;
    job::output("smallest", &values)?;
    job::output("places", &indices)?;
    job::output("swapped", &ops::concat(halves.iter().rev(), 1))?;
    let leaky = ops::LeakyRelu::default().alpha(0.5).apply(&x);
    job::output("clipped", &ops::Clip::default().max(2).apply(leaky).cast(Dtype::F16))?;
    let stored = Wave::stored("negate")?.run(&[("x", &Tensor::stored("w")?)])?;
    job::output("stored", stored.get("y")?)?;
    let wave = Wave::from_json(NEGATE)?;
    let (first, second) = (wave.submit(&[("x", &(2.0 * &x))])?, wave.submit(&[("x", &x)])?);
    job::output("difference", &(second.wait()?.get("y")? - first.wait()?.get("y")?))?;
    let like_x = r#"[{"dtype": "f32", "shape": [2, 2]}]"#;
    job::output("squares", &(&ops::kernel([&x], "wgsl", SQUARE, "[1, 1, 1]", like_x, 1)?[0] + 1))?;
    job::emit(&json!({"sum": x.sum(&[]).item::<f32>()?}))?;
    job::progress(1, 1);
    job::log("toured");
    Ok(json!({"shape": x.t().shape()?, "device": job::devices()[0].id}))
}

fn check() -> Result<Value> {
    let m = Tensor::new(&[2, 3], &[0, 1, 2, 3, 4, 5])?;
    assert_eq!((-m.sum(&[0]) / 2).to_vec::<i32>()?, [-1, -2, -3]);
    assert_eq!((1.0 - m.cast(Dtype::F32).mean(&[1])).to_vec::<f32>()?, [0.0, -3.0]);
    assert_eq!((m.argmax(1) + m.argmin(1)).to_vec::<i64>()?, [2, 2]);
    assert_eq!((m.min(&[1]).unsqueeze(0) * m.max(&[])).reshape(&[-1]).to_vec::<i32>()?, [0, 15]);
    assert_eq!(m.cast(Dtype::Bf16).cast(Dtype::Bool).dtype()?, Dtype::Bool);
    assert_eq!((-ops::sqrt(&m) + 1).checked().unwrap_err().code, "dtype-mismatch");
    assert_eq!(ops::gather(&m, 2).to_vec::<i32>().unwrap_err().code, "index-out-of-range");
    Ok(Value::Null)
}
