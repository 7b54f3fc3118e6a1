//! A 3×3 convolution by Winograd's F(4, 3) down the image: four lines of output take six products
//! for each tap along the line, not twelve. Lines stay in the lanes of vectors, as in a [`Band`].
//!
//! Every factor is a whole number until one division at the end, so small whole numbers stay exact.

use std::ops::Range;

use bytemuck::Zeroable;
use pulp::Simd;

use super::band::{self, Band, Input};
use super::blocks::{Blocking, LEFT_COST, Load, tile_cost};
use super::operand::Area;
use super::patches::{Axis, Patches};
use super::tiles::{Rows, Strip, TALL_TILE_ROWS, TILE_ROWS};
use super::{Block, Extents, direct};
use crate::run::{Outcome, evenly_sized, split};
use crate::simd::{self, Floats, MOST_LANES, Stored, Vectors};

const SIDE: usize = 3;
const TAPS: usize = SIDE * SIDE;
/// The lines of output that are made together.
const LINES: usize = 4;
/// The products for them. Each has a plane of weights, of inputs and of sums.
const PLANES: usize = 6;
/// The most channels that are summed at once.
const CHANNELS: usize = 32;
/// A filter's transformed weights in one plane.
const WEIGHTS: usize = SIDE * CHANNELS;
/// The bounds of a block, whose planes should stay in the second cache.
const FILTERS: usize = 128;
const PLACES: usize = 1024;
const SUMS: usize = 32 << 10;
const WIDTH: usize = 1024;
/// For one channel, in multiplications: transforming a filter, and a vector of the input.
const FILTER_COST: usize = 100;
const PIECE_COST: usize = 2000;

pub fn suits(patches: &Patches, Extents { m, k, .. }: Extents) -> bool {
    let is_plain = |axis: &Axis| (axis.taps, axis.stride, axis.dilation) == (SIDE, 1, 1);
    let fits = |x: &Axis, y: &Axis| x.output <= WIDTH && y.output >= LINES - 1;
    matches!(&patches.axes[..], [x, y] if is_plain(x) && is_plain(y) && fits(x, y))
        && m.min(k / TAPS) >= MOST_LANES
        && direct::suits(patches)
}

/// Each of its lines stands for [`LINES`] of the output's, which are whole.
fn band(x: Axis, places: &Range<usize>, images: usize) -> Band {
    let edge = |place: usize| place.div_ceil(LINES * x.output) * x.output;
    Band::new(x, edge(places.start)..edge(places.end), images)
}

pub fn blocking(patches: &Patches, load: Load, shares_filters: bool) -> Blocking {
    let (Extents { n, k, .. }, x) = (load.extents, patches.axes[0]);
    let shapes = load.shapes(n, LINES * x.output, PLACES, shares_filters);
    load.soonest(shapes.flat_map(|(columns, stack)| {
        let band = band(x, &(0..columns), stack);
        let (positions, pieces) = (band.positions(), band.piece_count());
        load.row_counts(FILTERS.min(SUMS / positions)).map(move |rows| {
            let filter = PLANES * SIDE * tile_cost(positions) + FILTER_COST + TAPS * LEFT_COST;
            (Blocking { rows, columns, stack }, k / TAPS * (rows * filter + pieces * PIECE_COST))
        })
    }))
}

fn channels_together(depth: usize) -> usize {
    evenly_sized(depth / TAPS, CHANNELS).next_multiple_of(MOST_LANES).min(depth / TAPS)
}

pub fn workspace_numbers(patches: &Patches, block: Extents, stack: usize) -> usize {
    let pitch = band(patches.axes[0], &(0..block.n), stack).pitch();
    let own = PLANES * ((block.m + channels_together(block.k)) * pitch + TALL_TILE_ROWS * WEIGHTS);
    own.max(direct::workspace_numbers(patches, block, stack))
}

