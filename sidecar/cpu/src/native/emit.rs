//! Translates a kernel's statements to Cranelift's. A workgroup is one call.

use std::collections::HashMap;

use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{
    self as clif, AbiParam, Block, InstBuilder, MemFlagsData, StackSlotData, StackSlotKind,
};
use cranelift_frontend::{FunctionBuilder, Variable};
use smallvec::SmallVec;
use wavegate_compiler::ir::{
    Address, Expression, Kernel, Memory, Statement, VECTOR_BYTES, Value, walk,
};
use wavegate_wave::{Dtype, Scalar};

use super::builtin;
use super::items::{Frames, Items};
use super::kernels::Source;
use super::operation::{Functions, Operations, constant, type_of};

/// Fills in a function that is a `kernels::Entry`, and gives what its code calls. Without
/// `frames` the kernel has one work-item, and no private memory.
pub fn kernel(
    builder: &mut FunctionBuilder,
    Source { kernel, constants }: &Source,
    frames: Option<&Frames>,
) -> Functions {
    builder.func.signature.params = [I64, I64, I64, I64, I32].map(AbiParam::new).into();
    let (start, end) = (builder.create_block(), builder.create_block());
    builder.append_block_params_for_function_params(start);
    builder.switch_to_block(start);
    let [buffers, arguments, stop, first_frame, group] = *builder.block_params(start) else {
        unreachable!("there are five")
    };
    let mut word = |ty, list, at: usize| {
        builder.ins().load(ty, MemFlagsData::trusted(), list, (at * size_of::<u64>()) as i32)
    };
    let buffers = (0..kernel.buffers.len()).map(|at| word(I64, buffers, at)).collect();
    let arguments = match constants {
        None => kernel
            .arguments
            .iter()
            .zip(0..)
            .map(|(&dtype, at)| word(type_of(dtype), arguments, at))
            .collect(),
        Some(constants) => constants.iter().map(|&scalar| constant(builder, scalar)).collect(),
    };
    let slot = StackSlotData::new(
        StackSlotKind::ExplicitSlot,
        kernel.workgroup_bytes as u32,
        VECTOR_BYTES.ilog2() as u8,
    );
    let slot = builder.create_sized_stack_slot(slot);
    let workgroup = builder.ins().stack_addr(I64, slot, 0);
    let variables =
        kernel.variables.iter().map(|&dtype| builder.declare_var(type_of(dtype))).collect();
    let functions = Functions::default();
    let items = frames.map(|frames| Items::begin(builder, frames, first_frame, kernel.workgroup));
    let mut emitter = Emitter {
        builder,
        kernel,
        functions,
        buffers,
        arguments,
        workgroup,
        stop,
        group,
        variables,
        exits: vec![end],
        scopes: HashMap::new(),
        items,
        barriers: 0,
    };
    let done = emitter.builder.create_block();
    emitter.block(&kernel.body, done);
    emitter.builder.switch_to_block(done);
    match &emitter.items {
        Some(items) => items.finish(emitter.builder, end),
        None => _ = emitter.builder.ins().jump(end, &[]),
    }
    emitter.builder.switch_to_block(end);
    emitter.builder.ins().return_(&[]);
    emitter.builder.seal_all_blocks();
    emitter.functions
}

struct Emitter<'a, 'f> {
    builder: &'a mut FunctionBuilder<'f>,
    kernel: &'a Kernel,
    functions: Functions,
    buffers: Vec<clif::Value>,
    arguments: Vec<clif::Value>,
    workgroup: clif::Value,
    stop: clif::Value,
    group: clif::Value,
    variables: Vec<Variable>,
    /// What follows the kernel, and then each loop that has begun.
    exits: Vec<Block>,
    /// What follows each scope, by its label.
    scopes: HashMap<u32, Block>,
    items: Option<Items<'a>>,
    /// The barriers before this point.
    barriers: usize,
}

