//! Translates a kernel into a program for the machine.

use std::ops::Range;

use wavegate_wave::program::Op;
use wavegate_wave::{Dtype, Scalar};

use super::machine::{self, BUFFERS, FIELDS, Operation, REGISTERS, TASK, WRITTEN_BUFFERS};
use crate::ir::{Address, Built, Expression, Memory, Permission, Statement, Value, Variable};
use crate::plan::BufferId;

/// The register for results that nothing reads.
const DISCARD: u16 = TASK + 1;
const FALSE: Operand = Operand::Constant(0);

pub struct Program {
    /// The instructions, then the constants.
    pub bytes: Vec<u8>,
    pub instructions: usize,
    /// One for each of the machine's.
    pub buffers: Vec<BufferId>,
}

#[derive(Clone, Copy)]
enum Operand {
    Task,
    Variable(Variable),
    Constant(u64),
    /// The position of an instruction.
    Label(usize),
}

struct Instruction {
    operation: Operation,
    result: Option<(Variable, Dtype)>,
    operands: Vec<Operand>,
}

struct Assembler<'k> {
    built: &'k Built,
    /// The kernel's buffers in the machine's order: those that are written come first.
    order: Vec<usize>,
    instructions: Vec<Instruction>,
    /// The jumps out of the open loops.
    breaks: Vec<usize>,
    /// Inner ones first.
    loops: Vec<Range<usize>>,
}

/// `None` if the machine cannot run the kernel.
pub fn assemble(built: &Built) -> Option<Program> {
    let permissions = &built.kernel.buffers;
    let mut order: Vec<_> = (0..permissions.len()).collect();
    order.sort_by_key(|&at| permissions[at] == Permission::Read);
    let written = permissions.iter().filter(|&&permission| permission != Permission::Read).count();
    if order.len() > BUFFERS || written > WRITTEN_BUFFERS {
        return None;
    }
    let buffers = order.iter().cycle().take(BUFFERS).map(|&at| built.buffers[at]).collect();
    let mut assembler =
        Assembler { built, order, instructions: Vec::new(), breaks: Vec::new(), loops: Vec::new() };
    assembler.block(&built.kernel.body)?;
    let bytes = assembler.encode(&assembler.allocate()?)?;
    Some(Program { bytes, instructions: assembler.instructions.len(), buffers })
}

