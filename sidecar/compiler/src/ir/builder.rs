//! Builds a kernel and, in the same pass, the buffers and arguments of one launch of it.

use std::cell::{Cell, RefCell};

use wavegate_wave::{Dtype, Scalar};

use super::{
    Address, Expression, Kernel, MatrixStep, Memory, Permission, Pointer, Statement, VECTOR_BYTES,
    Val, Value, Variable,
};
use crate::plan::BufferId;

/// How much of a launch is fixed in the kernel's text.
#[derive(Clone, Copy, Debug)]
pub struct Binding {
    /// Settings and strides are all arguments, so that one kernel serves every case.
    pub general: bool,
    /// The dtype of positions in buffers: `u32` or `u64`.
    pub index: Dtype,
    /// Arguments beyond this many become constants.
    pub arguments: usize,
}

pub struct Built {
    pub kernel: Kernel,
    pub buffers: Vec<BufferId>,
    pub arguments: Vec<Scalar>,
}

pub struct Builder {
    binding: Binding,
    /// The kernel's body is the innermost block that is open.
    built: RefCell<Built>,
    /// Workgroup memory that the current stage holds.
    held_bytes: Cell<usize>,
    /// What the first workgroup does instead, if it stands apart from the launch.
    aside: Option<Vec<Statement>>,
}

impl Builder {
    pub fn new(workgroup: usize, fast_math: bool, binding: Binding) -> Self {
        let kernel = Kernel {
            workgroup: workgroup as u32,
            buffers: Vec::new(),
            arguments: Vec::new(),
            workgroup_bytes: 0,
            private: Vec::new(),
            variables: Vec::new(),
            body: Vec::new(),
            fast_math,
            polls: false,
            resident: None,
        };
        let built = Built { kernel, buffers: Vec::new(), arguments: Vec::new() };
        Self::extend(built, binding)
    }

    /// Goes on with a kernel: what follows sees all that its workgroup has done so far.
    pub fn resume(built: Built, binding: Binding) -> Self {
        let builder = Self::extend(built, binding);
        builder.barrier();
        builder
    }

    /// Goes on with a kernel, where its work-items are.
    pub fn extend(built: Built, binding: Binding) -> Self {
        Self { binding, built: RefCell::new(built), held_bytes: Cell::new(0), aside: None }
    }

    /// Leaves a kernel to its one workgroup, and goes on for the others, which count from 0.
    pub fn beside(mut built: Built, binding: Binding) -> Self {
        let aside = Some(std::mem::take(&mut built.kernel.body));
        Self { aside, ..Self::extend(built, binding) }
    }

    pub fn finish(mut self) -> Built {
        if let Some(then) = self.aside.take() {
            let otherwise = std::mem::take(&mut self.built.get_mut().kernel.body);
            self.push(Statement::If { condition: self.group().eq(0).value(), then, otherwise });
        }
        self.built.into_inner()
    }

    pub fn keep_resident(&self, workgroups: u32) {
        self.built.borrow_mut().kernel.resident = Some(workgroups);
    }

    pub fn is_general(&self) -> bool {
        self.binding.general
    }

    pub fn index_dtype(&self) -> Dtype {
        self.binding.index
    }

    pub fn workgroup(&self) -> usize {
        self.built.borrow().kernel.workgroup as usize
    }

