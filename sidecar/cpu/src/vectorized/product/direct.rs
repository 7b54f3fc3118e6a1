//! A convolution as the product of its filters with a [`Band`], which has a row for each channel,
//! each line of the window, and each place within a stride.

use std::ops::Range;

use bytemuck::Zeroable;
use pulp::Simd;

use super::band::{self, Band, Input};
use super::blocks::{Blocking, LEFT_COST, Load, tile_cost};
use super::patches::{Axis, Patches};
use super::tiles::{self, DEPTH, Offsets, Strip};
use super::{Block, Extents};
use crate::run::{Outcome, evenly_sized, split};
use crate::simd::{self, Floats, MOST_LANES, Stored, Vectors};

/// The taps that are summed at once, whose rows should stay in the first cache.
const STEPS: usize = 160;
/// The bounds of a block.
const FILTERS: usize = 192;
const PLACES: usize = 1024;
const SUMS: usize = 16 << 10;
/// Copying a vector of the input, in multiplications.
const PIECE_COST: usize = 200;

pub fn suits(patches: &Patches) -> bool {
    let x = patches.axes[0];
    // The sums between lines are wasted.
    let gap = Band::new(x, 0..2 * x.output, 1).positions() - 2 * x.output;
    x.stride <= 2 && patches.taps <= DEPTH && x.reach() <= DEPTH && 3 * gap <= x.output
}

/// The places within a stride that taps fall on.
fn phases(x: Axis) -> usize {
    if x.taps > 1 && !x.dilation.is_multiple_of(x.stride) { x.stride } else { 1 }
}

fn rows_in_channel(patches: &Patches) -> usize {
    patches.taps / patches.axes[0].taps * phases(patches.axes[0])
}

fn channels_together(patches: &Patches, depth: usize) -> usize {
    evenly_sized(depth / patches.taps, (STEPS / patches.taps).max(1))
}

/// A block has whole lines, unless they are long.
pub fn blocking(patches: &Patches, load: Load, shares_filters: bool) -> Blocking {
    let (Extents { n, k, .. }, x) = (load.extents, patches.axes[0]);
    let unit = if x.output <= PLACES / 4 { x.output } else { 4 * MOST_LANES };
    let shapes = load.shapes(n, unit, PLACES, shares_filters);
    load.soonest(shapes.flat_map(|(columns, stack)| {
        let band = Band::new(x, 0..columns, stack);
        let (positions, pieces) = (band.positions(), band.piece_count());
        let filling = k / patches.taps * rows_in_channel(patches) * pieces * PIECE_COST;
        load.row_counts(FILTERS.min(SUMS / positions)).map(move |rows| {
            let summing = rows * k * (tile_cost(positions) + LEFT_COST);
            (Blocking { rows, columns, stack }, summing + filling)
        })
    }))
}

/// A block that starts within a line has the most lines.
fn greatest_pitch(x: Axis, columns: usize, stack: usize) -> usize {
    Band::new(x, x.output - 1..x.output - 1 + columns, stack).pitch()
}

pub fn workspace_numbers(patches: &Patches, Extents { m, n, k }: Extents, stack: usize) -> usize {
    let rows = channels_together(patches, k) * rows_in_channel(patches);
    (m + rows) * greatest_pitch(patches.axes[0], n, stack) + m * DEPTH
}

pub fn multiply<E: Stored<Number = f32>, S: Simd>(
    vectors: Floats<S, f32>,
    block: &Block,
    sums: &mut [f32],
    memory: &mut [f32],
) -> Outcome {
    let (input, filters) = (Input::<E, S>::of(vectors, block), &block.area.rows);
    let (patches, x) = (input.patches, input.patches.axes[0]);
    let band = Band::new(x, block.area.columns.clone(), block.stack);
    let (pitch, together) = (band.pitch(), channels_together(patches, block.depth));
    let (products, rest) = memory.split_at_mut(filters.len() * pitch);
    let (rows, packed) = rest.split_at_mut(together * rows_in_channel(patches) * pitch);
    let offsets =
        Offsets::new(together * patches.taps / x.taps, phases(x) * pitch, x.taps, |tap| {
            tap * x.dilation % x.stride * pitch + tap * x.dilation / x.stride
        });
    band.clear_ends(rows);
    for channels in split(0..input.channels, together) {
        block.run.check()?;
        vectors.enabled(
            #[inline(always)]
            || match x.stride {
                1 => fill::<E, S, 1>(input, &band, &channels, rows),
                _ => fill::<E, S, 2>(input, &band, &channels, rows),
            },
        );
        let depth = channels.start * patches.taps..channels.end * patches.taps;
        let (left, left_pitch) = tiles::left_rows::<E, _>(vectors, block, &depth, packed);
        let multiplications = filters.len() * depth.len() * band.positions().div_ceil(S::F32_LANES);
        let strip = Strip {
            vectors,
            rows: filters.len(),
            left,
            left_pitch,
            right: rows,
            right_rows: &offsets,
            depth: depth.len(),
            sums: products,
            pitch,
            starts: channels.start == 0,
            ahead: &mut block.ahead::<E>(&depth, multiplications),
        };
        strip.multiply(band.positions());
    }
    vectors.enabled(
        #[inline(always)]
        || close_gaps(vectors, &band, products, sums),
    );
    Ok(())
}

#[inline(always)]
fn fill<E: Stored<Number = f32>, S: Simd, const STEP: usize>(
    input: Input<E, S>,
    band: &Band,
    channels: &Range<usize>,
    rows: &mut [f32],
) {
    let (patches, pitch, phases) = (input.patches, band.pitch(), phases(band.x));
    let channel_pitch = rows_in_channel(patches) * pitch;
    for some in split(channels.clone(), band::CHANNELS) {
        let rows = &mut rows[(some.start - channels.start) * channel_pitch..];
        for image in 0..band.images {
            for stretch in band.stretches(image) {
                for row in 0..rows_in_channel(patches) {
                    let line = patches.line_start(stretch.line, row >> (phases - 1));
                    for (position, x) in band.pieces(&stretch, S::F32_LANES) {
                        let x = x + (row & (phases - 1)) as i64;
                        let mask = if line.is_some() {
                            input.inside::<STEP>(x)
                        } else {
                            Zeroable::zeroed()
                        };
                        let start = input.start(image, some.start);
                        let mut from =
                            line.map_or(0, |line| (start + line).wrapping_add_signed(x as isize));
                        let mut to = row * pitch + position;
                        for _ in some.clone() {
                            let vector = input.load::<STEP>(from, mask);
                            simd::store::<Floats<S, f32>>(vector, &mut rows[to..]);
                            (from, to) = (from.wrapping_add(patches.channel), to + channel_pitch);
                        }
                    }
                }
            }
        }
    }
}

/// Copies the sums that belong to places, in order, since whole vectors go past each stretch.
#[inline(always)]
fn close_gaps<S: Simd>(vectors: Floats<S, f32>, band: &Band, products: &[f32], sums: &mut [f32]) {
    let mut done = 0;
    for image in 0..band.images {
        let stretches = band.stretches(image);
        for row in products.chunks_exact(band.pitch()) {
            for stretch in stretches.clone() {
                for at in
                    (0..stretch.places.len().div_ceil(S::F32_LANES)).map(|at| at * S::F32_LANES)
                {
                    let vector = f32::load(vectors, &row[stretch.position + at..]);
                    simd::store::<Floats<S, f32>>(vector, &mut sums[done + at..]);
                }
                done += stretch.places.len();
            }
        }
    }
}
