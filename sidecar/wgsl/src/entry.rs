//! Makes a kernel of an entry point: finds its place in the grid, and runs each pass over it.

use naga::Module;
use naga::valid::ModuleInfo;
use wavegate_compiler::ir::{self, Val};
use wavegate_compiler::shader::{Entry, Grid, Parameter};
use wavegate_wave::limits;

use crate::bounds::{check_memory, check_size};
use crate::draft::{self, Draft};
use crate::interface::Interface;
use crate::problem::{Problem, Result};
use crate::trips::Histories;
use crate::types::Types;
use crate::unit::{Launch, Unit};
use crate::{polls, queue, tally, uniformity};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The node launches it.
    First,
    /// It drains one of the queue's lists.
    Child(usize),
}

/// `module` has one entry point.
pub fn build(
    module: &Module,
    info: &ModuleInfo,
    interface: &Interface,
    children: &[String],
    role: Role,
) -> Result<(Entry, Grid)> {
    let size = module.entry_points[0].workgroup_size;
    let items = size.iter().fold(1, |items: usize, &extent| items.saturating_mul(extent as usize));
    Problem::check_limit(items, limits::WORKGROUP_ITEMS, "work-items in a workgroup")?;
    let builder = draft::builder(items);
    let draft = Draft::new(&builder);
    let mut group = [ir::Value::Group; 3];
    let mut run = |launch| {
        let Launch { group: coordinates, .. } = launch;
        group = coordinates.map(Val::value);
        let (types, (globals, arrays)) = (Types::new(module), Default::default());
        let unit = Unit {
            draft: &draft,
            module,
            info,
            types,
            interface,
            children,
            launch,
            globals,
            arrays,
        };
        unit.run(role)
    };
    let (body, translated) = builder.block(|| match role {
        Role::First => run(first_launch(&draft)),
        Role::Child(list) => queue::drain(&draft, list, run),
    });
    translated?;
    check_size(&body)?;
    let body = tally::defer(&builder, body);
    let histories = Histories::new(&body);
    let convergence = uniformity::analyse(&draft, &body, &histories)?;
    let cost = polls::add(&draft, body, (&convergence, &histories), role, !children.is_empty());
    let ports = draft.finish();
    let mut entry = draft::entry(builder, ports, cost);
    entry.kernel.polls = true;
    check_memory(&entry.kernel).map(|()| (entry, Grid { group, size }))
}

/// The workgroup's position among all of the node's.
pub fn first_group<'b>(draft: &Draft<'b>) -> Val<'b> {
    draft.builder.group() + draft.parameter(Parameter::Earlier)
}

fn first_launch<'b>(draft: &Draft<'b>) -> Launch<'b> {
    let groups = [0, 1, 2].map(|axis| draft.parameter(Parameter::Groups(axis)));
    let divide = |position: Val<'b>, axis| {
        let [multiplier, shift] = [Parameter::Multiplier(axis), Parameter::Shift(axis)];
        position.quotient(draft.parameter(multiplier), draft.parameter(shift))
    };
    let group = coordinates(first_group(draft), groups, divide);
    Launch { group, groups, arguments: [draft.builder.word(0); 4] }
}

/// Where a position lies in a box. `divide` divides by the extent of an axis.
pub fn coordinates<'b>(
    position: Val<'b>,
    extents: [Val<'b>; 3],
    divide: impl Fn(Val<'b>, usize) -> Val<'b>,
) -> [Val<'b>; 3] {
    let rows = divide(position, 0);
    let z = divide(rows, 1);
    [position - rows * extents[0], rows - z * extents[1], z]
}
