//! Prints a kernel as CUDA C++ or OpenCL C 1.2. The source needs no header and no extension but
//! `cl_khr_fp64` and `cl_khr_int64_base_atomics`, and every name in it is made here.

mod builtin;
mod dialect;
mod operation;
mod turns;

use std::fmt::{self, Write};

use wavegate_wave::program::Op;
use wavegate_wave::{Dtype, Scalar};

pub use dialect::Dialect;
pub use turns::source_in_turns;

use crate::ir::{
    Address, Expression, Kernel, Memory, Permission, Statement, Value, Variable, unsigned,
};

/// The name of the function in every source.
pub const ENTRY: &str = "run";

/// The kernel's buffers, and then its arguments, are the function's parameters. In OpenCL a
/// buffer is two: a memory object, and a `u64` offset in bytes. A kernel that polls takes the
/// host's stop flag last, as a buffer. In CUDA it follows device memory for what has been seen of
/// it: 256 zeroed words, 32 bytes apart. A launch may run only some of a grid: in CUDA the very last
/// parameter is the number of its first workgroup, and in OpenCL the global offset says that.
pub fn source(kernel: &Kernel, dialect: Dialect) -> String {
    let mut writer = Writer { kernel, dialect, text: String::new(), depth: 0, turns: None };
    writer.function();
    writer.text
}

struct Writer<'k> {
    kernel: &'k Kernel,
    dialect: Dialect,
    text: String,
    depth: usize,
    turns: Option<turns::Turns>,
}