    pub fn item(&self) -> Val<'_> {
        if self.workgroup() == 1 { self.word(0) } else { Val::new(self, Value::Item, Dtype::U32) }
    }

    pub fn group(&self) -> Val<'_> {
        let group = Val::new(self, Value::Group, Dtype::U32) - usize::from(self.aside.is_some());
        group.cast(self.binding.index)
    }

    pub fn constant(&self, scalar: Scalar) -> Val<'_> {
        Val::new(self, Value::Constant(scalar), scalar.dtype())
    }

    /// A constant `u32`.
    pub fn word(&self, value: usize) -> Val<'_> {
        self.constant(Scalar::from_bits(Dtype::U32, value as u64))
    }

    /// A constant `f32`.
    pub fn float(&self, value: f64) -> Val<'_> {
        self.constant(Scalar::from_f64(Dtype::F32, value))
    }

    pub fn zero(&self, dtype: Dtype) -> Val<'_> {
        self.constant(Scalar::from_bits(dtype, 0))
    }

    /// A value that may differ between launches.
    pub fn argument(&self, scalar: Scalar) -> Val<'_> {
        let dtype = scalar.dtype();
        if dtype.bytes() < 4 {
            let word = self.argument(Scalar::from_bits(Dtype::U32, scalar.bits()));
            return if dtype.is_half() {
                word.cast(Dtype::U16).bitcast(dtype)
            } else {
                word.cast(dtype)
            };
        }
        let mut built = self.built.borrow_mut();
        if built.arguments.len() >= self.binding.arguments {
            return self.constant(scalar);
        }
        built.arguments.push(scalar);
        built.kernel.arguments.push(dtype);
        Val::new(self, Value::Argument(built.arguments.len() as u32 - 1), dtype)
    }

    /// An extent or a position, as an argument.
    pub fn size(&self, value: usize) -> Val<'_> {
        self.argument(Scalar::from_bits(self.binding.index, value as u64))
    }

    /// A stride or an offset: an argument unless it is 0 or 1. Negative ones wrap.
    pub fn stride(&self, value: i64) -> Val<'_> {
        self.number(Scalar::from_bits(self.binding.index, value as u64))
    }

    /// An argument, unless it is one of the few numbers that simplify what is done with them.
    pub fn number(&self, scalar: Scalar) -> Val<'_> {
        let value = scalar.to_f64();
        let simplifies = value == 0.0 || value == 1.0 || value.is_infinite();
        if simplifies { self.setting(scalar) } else { self.argument(scalar) }
    }

    /// A choice among few: a constant, except in a general kernel.
    pub fn setting(&self, scalar: Scalar) -> Val<'_> {
        if self.binding.general { self.argument(scalar) } else { self.constant(scalar) }
    }

    pub fn flag(&self, value: bool) -> Val<'_> {
        self.setting(Scalar::from_bits(Dtype::Bool, value.into()))
    }

    pub fn buffer(&self, buffer: BufferId, dtype: Dtype) -> Pointer<'_> {
        let mut built = self.built.borrow_mut();
        let known = built.buffers.iter().position(|&bound| bound == buffer);
        let position = known.filter(|_| !self.binding.general).unwrap_or_else(|| {
            built.buffers.push(buffer);
            built.kernel.buffers.push(Permission::Read);
            built.buffers.len() - 1
        });
        Pointer::new(self, Memory::Buffer(position as u32), 0, dtype)
    }

    /// Workgroup memory, held to the end of the stage.
    pub fn array(&self, dtype: Dtype, elements: usize) -> Pointer<'_> {
        let array = self.passing_array(dtype, elements);
        self.held_bytes
            .update(|held| held + (elements * dtype.bytes()).next_multiple_of(VECTOR_BYTES));
        array
    }

    /// Workgroup memory that the next array overlaps.
    pub fn passing_array(&self, dtype: Dtype, elements: usize) -> Pointer<'_> {
        let start = self.held_bytes.get();
        let kernel = &mut self.built.borrow_mut().kernel;
        kernel.workgroup_bytes = kernel.workgroup_bytes.max(start + elements * dtype.bytes());
        Pointer::new(self, Memory::Workgroup, start, dtype)
    }

    pub fn private_array(&self, bytes: usize) -> Pointer<'_> {
        let private = &mut self.built.borrow_mut().kernel.private;
        private.push(bytes);
        Pointer::new(self, Memory::Private(private.len() as u32 - 1), 0, Dtype::U8)
    }

    pub fn barrier(&self) {
        if self.workgroup() > 1 {
            self.push(Statement::Barrier);
        }
    }

    pub fn when(&self, condition: Val, body: impl FnOnce()) {
        self.branch(condition, body, || ());
    }

    /// Runs `body`, but has it store to buffers only on a condition, for which no load then waits.
    pub fn storing_when(&self, condition: Val, body: impl FnOnce()) {
        let mut block = self.block(body).0;
        guard_stores(&mut block, condition.value());
        self.push_all(block);
    }

    pub fn branch(&self, condition: Val, then: impl FnOnce(), otherwise: impl FnOnce()) {
        match condition.known() {
            Some(0) => otherwise(),
            Some(_) => then(),
            None => {
                let (then, otherwise) = (self.block(then).0, self.block(otherwise).0);
                if !then.is_empty() || !otherwise.is_empty() {
                    self.push(Statement::If { condition: condition.value(), then, otherwise });
                }
            }
        }
    }

    /// Like [`Self::branch`], giving the values of the side that ran.
    pub fn choose<'b>(
        &'b self,
        condition: Val<'b>,
        then: impl FnOnce() -> Vec<Val<'b>>,
        otherwise: impl FnOnce() -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        match condition.known() {
            Some(0) => return otherwise(),
            Some(_) => return then(),
            None => {}
        }
        let ((mut then, if_true), (mut otherwise, if_false)) =
            (self.block(then), self.block(otherwise));
        let results: Vec<_> =
            if_true.iter().map(|value| self.copy(self.zero(value.dtype()))).collect();
        then.extend(assignments(&results, &if_true));
        otherwise.extend(assignments(&results, &if_false));
        self.push(Statement::If { condition: condition.value(), then, otherwise });
        results
    }

    /// Gives `case(selector)`, for a selector below `cases`.
    pub fn switch<'b>(
        &'b self,
        selector: Val<'b>,
        cases: std::ops::Range<usize>,
        case: &impl Fn(usize) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        if cases.len() == 1 {
            return case(cases.start);
        }
        let middle = cases.start.midpoint(cases.end);
        self.choose(
            selector.lt(middle),
            || self.switch(selector, cases.start..middle, case),
            || self.switch(selector, middle..cases.end, case),
        )
    }

    /// Replaces `state` by `next(state)` for as long as `go_on(state)`.
    pub fn repeat<'b>(
        &'b self,
        state: &[Val<'b>],
        go_on: impl FnOnce(&[Val<'b>]) -> Val<'b>,
        next: impl FnOnce(&[Val<'b>]) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let carried: Vec<_> = state.iter().map(|&value| self.copy(value)).collect();
        let (mut body, next) = self.block(|| {
            self.branch(go_on(&carried), || (), || self.push(Statement::Break));
            // Copies, so that the order of the assignments at the end cannot matter.
            let is_carried = |next: Val| carried.iter().any(|own| own.value() == next.value());
            let settle = |next| if is_carried(next) { self.copy(next) } else { next };
            next(&carried).into_iter().map(settle).collect::<Vec<_>>()
        });
        body.extend(assignments(&carried, &next));
        self.push(Statement::Loop(body));
        carried
    }

    /// Carries `state` through the positions from `start` up to `end`, `step` apart.
    pub fn fold<'b>(
        &'b self,
        (start, end, step): (Val<'b>, Val<'b>, usize),
        state: &[Val<'b>],
        next: impl FnOnce(Val<'b>, &[Val<'b>]) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let state = [&[start.widened_like(end)], state].concat();
        let advance = |state: &[Val<'b>]| {
            let rest = next(state[0], &state[1..]);
            [vec![state[0] + step], rest].concat()
        };
        self.repeat(&state, |state| state[0].lt(end), advance).split_off(1)
    }

    pub fn each<'b>(&'b self, range: (Val<'b>, Val<'b>, usize), body: impl FnOnce(Val<'b>)) {
        self.fold(range, &[], |position, _| {
            body(position);
            Vec::new()
        });
    }

    /// Runs `body` on each `u32` below `count`.
    pub fn times<'b>(&'b self, count: usize, body: impl FnOnce(Val<'b>)) {
        match count {
            1 => body(self.word(0)),
            _ => self.each((self.word(0), self.word(count), 1), body),
        }
    }

    /// Gives `sums` after a [`MatrixStep`].
    pub fn matrix_step<'b>(
        &'b self,
        dtype: Dtype,
        (left, right): ([Val; 4], [Val; 2]),
        sums: &[Val<'b>],
    ) -> [Val<'b>; 4] {
        let sums = std::array::from_fn(|position| self.copy(sums[position]));
        let (left, right) = (left.map(Val::value), right.map(Val::value));
        let step = MatrixStep { dtype, left, right, sums: sums.map(assignable) };
        self.push(Statement::Matrix(Box::new(step)));
        sums
    }

    pub fn push(&self, statement: Statement) {
        self.built.borrow_mut().kernel.body.push(statement);
    }

    pub fn push_all(&self, statements: Vec<Statement>) {
        self.built.borrow_mut().kernel.body.extend(statements);
    }

    pub fn variable(&self, dtype: Dtype) -> Variable {
        let variables = &mut self.built.borrow_mut().kernel.variables;
        variables.push(dtype);
        Variable(variables.len() as u32 - 1)
    }

    pub fn define(&self, dtype: Dtype, expression: Expression) -> Val<'_> {
        let variable = self.variable(dtype);
        self.push(Statement::Let(variable, expression));
        Val::new(self, Value::Variable(variable), dtype)
    }

    pub(super) fn permit_writing(&self, memory: Memory) {
        if let Memory::Buffer(position) = memory {
            self.built.borrow_mut().kernel.buffers[position as usize] = Permission::ReadWrite;
        }
    }

    /// Changes what [`Self::copy`] has made. Whoever does so reads it only through further copies.
    pub fn assign(&self, variables: &[Val], values: &[Val]) {
        self.push_all(assignments(variables, values));
    }

    pub fn dtype(&self, value: Value) -> Dtype {
        self.built.borrow().kernel.dtype(value)
    }

    pub fn copy(&self, value: Val) -> Val<'_> {
        self.define(value.dtype(), Expression::Copy(value.value()))
    }

    /// Gives the statements that `body` writes, and leaves them out of the kernel.
    pub fn block<T>(&self, body: impl FnOnce() -> T) -> (Vec<Statement>, T) {
        let outer = std::mem::take(&mut self.built.borrow_mut().kernel.body);
        let result = body();
        (std::mem::replace(&mut self.built.borrow_mut().kernel.body, outer), result)
    }
}

fn guard_stores(block: &mut [Statement], condition: Value) {
    for statement in block {
        match statement {
            Statement::Store(Address { memory: Memory::Buffer(_), .. }, _) => {
                let then = vec![statement.clone()];
                *statement = Statement::If { condition, then, otherwise: Vec::new() };
            }
            _ => statement.blocks_mut().for_each(|inner| guard_stores(inner, condition)),
        }
    }
}

fn assignments(variables: &[Val], values: &[Val]) -> Vec<Statement> {
    assert_eq!(variables.len(), values.len());
    let assign = |(variable, value): (&Val, &Val)| {
        assert_eq!(variable.dtype(), value.dtype());
        Statement::Assign(assignable(*variable), value.value())
    };
    variables.iter().zip(values).map(assign).collect()
}

fn assignable(copy: Val) -> Variable {
    match copy.value() {
        Value::Variable(variable) => variable,
        _ => unreachable!("only copies are assigned to"),
    }
}
