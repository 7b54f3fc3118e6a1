//! Gives every buffer its place, which turns drafts into commands.

use std::sync::Arc;

use wavegate_wave::Scalar;

use super::products::Products;
use super::{Base, Command, Launch, Place, Repeat, Schedule, Work};
use crate::ir::Kernel;
use crate::memory::{ALIGNMENT, Placer};
use crate::plan::{Buffer, BufferId, Role};

/// Makes a library call, given the place of each buffer.
pub type Call = Box<dyn FnOnce(&[Place]) -> Command>;

pub enum Draft {
    Launch(DraftLaunch),
    Call { buffers: Vec<BufferId>, call: Call },
    Repeat { running: BufferId, body: Vec<Draft>, predicated: bool },
}

pub struct DraftLaunch {
    pub kernel: usize,
    pub groups: usize,
    pub buffers: Vec<BufferId>,
    pub arguments: Vec<Scalar>,
    pub label: &'static str,
}

pub fn place(
    buffers: &[Buffer],
    drafts: Vec<Draft>,
    kernels: Vec<Arc<Kernel>>,
    work: Work,
    heaviest: Work,
) -> Schedule {
    let mut placer = Placer::default();
    for buffer in buffers {
        placer.add(if matches!(buffer.role, Role::Temporary) { buffer.bytes() } else { 0 });
    }
    let mut products = Products::new(buffers);
    trace(&mut placer, &mut products, &drafts);
    let placement = placer.place();

    let mut literals = Vec::new();
    let place = |(buffer, offset): (&Buffer, usize)| match &buffer.role {
        Role::Operand(position) => Place { base: Base::Operand(*position), offset: 0 },
        Role::Output(position) => Place { base: Base::Output(*position), offset: 0 },
        Role::Temporary => Place { base: Base::Scratch, offset },
        Role::Literal(tensor) => {
            let offset = literals.len().next_multiple_of(ALIGNMENT);
            literals.resize(offset, 0);
            literals.extend_from_slice(tensor.bytes());
            Place { base: Base::Literals, offset }
        }
    };
    let places: Vec<_> = buffers.iter().zip(placement.offsets).map(place).collect();
    let commands = commands(drafts, &places);
    let (scratch_bytes, products) = (placement.peak_bytes, products.finish());
    Schedule { kernels, commands, scratch_bytes, literals, work, heaviest, products }
}

fn trace(placer: &mut Placer, products: &mut Products, drafts: &[Draft]) {
    for draft in drafts {
        match draft {
            Draft::Launch(DraftLaunch { buffers, .. }) | Draft::Call { buffers, .. } => {
                placer.step(buffers.iter().map(|buffer| buffer.0));
                products.kernel(buffers);
            }
            Draft::Repeat { running, body, .. } => {
                placer.begin_loop();
                placer.step([running.0]);
                trace(placer, products, body);
                placer.end_loop();
            }
        }
    }
}

fn commands(drafts: Vec<Draft>, places: &[Place]) -> Vec<Command> {
    let command = |draft| match draft {
        Draft::Launch(DraftLaunch { kernel, groups, buffers, arguments, label }) => {
            let buffers = buffers.iter().map(|buffer| places[buffer.0]).collect();
            Command::Launch(Launch { kernel, groups: groups as u32, buffers, arguments, label })
        }
        Draft::Call { call, .. } => call(places),
        Draft::Repeat { running, body, predicated } => {
            let body = commands(body, places);
            Command::Repeat(Repeat { running: places[running.0], body, predicated })
        }
    };
    drafts.into_iter().map(command).collect()
}
