//! An [`Op`] in Cranelift's instructions, or else as a call to the CPU's arithmetic.

use std::cmp::Ordering;
use std::collections::HashMap;

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::types::{F32, F64, I64};
use cranelift_codegen::ir::{AbiParam, InstBuilder, MemFlagsData, Signature, Type, Value};
use cranelift_frontend::FunctionBuilder;
use wavegate_wave::program::Op;
use wavegate_wave::{Dtype, Scalar};

use crate::loops::Map;
use crate::span::Span;

/// What a kernel calls, by operation, argument and result. Its code has the boxes' addresses.
pub type Functions = HashMap<(Op, Dtype, Dtype), Box<Map>>;

extern "C" fn apply(map: &Map, a: u64, b: u64) -> u64 {
    let mut words = [0, a, b];
    let [result, a, b] =
        words.each_mut().map(|word| Span::new(std::ptr::from_mut(word).cast(), size_of::<u64>()));
    // SAFETY: the three words are this call's own.
    unsafe { map.call(result, [a, b, b], 1) };
    words[0]
}

/// A `bool` is a byte that is 0 or 1, and a 16-bit float is its bits.
pub fn type_of(dtype: Dtype) -> Type {
    match dtype {
        Dtype::F32 => F32,
        Dtype::F64 => F64,
        _ => bits_of(dtype),
    }
}

fn bits_of(dtype: Dtype) -> Type {
    Type::int_with_byte_size(dtype.bytes() as u16).expect("a dtype is as wide as some integer")
}

pub fn constant(builder: &mut FunctionBuilder, scalar: Scalar) -> Value {
    match scalar.dtype() {
        Dtype::F32 => builder.ins().f32const(Ieee32::with_bits(scalar.bits() as u32)),
        Dtype::F64 => builder.ins().f64const(Ieee64::with_bits(scalar.bits())),
        dtype => builder.ins().iconst(type_of(dtype), scalar.bits() as i64),
    }
}

pub struct Operations<'a, 'f> {
    pub builder: &'a mut FunctionBuilder<'f>,
    pub functions: &'a mut Functions,
    /// The dtype of the last argument.
    pub argument: Dtype,
    pub result: Dtype,
}

impl Operations<'_, '_> {
    pub fn emit(mut self, op: Op, args: &[Value]) -> Value {
        let (a, b) = (args[0], args[args.len() - 1]);
        let inline = match op {
            Op::Select => Some(self.builder.ins().select(a, args[1], b)),
            Op::Cast => self.cast(a),
            _ if self.argument.is_float() => self.float(op, a, b),
            _ => self.integer(op, a, b),
        };
        inline.unwrap_or_else(|| self.call(op, a, b))
    }

    fn float(&mut self, op: Op, a: Value, b: Value) -> Option<Value> {
        let ins = self.builder.ins();
        Some(match op {
            Op::Neg => ins.fneg(a),
            Op::Abs => ins.fabs(a),
            Op::Floor => ins.floor(a),
            Op::Ceil => ins.ceil(a),
            Op::Round => ins.nearest(a),
            Op::Sqrt => ins.sqrt(a),
            Op::Add => ins.fadd(a, b),
            Op::Sub => ins.fsub(a, b),
            Op::Mul => ins.fmul(a, b),
            Op::Div => ins.fdiv(a, b),
            Op::Equal => ins.fcmp(FloatCC::Equal, a, b),
            Op::Less => ins.fcmp(FloatCC::LessThan, a, b),
            Op::LessOrEqual => ins.fcmp(FloatCC::LessThanOrEqual, a, b),
            Op::Max | Op::Min => {
                let wins = ins.fcmp(
                    if op == Op::Max { FloatCC::GreaterThan } else { FloatCC::LessThan },
                    a,
                    b,
                );
                let is_nan = self.builder.ins().fcmp(FloatCC::Unordered, a, a);
                let first = self.builder.ins().bor(wins, is_nan);
                self.builder.ins().select(first, a, b)
            }
            _ => return None,
        })
    }

    fn integer(&mut self, op: Op, a: Value, b: Value) -> Option<Value> {
        let signed = self.argument.is_signed_integer();
        let order = |code: IntCC| if signed { code } else { code.unsigned() };
        let ins = self.builder.ins();
        Some(match op {
            Op::Neg => ins.ineg(a),
            Op::Abs if signed => ins.iabs(a),
            Op::Abs => a,
            Op::Add => ins.iadd(a, b),
            Op::Sub => ins.isub(a, b),
            Op::Mul => ins.imul(a, b),
            Op::Max if signed => ins.smax(a, b),
            Op::Max => ins.umax(a, b),
            Op::Min if signed => ins.smin(a, b),
            Op::Min => ins.umin(a, b),
            Op::Not if self.argument == Dtype::Bool => ins.icmp_imm_u(IntCC::Equal, a, 0),
            Op::Not => ins.bnot(a),
            Op::And => ins.band(a, b),
            Op::Or => ins.bor(a, b),
            Op::Xor => ins.bxor(a, b),
            Op::Equal => ins.icmp(IntCC::Equal, a, b),
            Op::Less => ins.icmp(order(IntCC::SignedLessThan), a, b),
            Op::LessOrEqual => ins.icmp(order(IntCC::SignedLessThanOrEqual), a, b),
            Op::Div | Op::Rem => self.divide(op, a, b),
            Op::ShiftLeft | Op::ShiftRight => {
                let shifted = if op == Op::ShiftLeft { ins.ishl(a, b) } else { ins.ushr(a, b) };
                let [zero, width] =
                    [0, 8 * self.argument.bytes() as i128].map(|number| self.number(number));
                let fits = self.builder.ins().icmp(IntCC::UnsignedLessThan, b, width);
                self.builder.ins().select(fits, shifted, zero)
            }
            _ => return None,
        })
    }