impl Emitter<'_, '_> {
    /// Emits statements, and then goes on to `next` unless they break out.
    fn block(&mut self, statements: &[Statement], next: Block) {
        let leaves = |statement: &_| matches!(statement, Statement::Break | Statement::Exit(_));
        let end = statements.iter().position(leaves).unwrap_or(statements.len());
        let (reached, rest) = statements.split_at(end);
        reached.iter().for_each(|statement| self.statement(statement));
        walk(rest, &mut |skipped, _| self.barriers += usize::from(*skipped == Statement::Barrier));
        let target = match rest.first() {
            Some(Statement::Exit(label)) => self.scopes[label],
            Some(_) => self.exits[self.exits.len() - 1],
            None => next,
        };
        self.builder.ins().jump(target, &[]);
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Let(variable, expression) => {
                let value =
                    self.expression(expression, self.kernel.dtype(Value::Variable(*variable)));
                self.builder.def_var(self.variables[variable.0 as usize], value);
            }
            Statement::Assign(variable, value) => {
                let value = self.value(*value);
                self.builder.def_var(self.variables[variable.0 as usize], value);
            }
            Statement::Load(variables, address) => {
                let dtype = self.kernel.dtype(Value::Variable(variables[0]));
                let first = self.address(*address, dtype);
                for (variable, offset) in variables.iter().zip((0..).step_by(dtype.bytes())) {
                    let value = self.builder.ins().load(
                        type_of(dtype),
                        MemFlagsData::trusted(),
                        first,
                        offset,
                    );
                    self.builder.def_var(self.variables[variable.0 as usize], value);
                }
            }
            Statement::Store(address, values) => {
                let dtype = self.kernel.dtype(values[0]);
                let first = self.address(*address, dtype);
                for (&value, offset) in values.iter().zip((0..).step_by(dtype.bytes())) {
                    let value = self.value(value);
                    self.builder.ins().store(MemFlagsData::trusted(), value, first, offset);
                }
            }
            Statement::If { condition, then, otherwise } => {
                self.branch(*condition, [then, otherwise])
            }
            Statement::Loop(body) => self.repeat(body),
            Statement::Scope(label, body) => {
                let after = self.builder.create_block();
                self.scopes.insert(*label, after);
                self.block(body, after);
                self.builder.seal_block(after);
                self.builder.switch_to_block(after);
            }
            Statement::Barrier => {
                let items = self.items.as_mut().expect("one work-item has no barriers");
                items.barrier(self.builder, self.barriers, &self.variables);
                self.barriers += 1;
            }
            Statement::Break | Statement::Exit(_) | Statement::Matrix(_) => {
                unreachable!("{statement:?} does not come here")
            }
        }
    }

    fn branch(&mut self, condition: Value, arms: [&[Statement]; 2]) {
        let [then, otherwise, after] = [(); 3].map(|()| self.builder.create_block());
        let condition = self.value(condition);
        self.builder.ins().brif(condition, then, &[], otherwise, &[]);
        for (block, arm) in [then, otherwise].into_iter().zip(arms) {
            self.builder.seal_block(block);
            self.builder.switch_to_block(block);
            self.block(arm, after);
        }
        self.builder.seal_block(after);
        self.builder.switch_to_block(after);
    }

    fn repeat(&mut self, body: &[Statement]) {
        let [head, turn, after] = [(); 3].map(|()| self.builder.create_block());
        self.builder.ins().jump(head, &[]);
        self.builder.switch_to_block(head);
        if self.kernel.polls {
            self.builder.ins().jump(turn, &[]);
        } else {
            let stopped = self.expression(&Expression::Stopped, Dtype::Bool);
            self.builder.ins().brif(stopped, self.exits[0], &[], turn, &[]);
        }
        self.builder.seal_block(turn);
        self.builder.switch_to_block(turn);
        self.exits.push(after);
        self.block(body, head);
        self.exits.pop();
        self.builder.seal_block(head);
        self.builder.seal_block(after);
        self.builder.switch_to_block(after);
    }

    fn expression(&mut self, expression: &Expression, dtype: Dtype) -> clif::Value {
        match *expression {
            Expression::Copy(value) => self.value(value),
            Expression::Map(op, ref args) => {
                let argument = self.kernel.dtype(args[args.len() - 1]);
                let args: SmallVec<[_; 3]> = args.iter().map(|&arg| self.value(arg)).collect();
                Operations {
                    builder: self.builder,
                    functions: &mut self.functions,
                    argument,
                    result: dtype,
                }
                .emit(op, &args)
            }
            Expression::Bitcast(value) => {
                let value = self.value(value);
                self.builder.ins().bitcast(type_of(dtype), MemFlagsData::new(), value)
            }
            Expression::MultiplyHigh(a, b) => {
                let [a, b] = [a, b].map(|value| self.value(value));
                self.builder.ins().umulhi(a, b)
            }
            Expression::MultiplyAdd(a, b, c) => {
                let [a, b, c] = [a, b, c].map(|value| self.value(value));
                let product = self.builder.ins().fmul(a, b);
                self.builder.ins().fadd(product, c)
            }
            Expression::Intrinsic(intrinsic, ref args) => {
                let args: SmallVec<[_; 3]> = args.iter().map(|&arg| self.value(arg)).collect();
                builtin::intrinsic(self.builder, intrinsic, dtype, &args)
            }
            Expression::Atomic(atomic, address, _) => {
                let operands = expression.operands().into_iter().skip(1);
                let operands: SmallVec<[_; 2]> = operands.map(|value| self.value(value)).collect();
                let at = self.address(address, dtype);
                builtin::atomic(self.builder, atomic, dtype, at, &operands)
            }
            Expression::Stopped => {
                self.builder.ins().atomic_load(I8, MemFlagsData::trusted(), self.stop)
            }
            Expression::ShuffleXor(..) | Expression::Subgroup(_) => {
                unreachable!("the target has no subgroups")
            }
        }
    }

    fn value(&mut self, value: Value) -> clif::Value {
        match value {
            Value::Constant(scalar) => constant(self.builder, scalar),
            Value::Variable(variable) => self.builder.use_var(self.variables[variable.0 as usize]),
            Value::Argument(position) => self.arguments[position as usize],
            Value::Item if let Some(items) = &self.items => items.item(self.builder),
            Value::Item => constant(self.builder, Scalar::from_bits(Dtype::U32, 0)),
            Value::Group => self.group,
        }
    }

    fn address(&mut self, Address { memory, index }: Address, dtype: Dtype) -> clif::Value {
        let base = match memory {
            Memory::Buffer(position) => self.buffers[position as usize],
            Memory::Workgroup => self.workgroup,
            Memory::Private(array) => {
                self.items.as_ref().expect("there are frames").private(self.builder, array)
            }
        };
        let mut wide = self.value(index);
        if self.kernel.dtype(index) == Dtype::U32 {
            wide = self.builder.ins().uextend(I64, wide);
        }
        let offset = self.builder.ins().imul_imm_u(wide, dtype.bytes() as i64);
        self.builder.ins().iadd(base, offset)
    }
}
