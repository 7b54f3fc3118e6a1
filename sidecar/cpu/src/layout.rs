//! Gives buffers their places in a frame.

use wavegate_compiler::memory::Placer;
use wavegate_compiler::schedule::{Base, Place};

/// Enough for any dtype.
const LITERAL_ALIGNMENT: usize = 8;

/// Buffers are numbered from 0 as they are added. The `placer` must be told of every step.
#[derive(Default)]
pub struct Layout {
    pub placer: Placer,
    places: Vec<Place>,
    literals: Vec<u8>,
    workspace_bytes: usize,
}

pub struct Laid {
    pub places: Vec<Place>,
    pub literals: Vec<u8>,
    pub scratch_bytes: usize,
    pub workspace_bytes: usize,
}

impl Layout {
    /// An operand or an output.
    pub fn whole(&mut self, base: Base) -> usize {
        self.add(Place { base, offset: 0 }, 0)
    }

    pub fn literal(&mut self, bytes: &[u8]) -> usize {
        let offset = self.literals.len().next_multiple_of(LITERAL_ALIGNMENT);
        self.literals.resize(offset, 0);
        self.literals.extend_from_slice(bytes);
        self.add(Place { base: Base::Literals, offset }, 0)
    }

    pub fn temporary(&mut self, bytes: usize) -> usize {
        self.add(Place { base: Base::Scratch, offset: 0 }, bytes)
    }

    /// Notes what a step needs of each worker's own memory.
    pub fn workspace(&mut self, bytes: usize) {
        self.workspace_bytes = self.workspace_bytes.max(bytes);
    }

    fn add(&mut self, place: Place, scratch_bytes: usize) -> usize {
        self.places.push(place);
        self.placer.add(scratch_bytes)
    }

    pub fn finish(self) -> Laid {
        let Self { placer, mut places, literals, workspace_bytes } = self;
        let placement = placer.place();
        places.iter_mut().zip(placement.offsets).for_each(|(place, offset)| place.offset += offset);
        Laid { places, literals, scratch_bytes: placement.peak_bytes, workspace_bytes }
    }
}
