//! Proves that a tenant's kernel overwrites the start of an output, which then needs no zeros.
//!
//! It follows the one path that all work-items of a box of workgroups take, with each integer as a
//! linear form of their coordinates. This decides whether another tenant's bytes can be seen, so
//! whatever is not understood proves nothing. Polls are on that path like any other statement: a
//! store that a stop could skip does not count.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, RangeInclusive};

use foldhash::HashMap;
use wavegate_wave::program::Op;
use wavegate_wave::{Dtype, Scalar};

use crate::ir::{self, Address, Expression, Kernel, Memory, Statement, Value, Variable};
use crate::shader::Grid;

/// The workgroup's three coordinates, then the work-item's.
const AXES: usize = 6;

/// For each of a kernel's buffers, how many bytes at its start are sure to be written, if it is
/// never read. `arguments` are those of one launch of all the `groups`.
pub fn overwritten(
    kernel: &Kernel,
    grid: &Grid,
    groups: [u32; 3],
    arguments: &[Scalar],
) -> Vec<usize> {
    let mut bytes = vec![0; kernel.buffers.len()];
    // The last workgroups often reach past the data, so that their work-items part ways.
    let mut inner = groups;
    inner.iter_mut().rfind(|count| **count > 1).into_iter().for_each(|count| *count -= 1);
    for taken in [groups, inner] {
        let mut path = Path::new(kernel, grid, groups, taken, arguments);
        _ = path.block(&kernel.body);
        for ((buffer, steps), spans) in &path.stores {
            let own = &mut bytes[*buffer as usize];
            *own = path.filled(steps, spans).max(*own);
        }
    }
    ir::walk(&kernel.body, &mut |statement, _| {
        if let Statement::Load(_, from) | Statement::Let(_, Expression::Atomic(_, from, _)) =
            statement
            && let Memory::Buffer(buffer) = from.memory
        {
            bytes[buffer as usize] = 0;
        }
    });
    bytes
}

type Steps = [i128; AXES];

/// A number, plus each coordinate times its step. A `bool` is 0 or 1.
#[derive(Clone, Copy, Default)]
struct Form {
    start: i128,
    steps: Steps,
}

impl Form {
    fn number(start: i128) -> Self {
        Self { start, ..Self::default() }
    }

    fn known(self) -> Option<i128> {
        (self.steps == Steps::default()).then_some(self.start)
    }

    fn map(self, each: impl Fn(i128) -> i128) -> Self {
        Self { start: each(self.start), steps: self.steps.map(each) }
    }

    fn plus(self, other: Self) -> Self {
        let steps = std::array::from_fn(|axis| self.steps[axis] + other.steps[axis]);
        Self { start: self.start + other.start, steps }
    }

    fn minus(self, other: Self) -> Self {
        self.plus(other.map(|part| -part))
    }
}

/// Why statements were not followed to their end.
enum Left {
    Scope(u32),
    /// Work-items may go different ways from here.
    Unknown,
}

struct Path<'a> {
    kernel: &'a Kernel,
    arguments: &'a [Scalar],
    extents: Steps,
    /// The group's and the item's positions, and the group's coordinates.
    given: HashMap<Value, Form>,
    variables: HashMap<Variable, Form>,
    /// By buffer and steps in bytes: where the first work-item's stores start, and where they end.
    stores: HashMap<(u32, Steps), BTreeMap<i128, i128>>,
}

impl<'a> Path<'a> {
    fn new(
        kernel: &'a Kernel,
        grid: &Grid,
        groups: [u32; 3],
        taken: [u32; 3],
        arguments: &'a [Scalar],
    ) -> Self {
        let extents: Steps = std::array::from_fn(|at| [taken, grid.size][at / 3][at % 3].into());
        // A coordinate that is always 0 has no step, so that no step is larger than a range.
        let form = |first: usize, steps: [u32; 3]| {
            let mut form = Form::default();
            for (axis, step) in (first..).zip(steps).filter(|&(axis, _)| extents[axis] > 1) {
                form.steps[axis] = step.into();
            }
            form
        };
        let position = |first, [x, y, _]: [u32; 3]| form(first, [1, x, x * y]);
        let coordinates = [[1, 0, 0], [0, 1, 0], [0, 0, 1]].map(|steps| form(0, steps));
        let given = [(Value::Group, position(0, groups)), (Value::Item, position(3, grid.size))];
        let given = given.into_iter().chain(grid.group.into_iter().zip(coordinates)).collect();
        let (variables, stores) = Default::default();
        Self { kernel, arguments, extents, given, variables, stores }
    }

