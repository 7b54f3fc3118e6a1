//! A block's part of a convolution's input, in rows that hold its lines end to end with their
//! padding between them. Taps along a line are then the same row, read from one place further on,
//! so the input is copied once for all of them. The sums that fall on the padding are thrown away.

use std::ops::Range;

use pulp::Simd;

use super::Block;
use super::operand::Operand;
use super::patches::{Axis, Patches};
use crate::run::cut;
use crate::simd::{self, Floats, MOST_LANES, Stored};

/// The channels that are copied side by side.
pub const CHANNELS: usize = 8;

pub struct Band {
    pub x: Axis,
    /// The places of each image, counted through its lines.
    places: Range<usize>,
    pub images: usize,
    /// The positions between one line's last place and the next one's first.
    gap: usize,
    reach: usize,
}

/// Some places of one line, and the position of the first.
pub struct Stretch {
    pub line: usize,
    pub places: Range<usize>,
    pub position: usize,
}

impl Band {
    /// Several images must be whole.
    pub fn new(x: Axis, places: Range<usize>, images: usize) -> Self {
        // The zeros after one line serve as those before the next.
        let after = (x.output + x.reach()).saturating_sub(x.pad + x.input);
        let shared = if x.stride == 1 { x.pad.min(after).min(x.reach()) } else { 0 };
        Self { x, places, images, gap: x.reach() - shared, reach: x.reach() }
    }

    /// The positions from one image to the next.
    fn image_pitch(&self) -> usize {
        let lines = self.places.end.div_ceil(self.x.output) - self.places.start / self.x.output;
        self.places.len() + lines * self.gap
    }

    /// Those that have a sum.
    pub fn positions(&self) -> usize {
        self.images * self.image_pitch() - self.gap
    }

    /// Room for a row, and for the whole vectors that go past its end. Being an odd number of
    /// vectors keeps rows from all falling in the same sets of the cache.
    pub fn pitch(&self) -> usize {
        (((self.positions() + self.reach).div_ceil(MOST_LANES) + 1) | 1) * MOST_LANES
    }

    #[inline(always)]
    pub fn stretches(&self, image: usize) -> impl Iterator<Item = Stretch> + Clone {
        let mut next = image * self.image_pitch();
        cut(self.places.clone(), self.x.output).map(move |(line, places)| {
            let position = next;
            next += places.len() + self.gap;
            Stretch { line, places, position }
        })
    }

    /// The vectors that fill a row for a stretch, from left to right: each one's position, and the
    /// coordinate in the input of its first lane.
    #[inline(always)]
    pub fn pieces(&self, stretch: &Stretch, lanes: usize) -> impl Iterator<Item = (usize, i64)> {
        let pieces = (stretch.places.len() + self.reach).div_ceil(lanes);
        (0..pieces).map(move |piece| {
            let done = piece * lanes;
            (stretch.position + done, self.x.source(stretch.places.start + done, 0))
        })
    }

    /// Whole vectors read past the end of a row, where old numbers might be subnormal, and slow.
    pub fn clear_ends(&self, rows: &mut [f32]) {
        let end = self.positions() + self.reach;
        rows.chunks_exact_mut(self.pitch()).for_each(|row| row[end..][..MOST_LANES].fill(0.0));
    }

    /// About the vectors that one row is filled with.
    pub fn piece_count(&self) -> usize {
        let length = self.places.len().min(self.x.output);
        self.images
            * self.places.len().div_ceil(length)
            * (length + self.reach).div_ceil(MOST_LANES)
    }
}

/// A block's images.
#[derive(Clone, Copy)]
pub struct Input<'a, E, S> {
    vectors: Floats<S, f32>,
    pub patches: &'a Patches,
    pub channels: usize,
    elements: &'a [E],
}

impl<'a, E: Stored<Number = f32>, S: Simd> Input<'a, E, S> {
    pub fn of(vectors: Floats<S, f32>, block: &Block<'a>) -> Self {
        let Operand::Patches(patches, input) = block.right else {
            unreachable!("it is a convolution")
        };
        let channels = block.depth / patches.taps;
        // SAFETY: a convolution does not write its input.
        let elements = unsafe { input.read(0..block.stack * channels * patches.channel) };
        Self { vectors, patches, channels, elements }
    }

    #[inline(always)]
    pub fn simd(&self) -> S {
        self.vectors.simd()
    }

    #[inline(always)]
    pub fn start(&self, image: usize, channel: usize) -> usize {
        (image * self.channels + channel) * self.patches.channel
    }

    /// The lanes that are not padding, of a vector from the coordinate `x` on.
    #[inline(always)]
    pub fn inside<const STEP: usize>(&self, x: i64) -> S::f32s {
        let lane = |coordinate: i64| ((coordinate - x).max(0) as usize).div_ceil(STEP);
        simd::lanes(self.simd(), lane(0)..lane(self.patches.axes[0].input as i64))
    }

    /// Elements that lie `STEP` apart, with zeros where `mask` has them. Only those lanes may be
    /// outside the images, as they are when `first` has wrapped.
    #[inline(always)]
    pub fn load<const STEP: usize>(&self, first: usize, mask: S::f32s) -> S::f32s {
        let reach = STEP * S::F32_LANES;
        let spare;
        let elements = if first < (self.elements.len() + 1).saturating_sub(reach) {
            // SAFETY: both ends have just been checked.
            unsafe { self.elements.get_unchecked(first..first + reach) }
        } else {
            spare = around_an_end(self.elements, first);
            &spare[..reach]
        };
        let load = |at: usize| E::load(self.vectors, &elements[at * S::F32_LANES..]);
        let vector =
            if STEP == 1 { load(0) } else { simd::evens::<Floats<S, f32>>([load(0), load(1)]) };
        self.vectors.simd().and_f32s(vector, mask)
    }
}

#[cold]
fn around_an_end<E: Stored>(elements: &[E], first: usize) -> [E; 2 * MOST_LANES] {
    std::array::from_fn(|at| elements.get(first.wrapping_add(at)).copied().unwrap_or(E::zeroed()))
}
