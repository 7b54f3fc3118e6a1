//! Takes additions to a counter out of loops, the one that drains launches among them.
//!
//! A device adds to one address only a few hundred million times a second. Where a kernel does
//! nothing else with a buffer, and ignores the old values, nobody can tell when it adds. So each
//! work-item sums its own share, and adds that once, as it ends.

use std::collections::{HashMap, HashSet};

use wavegate_compiler::ir::{
    self, Address, Atomic, Builder, Expression, Memory, Statement, Val, Value, Variable,
};
use wavegate_wave::program::Op;

/// Each takes two registers.
const TALLIES: usize = 8;

struct Tally<'b> {
    memory: Memory,
    index: Val<'b>,
    sum: Val<'b>,
}

pub fn defer(builder: &Builder, body: Vec<Statement>) -> Vec<Statement> {
    let additions = deferrable(&body);
    let (deferred, ()) = builder.block(|| {
        let tally = |&(old, memory): &(Variable, Memory)| {
            let sum = builder.copy(builder.zero(builder.dtype(Value::Variable(old))));
            (old, Tally { memory, index: builder.copy(builder.word(0)), sum })
        };
        let tallies: HashMap<_, _> = additions.iter().map(tally).collect();
        builder.push_all(rewritten(body, &tallies));
        for Tally { memory, index, sum } in additions.iter().map(|(old, _)| &tallies[old]) {
            let at = Address { memory: *memory, index: index.value() };
            let add = Expression::Atomic(Atomic::Add, at, sum.value());
            builder.when(!sum.eq(0), || _ = builder.define(sum.dtype(), add));
        }
    });
    deferred
}

fn rewritten(block: Vec<Statement>, tallies: &HashMap<Variable, Tally>) -> Vec<Statement> {
    let mut changed = Vec::new();
    for mut statement in block {
        let inside = |block: &mut Vec<_>| *block = rewritten(std::mem::take(block), tallies);
        match &mut statement {
            &mut Statement::Let(old, Expression::Atomic(_, at, amount))
                if let Some(&Tally { index, sum, .. }) = tallies.get(&old) =>
            {
                let own = |copy: Val| crate::draft::variable(copy.value()).expect("it is a copy");
                let total = Expression::Map(Op::Add, [sum.value(), amount][..].into());
                changed.push(Statement::Let(old, total));
                changed.push(Statement::Assign(own(sum), Value::Variable(old)));
                statement = Statement::Assign(own(index), at.index);
            }
            other => other.blocks_mut().for_each(inside),
        }
        changed.push(statement);
    }
    changed
}

/// The variables of the additions that can wait, with their buffers.
fn deferrable(body: &[Statement]) -> Vec<(Variable, Memory)> {
    let (read, fixed) = (read_values(body), fixed_variables(body));
    let (mut additions, mut watched, mut loops) = (Vec::new(), HashSet::new(), Vec::new());
    ir::walk(body, &mut |statement, depth| {
        loops.retain(|&outer| outer < depth);
        match *statement {
            Statement::Loop(_) => loops.push(depth),
            Statement::Let(old, Expression::Atomic(Atomic::Add, Address { memory, index }, _))
                if !read.contains(&Value::Variable(old)) =>
            {
                let can_wait = !loops.is_empty() && is_fixed(index, &fixed);
                additions.extend(can_wait.then_some((old, memory)));
            }
            Statement::Let(_, Expression::Atomic(_, at, _))
            | Statement::Load(_, at)
            | Statement::Store(at, _) => _ = watched.insert(at.memory),
            _ => {}
        }
    });
    additions
        .retain(|(_, memory)| matches!(memory, Memory::Buffer(_)) && !watched.contains(memory));
    additions.truncate(TALLIES);
    additions
}

/// All that may be used, but for what is only assigned to a variable that nothing uses.
fn read_values(body: &[Statement]) -> HashSet<Value> {
    let (mut read, mut moves) = (HashSet::new(), Vec::new());
    ir::walk(body, &mut |statement, _| match statement {
        Statement::Let(_, expression) => read.extend(expression.operands()),
        Statement::Assign(to, from) => moves.push((Value::Variable(*to), *from)),
        _ => read.extend(statement.mentions()),
    });
    let moved: HashSet<_> = moves.iter().map(|&(_, from)| from).collect();
    moves.retain(|(to, _)| read.contains(to) || moved.contains(to));
    read.extend(moves.into_iter().map(|(_, from)| from));
    read
}

/// Those that are computed from constants and arguments alone.
fn fixed_variables(body: &[Statement]) -> HashSet<Variable> {
    let (mut fixed, mut assigned) = (HashSet::new(), HashSet::new());
    ir::walk(body, &mut |statement, _| {
        if let Statement::Assign(own, _) = statement {
            assigned.insert(*own);
        }
    });
    ir::walk(body, &mut |statement, _| {
        if let Statement::Let(own, Expression::Map(_, args)) = statement
            && !assigned.contains(own)
            && args.iter().all(|&arg| is_fixed(arg, &fixed))
        {
            fixed.insert(*own);
        }
    });
    fixed
}

fn is_fixed(value: Value, fixed: &HashSet<Variable>) -> bool {
    match value {
        Value::Constant(_) | Value::Argument(_) => true,
        Value::Variable(variable) => fixed.contains(&variable),
        Value::Item | Value::Group => false,
    }
}
