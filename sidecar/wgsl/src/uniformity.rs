//! Finds out where a workgroup's work-items are sure to be together, and refuses a barrier
//! anywhere else, since a device may hang on it.
//!
//! This works on the IR, so it judges exactly what will run. A value *varies* unless it is known to
//! be the same in all work-items. Control varies inside a branch on such a value, and from an exit
//! taken there to the end of what it leaves. Passes repeat until no loop's start changes.

use std::collections::{HashMap, HashSet};

use wavegate_compiler::ir::{
    self, Address, Expression, Memory, Statement, Subgroup, Value, Variable,
};

use crate::draft::Draft;
use crate::problem::{Problem, Result};
use crate::trips::Histories;

/// A loop of no more turns than this polls only if each is long beside a barrier.
const SHORT_TURNS: u64 = 256;

#[derive(Default)]
pub struct Convergence {
    /// For each loop in order, whether all work-items start each of its turns together.
    pub loops: Vec<bool>,
    /// The variables that ask for the active lanes where all work-items are together.
    pub whole_subgroups: HashSet<Variable>,
}

/// Stopping a loop together costs a barrier in each turn. So where a long loop has none of its
/// own, its work-items count as parted, unless some barrier depends on their not being so.
pub fn analyse(draft: &Draft, body: &[Statement], histories: &Histories) -> Result<Convergence> {
    let has_barriers = count_barriers(body) > 0;
    let is_long =
        |turn: &[Statement]| histories.turns(turn).is_none_or(|turns| turns > SHORT_TURNS);
    settle(draft, body, &|turn| has_barriers && count_barriers(turn) == 0 && is_long(turn))
        .or_else(|_| settle(draft, body, &|_| false))
}

pub fn count_barriers(statements: &[Statement]) -> usize {
    let mut count = 0;
    ir::walk(statements, &mut |statement, _| {
        count += usize::from(*statement == Statement::Barrier)
    });
    count
}

/// Given a loop's body, whether its work-items count as parted whatever it does.
type Parts<'a> = &'a dyn Fn(&[Statement]) -> bool;

fn settle(draft: &Draft, body: &[Statement], parts: Parts) -> Result<Convergence> {
    let mut starts = Vec::new();
    loop {
        let before = starts.clone();
        let mut pass = Pass {
            draft,
            parts,
            starts: &mut starts,
            state: State::default(),
            open: Vec::new(),
            exits: HashMap::new(),
            in_varying_branch: false,
            barriers: 0,
            found: Convergence::default(),
        };
        pass.block(body)?;
        let found = pass.found;
        if starts == before {
            return Ok(found);
        }
    }
}

#[derive(Clone, Default, PartialEq)]
struct State {
    /// The bits of the variables, and of the private arrays, that vary.
    varying: [Vec<u64>; 2],
    /// The depth of the outermost open loop or scope that only some work-items have left.
    parted: Option<usize>,
}

#[derive(Clone, Copy)]
enum Holder {
    Variable,
    Array,
}

impl State {
    fn varies(&self, holder: Holder, number: u32) -> bool {
        let word = self.varying[holder as usize].get(number as usize / 64);
        word.is_some_and(|word| word >> (number % 64) & 1 == 1)
    }

    fn set(&mut self, holder: Holder, number: u32, varies: bool) {
        let (words, at) = (&mut self.varying[holder as usize], number as usize / 64);
        words.resize(words.len().max(at + 1), 0);
        words[at] = words[at] & !(1 << (number % 64)) | u64::from(varies) << (number % 64);
    }

    fn join(&mut self, other: &Self) {
        for (own, theirs) in self.varying.iter_mut().zip(&other.varying) {
            own.resize(own.len().max(theirs.len()), 0);
            own.iter_mut().zip(theirs).for_each(|(own, theirs)| *own |= theirs);
        }
        self.part_at(other.parted);
    }

    fn part_at(&mut self, depth: Option<usize>) {
        self.parted = self.parted.into_iter().chain(depth).min();
    }
}

struct Pass<'a, 'b> {
    draft: &'a Draft<'b>,
    parts: Parts<'a>,
    /// For each loop, what its turns may start with.
    starts: &'a mut Vec<State>,
    state: State,
    /// The labels of the open scopes, and `None` for each open loop.
    open: Vec<Option<u32>>,
    /// By depth, what the exits bring to the end of an open scope or loop.
    exits: HashMap<usize, State>,
    in_varying_branch: bool,
    barriers: usize,
    found: Convergence,
}