    fn block(&mut self, statements: &[Statement]) -> ControlFlow<Left> {
        statements.iter().try_for_each(|statement| self.statement(statement))
    }

    fn statement(&mut self, statement: &Statement) -> ControlFlow<Left> {
        match statement {
            Statement::Let(own, expression) => self.set(*own, self.expression(expression)),
            Statement::Assign(own, value) => self.set(*own, self.value(*value)),
            Statement::Store(to, values) => self.store(*to, values),
            Statement::If { condition, then, otherwise }
                if let Some(holds) = self.value(*condition).and_then(Form::known) =>
            {
                return self.block(if holds != 0 { then } else { otherwise });
            }
            Statement::If { .. } | Statement::Loop(_) => return self.pass_over(statement),
            Statement::Scope(label, body) => match self.block(body) {
                ControlFlow::Break(Left::Scope(left)) if left == *label => {}
                other => return other,
            },
            Statement::Exit(label) => return ControlFlow::Break(Left::Scope(*label)),
            Statement::Break | Statement::Matrix(_) => return ControlFlow::Break(Left::Unknown),
            Statement::Load(..) | Statement::Barrier => {}
        }
        ControlFlow::Continue(())
    }

    /// Forgets what a branch or a loop may change. The path goes on if nothing can leave it.
    fn pass_over(&mut self, statement: &Statement) -> ControlFlow<Left> {
        let (mut labels, mut leaves) = (foldhash::HashSet::default(), false);
        ir::walk(std::slice::from_ref(statement), &mut |inner, _| match inner {
            Statement::Assign(own, _) => _ = self.variables.remove(own),
            Statement::Scope(label, _) => _ = labels.insert(*label),
            Statement::Exit(label) => leaves |= !labels.contains(label),
            _ => {}
        });
        if leaves { ControlFlow::Break(Left::Unknown) } else { ControlFlow::Continue(()) }
    }

    /// A form is kept only if it never wraps, and only for 32 bits, so that products fit.
    fn set(&mut self, own: Variable, form: Option<Form>) {
        let bounds = match self.kernel.dtype(Value::Variable(own)) {
            Dtype::Bool => Some(0..=1),
            dtype => dtype.integer_range().filter(|_| dtype.bytes() == 4),
        };
        let fits = |&form: &Form| {
            let range = self.range(form);
            bounds.is_some_and(|all| all.contains(range.start()) && all.contains(range.end()))
        };
        match form.filter(fits) {
            Some(form) => self.variables.insert(own, form),
            None => self.variables.remove(&own),
        };
    }

    fn store(&mut self, Address { memory, index }: Address, values: &[Value]) {
        if let (Memory::Buffer(buffer), Some(index)) = (memory, self.value(index)) {
            let bytes = self.kernel.dtype(values[0]).bytes() as i128;
            let Form { start, steps } = index.map(|part| part * bytes);
            let end = self.stores.entry((buffer, steps)).or_default().entry(start).or_default();
            *end = (start + bytes * values.len() as i128).max(*end);
        }
    }

    /// The bytes from a buffer's start that such stores leave no gap in.
    fn filled(&self, steps: &Steps, spans: &BTreeMap<i128, i128>) -> usize {
        let join =
            |bytes: i128, (&start, &end)| if start <= bytes { bytes.max(end) } else { bytes };
        let mut axes: Vec<_> = steps.iter().copied().zip(self.extents).collect();
        axes.sort_unstable();
        let repeat = |bytes, (step, extent)| match (0..=bytes).contains(&step) {
            true => bytes + step * (extent - 1),
            false => bytes,
        };
        axes.into_iter().fold(spans.iter().fold(0, join), repeat) as usize
    }