    /// The processor would trap on a divisor of 0, and on -1 with the least dividend.
    fn divide(&mut self, op: Op, a: Value, b: Value) -> Value {
        let signed = self.argument.is_signed_integer();
        let [zero, one] = [0, 1].map(|number| self.number(number));
        let builder = &mut *self.builder;
        let traps = if signed {
            let next = builder.ins().iadd(b, one);
            builder.ins().icmp(IntCC::UnsignedLessThanOrEqual, next, one)
        } else {
            builder.ins().icmp(IntCC::Equal, b, zero)
        };
        let divisor = builder.ins().select(traps, one, b);
        let quotient = match (op, signed) {
            (Op::Rem, true) => return builder.ins().srem(a, divisor),
            (Op::Rem, false) => return builder.ins().urem(a, divisor),
            (_, true) => builder.ins().sdiv(a, divisor),
            (_, false) => builder.ins().udiv(a, divisor),
        };
        let product = builder.ins().imul(a, b);
        builder.ins().select(traps, product, quotient)
    }

    fn number(&mut self, number: i128) -> Value {
        constant(self.builder, Scalar::from_i128(self.argument, number))
    }

    fn cast(&mut self, a: Value) -> Option<Value> {
        let (from, to) = (self.argument, self.result);
        let (signed, ty) = (from.is_signed_integer(), type_of(to));
        Some(match (from, to) {
            _ if from == to => a,
            _ if from.is_half() || to.is_half() => return None,
            (_, Dtype::Bool) if from.is_float() => {
                let zero = self.number(0);
                self.builder.ins().fcmp(FloatCC::NotEqual, a, zero)
            }
            (_, Dtype::Bool) => self.builder.ins().icmp_imm_u(IntCC::NotEqual, a, 0),
            (Dtype::F32, Dtype::F64) => self.builder.ins().fpromote(ty, a),
            (Dtype::F64, Dtype::F32) => self.builder.ins().fdemote(ty, a),
            (Dtype::U64, _) if to.is_float() => self.builder.ins().fcvt_from_uint(ty, a),
            (_, Dtype::I32 | Dtype::I64) if from.is_float() => {
                self.builder.ins().fcvt_to_sint_sat(ty, a)
            }
            (_, Dtype::U32 | Dtype::U64) if from.is_float() => {
                self.builder.ins().fcvt_to_uint_sat(ty, a)
            }
            _ if from.is_float() => return None,
            _ if to.is_float() => {
                let wide = self.resize(a, I64, signed);
                self.builder.ins().fcvt_from_sint(ty, wide)
            }
            _ => self.resize(a, ty, signed),
        })
    }

    fn resize(&mut self, integer: Value, to: Type, signed: bool) -> Value {
        match self.builder.func.dfg.value_type(integer).bits().cmp(&to.bits()) {
            Ordering::Less if signed => self.builder.ins().sextend(to, integer),
            Ordering::Less => self.builder.ins().uextend(to, integer),
            Ordering::Equal => integer,
            Ordering::Greater => self.builder.ins().ireduce(to, integer),
        }
    }

    fn call(&mut self, op: Op, a: Value, b: Value) -> Value {
        let (argument, result) = (self.argument, self.result);
        let map = self
            .functions
            .entry((op, argument, result))
            .or_insert_with(|| Box::new(Map::new(op, argument, result)));
        let addresses = [apply as *const () as i64, std::ptr::from_ref::<Map>(map) as i64];
        let [function, map] = addresses.map(|address| self.builder.ins().iconst(I64, address));
        let [a, b] = [a, b].map(|value| {
            let bits = self.builder.ins().bitcast(bits_of(argument), MemFlagsData::new(), value);
            self.resize(bits, I64, false)
        });
        let word = AbiParam::new(I64);
        let signature = Signature {
            params: vec![word; 3],
            returns: vec![word],
            call_conv: self.builder.func.signature.call_conv,
        };
        let signature = self.builder.import_signature(signature);
        let call = self.builder.ins().call_indirect(signature, function, &[map, a, b]);
        let bits = self.resize(self.builder.inst_results(call)[0], bits_of(result), false);
        self.builder.ins().bitcast(type_of(result), MemFlagsData::new(), bits)
    }
}
