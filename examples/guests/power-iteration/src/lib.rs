//! Finds the eigenvalue of largest magnitude of the job's input `matrix`, and its eigenvector.
//!
//! The matrix and the vector stay with the host. The guest reads one number each turn, to decide
//! whether to go on.

use serde::{Deserialize, Serialize};
use serde_json::json;
use wavegate_guest::{Error, Result, Tensor, Wave, job};

wavegate_guest::entry!(iterate);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Args {
    tolerance: f32,
    max_turns: u32,
}

#[derive(Serialize)]
struct Answer {
    eigenvalue: f32,
    turns: u32,
}

fn iterate(args: Args) -> Result<Answer> {
    let inputs = job::inputs()?;
    let matrix = inputs.get("matrix")?;
    let rows = matrix.shape().first().map_or(0, |&rows| rows as usize);
    let mut vector = Tensor::new(&[rows, 1], &vec![(rows as f32).sqrt().recip(); rows])?;

    let turn = turn()?;
    for turns in 1..=args.max_turns {
        let mut outputs = turn.run(&[("matrix", matrix), ("vector", &vector)])?;
        if outputs.get("residual")?.item::<f32>()? <= args.tolerance {
            job::output("eigenvector", &vector)?;
            return Ok(Answer { eigenvalue: outputs.get("eigenvalue")?.item()?, turns });
        }
        vector = outputs.take("next")?;
    }
    Err(Error::new("the iteration did not settle").at("/args/max_turns"))
}

/// From a unit vector: its Rayleigh quotient, how far it is from an eigenvector, and the next one.
fn turn() -> Result<Wave> {
    let wave = json!({
        "inputs": {
            "matrix": {"dtype": "f32", "shape": ["n", "n"]},
            "vector": {"dtype": "f32", "shape": ["n", 1]},
        },
        "nodes": [
            {"op": "MatMul", "in": ["matrix", "vector"], "out": ["image"]},
            {"op": "Mul", "in": ["vector", "image"], "out": ["products"]},
            {"op": "ReduceSum", "in": ["products"], "out": ["eigenvalue"]},
            {"op": "Mul", "in": ["vector", "eigenvalue"], "out": ["scaled"]},
            {"op": "Sub", "in": ["image", "scaled"], "out": ["miss"]},
            {"op": "ReduceL2", "in": ["miss"], "out": ["residual"]},
            {"op": "ReduceL2", "in": ["image"], "out": ["length"]},
            {"op": "Div", "in": ["image", "length"], "out": ["next"]},
        ],
        "outputs": ["eigenvalue", "residual", "next"],
    });
    Wave::from_json(&wave.to_string())
}
