//! Memory, as a kernel under construction sees it.

use smallvec::SmallVec;
use wavegate_wave::Dtype;

use super::{Address, Atomic, Builder, Expression, Memory, Statement, VECTOR_BYTES, Val, Value};

#[derive(Clone, Copy)]
pub struct Pointer<'b> {
    builder: &'b Builder,
    memory: Memory,
    offset_bytes: usize,
    dtype: Dtype,
}

impl<'b> Pointer<'b> {
    pub(super) fn new(
        builder: &'b Builder,
        memory: Memory,
        offset_bytes: usize,
        dtype: Dtype,
    ) -> Self {
        Self { builder, memory, offset_bytes, dtype }
    }

    /// The same bytes as elements of another dtype.
    pub fn retyped(self, dtype: Dtype) -> Self {
        Self { dtype, ..self }
    }

    pub fn load(self, index: Val<'b>) -> Val<'b> {
        self.load_vector(index, 1)[0]
    }

    pub fn store(self, index: Val<'b>, value: Val<'b>) {
        self.store_vector(index, &[value]);
    }

    /// `count` is a power of two that divides `index`.
    pub fn load_vector(self, index: Val<'b>, count: usize) -> Vec<Val<'b>> {
        let variables: Vec<_> = (0..count).map(|_| self.builder.variable(self.dtype)).collect();
        for (part, into) in variables.chunks(self.widest()).enumerate() {
            let from = self.address(index + part * self.widest());
            self.builder.push(Statement::Load(into.into(), from));
        }
        let value = |variable| Val::new(self.builder, Value::Variable(variable), self.dtype);
        variables.into_iter().map(value).collect()
    }

    /// The number of values is a power of two that divides `index`.
    pub fn store_vector(self, index: Val<'b>, values: &[Val<'b>]) {
        assert!(values.iter().all(|value| value.dtype() == self.dtype));
        self.builder.permit_writing(self.memory);
        for (part, values) in values.chunks(self.widest()).enumerate() {
            let to = self.address(index + part * self.widest());
            let values: SmallVec<_> = values.iter().map(|value| value.value()).collect();
            self.builder.push(Statement::Store(to, values));
        }
    }

    pub fn atomic(self, atomic: Atomic, index: Val<'b>, operand: Val<'b>) -> Val<'b> {
        assert_eq!(operand.dtype(), self.dtype);
        if atomic != Atomic::Load {
            self.builder.permit_writing(self.memory);
        }
        let expression = Expression::Atomic(atomic, self.address(index), operand.value());
        self.builder.define(self.dtype, expression)
    }

    fn widest(self) -> usize {
        VECTOR_BYTES / self.dtype.bytes()
    }

    fn address(self, index: Val<'b>) -> Address {
        let index = index + self.offset_bytes / self.dtype.bytes();
        Address { memory: self.memory, index: index.value() }
    }
}
