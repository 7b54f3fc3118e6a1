//! Looks through a kernel's statements.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::{Atomic, Expression, Kernel, Statement, Subgroup, Value, Variable};

impl Expression {
    pub fn operands(&self) -> SmallVec<[Value; 4]> {
        match *self {
            Self::Stopped | Self::Subgroup(Subgroup::ActiveLanes) => smallvec![],
            Self::Copy(a) | Self::Bitcast(a) | Self::ShuffleXor(a, _) => smallvec![a],
            Self::Map(_, ref args) | Self::Intrinsic(_, ref args) => args[..].into(),
            Self::MultiplyHigh(a, b) => smallvec![a, b],
            Self::MultiplyAdd(a, b, c) => smallvec![a, b, c],
            Self::Atomic(Atomic::CompareExchange(old), at, new) => smallvec![at.index, old, new],
            Self::Atomic(_, at, value) => smallvec![at.index, value],
            Self::Subgroup(Subgroup::Ballot { lanes, condition }) => smallvec![lanes, condition],
            Self::Subgroup(Subgroup::Shuffle { lanes, value, from }) => {
                smallvec![lanes, value, from]
            }
        }
    }
}

impl Statement {
    /// The values that it declares, reads or changes, but not those of its blocks.
    pub fn mentions(&self) -> SmallVec<[Value; 4]> {
        let own = |variable: &Variable| Value::Variable(*variable);
        match self {
            Self::Let(variable, from) => {
                from.operands().into_iter().chain([own(variable)]).collect()
            }
            Self::Assign(variable, value) => smallvec![own(variable), *value],
            Self::Load(variables, from) => variables.iter().map(own).chain([from.index]).collect(),
            Self::Store(to, values) => values.iter().copied().chain([to.index]).collect(),
            Self::If { condition, .. } => smallvec![*condition],
            Self::Matrix(step) => {
                step.sums.iter().map(own).chain(step.left).chain(step.right).collect()
            }
            Self::Loop(_) | Self::Break | Self::Scope(..) | Self::Exit(_) | Self::Barrier => {
                smallvec![]
            }
        }
    }

    pub fn blocks(&self) -> [&[Statement]; 2] {
        match self {
            Self::If { then, otherwise, .. } => [then, otherwise],
            Self::Loop(body) | Self::Scope(_, body) => [body, &[]],
            _ => [&[], &[]],
        }
    }

    pub fn blocks_mut(&mut self) -> impl Iterator<Item = &mut Vec<Statement>> {
        let blocks = match self {
            Self::If { then, otherwise, .. } => [Some(then), Some(otherwise)],
            Self::Loop(body) | Self::Scope(_, body) => [Some(body), None],
            _ => [None, None],
        };
        blocks.into_iter().flatten()
    }
}

/// Visits each statement before those inside it, with its depth.
pub fn walk<'s>(statements: &'s [Statement], visit: &mut impl FnMut(&'s Statement, usize)) {
    fn below<'s>(
        block: &'s [Statement],
        depth: usize,
        visit: &mut impl FnMut(&'s Statement, usize),
    ) {
        for statement in block {
            visit(statement, depth);
            statement.blocks().into_iter().for_each(|block| below(block, depth + 1, visit));
        }
    }
    below(statements, 0, visit);
}

/// Where variables are needed, as positions in the order of [`walk`].
pub struct Lifetimes {
    /// For each variable, from its declaration to its last use. Empty if it is never used.
    pub variables: Vec<Range<usize>>,
    barriers: Vec<usize>,
    pub statements: usize,
}

impl Lifetimes {
    pub fn of(kernel: &Kernel) -> Self {
        let mut lifetimes =
            Self { variables: vec![0..0; kernel.variables.len()], barriers: vec![], statements: 0 };
        lifetimes.block(&kernel.body, &mut Vec::new());
        lifetimes
    }

    /// For each barrier, the variables that outlast it.
    pub fn across_barriers(&self) -> Vec<Vec<Variable>> {
        let across = |barrier| {
            let numbered = self.variables.iter().zip(0..);
            numbered
                .filter(|(life, _)| life.contains(barrier))
                .map(|(_, at)| Variable(at))
                .collect()
        };
        self.barriers.iter().map(across).collect()
    }

    /// `loops` has each open loop's start, and the variables that it takes in from outside.
    fn block(&mut self, statements: &[Statement], loops: &mut Vec<(usize, Vec<usize>)>) {
        for statement in statements {
            self.statements += 1;
            let here = self.statements;
            for value in statement.mentions() {
                let Value::Variable(Variable(number)) = value else { continue };
                let life = &mut self.variables[number as usize];
                *life = if life.start == 0 { here..here } else { life.start..here };
                if let Some((_, taken)) = loops.iter_mut().find(|(start, _)| *start > life.start) {
                    taken.push(number as usize);
                }
            }
            match statement {
                Statement::Barrier => self.barriers.push(here),
                Statement::Loop(body) => {
                    loops.push((here, Vec::new()));
                    self.block(body, loops);
                    for number in loops.pop().into_iter().flat_map(|(_, taken)| taken) {
                        self.variables[number].end = self.statements + 1;
                    }
                }
                _ => statement.blocks().into_iter().for_each(|block| self.block(block, loops)),
            }
        }
    }
}
