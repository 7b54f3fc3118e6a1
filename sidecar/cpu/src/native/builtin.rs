//! Atomics and intrinsics in Cranelift's instructions, or else as calls to the math library.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::{F32, F64, I32, I64};
use cranelift_codegen::ir::{AbiParam, AtomicRmwOp, InstBuilder, MemFlagsData, Signature, Value};
use cranelift_frontend::FunctionBuilder;
use wavegate_compiler::ir::{Atomic, Intrinsic};
use wavegate_wave::{Dtype, Scalar};

use super::operation::constant;

/// `operands` are the expected value, if there is one, and then the operand.
pub fn atomic(
    builder: &mut FunctionBuilder,
    atomic: Atomic,
    dtype: Dtype,
    at: Value,
    operands: &[Value],
) -> Value {
    let (ins, flags, signed) = (builder.ins(), MemFlagsData::trusted(), dtype.is_signed_integer());
    let op = match atomic {
        Atomic::Load => return ins.atomic_load(I32, flags, at),
        Atomic::CompareExchange(_) => return ins.atomic_cas(flags, at, operands[0], operands[1]),
        Atomic::Add => AtomicRmwOp::Add,
        Atomic::And => AtomicRmwOp::And,
        Atomic::Or => AtomicRmwOp::Or,
        Atomic::Xor => AtomicRmwOp::Xor,
        Atomic::Min if signed => AtomicRmwOp::Smin,
        Atomic::Min => AtomicRmwOp::Umin,
        Atomic::Max if signed => AtomicRmwOp::Smax,
        Atomic::Max => AtomicRmwOp::Umax,
        Atomic::Exchange => AtomicRmwOp::Xchg,
    };
    ins.atomic_rmw(I32, flags, op, at, operands[0])
}

pub fn intrinsic(
    builder: &mut FunctionBuilder,
    intrinsic: Intrinsic,
    dtype: Dtype,
    args: &[Value],
) -> Value {
    macro_rules! call {
        ($function:expr) => {{
            extern "C" fn function(a: f64, b: f64) -> f64 {
                $function(a, b)
            }
            call(builder, function, dtype, args)
        }};
    }
    let (a, b) = (args[0], args[args.len() - 1]);
    match intrinsic {
        Intrinsic::CountOnes => builder.ins().popcnt(a),
        Intrinsic::LeadingZeros => builder.ins().clz(a),
        Intrinsic::Trunc => builder.ins().trunc(a),
        Intrinsic::InverseSqrt => {
            let (one, root) =
                (constant(builder, Scalar::from_f64(dtype, 1.0)), builder.ins().sqrt(a));
            builder.ins().fdiv(one, root)
        }
        Intrinsic::MinNumber => number(builder, FloatCC::LessThan, a, b),
        Intrinsic::MaxNumber => number(builder, FloatCC::GreaterThan, a, b),
        Intrinsic::Exp2 => call!(|a, _| f64::exp2(a)),
        Intrinsic::Log2 => call!(|a, _| f64::log2(a)),
        Intrinsic::Asinh => call!(|a, _| f64::asinh(a)),
        Intrinsic::Acosh => call!(|a, _| f64::acosh(a)),
        Intrinsic::Atanh => call!(|a, _| f64::atanh(a)),
        Intrinsic::Atan2 => call!(f64::atan2),
    }
}

/// `a` if it wins the comparison or `b` is NaN, and otherwise `b`.
fn number(builder: &mut FunctionBuilder, order: FloatCC, a: Value, b: Value) -> Value {
    let wins = builder.ins().fcmp(order, a, b);
    let is_nan = builder.ins().fcmp(FloatCC::Unordered, b, b);
    let first = builder.ins().bor(wins, is_nan);
    builder.ins().select(first, a, b)
}

fn call(
    builder: &mut FunctionBuilder,
    function: extern "C" fn(f64, f64) -> f64,
    dtype: Dtype,
    args: &[Value],
) -> Value {
    let is_narrow = dtype == Dtype::F32;
    let args = [args[0], args[args.len() - 1]];
    let args = args.map(|arg| if is_narrow { builder.ins().fpromote(F64, arg) } else { arg });
    let signature = builder.import_signature(Signature {
        params: vec![AbiParam::new(F64); 2],
        returns: vec![AbiParam::new(F64)],
        call_conv: builder.func.signature.call_conv,
    });
    let address = builder.ins().iconst(I64, function as *const () as i64);
    let call = builder.ins().call_indirect(signature, address, &args);
    let result = builder.inst_results(call)[0];
    if is_narrow { builder.ins().fdemote(F32, result) } else { result }
}
