//! Adds 1 to the job's input `x`, `turns` times, and reads each sum before it makes the next.

use wavegate_guest::{Result, job};

wavegate_guest::entry!(main);

fn main(turns: u32) -> Result<()> {
    let mut x = job::inputs()?.take("x")?;
    for _ in 0..turns {
        x = x + 1;
        x.to_bytes()?;
    }
    job::output("y", &x)
}
