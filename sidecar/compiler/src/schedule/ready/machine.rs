//! A kernel in which each work-item runs a program on 64-bit registers.
//!
//! A register holds a float's bits, or an integer extended by its sign. So integers of every width
//! share the operations of `i64` and `u64`, and each result is cut back to its own width.

use std::sync::{Arc, LazyLock, Mutex};

use foldhash::HashMap;
use strum::VariantArray;
use wavegate_wave::Dtype::{self, Bf16, Bool, F16, F32, F64, I64, U16, U32, U64};
use wavegate_wave::program::Op;

use super::general;
use crate::ir::{Kernel, Pointer, Val, unsigned};
use crate::plan::BufferId;
use crate::target::Target;

const WORKGROUP: usize = 64;
/// An operand below this is a register. The others count the program's 64-bit words.
pub const REGISTERS: usize = 32;
/// The register that starts with the work-item's number in the launch.
pub const TASK: u16 = 0;
/// Enough for a gather whose every coordinate is data.
pub const BUFFERS: usize = 12;
/// The first buffers, which alone can be stored to.
pub const WRITTEN_BUFFERS: usize = 2;
/// The `u16` of an instruction: its operation's position in [`OPERATIONS`], the register for its
/// result, three operands, the bits that the result lacks of 64, and whether it has a sign.
pub const FIELDS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Copy,
    /// Goes on at the second operand unless the first is true.
    JumpUnless,
    Select,
    Load {
        buffer: usize,
        bytes: usize,
    },
    Store {
        buffer: usize,
        bytes: usize,
    },
    Map {
        op: Op,
        from: Dtype,
        to: Dtype,
    },
}

static OPERATIONS: LazyLock<Vec<Operation>> = LazyLock::new(|| {
    let mut all = vec![Operation::Copy, Operation::JumpUnless, Operation::Select];
    for bytes in [1, 2, 4, 8] {
        all.extend((0..BUFFERS).map(|buffer| Operation::Load { buffer, bytes }));
        all.extend((0..WRITTEN_BUFFERS).map(|buffer| Operation::Store { buffer, bytes }));
    }
    let cast = |from, to| Operation::Map { op: Op::Cast, from, to };
    all.extend([F16, Bf16].into_iter().flat_map(|half| [cast(half, F32), cast(F32, half)]));
    for from in [U64, I64, F32, F64] {
        let converts = |&to: &Dtype| to != from && (to == Bool || to.is_float() || from.is_float());
        all.extend(
            [Bool, U64, I64, F32, F64].into_iter().filter(converts).map(|to| cast(from, to)),
        );
        for &op in Op::VARIANTS {
            let to = if matches!(op, Op::Equal | Op::Less | Op::LessOrEqual) { Bool } else { from };
            all.extend(arity(op, from).map(|_| Operation::Map { op, from, to }));
        }
    }
    all
});

/// How many arguments `op` takes, if it is arithmetic that is defined on `dtype`.
fn arity(op: Op, dtype: Dtype) -> Option<usize> {
    use Op::*;
    match op {
        Cast | Select => None,
        Neg | Abs => Some(1),
        Add | Sub | Mul | Div | Rem | Pow | Max | Min | Equal | Less | LessOrEqual => Some(2),
        Not => dtype.is_integer().then_some(1),
        And | Or | Xor => dtype.is_integer().then_some(2),
        ShiftLeft | ShiftRight => dtype.is_unsigned_integer().then_some(2),
        _ => dtype.is_float().then_some(1),
    }
}

pub fn workgroup(target: &Target) -> usize {
    WORKGROUP.min(target.workgroup as usize)
}

/// It takes [`BUFFERS`] buffers and the program; then the numbers of work-items that run and of
/// instructions.
pub fn kernel(target: &Target) -> Arc<Kernel> {
    // Building and comparing it would be most of the cost of planning a small wave.
    type ByWorkgroupAndF64 = HashMap<(usize, bool), Arc<Kernel>>;
    static BUILT: LazyLock<Mutex<ByWorkgroupAndF64>> = LazyLock::new(Mutex::default);
    let mut built = BUILT.lock().expect("building does not panic");
    built.entry((workgroup(target), target.f64)).or_insert_with(|| build(target).into()).clone()
}

fn build(target: &Target) -> Kernel {
    let workgroup = workgroup(target);
    let b = general(workgroup, U32);
    let buffers: Vec<_> = (0..BUFFERS).map(|at| b.buffer(BufferId(at), U64)).collect();
    let program = b.buffer(BufferId(BUFFERS), U64);
    let [tasks, end] = [0; 2].map(|value| b.size(value));
    let registers = b.array(U64, REGISTERS * workgroup);
    let register = |number| b.item() + b.word(workgroup) * number;
    let operand = |number| {
        let held = || vec![registers.load(register(number))];
        b.choose(Val::lt(number, REGISTERS), held, || vec![program.load(number - REGISTERS)])[0]
    };
    let step = |at| {
        let fields = program.retyped(U16).load_vector(b.word(FIELDS) * at, FIELDS);
        let field = |position: usize| fields[position].cast(U32);
        let operands = [2, 3, 4].map(|position| operand(field(position)));
        let case = |case: usize| vec![run(OPERATIONS[case], target, &buffers, operands)];
        let result = b.switch(field(0), 0..OPERATIONS.len(), &case)[0];
        let spare = field(5).cast(U64);
        let sign = field(6).cast(U64) << (b.word(63) - spare);
        registers.store(register(field(1)), ((result << spare >> spare) ^ sign) - sign);
        let jumps = field(0).eq(position(Operation::JumpUnless)) & operands[0].eq(0);
        jumps.select(operands[1].cast(U32), at + b.word(1))
    };
    let task = b.group() * workgroup + b.item();
    b.when(task.lt(tasks), || {
        registers.store(register(b.word(TASK.into())), task.cast(U64));
        b.repeat(&[b.word(0)], |at| at[0].lt(end), |at| vec![step(at[0])]);
    });
    b.finish().kernel
}

pub fn position(operation: Operation) -> usize {
    OPERATIONS
        .iter()
        .position(|&known| known == operation)
        .expect("the machine has every operation")
}

fn run<'b>(
    operation: Operation,
    target: &Target,
    buffers: &[Pointer<'b>],
    operands: [Val<'b>; 3],
) -> Val<'b> {
    let [first, second, third] = operands;
    match operation {
        Operation::Copy | Operation::JumpUnless => first,
        Operation::Select => first.eq(0).select(third, second),
        Operation::Load { buffer, bytes } => {
            buffers[buffer].retyped(unsigned(bytes)).load(first).cast(U64)
        }
        Operation::Store { buffer, bytes } => {
            buffers[buffer].retyped(unsigned(bytes)).store(first, second.cast(unsigned(bytes)));
            first
        }
        Operation::Map { from, to, .. } if !target.f64 && [from, to].contains(&F64) => first,
        Operation::Map { op, from, to } => {
            let args = operands[..arity(op, from).unwrap_or(1)].iter();
            let args: Vec<_> =
                args.map(|arg| arg.cast(unsigned(from.bytes())).bitcast(from)).collect();
            let result = Val::map(op, to, &args);
            if to.is_float() { result.bitcast(unsigned(to.bytes())) } else { result }.cast(U64)
        }
    }
}
