//! Translates a tenant's WGSL to the kernel IR, in a form that is safe on a shared device.
//!
//! naga parses and validates. Then every function is inlined and every value becomes scalars:
//! `place` bounds each access and zeroes memory, `uniformity` refuses a barrier that some
//! work-items could miss, and `polls` makes all loops stoppable. No name or text of the source
//! has a place in the IR. Only a capped child process runs this crate.
#![forbid(unsafe_code)]

mod bits;
mod bounds;
mod draft;
mod entry;
mod expression;
mod front;
mod function;
mod interface;
mod math;
mod operators;
mod place;
mod polls;
mod problem;
mod queue;
mod sizes;
mod subgroup;
mod tally;
mod trips;
mod types;
mod uniformity;
mod unit;

use wavegate_compiler::shader::{Family, Shader};
use wavegate_wave::kernel::{Source, Translation};

use crate::entry::Role;
use crate::front::Front;
use crate::interface::Interface;

/// naga recurses as deep as an expression is long.
const STACK_BYTES: usize = 256 << 20;

/// Pointers in errors are relative to the node's attributes.
pub fn translate(source: &Source) -> wavegate_wave::Result<Translation> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let thread = thread.spawn_scoped(scope, || shader(source)).expect("a thread can start");
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn shader(source: &Source) -> wavegate_wave::Result<Translation> {
    let (front, interface) = (Front::new(source)?, Interface::default());
    let build = |name: Option<&str>, role| {
        let (module, info) = front.entry_point(name).map_err(|error| match role {
            Role::Child(at) if error.pointer.is_none() => {
                error.within(at).within("entries").within("enqueue")
            }
            Role::First if error.pointer.is_none() => error.within("entry"),
            _ => error,
        })?;
        entry::build(&module, &info, &interface, &source.children, role)
            .map_err(|problem| problem.locate(&source.text))
    };
    let (first, grid) = build(source.entry.as_deref(), Role::First)?;
    let children = source.children.iter().enumerate();
    let children =
        children.map(|(at, name)| build(Some(name), Role::Child(at)).map(|child| child.0));
    let children = children.collect::<Result<Vec<_>, _>>()?;
    let family = (!children.is_empty())
        .then(|| Family { advance: queue::advance(children.len()), children });
    let (table, uses_subgroups) = (interface.table.take(), interface.uses_subgroups.get());
    let code = Shader { first, grid, family, table, uses_subgroups }.to_bytes();
    Ok(Translation { bindings: interface.bindings.take(), code, native: None })
}
