//! Refuses a kernel that would take too much of a device, or of its compiler.

use wavegate_compiler::ir::{self, Lifetimes, Statement};
use wavegate_wave::limits;

use crate::problem::{Problem, Result};
use crate::uniformity;

const LIBRARY_FUNCTION_WEIGHT: usize = 50;

pub fn check_size(body: &[Statement]) -> Result<()> {
    let (mut statements, barriers, mut nesting) = (0, uniformity::count_barriers(body), 0);
    ir::walk(body, &mut |statement, depth| {
        statements += weight(statement);
        nesting = nesting.max(depth);
    });
    let inlined = |what| format!("{what} with its functions inlined");
    Problem::check_limit(statements, limits::KERNEL_STATEMENTS, inlined("scalar operations"))?;
    Problem::check_limit(barriers, limits::KERNEL_BARRIERS, inlined("barriers"))?;
    Problem::check_limit(nesting, limits::KERNEL_NESTING, inlined("levels of nesting"))
}

/// A device's compiler inlines its math library.
fn weight(statement: &Statement) -> usize {
    use ir::Expression::{Intrinsic, Map};
    use ir::Intrinsic::{Acosh, Asinh, Atan2, Atanh, Log2};
    use wavegate_wave::program::Op::{Acos, Asin, Atan, Cos, Cosh, Log, Pow, Sin, Sinh, Tan, Tanh};
    match statement {
        Statement::Let(
            _,
            Map(Acos | Asin | Atan | Cos | Cosh | Log | Pow | Sin | Sinh | Tan | Tanh, _)
            | Intrinsic(Acosh | Asinh | Atan2 | Atanh | Log2, _),
        ) => LIBRARY_FUNCTION_WEIGHT,
        _ => 1,
    }
}

pub fn check_memory(kernel: &ir::Kernel) -> Result<()> {
    let lifetimes = Lifetimes::of(kernel);
    let mut changes = vec![0isize; lifetimes.statements + 2];
    for life in &lifetimes.variables {
        changes[life.start] += 1;
        changes[life.end] -= 1;
    }
    let (mut now, mut live) = (0, 0);
    for change in changes {
        now += change;
        live = live.max(now as usize);
    }
    Problem::check_limit(live, limits::KERNEL_LIVE_VALUES, "scalars in use at once")?;
    // On a CPU each of these is a store and a load to compile.
    let saved = lifetimes.across_barriers().iter().map(Vec::len).sum();
    Problem::check_limit(
        saved,
        limits::KERNEL_SAVED_VALUES,
        "scalars in use summed over barriers",
    )?;
    let private = kernel.private.iter().sum();
    Problem::check_limit(private, limits::PRIVATE_BYTES, "bytes of arrays for each work-item")?;
    Problem::check_limit(
        kernel.workgroup_bytes,
        limits::WORKGROUP_BYTES,
        "bytes of workgroup memory",
    )
}