impl Pass<'_, '_> {
    fn is_together(&self) -> bool {
        !self.in_varying_branch && self.state.parted.is_none()
    }

    fn varies(&self, value: Value) -> bool {
        match value {
            Value::Variable(Variable(number)) => self.state.varies(Holder::Variable, number),
            Value::Item => true,
            Value::Constant(_) | Value::Argument(_) | Value::Group => false,
        }
    }

    fn block(&mut self, statements: &[Statement]) -> Result<()> {
        statements.iter().try_for_each(|statement| self.statement(statement))
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        match statement {
            Statement::Let(variable, expression) => self.declare(*variable, expression),
            Statement::Assign(Variable(number), value) => {
                let varies = self.varies(*value) || !self.is_together();
                self.state.set(Holder::Variable, *number, varies);
            }
            Statement::Load(variables, from) => {
                variables.iter().for_each(|&variable| self.load(variable, from));
            }
            Statement::Store(Address { memory: Memory::Private(array), .. }, _) => {
                if !self.is_together() || statement.mentions().iter().any(|&own| self.varies(own)) {
                    self.state.set(Holder::Array, *array, true);
                }
            }
            Statement::Store(..) | Statement::Matrix(_) => {}
            Statement::If { condition, then, otherwise } => {
                self.branch(*condition, then, otherwise)?
            }
            Statement::Loop(body) => self.repeat(body)?,
            Statement::Scope(label, body) => {
                self.open.push(Some(*label));
                self.block(body)?;
                self.close();
            }
            Statement::Break => self.leave(None),
            Statement::Exit(label) => self.leave(Some(*label)),
            Statement::Barrier if self.is_together() => self.barriers += 1,
            Statement::Barrier => {
                let message = "this barrier is not in uniform control flow: whether it is reached \
                               depends on a value that may differ between work-items";
                return Err(Problem::new(self.draft.barriers.borrow()[self.barriers], message));
            }
        }
        Ok(())
    }

    fn declare(&mut self, variable: Variable, expression: &Expression) {
        if *expression == Expression::Subgroup(Subgroup::ActiveLanes) && self.is_together() {
            self.found.whole_subgroups.insert(variable);
        }
        let varies = match expression {
            Expression::Atomic(..) | Expression::Subgroup(_) | Expression::Stopped => true,
            _ => expression.operands().into_iter().any(|operand| self.varies(operand)),
        };
        self.state.set(Holder::Variable, variable.0, varies);
    }

    fn load(&mut self, variable: Variable, from: &Address) {
        let contents_vary = match from.memory {
            Memory::Private(array) => self.state.varies(Holder::Array, array),
            _ => !self.draft.steady.borrow().contains(&Value::Variable(variable)),
        };
        let varies = contents_vary || self.varies(from.index);
        self.state.set(Holder::Variable, variable.0, varies);
    }

    fn branch(
        &mut self,
        condition: Value,
        then: &[Statement],
        otherwise: &[Statement],
    ) -> Result<()> {
        let (outer, before) = (self.in_varying_branch, self.state.clone());
        self.in_varying_branch |= self.varies(condition);
        self.block(then)?;
        let after = std::mem::replace(&mut self.state, before);
        self.block(otherwise)?;
        self.state.join(&after);
        self.in_varying_branch = outer;
        Ok(())
    }

    fn repeat(&mut self, body: &[Statement]) -> Result<()> {
        let number = self.found.loops.len();
        self.starts.resize_with(self.starts.len().max(number + 1), State::default);
        self.state.join(&self.starts[number]);
        self.state.part_at((self.parts)(body).then_some(self.open.len()));
        let is_together = self.is_together();
        self.found.loops.push(is_together);
        self.open.push(None);
        if !is_together {
            // Each work-item leaves such a loop at its start when it learns of a stop.
            self.exits.insert(self.open.len() - 1, self.state.clone());
        }
        self.block(body)?;
        self.starts[number].join(&self.state);
        self.state.varying = Default::default();
        self.close();
        Ok(())
    }

    fn leave(&mut self, label: Option<u32>) {
        let depth = self.open.iter().rposition(|&open| open == label).expect("it is open");
        if !self.is_together() {
            self.state.part_at(Some(depth));
        }
        self.exits.entry(depth).or_default().join(&self.state);
        // No value goes on from here.
        self.state.varying = Default::default();
    }

    fn close(&mut self) {
        self.open.pop();
        let depth = self.open.len();
        self.state.join(&self.exits.remove(&depth).unwrap_or_default());
        self.state.parted.take_if(|parted| *parted >= depth);
    }
}
