//! Where things lie in a frame's one block of device memory.

use std::ops::Range;

use wavegate_compiler::memory::ALIGNMENT;
use wavegate_compiler::schedule::{Base, Place, Schedule};
use wavegate_device::Staging;
use wavegate_wave::program::Program;

/// The most staged bytes, each way, that pass through a frame's mirror.
const MIRRORED_BYTES: usize = 1 << 20;

/// The block starts with the small staged operands and then the small staged outputs. The host
/// keeps a *mirror* of that part, so that each group crosses in one copy. Larger staged tensors,
/// the literals and the scratch follow.
#[derive(Clone, Debug)]
pub struct Layout {
    pub mirrored_operands: Range<usize>,
    pub mirrored_outputs: Range<usize>,
    /// One for each operand and then each output; `None` where it is resident.
    slots: Vec<Option<Range<usize>>>,
    operands: usize,
    literals: usize,
    scratch: usize,
    pub(crate) bytes: usize,
}

/// A [`Place`] as a driver needs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Frame { offset: usize },
    Resident { slot: usize, offset: usize },
}

impl Location {
    /// In bytes, from the start of whichever block it is in.
    pub fn offset(self) -> usize {
        let (Self::Frame { offset } | Self::Resident { offset, .. }) = self;
        offset
    }
}

impl Layout {
    pub(crate) fn new(program: &Program, staging: &Staging, schedule: &Schedule) -> Self {
        let outputs = program.outputs.iter().map(|&output| program.ty(output));
        let types = program.operands.iter().chain(outputs);
        let staged = types.zip(staging.operands.iter().chain(&staging.outputs));
        let sizes: Vec<_> = staged.map(|(ty, staged)| staged.then(|| ty.bytes())).collect();

        let mut layout = Self {
            mirrored_operands: 0..0,
            mirrored_outputs: 0..0,
            slots: vec![None; sizes.len()],
            operands: program.operands.len(),
            literals: 0,
            scratch: 0,
            bytes: 0,
        };
        layout.mirrored_operands = layout.pack(&sizes, 0..layout.operands, MIRRORED_BYTES);
        layout.mirrored_outputs = layout.pack(&sizes, layout.operands..sizes.len(), MIRRORED_BYTES);
        layout.pack(&sizes, 0..sizes.len(), usize::MAX);
        layout.literals = layout.append(schedule.literals.len()).start;
        layout.scratch = layout.append(schedule.scratch_bytes).start;
        layout.bytes = layout.bytes.max(ALIGNMENT);
        layout
    }

    /// Places those of `slots` that are staged, have no place yet, and fit in `room` together.
    fn pack(&mut self, sizes: &[Option<usize>], slots: Range<usize>, room: usize) -> Range<usize> {
        let start = self.bytes;
        for slot in slots {
            if let (Some(bytes), None) = (sizes[slot], &self.slots[slot])
                && self.bytes - start + bytes <= room
            {
                self.slots[slot] = Some(self.append(bytes));
            }
        }
        start..self.bytes
    }

    fn append(&mut self, bytes: usize) -> Range<usize> {
        let start = self.bytes;
        self.bytes += bytes.next_multiple_of(ALIGNMENT);
        start..start + bytes
    }

    pub fn slots(&self) -> usize {
        self.slots.len()
    }

    pub fn mirror_bytes(&self) -> usize {
        self.mirrored_outputs.end
    }

    pub fn locate(&self, Place { base, offset }: Place) -> Location {
        let slot = match base {
            Base::Literals => return Location::Frame { offset: self.literals + offset },
            Base::Scratch => return Location::Frame { offset: self.scratch + offset },
            Base::Operand(index) => index,
            Base::Output(index) => self.output_slot(index),
        };
        match &self.slots[slot] {
            Some(staged) => Location::Frame { offset: staged.start + offset },
            None => Location::Resident { slot, offset },
        }
    }

    pub(crate) fn output_slot(&self, output: usize) -> usize {
        self.operands + output
    }

    pub(crate) fn staged(&self, slot: usize) -> Option<Range<usize>> {
        self.slots[slot].clone()
    }

    pub(crate) fn is_mirrored(&self, staged: &Range<usize>) -> bool {
        staged.end <= self.mirror_bytes()
    }

    /// The staged outputs that the mirror does not hold, by slot.
    pub(crate) fn large_outputs(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let staged = (self.operands..self.slots()).filter_map(|at| Some((at, self.staged(at)?)));
        staged.filter(|(_, range)| !self.is_mirrored(range))
    }

    pub(crate) fn staged_bytes(&self) -> usize {
        self.literals
    }

    pub(crate) fn literals_offset(&self) -> usize {
        self.literals
    }
}
