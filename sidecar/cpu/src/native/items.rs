//! Runs a workgroup of many work-items in one call.
//!
//! Each item in turn runs until its next barrier, where it saves the variables that it still needs
//! in a frame of its own. When all have had their turn, each goes on from where it waited.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{self as clif, Block, InstBuilder, MemFlagsData};
use cranelift_frontend::{FunctionBuilder, Switch, Variable};
use wavegate_compiler::ir::{self, Kernel, Lifetimes};

/// Holds any variable.
const SLOT_BYTES: usize = size_of::<u64>();

/// A frame is the place to go on from, the private arrays, and then the saved variables.
pub struct Frames {
    /// Of each private array.
    offsets: Vec<usize>,
    saved_offset: usize,
    /// For each barrier, the variables that outlast it.
    saved: Vec<Vec<ir::Variable>>,
    /// 0 where there is no barrier, since the items can then share one frame.
    stride: usize,
    pub bytes: usize,
}

impl Frames {
    /// A kernel of the compiler's own needs none.
    pub fn of(kernel: &Kernel) -> Option<Self> {
        (kernel.workgroup > 1 || kernel.polls).then(|| Self::new(kernel))
    }

    fn new(kernel: &Kernel) -> Self {
        let (mut offsets, mut end) = (Vec::new(), SLOT_BYTES);
        for bytes in &kernel.private {
            offsets.push(end);
            end += bytes.next_multiple_of(SLOT_BYTES);
        }
        let saved = Lifetimes::of(kernel).across_barriers();
        let stride = saved.iter().map(|saved| end + saved.len() * SLOT_BYTES).max().unwrap_or(0);
        let bytes = end.max(stride * kernel.workgroup as usize);
        Self { offsets, saved_offset: end, saved, stride, bytes }
    }
}

pub struct Items<'a> {
    frames: &'a Frames,
    first_frame: clif::Value,
    count: u32,
    item: Variable,
    /// Whether any item has met a barrier in this round, and in an earlier one.
    waits: Variable,
    resumes: Variable,
    /// Where an item starts its turn, starts the kernel, and ends its turn.
    turn: Block,
    start: Block,
    next: Block,
    /// What follows each barrier that has been emitted, by its number in the kernel.
    resumptions: Vec<(usize, Block)>,
}

impl<'a> Items<'a> {
    /// What is emitted from here to [`Self::finish`] runs once for each item.
    pub fn begin(
        builder: &mut FunctionBuilder,
        frames: &'a Frames,
        first_frame: clif::Value,
        count: u32,
    ) -> Self {
        let zero = builder.ins().iconst(I32, 0);
        let [item, waits, resumes] = [(); 3].map(|()| builder.declare_var(I32));
        [item, waits, resumes].into_iter().for_each(|variable| builder.def_var(variable, zero));
        let [turn, start, next] = [(); 3].map(|()| builder.create_block());
        builder.ins().jump(turn, &[]);
        builder.switch_to_block(start);
        let resumptions = Vec::new();
        Self { frames, first_frame, count, item, waits, resumes, turn, start, next, resumptions }
    }

    pub fn item(&self, builder: &mut FunctionBuilder) -> clif::Value {
        builder.use_var(self.item)
    }

    pub fn private(&self, builder: &mut FunctionBuilder, array: u32) -> clif::Value {
        let frame = self.frame(builder);
        builder.ins().iadd_imm_u(frame, self.frames.offsets[array as usize] as i64)
    }

    fn frame(&self, builder: &mut FunctionBuilder) -> clif::Value {
        let item = self.item(builder);
        let item = builder.ins().uextend(I64, item);
        let offset = builder.ins().imul_imm_u(item, self.frames.stride as i64);
        builder.ins().iadd(self.first_frame, offset)
    }

    pub fn barrier(&mut self, builder: &mut FunctionBuilder, number: usize, all: &[Variable]) {
        let offsets = (self.frames.saved_offset as i32..).step_by(SLOT_BYTES);
        let saved = self.frames.saved[number].iter().map(|variable| all[variable.0 as usize]);
        let (frame, mut slots) = (self.frame(builder), Vec::new());
        for (variable, offset) in saved.zip(offsets) {
            let value = builder.use_var(variable);
            builder.ins().store(MemFlagsData::trusted(), value, frame, offset);
            slots.push((variable, builder.func.dfg.value_type(value), offset));
        }
        let one = builder.ins().iconst(I32, 1);
        builder.def_var(self.waits, one);
        self.end_turn(builder, number);

        let resumption = builder.create_block();
        self.resumptions.push((number, resumption));
        builder.switch_to_block(resumption);
        let frame = self.frame(builder);
        for (variable, ty, offset) in slots {
            let value = builder.ins().load(ty, MemFlagsData::trusted(), frame, offset);
            builder.def_var(variable, value);
        }
    }

    fn end_turn(&self, builder: &mut FunctionBuilder, barrier: usize) {
        let (frame, number) = (self.frame(builder), builder.ins().iconst(I32, barrier as i64));
        builder.ins().store(MemFlagsData::trusted(), number, frame, 0);
        builder.ins().jump(self.next, &[]);
    }

    /// Goes on to `end` when every item has come here.
    pub fn finish(&self, builder: &mut FunctionBuilder, end: Block) {
        // An item that has ended waits at a barrier that does not exist.
        self.end_turn(builder, self.frames.saved.len());
        let [resume, last] = [(); 2].map(|()| builder.create_block());

        builder.switch_to_block(self.turn);
        let resumes = builder.use_var(self.resumes);
        builder.ins().brif(resumes, resume, &[], self.start, &[]);

        builder.switch_to_block(resume);
        let frame = self.frame(builder);
        let barrier = builder.ins().load(I32, MemFlagsData::trusted(), frame, 0);
        let mut switch = Switch::new();
        self.resumptions.iter().for_each(|&(number, to)| switch.set_entry(number as u128, to));
        switch.emit(builder, barrier, self.next);

        builder.switch_to_block(self.next);
        let item = self.item(builder);
        let item = builder.ins().iadd_imm_u(item, 1);
        builder.def_var(self.item, item);
        let more = builder.ins().icmp_imm_u(IntCC::UnsignedLessThan, item, i64::from(self.count));
        builder.ins().brif(more, self.turn, &[], last, &[]);

        builder.switch_to_block(last);
        let (waits, zero) = (builder.use_var(self.waits), builder.ins().iconst(I32, 0));
        builder.def_var(self.resumes, waits);
        builder.def_var(self.waits, zero);
        builder.def_var(self.item, zero);
        builder.ins().brif(waits, self.turn, &[], end, &[]);
    }
}
