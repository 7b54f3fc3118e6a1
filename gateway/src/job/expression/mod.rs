//! Tensors that a guest has described, an operator at a time, and that have not been computed.
//! The graph lives here, and not in each SDK, so that every language gets the same waves.

mod argument;
mod draft;
mod habits;
mod known;
mod recurrence;
mod remote;
mod text;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use smallvec::SmallVec;
use wavegate_wave::{Code, Error, HostTensor, Result, TensorType, limits};

pub use self::draft::{Draft, Running};
pub use self::habits::Habits;
use self::habits::Pattern;
pub use self::known::KnownWaves;
pub use self::recurrence::Recurrence;
pub use self::remote::{Answer, Question};
use super::host::Handle;

/// What one node counts for against `EXPRESSION_BYTES`, besides its text and its operands.
const NODE_BYTES: usize = 1024;
const OPERAND_BYTES: usize = 64;

/// What a guest's tensor handle stands for.
#[derive(Clone)]
pub enum Value {
    Ready(Handle),
    Output(Arc<Node>, usize),
}

pub enum Operand {
    Absent,
    /// Part of the wave's text.
    Constant(HostTensor),
    Value(Value),
}

/// How to compute a node.
pub struct Recipe {
    /// The `op` and `attrs` fields of its JSON.
    head: String,
    pub operands: Vec<Operand>,
    pub outputs: usize,
}

pub struct Node {
    types: Arc<[TensorType]>,
    pattern: Pattern,
    state: Mutex<State>,
    /// No fewer than the nodes in the longest chain of waiting ones that ends here.
    depth: AtomicUsize,
    /// Its uses as an operand of waiting nodes, and as the job's output.
    consumers: AtomicUsize,
    /// It has been a step of a wave. It is still waiting if that did not store it.
    has_run: AtomicBool,
}

enum State {
    Waiting(Arc<Waiting>),
    /// In the wave that runs ahead.
    Running,
    Stored(SmallVec<[Handle; 1]>),
    Spoilt(Error),
}

/// A recipe that is counted: against its job's budget, and as a consumer of its operands.
struct Waiting {
    recipe: Recipe,
    budget: Budget,
}

/// The bytes of one job's waiting nodes.
#[derive(Clone, Default)]
pub struct Budget(Arc<AtomicUsize>);

impl Value {
    pub fn ty(&self) -> &TensorType {
        match self {
            Self::Ready(handle) => handle.tensor.ty(),
            Self::Output(node, index) => &node.types[*index],
        }
    }

    /// `None` until it has been computed.
    pub fn handle(&self) -> Option<Handle> {
        match self {
            Self::Ready(handle) => Some(handle.clone()),
            Self::Output(node, index) => match &*node.state.lock() {
                State::Stored(handles) => Some(handles[*index].clone()),
                State::Waiting(_) | State::Running | State::Spoilt(_) => None,
            },
        }
    }

    pub fn pattern(&self) -> Option<Pattern> {
        let Self::Output(node, _) = self else { return None };
        Some(node.pattern)
    }

    /// Its pattern, if it is waiting for its first run.
    fn new_pattern(&self) -> Option<Pattern> {
        let Self::Output(node, _) = self else { return None };
        (!node.has_run.load(Relaxed)).then_some(node.pattern)
    }

    fn is_on_device(&self) -> bool {
        let is_on_device = |handle: &Handle| handle.tensor.birthplace().is_some();
        match self {
            Self::Ready(handle) => is_on_device(handle),
            Self::Output(node, index) => {
                matches!(&*node.state.lock(), State::Stored(all) if is_on_device(&all[*index]))
            }
        }
    }

    /// The address of what it refers to, and how many references that has.
    fn identity(&self) -> (usize, usize) {
        match self {
            Self::Ready(Handle { tensor, .. }) => {
                (Arc::as_ptr(tensor).addr(), Arc::strong_count(tensor))
            }
            Self::Output(node, _) => (Arc::as_ptr(node).addr(), Arc::strong_count(node)),
        }
    }

    /// Says that it will be needed, so that any wave which computes it stores it.
    pub fn promise(&self) {
        if let Self::Output(node, _) = self {
            node.consumers.fetch_add(1, Relaxed);
        }
    }

    /// Whether so long a chain waits behind it that it should be computed now. This bounds the
    /// waves of a loop that reads nothing, and every recursion over the graph.
    pub fn is_overdue(&self) -> bool {
        let Self::Output(node, _) = self else { return false };
        if node.depth.load(Relaxed) < limits::EXPRESSION_DEPTH {
            return false;
        }
        // Much of the chain may have been computed since the node was made.
        let waiting = Draft::count_nodes(self);
        node.depth.fetch_min(waiting, Relaxed);
        waiting >= limits::EXPRESSION_DEPTH / 2
    }
}

impl Recipe {
    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.operands.iter().filter_map(|operand| match operand {
            Operand::Value(value) => Some(value),
            _ => None,
        })
    }

    fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.values().filter_map(|value| match value {
            Value::Output(node, _) => Some(node),
            Value::Ready(_) => None,
        })
    }

    fn bytes(&self) -> usize {
        let operand_bytes = |operand: &Operand| match operand {
            Operand::Constant(tensor) => OPERAND_BYTES + tensor.bytes().len(),
            _ => OPERAND_BYTES,
        };
        let operands: usize = self.operands.iter().map(operand_bytes).sum();
        NODE_BYTES + self.head.len() + operands + self.outputs * OPERAND_BYTES
    }

    /// The outputs of a new node, whose contract has given their `types`.
    pub fn defer(
        self,
        types: Arc<[TensorType]>,
        pattern: Pattern,
        budget: &Budget,
    ) -> Result<Vec<Value>> {
        if budget.0.load(Relaxed) + self.bytes() > limits::EXPRESSION_BYTES {
            let detail = "the guest holds too many tensors that it has not computed: evaluate \
                          them, or give them up";
            return Err(Error::new(Code::LimitExceeded, detail));
        }
        budget.0.fetch_add(self.bytes(), Relaxed);
        self.nodes().for_each(|node| _ = node.consumers.fetch_add(1, Relaxed));
        let depth = self.nodes().map(|node| node.depth.load(Relaxed)).max().unwrap_or(0) + 1;
        let waiting = Arc::new(Waiting { recipe: self, budget: budget.clone() });
        let node = Node::new(types, pattern, State::Waiting(waiting), depth);
        Ok((0..node.types.len()).map(|index| Value::Output(node.clone(), index)).collect())
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.budget.0.fetch_sub(self.recipe.bytes(), Relaxed);
        self.recipe.nodes().for_each(|node| _ = node.consumers.fetch_sub(1, Relaxed));
    }
}

impl Node {
    fn new(types: Arc<[TensorType]>, pattern: Pattern, state: State, depth: usize) -> Arc<Self> {
        let (state, depth, consumers, has_run) =
            (state.into(), depth.into(), 0.into(), false.into());
        Arc::new(Self { types, pattern, state, depth, consumers, has_run })
    }

    fn waiting(&self) -> Result<Option<Arc<Waiting>>> {
        match &*self.state.lock() {
            State::Waiting(waiting) => Ok(Some(waiting.clone())),
            State::Running | State::Stored(_) => Ok(None),
            State::Spoilt(error) => Err(error.clone()),
        }
    }
}