    fn range(&self, Form { start, steps }: Form) -> RangeInclusive<i128> {
        let reaches = || steps.iter().zip(self.extents).map(|(step, extent)| step * (extent - 1));
        let (down, up): (i128, i128) =
            (reaches().map(|by| by.min(0)).sum(), reaches().map(|by| by.max(0)).sum());
        start + down..=start + up
    }

    fn value(&self, value: Value) -> Option<Form> {
        let number = |scalar: Scalar| {
            let is_narrow = matches!(scalar.dtype(), Dtype::Bool | Dtype::I32 | Dtype::U32);
            is_narrow.then(|| Form::number(scalar.to_i128()))
        };
        match value {
            _ if let Some(&form) = self.given.get(&value) => Some(form),
            Value::Constant(scalar) => number(scalar),
            Value::Argument(position) => number(self.arguments[position as usize]),
            Value::Variable(variable) => self.variables.get(&variable).copied(),
            Value::Item | Value::Group => None,
        }
    }

    fn expression(&self, expression: &Expression) -> Option<Form> {
        let (op, args) = match expression {
            Expression::Copy(value) | Expression::Bitcast(value) => return self.value(*value),
            Expression::Map(op, args) => (*op, args),
            _ => return None,
        };
        let (first, last) = (self.value(args[0]), self.value(args[args.len() - 1]));
        let known = [first, last].map(|form| form.and_then(Form::known));
        let on_bools = self.kernel.dtype(args[0]) == Dtype::Bool;
        match (op, known) {
            (Op::Cast, _) => first,
            (Op::Select, [Some(0), _]) => last,
            (Op::Select, [Some(_), _]) => self.value(args[1]),
            (Op::Not, [Some(holds), _]) if on_bools => Some(Form::number(1 - holds)),
            (Op::And, [Some(0), _] | [_, Some(0)]) => Some(Form::number(0)),
            (Op::And, [Some(a), Some(b)]) => Some(Form::number(a & b)),
            (Op::Or, [Some(a), Some(b)]) => Some(Form::number(a | b)),
            (Op::Mul, [Some(factor), _]) => Some(last?.map(|part| part * factor)),
            (Op::Mul, [_, Some(factor)]) => Some(first?.map(|part| part * factor)),
            (Op::ShiftLeft, [_, Some(by @ 0..32)]) => Some(first?.map(|part| part << by)),
            (Op::Div, [_, Some(divisor @ 1..)]) => Some(self.divide(first?, divisor)?.0),
            (Op::Rem, [_, Some(divisor @ 1..)]) => Some(self.divide(first?, divisor)?.1),
            (Op::Add, _) => Some(first?.plus(last?)),
            (Op::Sub, _) => Some(first?.minus(last?)),
            _ => self.compare(op, first?, last?),
        }
    }

    /// The quotient and the remainder, if the parts of a form fall cleanly into them.
    fn divide(&self, form: Form, divisor: i128) -> Option<(Form, Form)> {
        let (quotient, rest) = (form.map(|part| part / divisor), form.map(|part| part % divisor));
        let is_clean = *self.range(form).start() >= 0
            && *self.range(rest).start() >= 0
            && *self.range(rest).end() < divisor;
        is_clean.then_some((quotient, rest))
    }

    /// An operation that depends on which is the greater, if that is the same everywhere.
    fn compare(&self, op: Op, a: Form, b: Form) -> Option<Form> {
        let (least, most) = self.range(a.minus(b)).into_inner();
        let truth =
            |always: bool, never: bool| (always || never).then(|| Form::number(always.into()));
        match op {
            Op::Less => truth(most < 0, least >= 0),
            Op::LessOrEqual => truth(most <= 0, least > 0),
            Op::Equal => truth(least == 0 && most == 0, least > 0 || most < 0),
            Op::Min if most <= 0 => Some(a),
            Op::Max if least >= 0 => Some(a),
            Op::Min if least >= 0 => Some(b),
            Op::Max if most <= 0 => Some(b),
            _ => None,
        }
    }
}
