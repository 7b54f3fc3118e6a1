//! Lets values share registers, so that a tile's work stays in the first cache.

use super::code::{Code, Instruction, Register};

const FOREVER: usize = usize::MAX;

/// Takes code in which each instruction has a register of its own, numbered in any order.
pub fn reuse(code: &mut Code) {
    let last_uses = last_uses(code);
    let mut renamed = vec![0; code.registers];
    let (mut count, mut free) = (0, Vec::new());
    let mut held: Vec<(usize, Register)> = Vec::new();
    let passes =
        code.passes.iter_mut().flat_map(|pass| pass.before.iter_mut().chain(&mut pass.tile));
    for (now, instruction) in
        code.constants.iter_mut().chain(passes).chain(&mut code.after).enumerate()
    {
        free.extend(held.extract_if(.., |(last, _)| *last < now).map(|(_, register)| register));
        let register = free.pop().unwrap_or(count);
        count = count.max(register + 1);
        held.push((last_uses[instruction.to], register));
        renamed[instruction.to] = register;
        instruction.to = register;
        instruction.args.iter_mut().for_each(|arg| *arg = renamed[*arg]);
    }
    code.totals.iter_mut().for_each(|total| total.register = renamed[total.register]);
    code.registers = count;
}

/// For each register, the position of the last instruction during which it must be kept.
fn last_uses(code: &Code) -> Vec<usize> {
    let mut last_uses = vec![0; code.registers];
    let mut made = vec![0; code.registers];
    let mut start = 0;
    let mut visit = |list: &[Instruction], repeats: bool| {
        let end = start + list.len();
        for (instruction, now) in list.iter().zip(start..) {
            (made[instruction.to], last_uses[instruction.to]) = (now, now);
            for &arg in &instruction.args {
                last_uses[arg] = if repeats && made[arg] < start { end - 1 } else { now };
            }
        }
        start = end;
    };
    visit(&code.constants, false);
    for pass in &code.passes {
        visit(&pass.before, false);
        visit(&pass.tile, true);
    }
    visit(&code.after, false);
    code.constants.iter().for_each(|constant| last_uses[constant.to] = FOREVER);
    last_uses
}
