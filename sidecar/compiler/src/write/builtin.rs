//! The expressions that a language has built-in functions for.

use wavegate_wave::Dtype;

use super::{Dialect, Writer};
use crate::ir::{Address, Atomic, Intrinsic, Subgroup, Value};

impl Writer<'_> {
    pub(super) fn intrinsic(&self, intrinsic: Intrinsic, dtype: Dtype, args: &[Value]) -> String {
        let args: Vec<_> = args.iter().map(|&arg| self.value(arg)).collect();
        let (args, is_cuda) = (args.join(", "), self.dialect == Dialect::Cuda);
        let name = match intrinsic {
            Intrinsic::CountOnes if is_cuda => "__popc",
            Intrinsic::CountOnes => "popcount",
            Intrinsic::LeadingZeros if is_cuda => "__clz",
            Intrinsic::LeadingZeros => "clz",
            Intrinsic::Exp2 if is_cuda && dtype == Dtype::F32 => {
                return format!("exp2_f32({args})");
            }
            Intrinsic::InverseSqrt => "rsqrt",
            Intrinsic::MinNumber => "fmin",
            Intrinsic::MaxNumber => "fmax",
            // The rest are named as in C.
            _ => &format!("{intrinsic:?}").to_lowercase(),
        };
        format!("{name}{}({args})", self.dialect.suffix(dtype))
    }

    pub(super) fn atomic(&self, atomic: Atomic, at: Address, value: Value) -> String {
        let dtype = self.kernel.dtype(value);
        let (pointer, value) = (self.pointer(at, dtype), self.value(value));
        let (cuda, opencl, operands) = match atomic {
            Atomic::Load => {
                return format!("*(volatile {}{dtype}*)({pointer})", self.dialect.space(at.memory));
            }
            Atomic::Add => ("Add", "add", value),
            Atomic::And => ("And", "and", value),
            Atomic::Or => ("Or", "or", value),
            Atomic::Xor => ("Xor", "xor", value),
            Atomic::Min => ("Min", "min", value),
            Atomic::Max => ("Max", "max", value),
            Atomic::Exchange => ("Exch", "xchg", value),
            Atomic::CompareExchange(old) => {
                ("CAS", "cmpxchg", format!("{}, {value}", self.value(old)))
            }
        };
        match self.dialect {
            Dialect::Cuda => format!("atomic{cuda}({pointer}, {operands})"),
            Dialect::OpenCl if dtype == Dtype::U64 => {
                format!("atom_{opencl}({pointer}, {operands})")
            }
            Dialect::OpenCl => format!("atomic_{opencl}({pointer}, {operands})"),
        }
    }

    /// Only CUDA has subgroups.
    pub(super) fn subgroup(&self, operation: Subgroup) -> String {
        match operation {
            Subgroup::ActiveLanes => "__activemask()".to_owned(),
            Subgroup::Ballot { lanes, condition } => {
                format!("__ballot_sync({}, {})", self.value(lanes), self.value(condition))
            }
            Subgroup::Shuffle { lanes, value, from } => {
                let [lanes, value, from] = [lanes, value, from].map(|value| self.value(value));
                format!("__shfl_sync({lanes}, {value}, {from})")
            }
        }
    }
}
