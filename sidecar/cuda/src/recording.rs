//! A segment's graph, kept in step with the addresses that its frame is bound to.

use std::mem::{replace, swap};
use std::sync::Arc;

use wavegate_compiler::schedule::Place;
use wavegate_device::Result;
use wavegate_protocol::GraphUpdate;
use wavegate_provider::{Executable, Location, Step};

use crate::backend::Cuda;
use crate::encode::Bound;
use crate::graph::{Node, Replay};

/// Instantiating a graph costs many updates, so addresses must alternate this often first.
const RETURNS_FOR_ALTERNATE: u32 = 8;

/// A segment's graph, if it has been recorded.
#[derive(Default)]
pub struct Recordings {
    current: Option<Recording>,
    /// A job that replaces a kept tensor makes its address alternate, and a graph that has been
    /// updated is slower to launch. So the other address comes to have a graph of its own.
    alternate: Option<Recording>,
    /// The resident addresses before they last moved.
    previous: Option<Vec<u64>>,
    /// How many moves in a row have gone back to those.
    returns: u32,
}

impl Recordings {
    /// Marks them as made for another frame.
    pub fn donate(&mut self) {
        let current = self.current.take().map(|old| Recording { residents: None, ..old });
        *self = Self { current, ..Self::default() };
    }

    /// Makes the current graph one of the segment as it is bound now, and says how updating the one
    /// that was there went. After an error there is none, so no stale graph can run.
    pub fn refresh(&mut self, bound: &Bound, segment: usize) -> Result<Option<GraphUpdate>> {
        let fits = |held: &Option<Recording>| {
            held.as_ref().is_some_and(|held| held.residents.as_ref() == Some(&bound.residents))
        };
        if fits(&self.alternate) {
            swap(&mut self.current, &mut self.alternate);
        }
        if fits(&self.current) {
            return Ok(None);
        }
        let Some(mut old) = self.current.take() else { return self.record(None, bound, segment) };
        let previous = replace(&mut self.previous, old.residents.clone());
        self.returns =
            if previous.as_ref() == Some(&bound.residents) { self.returns + 1 } else { 0 };
        if self.returns >= RETURNS_FOR_ALTERNATE {
            (self.alternate, self.returns) = (Some(old), 0);
            return self.record(None, bound, segment);
        }
        if let Some(moved) = old.moved_launches(bound, segment)
            && old.patch(bound, segment, &moved)?
        {
            self.current = Some(old);
            return Ok((!moved.is_empty()).then_some(GraphUpdate::Success));
        }
        self.record(Some(old), bound, segment)
    }

    /// The graph that has just been refreshed.
    pub fn replay(&mut self) -> &mut Replay {
        &mut self.current.as_mut().expect("it has been refreshed").replay
    }

    fn record(
        &mut self,
        mut old: Option<Recording>,
        bound: &Bound,
        segment: usize,
    ) -> Result<Option<GraphUpdate>> {
        let (graph, nodes) = bound.record(segment)?;
        let update = old.as_mut().map(|old| old.replay.update(&graph)).transpose()?;
        self.current = Some(match old {
            Some(old) if update == Some(GraphUpdate::Success) => old.updated(bound, nodes),
            _ => Recording {
                replay: graph.instantiate(bound.gpu.context)?,
                nodes,
                residents: Some(bound.residents.clone()),
                executables: [bound.executable.clone(), bound.executable.clone()],
            },
        });
        Ok(update)
    }
}

struct Recording {
    replay: Replay,
    /// Each step's node, where it is known to be one kernel.
    nodes: Vec<Option<Node>>,
    /// The resident addresses that the graph holds; `None` if it holds another frame's memory.
    residents: Option<Vec<u64>>,
    /// What it was instantiated from and last updated to, whose kernels must stay loaded.
    executables: [Arc<Executable<Cuda>>; 2],
}

impl Recording {
    /// The steps that use a tensor that has moved, if each is a node that can be changed alone.
    fn moved_launches(&self, bound: &Bound, segment: usize) -> Option<Vec<(usize, Node)>> {
        let (before, executable) = (self.residents.as_ref()?, &bound.executable);
        let moved = |&place: &Place| match executable.layout.locate(place) {
            Location::Resident { slot, .. } => before[slot] != bound.residents[slot],
            Location::Frame { .. } => false,
        };
        let steps = executable.segments[segment].steps.clone().zip(&self.nodes);
        let stale = steps.filter(|&(step, _)| match &executable.steps[step] {
            Step::Launch(launch, _) => launch.buffers.iter().any(moved),
            Step::Call { call, .. } => call.places().iter().any(moved),
        });
        stale.map(|(step, node)| Some((step, (*node)?))).collect()
    }

    /// Returns false if a library now takes more than one kernel, so that all must be recorded.
    fn patch(&mut self, bound: &Bound, segment: usize, moved: &[(usize, Node)]) -> Result<bool> {
        for &(step, node) in moved {
            if let Step::Launch(launch, function) = &bound.executable.steps[step] {
                let invocation = bound.invocation(launch, function, 0..launch.groups);
                // SAFETY: the node is this step's in the original graph.
                unsafe { self.replay.replace(node, &invocation)? };
                continue;
            }
            // SAFETY: as above. A call's algorithm is fixed, and so are its kernel's attributes.
            if !unsafe { self.replay.copy_kernel(node, &bound.record_step(segment, step)?)? } {
                return Ok(false);
            }
        }
        self.residents.get_or_insert_default().clone_from(&bound.residents);
        Ok(true)
    }

    /// After an update from a whole new graph, whose steps have `nodes`.
    fn updated(mut self, bound: &Bound, nodes: Vec<Option<Node>>) -> Self {
        // The driver pairs nodes by position. That is step by step unless the steps are others
        // than before and some are library calls that make several nodes.
        let one_each = self.nodes.iter().chain(&nodes).all(Option::is_some);
        if self.residents.is_none() && !(one_each && self.nodes.len() == nodes.len()) {
            self.nodes = vec![None; nodes.len()];
        }
        self.residents = Some(bound.residents.clone());
        self.executables[1] = bound.executable.clone();
        self
    }
}
