//! Each [`Op`] as a C expression with no undefined behaviour.

use wavegate_wave::program::Op;
use wavegate_wave::{Dtype, Scalar};

use super::{Dialect, literal};

pub struct Call {
    pub dialect: Dialect,
    pub fast_math: bool,
    /// Names and literals, which may be repeated freely.
    pub args: Vec<String>,
    /// Of the last argument.
    pub dtype: Dtype,
    /// A divisor or a shift that is known needs no guard.
    pub last_constant: Option<i128>,
}

impl Call {
    pub fn text(&self, op: Op, result: Dtype) -> String {
        let (a, b) = self.sides();
        match op {
            Op::Cast => self.cast(result),
            Op::Select => format!("{a} ? {} : {b}", self.args[1]),
            Op::Equal => format!("{a} == {b}"),
            Op::Less => format!("{a} < {b}"),
            Op::LessOrEqual => format!("{a} <= {b}"),
            _ if self.dtype.is_float() => self.on_floats(op),
            _ => self.on_integers(op),
        }
    }

    fn sides(&self) -> (&str, &str) {
        (&self.args[0], &self.args[self.args.len() - 1])
    }

    fn cast(&self, to: Dtype) -> String {
        let (a, from) = (&self.args[0], self.dtype);
        match to.integer_range() {
            _ if from.is_half() => format!("widen_{from}({a})"),
            _ if to.is_half() => format!("narrow_{to}({a})"),
            _ if to == Dtype::Bool => format!("{a} != 0"),
            // These saturate, and give 0 for NaN.
            _ if let (Dialect::Cuda, Dtype::F32, Dtype::I32 | Dtype::U32) =
                (self.dialect, from, to) =>
            {
                format!("__float2{}int_rz({a})", if to == Dtype::U32 { "u" } else { "" })
            }
            Some(range) if from.is_float() => {
                let bound = |dtype, value| literal(Scalar::from_i128(dtype, value));
                let (least, most) = range.into_inner();
                format!(
                    "{a} != {a} ? ({to})0 : {a} <= {} ? {} : {a} >= {} ? {} : ({to}){a}",
                    bound(from, least),
                    bound(to, least),
                    bound(from, most + 1),
                    bound(to, most),
                )
            }
            _ => format!("({to}){a}"),
        }
    }

    fn on_floats(&self, op: Op) -> String {
        let (a, b) = self.sides();
        let fast = self.fast_math && self.dtype == Dtype::F32;
        let function = match op {
            Op::Exp if fast => return format!("fast_exp({a})"),
            Op::Log if fast => return format!("fast_log({a})"),
            Op::Div if fast => return format!("fast_divide({a}, {b})"),
            Op::Erf if self.dialect == Dialect::Cuda && self.dtype == Dtype::F32 => {
                return format!("erf_f32({a})");
            }
            Op::Neg => return format!("-{a}"),
            Op::Add => return format!("{a} + {b}"),
            Op::Sub => return format!("{a} - {b}"),
            // CUDA would merge it with a later sum, so that one product had two values. Then
            // `exp(x * s - max(x * s))` can overflow. OpenCL merges only within an expression.
            Op::Mul if self.dialect == Dialect::Cuda && !self.fast_math => {
                let precision = if self.dtype == Dtype::F32 { 'f' } else { 'd' };
                return format!("__{precision}mul_rn({a}, {b})");
            }
            Op::Mul => return format!("{a} * {b}"),
            Op::Div => return format!("{a} / {b}"),
            Op::Max => return format!("{a} > {b} || {a} != {a} ? {a} : {b}"),
            Op::Min => return format!("{a} < {b} || {a} != {a} ? {a} : {b}"),
            Op::Abs => "fabs".to_owned(),
            Op::Round => "rint".to_owned(),
            Op::Rem => "fmod".to_owned(),
            // The rest are named as in C.
            _ => format!("{op:?}").to_lowercase(),
        };
        format!("{function}{}({})", self.dialect.suffix(self.dtype), self.args.join(", "))
    }

    fn on_integers(&self, op: Op) -> String {
        let ((a, b), dtype) = (self.sides(), self.dtype);
        let (signed, width) = (dtype.is_signed_integer(), 8 * dtype.bytes() as i128);
        // C wraps only in unsigned types that are at least as wide as `int`.
        let word = if width == 64 { Dtype::U64 } else { Dtype::U32 };
        let wrapping = |a: &str, operator: &str, b: &str| {
            if dtype == word {
                format!("{a} {operator} {b}")
            } else {
                format!("({dtype})(({word}){a} {operator} ({word}){b})")
            }
        };
        let positive = self.last_constant.is_some_and(|constant| constant > 0);
        let inside = self.last_constant.is_some_and(|constant| constant < width);
        match op {
            Op::Neg => wrapping("0", "-", a),
            Op::Abs if signed => format!("{a} < 0 ? {} : {a}", wrapping("0", "-", a)),
            Op::Abs => a.to_owned(),
            Op::Add => wrapping(a, "+", b),
            Op::Sub => wrapping(a, "-", b),
            Op::Mul => wrapping(a, "*", b),
            Op::Div if positive => format!("{a} / {b}"),
            Op::Rem if positive => format!("{a} % {b}"),
            Op::Div if signed => {
                format!("{b} == 0 ? 0 : {b} == -1 ? {} : {a} / {b}", wrapping("0", "-", a))
            }
            Op::Rem if signed => format!("{b} == 0 || {b} == -1 ? 0 : {a} % {b}"),
            Op::Div => format!("{b} == 0 ? 0 : {a} / {b}"),
            Op::Rem => format!("{b} == 0 ? 0 : {a} % {b}"),
            Op::Pow if signed => format!("({dtype})signed_power({a}, {b})"),
            Op::Pow => format!("({dtype})unsigned_power({a}, {b})"),
            Op::Max => format!("{a} > {b} ? {a} : {b}"),
            Op::Min => format!("{a} < {b} ? {a} : {b}"),
            Op::Not if dtype == Dtype::Bool => format!("!{a}"),
            Op::Not => format!("~{a}"),
            Op::And => format!("{a} & {b}"),
            Op::Or => format!("{a} | {b}"),
            Op::Xor => format!("{a} ^ {b}"),
            Op::ShiftLeft if inside => wrapping(a, "<<", b),
            Op::ShiftRight if inside => format!("{a} >> {b}"),
            Op::ShiftLeft => format!("{b} < {width} ? {} : 0", wrapping(a, "<<", b)),
            Op::ShiftRight => format!("{b} < {width} ? {a} >> {b} : 0"),
            _ => unreachable!("{op:?} is not defined on {dtype}"),
        }
    }
}