pub fn multiply<E: Stored<Number = f32>, S: Simd>(
    vectors: Floats<S, f32>,
    block: &Block,
    sums: &mut [f32],
    memory: &mut [f32],
) -> Outcome {
    let (input, filters) = (Input::<E, S>::of(vectors, block), &block.area.rows);
    let band = band(input.patches.axes[0], &block.area.columns, block.stack);
    let (pitch, together) = (band.pitch(), channels_together(block.depth));
    let (products, rest) = memory.split_at_mut(PLANES * filters.len() * pitch);
    let (inputs, weights) = rest.split_at_mut(PLANES * together * pitch);
    let group = if band.positions() > S::F32_LANES { TILE_ROWS } else { TALL_TILE_ROWS };
    let taps = |channels: Range<usize>| TAPS * channels.start..TAPS * channels.end;
    band.clear_ends(inputs);
    for channels in split(0..input.channels, together) {
        block.run.check()?;
        vectors.enabled(
            #[inline(always)]
            || transform_inputs(input, &band, &channels, inputs),
        );
        let each = PLANES * SIDE * band.positions().div_ceil(S::F32_LANES);
        let mut ahead =
            block.ahead::<E>(&taps(channels.clone()), filters.len() * channels.len() * each);
        for some in split(filters.clone(), group) {
            vectors.enabled(
                #[inline(always)]
                || {
                    for (filter, row) in
                        some.clone().zip(weights.chunks_exact_mut(PLANES * WEIGHTS))
                    {
                        let area = Area::new(&(filter..filter + 1), &taps(channels.clone()));
                        transform_weights(vectors, block.left.around::<E>(&area).0, row);
                    }
                },
            );
            for plane in 0..PLANES {
                let strip = Strip {
                    vectors,
                    rows: some.len(),
                    left: &weights[plane * WEIGHTS..],
                    left_pitch: PLANES * WEIGHTS,
                    right: &inputs[plane * together * pitch..],
                    right_rows: Channels { pitch },
                    depth: channels.len(),
                    sums: &mut products[((some.start - filters.start) * PLANES + plane) * pitch..],
                    pitch: PLANES * pitch,
                    starts: channels.start == 0,
                    ahead: &mut ahead,
                };
                strip.multiply(band.positions());
            }
        }
    }
    let is_finite = vectors.enabled(
        #[inline(always)]
        || transform_outputs(vectors, &band, block.area.columns.len(), products, sums),
    );
    // Differences of infinities make NaNs where the plain sums have none.
    if is_finite { Ok(()) } else { direct::multiply::<E, S>(vectors, block, sums, memory) }
}

/// The rows of a plane of inputs.
#[derive(Clone, Copy)]
struct Channels {
    pitch: usize,
}

impl Rows for Channels {
    const SHIFTS: usize = SIDE;
    const LEFT_PITCH: Option<usize> = Some(PLANES * WEIGHTS);

    #[inline(always)]
    fn last(self, rows: usize) -> usize {
        self.pitch.last(rows)
    }

    #[inline(always)]
    unsafe fn start(self, row: usize) -> usize {
        row * self.pitch
    }
}

/// Fills a row for each plane, from one filter's taps.
#[inline(always)]
fn transform_weights<E: Stored<Number = f32>, S: Simd>(
    vectors: Floats<S, f32>,
    taps: &[E],
    planes: &mut [f32],
) {
    let (v, whole) = (vectors.simd(), taps.len() / (TAPS * S::F32_LANES));
    for (part, taps) in taps.chunks(TAPS * S::F32_LANES).enumerate() {
        let mut padded;
        let taps = if part < whole {
            taps
        } else {
            padded = [E::zeroed(); TAPS * MOST_LANES];
            padded[..taps.len()].copy_from_slice(taps);
            &padded
        };
        let (taps, planes) =
            (&taps[..TAPS * S::F32_LANES], &mut planes[part * SIDE * S::F32_LANES..]);
        let lines = [
            lines_of::<E, S, 0>(vectors, taps),
            lines_of::<E, S, 1>(vectors, taps),
            lines_of::<E, S, 2>(vectors, taps),
        ];
        for (third, [a, b, c]) in lines.into_iter().enumerate() {
            let (ends, far) = (v.add_f32s(a, c), add_times(v, a, 4.0, c));
            let (near_sum, near_step) = (v.add_f32s(ends, b), v.sub_f32s(ends, b));
            let made =
                [a, near_sum, near_step, add_times(v, far, 2.0, b), add_times(v, far, -2.0, b), c];
            simd::store_rows::<Floats<S, f32>>(&made, &mut planes[third * S::F32_LANES..], WEIGHTS);
        }
    }
}

/// Of as many channels as there are lanes, a third of the taps in each line of the window.
#[inline(always)]
fn lines_of<E: Stored<Number = f32>, S: Simd, const THIRD: usize>(
    vectors: Floats<S, f32>,
    taps: &[E],
) -> [S::f32s; SIDE] {
    const fn position(tap: usize) -> usize {
        tap / SIDE * TAPS + tap % SIDE
    }
    let lanes = S::F32_LANES;
    // The last line's vectors must end within the taps.
    let first = position(THIRD * lanes).min(2 * SIDE * (lanes - 1));
    let mut picks = [0; MOST_LANES];
    for (lane, pick) in picks[..lanes].iter_mut().enumerate() {
        *pick = (position(THIRD * lanes + lane) - first) as u32;
    }
    let mut lines = [S::f32s::zeroed(); SIDE];
    for (line, vector) in lines.iter_mut().enumerate() {
        let mut loaded = [S::f32s::zeroed(); 4];
        let needed = picks[lanes - 1] as usize / lanes + 1;
        simd::load_rows(vectors, &taps[first + SIDE * line..], lanes, &mut loaded[..needed]);
        *vector = simd::pick::<Floats<S, f32>, 4>(loaded, picks);
    }
    lines
}