impl Writer<'_> {
    fn line(&mut self, line: impl fmt::Display) {
        let indent = 2 * self.depth;
        writeln!(self.text, "{:indent$}{line}", "").expect("a string takes any text");
    }

    fn function(&mut self) {
        let (kernel, dialect) = (self.kernel, self.dialect);
        self.text += &dialect.prelude(kernel);
        let buffers = kernel.buffers.iter().enumerate().map(|(position, permission)| {
            let constness = if *permission == Permission::Read { "const " } else { "" };
            dialect.buffer_parameter(constness, position)
        });
        let arguments = kernel.arguments.iter().enumerate();
        let arguments = arguments.map(|(position, dtype)| format!("{dtype} a{position}"));
        let parameters: Vec<_> = buffers
            .chain(arguments)
            .chain(kernel.polls.then(|| dialect.stop_parameters()))
            .chain((dialect == Dialect::Cuda).then(|| "u32 first_group".to_owned()))
            .collect();
        let workgroup = if self.turns.is_some() { 1 } else { kernel.workgroup };
        self.line(dialect.qualifiers(workgroup, kernel.resident));
        self.line(format_args!("{ENTRY}({}) {{", parameters.join(", ")));
        self.depth += 1;
        for line in dialect.opening(kernel) {
            self.line(line);
        }
        let copies =
            self.turns.as_ref().map(|_| format!("[{}]", kernel.workgroup)).unwrap_or_default();
        for (position, bytes) in kernel.private.iter().enumerate() {
            self.line(format_args!(
                "u64 p{position}{copies}[{}];",
                bytes.div_ceil(size_of::<u64>())
            ));
        }
        self.depth -= 1;
        if self.turns.is_some() {
            self.in_turns()
        } else {
            self.block(&kernel.body)
        }
        self.line("}");
    }

    fn block(&mut self, statements: &[Statement]) {
        self.depth += 1;
        for statement in statements {
            self.statement(statement);
        }
        self.depth -= 1;
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Let(variable, expression) => {
                let dtype = self.kernel.dtype(Value::Variable(*variable));
                self.declare(*variable, &self.expression(expression, dtype));
            }
            Statement::Assign(Variable(name), value) => {
                self.line(format!("v{name} = {};", self.value(*value)));
            }
            Statement::Load(variables, from) => self.load(variables, *from),
            Statement::Store(to, values) => self.store(*to, values),
            Statement::If { condition, then, otherwise } if then.is_empty() => {
                self.line(format!("if (!{}) {{", self.value(*condition)));
                self.block(otherwise);
                self.line("}");
            }
            Statement::If { condition, then, otherwise } => {
                self.line(format!("if ({}) {{", self.value(*condition)));
                self.block(then);
                if !otherwise.is_empty() {
                    self.line("} else {");
                    self.block(otherwise);
                }
                self.line("}");
            }
            Statement::Loop(body) => {
                self.line("for (;;) {");
                self.block(body);
                self.line("}");
            }
            Statement::Break => self.line("break;"),
            Statement::Scope(label, body) => {
                self.line("{");
                self.block(body);
                self.line(format_args!("}} end{label}:;"));
            }
            Statement::Exit(label) => self.line(format_args!("goto end{label};")),
            Statement::Barrier if self.turns.is_some() => self.end_turn(),
            Statement::Barrier => self.line(self.dialect.barrier()),
            Statement::Matrix(step) => {
                let sums = step.sums.map(Value::Variable);
                let values = sums.iter().chain(&step.left).chain(&step.right);
                let values: Vec<_> = values.map(|&value| self.value(value)).collect();
                self.line(format_args!("MATRIX_STEP({}, {});", step.dtype, values.join(", ")));
            }
        }
    }

    fn declare(&mut self, variable: Variable, initial: &str) {
        let dtype = self.kernel.dtype(Value::Variable(variable));
        self.line(format_args!("{dtype} v{} = {initial};", variable.0));
    }

    fn expression(&self, expression: &Expression, dtype: Dtype) -> String {
        match *expression {
            Expression::Copy(value) => self.value(value),
            Expression::Map(op, ref args) => self.map(op, dtype, args),
            Expression::Bitcast(value) => {
                from_bits(dtype, &to_bits(self.kernel.dtype(value), &self.value(value)))
            }
            Expression::MultiplyHigh(a, b) => {
                format!("multiply_high({}, {})", self.value(a), self.value(b))
            }
            Expression::MultiplyAdd(a, b, c) => {
                format!("{} * {} + {}", self.value(a), self.value(b), self.value(c))
            }
            Expression::Intrinsic(intrinsic, ref args) => self.intrinsic(intrinsic, dtype, args),
            Expression::Atomic(atomic, at, value) => self.atomic(atomic, at, value),
            Expression::Subgroup(operation) => self.subgroup(operation),
            Expression::Stopped => self.dialect.stopped().to_owned(),
            Expression::ShuffleXor(value, mask) => {
                let carrier = if dtype.bytes() < 4 { Dtype::U32 } else { dtype };
                format!("({dtype})__shfl_xor_sync(~0u, ({carrier}){}, {mask})", self.value(value))
            }
        }
    }

    fn map(&self, op: Op, result: Dtype, args: &[Value]) -> String {
        let last = args[args.len() - 1];
        let call = operation::Call {
            dialect: self.dialect,
            fast_math: self.kernel.fast_math,
            args: args.iter().map(|&arg| self.value(arg)).collect(),
            dtype: self.kernel.dtype(last),
            last_constant: match last {
                Value::Constant(scalar) if !scalar.dtype().is_float() => Some(scalar.to_i128()),
                _ => None,
            },
        };
        call.text(op, result)
    }

    fn load(&mut self, variables: &[Variable], from: Address) {
        let dtype = self.kernel.dtype(Value::Variable(variables[0]));
        let pointer = self.pointer(from, dtype);
        if let [variable] = variables {
            return self.declare(*variable, &format!("*({pointer})"));
        }
        let vector = Vector::of(dtype, variables.len());
        let (name, space) = (variables[0].0, self.dialect.space(from.memory));
        self.line(format_args!("{vector} w{name} = *({space}{vector}*)({pointer});"));
        for (position, variable) in variables.iter().enumerate() {
            let word = format!("w{name}{}", vector.field(position / vector.per_word));
            let bits = match position % vector.per_word * dtype.bytes() * 8 {
                0 => word,
                shift => format!("({word} >> {shift})"),
            };
            self.declare(*variable, &from_bits(dtype, &bits));
        }
    }

    fn store(&mut self, to: Address, values: &[Value]) {
        let dtype = self.kernel.dtype(values[0]);
        let pointer = self.pointer(to, dtype);
        if let [value] = values {
            return self.line(format!("*({pointer}) = {};", self.value(*value)));
        }
        let vector = Vector::of(dtype, values.len());
        let word = |values: &[Value]| {
            let parts = values.iter().enumerate().map(|(position, &value)| {
                let bits = to_bits(dtype, &self.value(value));
                match position * dtype.bytes() * 8 {
                    0 => bits,
                    shift => format!("(u32){bits} << {shift}"),
                }
            });
            parts.collect::<Vec<_>>().join(" | ")
        };
        let words: Vec<_> = values.chunks(vector.per_word).map(word).collect();
        let (space, words) = (self.dialect.space(to.memory), words.join(", "));
        let made = match vector.words {
            1 => words,
            _ => format!("make_{vector}({words})"),
        };
        self.line(format_args!("*({space}{vector}*)({pointer}) = {made};"));
    }

    fn pointer(&self, Address { memory, index }: Address, dtype: Dtype) -> String {
        let stored = if dtype == Dtype::Bool { Dtype::U8 } else { dtype };
        let base = match memory {
            Memory::Buffer(position) => format!("b{position}"),
            Memory::Workgroup => "workgroup".to_owned(),
            Memory::Private(position) if self.turns.is_some() => format!("p{position}[item]"),
            Memory::Private(position) => format!("p{position}"),
        };
        format!("({}{stored}*){base} + {}", self.dialect.space(memory), self.value(index))
    }

    fn value(&self, value: Value) -> String {
        match value {
            Value::Constant(scalar) => literal(scalar),
            Value::Variable(Variable(name)) => format!("v{name}"),
            Value::Argument(position) => format!("a{position}"),
            Value::Item => "item".to_owned(),
            Value::Group => "group".to_owned(),
        }
    }
}

