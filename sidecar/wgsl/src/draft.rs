//! One kernel under construction.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};

use naga::Span;
use wavegate_compiler::ir::{self, Binding, Builder, Pointer, Statement, Val, Value, Variable};
use wavegate_compiler::plan::BufferId;
use wavegate_compiler::shader::{Entry, Parameter, Storage};
use wavegate_wave::{Dtype, Scalar};

use crate::problem::{Problem, Result};

/// Scalars and statements that translation may go through, whether or not they make code.
const STEPS: usize = 2_000_000;

pub struct Draft<'b> {
    pub builder: &'b Builder,
    buffers: RefCell<Vec<Storage>>,
    arguments: RefCell<Vec<(Parameter, Val<'b>)>>,
    /// Where each barrier was written, in order.
    pub barriers: RefCell<Vec<Span>>,
    /// Loads that give all work-items the same value from the same address.
    pub steady: RefCell<HashSet<Value>>,
    /// The factors of each product of floats.
    pub products: RefCell<HashMap<Value, [Val<'b>; 2]>>,
    /// The variables that [unbroken](Self::unbroken) loops carry.
    unbroken: RefCell<HashSet<Variable>>,
    /// For each scope, how many statements leave it.
    exits: RefCell<Vec<usize>>,
    steps: Cell<usize>,
}

pub fn builder(items: usize) -> Builder {
    Builder::new(items, false, Binding { general: false, index: Dtype::U32, arguments: usize::MAX })
}

impl<'b> Draft<'b> {
    pub fn new(builder: &'b Builder) -> Self {
        Self {
            builder,
            buffers: RefCell::default(),
            arguments: RefCell::default(),
            barriers: RefCell::default(),
            steady: RefCell::default(),
            products: RefCell::default(),
            unbroken: RefCell::default(),
            exits: RefCell::default(),
            steps: Cell::new(0),
        }
    }

    /// What [`entry`] needs once the builder is no longer borrowed.
    pub fn finish(self) -> (Vec<Storage>, Vec<Parameter>) {
        let arguments = self.arguments.take().into_iter().map(|(parameter, _)| parameter);
        (self.buffers.take(), arguments.collect())
    }

    pub fn buffer(&self, storage: Storage, dtype: Dtype) -> Pointer<'b> {
        let mut buffers = self.buffers.borrow_mut();
        if !buffers.contains(&storage) {
            buffers.push(storage);
        }
        let position = buffers.iter().take_while(|&&known| known != storage).count();
        self.builder.buffer(BufferId(position), dtype)
    }

    pub fn parameter(&self, parameter: Parameter) -> Val<'b> {
        let mut arguments = self.arguments.borrow_mut();
        if let Some(&(_, value)) = arguments.iter().find(|(known, _)| *known == parameter) {
            return value;
        }
        let value = self.builder.argument(Scalar::from_bits(Dtype::U32, 0));
        arguments.push((parameter, value));
        value
    }

    pub fn barrier(&self, span: Span) {
        if self.builder.workgroup() > 1 {
            self.barriers.borrow_mut().push(span);
            self.builder.barrier();
        }
    }

    /// Vouches that no work-item can write what was loaded while another reads it.
    pub fn note_steady(&self, loaded: &[Val]) {
        self.steady.borrow_mut().extend(loaded.iter().map(|value| value.value()));
    }

    /// Adds what `body` builds, whose counted loops a work-item must not leave early and go on.
    pub fn unbroken<T>(&self, body: impl FnOnce() -> T) -> T {
        let (statements, result) = self.builder.block(body);
        ir::walk(&statements, &mut |statement, _| {
            if let Statement::Assign(carried, _) = statement {
                self.unbroken.borrow_mut().insert(*carried);
            }
        });
        self.builder.push_all(statements);
        result
    }

    /// A turn of a counted loop ends by assigning to what it carries.
    pub fn is_unbroken(&self, turn: &[Statement]) -> bool {
        let unbroken = self.unbroken.borrow();
        matches!(turn.last(), Some(Statement::Assign(carried, _)) if unbroken.contains(carried))
    }

    pub fn label(&self) -> u32 {
        let mut exits = self.exits.borrow_mut();
        exits.push(0);
        exits.len() as u32 - 1
    }

    pub fn exit(&self, label: u32) {
        self.exits.borrow_mut()[label as usize] += 1;
        self.builder.push(Statement::Exit(label));
    }

    /// Adds statements, in a scope if any of them leaves it early.
    pub fn scope(&self, label: u32, mut body: Vec<Statement>) {
        if self.exits.borrow()[label as usize] > drop_last_exits(&mut body, label) {
            return self.builder.push(Statement::Scope(label, body));
        }
        self.builder.push_all(body);
    }

    /// Counts work that is about to be done.
    pub fn spend(&self, steps: usize) -> Result<()> {
        self.steps.set(self.steps.get() + steps);
        Problem::check_limit(self.steps.get(), STEPS, "scalar values with its functions inlined")
    }
}

/// Removes the exits that the end of a scope follows anyway, and counts them.
fn drop_last_exits(body: &mut Vec<Statement>, label: u32) -> usize {
    let own = usize::from(body.pop_if(|last| *last == Statement::Exit(label)).is_some());
    match body.last_mut() {
        Some(Statement::If { then, otherwise, .. }) => {
            own + drop_last_exits(then, label) + drop_last_exits(otherwise, label)
        }
        _ => own,
    }
}

pub fn entry(builder: Builder, ports: (Vec<Storage>, Vec<Parameter>), cost: u64) -> Entry {
    Entry { kernel: builder.finish().kernel, buffers: ports.0, arguments: ports.1, cost }
}

/// A constant of the same dtype as `like`.
pub fn number(like: Val, value: f64) -> Val {
    like.builder().constant(Scalar::from_f64(like.dtype(), value))
}

pub fn variable(value: Value) -> Option<Variable> {
    match value {
        Value::Variable(variable) => Some(variable),
        _ => None,
    }
}
