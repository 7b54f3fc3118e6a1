//! Has each workgroup of a launch play several of a tenant's, one after another.
//!
//! A GPU takes about as long to start a short workgroup as to run it.

use wavegate_wave::program::Op;
use wavegate_wave::{Dtype, Scalar};

use crate::ir::{self, Binding, Builder, Built, Expression, Kernel, Statement, Value};
use crate::shader::{Entry, Parameter};

/// The work-items that are worth starting a workgroup for.
const ITEMS: usize = 512;
/// A kernel of more statements than this takes longer to run than to start.
const SHORT: u64 = 256;
/// Fewer workgroups are needed to fill the device, and are soon started.
const MANY_GROUPS: usize = 1 << 14;

/// How many of so many workgroups of an entry point are best played by one.
pub fn count(entry: &Entry, groups: usize) -> usize {
    let Kernel { workgroup, workgroup_bytes, .. } = entry.kernel;
    let is_short = entry.cost <= SHORT && workgroup_bytes == 0;
    if is_short { (ITEMS / workgroup as usize).min(groups / MANY_GROUPS).max(1) } else { 1 }
}

/// The same entry point, for a launch with one workgroup for each [`Parameter::Rounds`] of those
/// that are [`Parameter::Launched`].
pub fn in_rounds(entry: &Entry) -> Entry {
    let mut entry = entry.clone();
    let mut body = std::mem::take(&mut entry.kernel.body);
    let binding = Binding { general: false, index: Dtype::U32, arguments: usize::MAX };
    let arguments = vec![Scalar::from_bits(Dtype::U32, 0); entry.arguments.len()];
    let b =
        Builder::extend(Built { kernel: entry.kernel, buffers: Vec::new(), arguments }, binding);
    entry.arguments.extend([Parameter::Rounds, Parameter::Launched]);
    let (rounds, launched) = (b.size(0), b.size(0));
    let first = b.group() * rounds;
    b.each((first, (first + rounds).min(launched), 1), |group| {
        replace_group(&mut body, group.value());
        ir::walk(&body, &mut |statement, _| assert!(!statement.mentions().contains(&Value::Group)));
        b.push_all(body);
    });
    Entry { kernel: b.finish().kernel, ..entry }
}

/// An entry point only ever adds its workgroup's index to that of the launch's first.
fn replace_group(block: &mut [Statement], with: Value) {
    for statement in block {
        match statement {
            Statement::Let(_, Expression::Map(Op::Add, args)) if args[0] == Value::Group => {
                args[0] = with;
            }
            _ => statement.blocks_mut().for_each(|inner| replace_group(inner, with)),
        }
    }
}
