//! Writes a kernel with barriers as OpenCL C that has none, for a workgroup of one work-item.
//!
//! That one plays each of the kernel's items in turn up to its next barrier, where it saves the
//! variables that outlast it. C, unlike C++, lets a jump pass declarations.

use super::{Dialect, Writer, from_bits, to_bits};
use crate::ir::{Kernel, Lifetimes, Value, Variable};

pub struct Turns {
    /// For each barrier, the variables that outlast it.
    saved: Vec<Vec<Variable>>,
    written: usize,
}

/// `None` if the kernel has no barrier.
pub fn source_in_turns(kernel: &Kernel) -> Option<String> {
    let saved = Lifetimes::of(kernel).across_barriers();
    (!saved.is_empty()).then(|| {
        let (dialect, turns) = (Dialect::OpenCl, Some(Turns { saved, written: 0 }));
        let mut writer = Writer { kernel, dialect, text: String::new(), depth: 0, turns };
        writer.function();
        writer.text
    })
}

impl Writer<'_> {
    /// The kernel's body, inside the loop over rounds and items.
    pub(super) fn in_turns(&mut self) {
        let saved = &self.turns.as_ref().expect("the items take turns").saved;
        let (barriers, slots) = (saved.len(), saved.iter().map(Vec::len).fold(1, usize::max));
        let items = self.kernel.workgroup;
        self.line(format_args!("u64 saved[{items}][{slots}];"));
        self.line(format_args!("u32 waits_at[{items}];"));
        self.line("for (bool resumes = false, waits = true; waits; resumes = true) {");
        self.line("waits = false;");
        self.line(format_args!("for (u32 item = 0; item < {items}; item++) {{"));
        self.line("if (resumes) switch (waits_at[item]) {");
        (0..barriers).for_each(|at| self.line(format_args!("  case {at}: goto resume{at};")));
        self.line("  default: goto next;");
        self.line("}");
        self.block(&self.kernel.body);
        self.line(format_args!("waits_at[item] = {barriers};"));
        self.line("next:;");
        self.line("}}");
    }

    pub(super) fn end_turn(&mut self) {
        let turns = self.turns.as_mut().expect("the items take turns");
        let (barrier, saved) = (turns.written, std::mem::take(&mut turns.saved[turns.written]));
        turns.written += 1;
        let kernel = self.kernel;
        let slots = saved.iter().enumerate().map(|(slot, &variable)| {
            let dtype = kernel.dtype(Value::Variable(variable));
            (format!("saved[item][{slot}]"), format!("v{}", variable.0), dtype)
        });
        for (slot, name, dtype) in slots.clone() {
            self.line(format_args!("{slot} = {};", to_bits(dtype, &name)));
        }
        self.line(format_args!("waits_at[item] = {barrier}; waits = true; goto next;"));
        self.line(format_args!("resume{barrier}:;"));
        for (slot, name, dtype) in slots {
            let bits = format!("({}){slot}", crate::ir::unsigned(dtype.bytes()));
            self.line(format_args!("{name} = {};", from_bits(dtype, &bits)));
        }
    }
}
