//! Maps that are bound to their operand's memory. The two share one buffer, so that whatever
//! reorders or merges steps sees that they meet.

use wavegate_wave::program::{InPlace, Prim};

use super::buffers::Buffers;
use super::graph::Graph;
use super::lower::lower;
use super::storage::Storage;
use crate::plan::{Buffer, BufferId, Role, Step};

pub struct Overwrite {
    pub pair: InPlace,
    /// Whether the map can write straight there. Otherwise it is copied in, after all else.
    pub is_direct: bool,
}

/// Goes by the steps that the program has when nothing is in place.
pub fn find(graph: &Graph, fused: bool) -> Vec<Overwrite> {
    let program = graph.program;
    let is_map =
        |pair: &&InPlace| matches!(graph.prim(program.outputs[pair.output]), Prim::Map { .. });
    let mut pairs = program.in_place.iter().filter(is_map).peekable();
    if pairs.peek().is_none() {
        return Vec::new();
    }
    let (buffers, steps) = lower(Buffers::new(graph, Storage::new(graph, fused), &[]));
    let overwrite = |&pair| {
        let is_direct = is_direct(pair, &buffers, &steps).unwrap_or(false);
        Overwrite { pair, is_direct }
    };
    pairs.map(overwrite).collect()
}

/// Whether the output's step is the last to read the operand, and reads only where it writes.
fn is_direct(pair: InPlace, buffers: &[Buffer], steps: &[Step]) -> Option<bool> {
    let find = |is_wanted: &dyn Fn(&Role) -> bool| {
        buffers.iter().position(|buffer| is_wanted(&buffer.role)).map(BufferId)
    };
    let operand = find(&|role| matches!(role, Role::Operand(at) if *at == pair.operand))?;
    let output = find(&|role| matches!(role, Role::Output(at) if *at == pair.output))?;
    let at = steps.iter().position(|step| step.writes().contains(&output))?;
    let Step::Nest(nest) = &steps[at] else { return None };
    let written = &nest.stores.iter().find(|store| store.to.buffer == output)?.to.index;
    Some(
        nest.loads().all(|load| load.buffer != operand || load.index == *written)
            && steps[at + 1..].iter().all(|step| !step.reads().contains(&operand)),
    )
}
