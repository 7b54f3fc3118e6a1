//! Bounds the turns of a loop that counts up to a constant, so that it need not poll.

use std::collections::HashMap;

use wavegate_compiler::ir::{self, Expression, Statement, Value, Variable};
use wavegate_wave::Scalar;
use wavegate_wave::program::Op;

use crate::draft::variable;

/// All that a kernel ever puts in each of its variables. `None` is something computed in place.
pub struct Histories(HashMap<Variable, Vec<Option<Value>>>);

type Definitions<'s> = HashMap<Variable, &'s Expression>;

impl Histories {
    pub fn new(body: &[Statement]) -> Self {
        let mut histories = HashMap::<_, Vec<_>>::new();
        ir::walk(body, &mut |statement, _| {
            for (variable, value) in changes(statement) {
                histories.entry(variable).or_default().push(value);
            }
        });
        Self(histories)
    }

    /// At most how many turns a loop takes, if it starts each by comparing a counter with a
    /// constant, and changes the counter only by adding a constant later in each.
    pub fn turns(&self, body: &[Statement]) -> Option<u64> {
        let (counter, last, position) = test(body)?;
        let mut inside = 0;
        ir::walk(body, &mut |statement, _| {
            inside += changes(statement).iter().filter(|(changed, _)| *changed == counter).count();
        });
        let (next, step) = step(body, position, counter).filter(|_| inside == 1)?;
        let range = step.dtype().integer_range()?;
        let starts = self.0[&counter].iter().filter(|&&value| value != Some(next));
        let starts =
            starts.map(|value| value.and_then(constant).map_or(*range.start(), Scalar::to_i128));
        let (first, step) = (starts.min()?, step.to_i128());
        let wraps = last + step > *range.end();
        (step > 0 && !wraps).then(|| ((last - first).max(0) / step + 1).min(u64::MAX.into()) as u64)
    }
}

fn changes(statement: &Statement) -> Vec<(Variable, Option<Value>)> {
    match statement {
        Statement::Let(own, Expression::Copy(value)) | Statement::Assign(own, value) => {
            vec![(*own, Some(*value))]
        }
        Statement::Let(own, _) => vec![(*own, None)],
        Statement::Load(variables, _) => variables.iter().map(|&own| (own, None)).collect(),
        _ => Vec::new(),
    }
}

fn constant(value: Value) -> Option<Scalar> {
    match value {
        Value::Constant(scalar) if scalar.dtype().is_integer() => Some(scalar),
        _ => None,
    }
}

/// What a run of statements declares and does not assign to afterwards, at any depth.
fn definitions(statements: &[Statement]) -> Definitions<'_> {
    let declared = statements.iter().filter_map(|statement| match statement {
        Statement::Let(own, expression) => Some((*own, expression)),
        _ => None,
    });
    let mut definitions: Definitions = declared.collect();
    ir::walk(statements, &mut |statement, _| {
        if let Statement::Assign(own, _) = statement {
            definitions.remove(own);
        }
    });
    definitions
}

/// The operator, the variable and the constant of a value such as `copy(i) < 16`.
fn operation(definitions: &Definitions, value: Value) -> Option<(Op, Variable, Scalar)> {
    let Expression::Map(op, args) = definitions.get(&variable(value)?)? else { return None };
    let (left, right) = (variable(args[0])?, constant(*args.get(1)?)?);
    match definitions.get(&left) {
        Some(Expression::Copy(original)) => Some((*op, variable(*original)?, right)),
        _ => Some((*op, left, right)),
    }
}

/// The counter, its last value that passes the test, and the position of the statement with it.
fn test(body: &[Statement]) -> Option<(Variable, i128, usize)> {
    let position = body.iter().position(|statement| changes(statement).is_empty())?;
    match &body[position] {
        Statement::Scope(_, inner) => {
            test(inner).map(|(counter, last, _)| (counter, last, position))
        }
        Statement::If { condition, then, otherwise }
            if then.is_empty() && *otherwise == [Statement::Break] =>
        {
            match operation(&definitions(&body[..position]), *condition)? {
                (Op::Less, counter, bound) => Some((counter, bound.to_i128() - 1, position)),
                (Op::LessOrEqual, counter, bound) => Some((counter, bound.to_i128(), position)),
                _ => None,
            }
        }
        _ => None,
    }
}

/// The sum that every turn assigns to the counter after the test, and the constant in it.
fn step(body: &[Statement], test: usize, counter: Variable) -> Option<(Value, Scalar)> {
    let next = body[test + 1..].iter().find_map(|statement| match statement {
        Statement::Assign(own, next) if *own == counter => Some(*next),
        _ => None,
    })?;
    match operation(&definitions(body), next)? {
        (Op::Add, added_to, step) if added_to == counter => Some((next, step)),
        _ => None,
    }
}
