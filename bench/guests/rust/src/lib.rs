//! Adds `1 + turn * growth` to the job's input `x`, in a wave for each turn. It may read each sum.

use wavegate_guest::{Result, evaluate, job};

wavegate_guest::entry!(main);

fn main([turns, reads, growth]: [u32; 3]) -> Result<()> {
    let mut x = job::inputs()?.take("x")?;
    for turn in 0..turns {
        x = x + (1 + turn * growth);
        match reads {
            0 => evaluate(&[&x])?,
            _ => _ = x.to_bytes()?,
        }
    }
    job::output("y", &x)
}
