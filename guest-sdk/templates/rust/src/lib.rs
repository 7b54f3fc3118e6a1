use serde::{Deserialize, Serialize};
use wavegate_guest::{Result, job, ops};

wavegate_guest::entry!(main);

#[derive(Deserialize)]
struct Args {
    temperature: f32,
}

#[derive(Serialize)]
struct Answer {
    largest: f32,
}

fn main(args: Args) -> Result<Answer> {
    let inputs = job::inputs()?;
    let (x, w, b) = (inputs.get("x")?, inputs.get("w")?, inputs.get("b")?);
    let y = ops::softmax((x.matmul(w) + b) / args.temperature);
    job::output("y", &y)?;
    Ok(Answer { largest: y.max(&[]).item()? })
}