/// The unsigned words that carry several elements through one load or store.
struct Vector {
    word: Dtype,
    words: usize,
    per_word: usize,
}

impl Vector {
    fn of(dtype: Dtype, elements: usize) -> Self {
        let bytes = dtype.bytes() * elements;
        let word = unsigned(bytes.min(4).max(dtype.bytes()));
        Self { word, words: bytes / word.bytes(), per_word: word.bytes() / dtype.bytes() }
    }

    fn field(&self, word: usize) -> &'static str {
        if self.words == 1 { "" } else { [".x", ".y", ".z", ".w"][word] }
    }
}

impl fmt::Display for Vector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.words {
            1 => write!(f, "{}", self.word),
            words => write!(f, "{}x{words}", self.word),
        }
    }
}

/// The element whose bits are the low ones of `bits`.
fn from_bits(dtype: Dtype, bits: &str) -> String {
    match dtype {
        Dtype::F32 | Dtype::F64 => format!("{dtype}_from_bits({bits})"),
        Dtype::Bool => format!("(u8){bits} != 0"),
        _ => format!("({dtype}){bits}"),
    }
}

fn to_bits(dtype: Dtype, value: &str) -> String {
    match dtype {
        Dtype::F32 | Dtype::F64 => format!("{dtype}_to_bits({value})"),
        _ => format!("({}){value}", unsigned(dtype.bytes())),
    }
}

fn literal(scalar: Scalar) -> String {
    let (dtype, bits, number) = (scalar.dtype(), scalar.bits(), scalar.to_f64());
    let plain = number.is_finite() && number.is_sign_positive();
    match dtype {
        Dtype::Bool => (bits != 0).to_string(),
        Dtype::U32 => format!("{bits}u"),
        Dtype::U64 => format!("(u64){bits}ul"),
        Dtype::F32 if plain => format!("{:?}f", number as f32),
        Dtype::F64 if plain => format!("{number:?}"),
        _ if dtype.bytes() == 8 => from_bits(dtype, &format!("{bits:#x}ul")),
        _ => from_bits(dtype, &format!("{bits:#x}u")),
    }
}
