//! Lloyd's k-means over the job's input `points`, `[n, d]`, starting from the first `k` of them.
//!
//! The points stay on the device. Each turn is one wave, and the guest reads one number from it.

use serde::{Deserialize, Serialize};
use wavegate_guest::{Dtype, Error, Result, Tensor, evaluate, job, ops};

wavegate_guest::entry!(cluster);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Args {
    k: u32,
    max_turns: u32,
    /// It stops once no coordinate of a centre moves by this much.
    tolerance: f32,
}

#[derive(Serialize)]
struct Answer {
    turns: u32,
    settled: bool,
}

fn cluster(Args { k, max_turns, tolerance }: Args) -> Result<Answer> {
    let points = job::inputs()?.take("points")?;
    if !matches!(points.shape()?[..], [count, _] if (1..=count).contains(&k.into())) {
        return Err(Error::new("`points` must be a matrix of k or more rows").at("/args/k"));
    }
    let mut centres = ops::slice(&points, [0], [k.into()]);
    let labels = Tensor::new(&[k as usize], &(0..k.into()).collect::<Vec<i64>>())?;
    let mut answer = Answer { turns: 0, settled: false };
    let mut next = means(&points, &centres, &labels);
    while answer.turns < max_turns && !answer.settled {
        let shift = ops::abs(&next - &centres).max(&[]);
        evaluate(&[&next, &shift])?;
        // The next turn is described while the device runs this one. It runs only if it is needed.
        centres = next;
        next = means(&points, &centres, &labels);
        answer = Answer { turns: answer.turns + 1, settled: shift.item::<f32>()? < tolerance };
        job::progress(answer.turns.into(), max_turns.into());
    }
    job::output("centres", &centres)?;
    Ok(answer)
}

/// The mean of the points that are nearest to each centre. A centre with none stays where it is.
fn means(points: &Tensor, centres: &Tensor, labels: &Tensor) -> Tensor {
    // The squared distance, less the point's own square, which is the same for every centre.
    let distances = (centres * centres).sum(&[1]) - points.matmul(centres.t()) * 2.0;
    let members = ops::equal(labels.unsqueeze(1), distances.argmin(1)).cast(Dtype::F32);
    let counts = members.sum(&[1]).unsqueeze(1);
    ops::where_(ops::greater(&counts, 0), members.matmul(points) / &counts, centres)
}