/// Fills planes that have a row for each channel.
#[inline(always)]
fn transform_inputs<E: Stored<Number = f32>, S: Simd>(
    input: Input<E, S>,
    band: &Band,
    channels: &Range<usize>,
    planes: &mut [f32],
) {
    let (y, pitch, plane) = (input.patches.axes[1], band.pitch(), planes.len() / PLANES);
    for some in split(channels.clone(), band::CHANNELS) {
        for image in 0..band.images {
            for stretch in band.stretches(image) {
                for (position, x) in band.pieces(&stretch, S::F32_LANES) {
                    let inside = input.inside::<1>(x);
                    let mut lines = [(0, S::f32s::zeroed()); PLANES];
                    for (tap, (first, mask)) in lines.iter_mut().enumerate() {
                        let line = y.source(LINES * stretch.line, tap) as usize;
                        if line < y.input {
                            *first = (line * band.x.input).wrapping_add_signed(x as isize);
                            *mask = inside;
                        }
                    }
                    for channel in some.clone() {
                        let start = input.start(image, channel);
                        let mut loaded = [S::f32s::zeroed(); PLANES];
                        for (vector, &(first, mask)) in loaded.iter_mut().zip(&lines) {
                            *vector = input.load::<1>(start.wrapping_add(first), mask);
                        }
                        let to = &mut planes[(channel - channels.start) * pitch + position..];
                        simd::store_rows::<Floats<S, f32>>(
                            &of_lines(input.simd(), loaded),
                            to,
                            plane,
                        );
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn of_lines<S: Simd>(v: S, [a, b, c, d, e, f]: [S::f32s; PLANES]) -> [S::f32s; PLANES] {
    let (two, four) = (v.splat_f32s(2.0), v.splat_f32s(4.0));
    let (even, odd) = (v.negate_mul_add_e_f32s(four, c, e), v.negate_mul_add_e_f32s(four, b, d));
    let (even_step, odd_step) = (v.sub_f32s(e, c), v.sub_f32s(d, b));
    [
        v.mul_add_e_f32s(four, v.sub_f32s(a, c), even_step),
        v.add_f32s(even, odd),
        v.sub_f32s(even, odd),
        v.mul_add_e_f32s(two, odd_step, even_step),
        v.negate_mul_add_e_f32s(two, odd_step, even_step),
        v.negate_mul_add_e_f32s(four, odd_step, v.sub_f32s(f, d)),
    ]
}

/// Writes so many `places` for each image and filter, and says whether all are finite.
#[inline(always)]
fn transform_outputs<S: Simd>(
    vectors: Floats<S, f32>,
    band: &Band,
    places: usize,
    products: &[f32],
    sums: &mut [f32],
) -> bool {
    let (v, pitch, width) = (vectors.simd(), band.pitch(), band.x.output);
    let (mut probe, mut done) = (S::f32s::zeroed(), 0);
    for image in 0..band.images {
        let stretches = band.stretches(image);
        for planes in products.chunks_exact(PLANES * pitch) {
            let end = done + places;
            for stretch in stretches.clone() {
                // A line's last vector goes past it, so the next line's first must come later.
                for x in (0..width.div_ceil(S::F32_LANES)).rev().map(|at| at * S::F32_LANES) {
                    let mut loaded = [S::f32s::zeroed(); PLANES];
                    simd::load_rows(vectors, &planes[stretch.position + x..], pitch, &mut loaded);
                    let lines = of_products(v, loaded);
                    let all =
                        v.add_f32s(v.add_f32s(lines[0], lines[1]), v.add_f32s(lines[2], lines[3]));
                    let all = v.and_f32s(all, simd::lanes(v, 0..width - x));
                    probe = v.mul_add_e_f32s(Zeroable::zeroed(), all, probe);
                    for (line, vector) in lines.into_iter().enumerate() {
                        if done + line * width < end {
                            simd::store::<Floats<S, f32>>(
                                vector,
                                &mut sums[done + line * width + x..],
                            );
                        }
                    }
                }
                done = end.min(done + LINES * width);
            }
        }
    }
    !vectors.sum(probe).is_nan()
}

#[inline(always)]
fn of_products<S: Simd>(v: S, [a, b, c, d, e, f]: [S::f32s; PLANES]) -> [S::f32s; LINES] {
    let (near_sum, near_step) = (v.add_f32s(b, c), v.sub_f32s(b, c));
    let (far_sum, far_step) = (v.add_f32s(d, e), v.sub_f32s(d, e));
    [
        divided(v, add_times(v, add_times(v, far_sum, -4.0, near_sum), 6.0, a), 24.0),
        divided(v, add_times(v, far_step, -2.0, near_step), 12.0),
        divided(v, v.sub_f32s(far_sum, near_sum), 6.0),
        v.add_f32s(divided(v, add_times(v, near_step, -2.0, far_step), -6.0), f),
    ]
}

/// The remainder corrects the quotient, at less cost than a division.
#[inline(always)]
fn divided<S: Simd>(v: S, x: S::f32s, divisor: f32) -> S::f32s {
    let quotient = v.mul_f32s(x, v.splat_f32s(divisor.recip()));
    add_times(v, quotient, divisor.recip(), add_times(v, x, -divisor, quotient))
}

#[inline(always)]
fn add_times<S: Simd>(v: S, sum: S::f32s, factor: f32, x: S::f32s) -> S::f32s {
    v.mul_add_e_f32s(v.splat_f32s(factor), x, sum)
}