impl Assembler<'_> {
    fn block(&mut self, statements: &[Statement]) -> Option<()> {
        statements.iter().try_for_each(|statement| self.statement(statement))
    }

    fn statement(&mut self, statement: &Statement) -> Option<()> {
        match statement {
            Statement::Let(variable, Expression::Map(op, args)) => self.map(*variable, *op, args),
            Statement::Let(variable, Expression::Copy(value) | Expression::Bitcast(value))
            | Statement::Assign(variable, value) => {
                self.define(*variable, Operation::Copy, &[*value])
            }
            Statement::Load(variables, from) if let [variable] = variables[..] => {
                let bytes = self.dtype(Value::Variable(variable)).bytes();
                let load = Operation::Load { buffer: self.buffer(*from)?, bytes };
                self.define(variable, load, &[from.index]);
            }
            Statement::Store(to, values) if let [value] = values[..] => {
                let (buffer, bytes) = (self.buffer(*to)?, self.dtype(value).bytes());
                let operands = vec![self.operand(to.index), self.operand(value)];
                self.push(Operation::Store { buffer, bytes }, None, operands);
            }
            Statement::If { condition, then, otherwise }
                if then.is_empty() && otherwise[..] == [Statement::Break] =>
            {
                let jump = self.jump_unless(self.operand(*condition));
                self.breaks.push(jump);
            }
            Statement::If { condition, then, otherwise } => {
                let mut skip = self.jump_unless(self.operand(*condition));
                self.block(then)?;
                if !otherwise.is_empty() {
                    let over = self.jump_unless(FALSE);
                    self.land(std::mem::replace(&mut skip, over));
                    self.block(otherwise)?;
                }
                self.land(skip);
            }
            Statement::Loop(body) => {
                let (start, outer) = (self.instructions.len(), self.breaks.len());
                self.block(body)?;
                self.push(Operation::JumpUnless, None, vec![FALSE, Operand::Label(start)]);
                self.breaks.split_off(outer).into_iter().for_each(|jump| self.land(jump));
                self.loops.push(start..self.instructions.len());
            }
            _ => return None,
        }
        Some(())
    }

    fn map(&mut self, variable: Variable, op: Op, args: &[Value]) {
        let result = self.dtype(Value::Variable(variable));
        let from = held_as(self.dtype(args[args.len() - 1]));
        let compares = matches!(op, Op::Cast | Op::Equal | Op::Less | Op::LessOrEqual);
        let to = if compares && result == Dtype::Bool { result } else { held_as(result) };
        match (op, result.integer_range()) {
            (Op::Select, _) => self.define(variable, Operation::Select, args),
            (Op::Cast, _) if from.is_integer() && to.is_integer() => {
                self.define(variable, Operation::Copy, args);
            }
            // A float saturates at the narrow integer's bounds.
            (Op::Cast, Some(range)) if to.is_integer() => {
                let (held, own) = (Some((variable, to)), Operand::Variable(variable));
                self.push(Operation::Map { op, from, to }, held, vec![self.operand(args[0])]);
                for (op, bound) in [(Op::Max, range.start()), (Op::Min, range.end())] {
                    let operands = vec![own, Operand::Constant(*bound as u64)];
                    self.push(Operation::Map { op, from: to, to }, held, operands);
                }
            }
            _ => self.define(variable, Operation::Map { op, from, to }, args),
        }
    }

    fn dtype(&self, value: Value) -> Dtype {
        self.built.kernel.dtype(value)
    }

    fn buffer(&self, address: Address) -> Option<usize> {
        self.order.iter().position(|&at| address.memory == Memory::Buffer(at as u32))
    }

    fn operand(&self, value: Value) -> Operand {
        let constant = |scalar: Scalar| {
            let is_signed = scalar.dtype().is_signed_integer();
            Operand::Constant(if is_signed { scalar.to_i128() as u64 } else { scalar.bits() })
        };
        match value {
            Value::Constant(scalar) => constant(scalar),
            Value::Argument(position) => constant(self.built.arguments[position as usize]),
            Value::Variable(variable) => Operand::Variable(variable),
            Value::Item => Operand::Constant(0),
            Value::Group => Operand::Task,
        }
    }

    fn define(&mut self, variable: Variable, operation: Operation, args: &[Value]) {
        let operands = args.iter().map(|&arg| self.operand(arg)).collect();
        self.push(operation, Some((variable, self.dtype(Value::Variable(variable)))), operands);
    }

    fn push(
        &mut self,
        operation: Operation,
        result: Option<(Variable, Dtype)>,
        operands: Vec<Operand>,
    ) {
        self.instructions.push(Instruction { operation, result, operands });
    }

    /// Gives the position of a jump, to be completed by [`Self::land`].
    fn jump_unless(&mut self, condition: Operand) -> usize {
        self.push(Operation::JumpUnless, None, vec![condition]);
        self.instructions.len() - 1
    }

    fn land(&mut self, jump: usize) {
        let here = Operand::Label(self.instructions.len());
        self.instructions[jump].operands.push(here);
    }

    /// For each variable, the first and last instructions that need it.
    fn lifetimes(&self) -> Vec<Option<(usize, usize)>> {
        let mut lifetimes = vec![None; self.built.kernel.variables.len()];
        for (at, Instruction { result, operands, .. }) in self.instructions.iter().enumerate() {
            for operand in
                operands.iter().copied().chain(result.map(|(own, _)| Operand::Variable(own)))
            {
                if let Operand::Variable(Variable(number)) = operand {
                    lifetimes[number as usize].get_or_insert((at, at)).1 = at;
                }
            }
        }
        for turn in &self.loops {
            for (first, last) in lifetimes.iter_mut().flatten() {
                if *first < turn.start && turn.contains(last) {
                    *last = turn.end - 1;
                }
            }
        }
        lifetimes
    }

    /// The register of each variable.
    fn allocate(&self) -> Option<Vec<u16>> {
        let lifetimes = self.lifetimes();
        let mut arrivals: Vec<_> =
            (0..lifetimes.len()).filter_map(|at| Some((lifetimes[at]?, at))).collect();
        arrivals.sort_unstable();
        let (mut registers, mut busy_until) = (vec![DISCARD; lifetimes.len()], [0; REGISTERS]);
        for ((first, last), variable) in arrivals {
            let free = (usize::from(DISCARD) + 1..REGISTERS).find(|&at| busy_until[at] <= first)?;
            (registers[variable], busy_until[free]) = (free as u16, last);
        }
        Some(registers)
    }

    fn encode(&self, registers: &[u16]) -> Option<Vec<u8>> {
        let count = self.instructions.len();
        let (mut bytes, mut constants) = (Vec::new(), Vec::<u64>::new());
        for Instruction { operation, result, operands } in &self.instructions {
            let mut fields = [TASK; FIELDS];
            (fields[0], fields[1]) = (machine::position(*operation) as u16, DISCARD);
            if let Some((variable, dtype)) = *result {
                let bits = if dtype == Dtype::Bool { 1 } else { 8 * dtype.bytes() as u16 };
                fields[1] = registers[variable.0 as usize];
                (fields[5], fields[6]) = (64 - bits, dtype.is_signed_integer().into());
            }
            let mut constant = |bits| {
                let known = constants.iter().position(|&known| known == bits);
                constants.extend(known.is_none().then_some(bits));
                let words = count * FIELDS / 4 + known.unwrap_or(constants.len() - 1);
                u16::try_from(REGISTERS + words).ok()
            };
            for (field, operand) in fields[2..].iter_mut().zip(operands) {
                *field = match *operand {
                    Operand::Task => TASK,
                    Operand::Variable(variable) => registers[variable.0 as usize],
                    Operand::Constant(bits) => constant(bits)?,
                    Operand::Label(at) => constant(at as u64)?,
                };
            }
            bytes.extend(fields.iter().flat_map(|field| field.to_le_bytes()));
        }
        bytes.extend(constants.iter().flat_map(|constant| constant.to_le_bytes()));
        Some(bytes)
    }
}

/// The dtype whose operations serve a register that holds `dtype`.
fn held_as(dtype: Dtype) -> Dtype {
    match dtype {
        _ if dtype.is_float() => dtype,
        _ if dtype.is_signed_integer() => Dtype::I64,
        _ => Dtype::U64,
    }
}
