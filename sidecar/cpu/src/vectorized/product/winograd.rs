//! A 3×3 convolution by Winograd's F(2×2, 3×3): a tile of four outputs takes 16 products for each
//! channel, not 36. It only adds and halves, so small whole numbers stay exact.
//!
//! Channels and filters are turned into the lanes of vectors, so images of any width fill them.

use std::ops::Range;

use bytemuck::Zeroable;
use wavegate_wave::arithmetic::Number;

use super::blocks::{Blocking, Load, tile_cost};
use super::operand::{Area, Matrix, Operand};
use super::patches::{Axis, Patches};
use super::simd::{self, Stored, Vectors};
use super::tiles::{self, MOST_LANES, Strip};
use super::{Block, Extents, PANEL};
use crate::run::{Outcome, split};
use crate::span::Span;

const TAPS: usize = 9;
/// The products for one tile. Each has a plane of weights, of inputs and of sums.
const PLANES: usize = 16;
/// The tiles in a block, whose planes should stay in the second cache.
const TILES: usize = 64;
/// Transforming the weights costs about as much as six tiles' products.
const LEAST_TILES: usize = 12;
/// For one channel, in multiplications: transforming a filter, and a tile of the input.
const FILTER_COST: usize = 280;
const TILE_COST: usize = 200;
/// A block has at least one whole line of tiles.
const WIDTH: usize = 512;

pub fn suits(patches: &Patches, Extents { m, n, k }: Extents) -> bool {
    let is_plain = |axis: &Axis| (axis.taps, axis.stride, axis.dilation) == (3, 1, 1);
    matches!(&patches.axes[..], [x, y] if is_plain(x) && is_plain(y) && x.output <= WIDTH)
        && [m, k / TAPS].iter().all(|&count| count.is_multiple_of(MOST_LANES) && count > MOST_LANES)
        && n >= 4 * LEAST_TILES
}

/// A block has whole lines of tiles, or whole images if they share their filters.
pub fn blocking(patches: &Patches, load: Load, shares_filters: bool) -> Blocking {
    let (Extents { m, n, .. }, width) = (load.extents, patches.axes[0].output);
    let (across, down) = (width.div_ceil(2), (n / width).div_ceil(2));
    let fitting = (TILES / across).max(1);
    let parts = (1..=fitting.min(down)).rev().map(|lines| (lines, 1));
    let images = if shares_filters { load.batches.min(fitting / down) } else { 1 };
    let shapes = (2..=images).rev().map(|stack| (down, stack)).chain(parts);
    load.soonest(shapes.flat_map(|(lines, stack)| {
        (MOST_LANES..=m.min(PANEL)).rev().step_by(MOST_LANES).map(move |rows| {
            let tiles = stack * lines * across;
            let cost = tiles * (PLANES * tile_cost(rows) + TILE_COST) + rows * FILTER_COST;
            (Blocking { rows, columns: n.min(2 * lines * width), stack }, cost)
        })
    }))
}

pub fn workspace_numbers(patches: &Patches, block: Extents, stack: usize) -> usize {
    let grid = Grid::new(patches, &(0..block.n));
    let own = PLANES * (plane(PANEL) + 2 * plane(stack * grid.tiles())) + grid.turned_numbers();
    own.max(tiles::workspace_numbers(block.m, block.k))
}

/// The extra vector keeps planes from all falling in the same sets of the cache.
fn plane(rows: usize) -> usize {
    rows * PANEL + MOST_LANES
}

/// A block's outputs, which are whole lines.
struct Grid {
    x: Axis,
    y: Axis,
    lines: Range<usize>,
}

impl Grid {
    fn new(patches: &Patches, outputs: &Range<usize>) -> Self {
        let (x, y) = (patches.axes[0], patches.axes[1]);
        Self { x, y, lines: outputs.start / x.output..outputs.end / x.output }
    }

    fn tiles(&self) -> usize {
        self.lines.len().div_ceil(2) * self.x.output.div_ceil(2)
    }

    /// The line and the place of each tile's first output.
    fn corners(&self) -> impl Iterator<Item = (usize, usize)> {
        let places = (0..self.x.output).step_by(2);
        self.lines.clone().step_by(2).flat_map(move |y| places.clone().map(move |x| (y, x)))
    }

    fn input_lines(&self) -> Range<usize> {
        let inside = |line: usize| line.saturating_sub(self.y.pad).min(self.y.input);
        inside(self.lines.start)..inside(self.lines.end + 2)
    }

    /// Room for the inputs, some weights or the outputs, with channels or filters along its rows.
    fn turned_numbers(&self) -> usize {
        PANEL * ((self.lines.len() + 2) * (self.x.output + 2)).max(TAPS * MOST_LANES)
    }
}

/// `factors` are -1 and ½.
pub fn multiply<E: Stored, V: Vectors<Number = E::Number>>(
    vectors: V,
    block: &Block,
    factors: [E::Number; 2],
    sums: &mut [E::Number],
    memory: &mut [E::Number],
) -> Outcome {
    let Operand::Patches(patches, input) = block.right else { unreachable!("it is a convolution") };
    let (Area { rows: filters, columns }, channels) = (&block.area, block.depth / TAPS);
    let grid = Grid::new(patches, columns);
    let (turned, rest) = memory.split_at_mut(grid.turned_numbers());
    let (weights, rest) = rest.split_at_mut(PLANES * plane(PANEL));
    let (tiles, image_bytes) = (grid.tiles(), channels * patches.channel * size_of::<E>());
    let images = || (0..block.stack).map(|at| input.skip(at * image_bytes));
    let pitch = plane(block.stack * tiles);
    let (inputs, products) = rest.split_at_mut(PLANES * pitch);
    let mut transforms = Transforms { vectors, factors, grid, turned, pitch };
    for part in split(0..channels, PANEL) {
        block.run.check()?;
        transforms.weights::<E>(block.left, &Area::new(filters, &part), weights);
        for (image, planes) in images().zip((0..).step_by(tiles * PANEL)) {
            transforms.inputs::<E>(
                Matrix::by_columns(image, patches.channel),
                &part,
                &mut inputs[planes..],
            );
        }
        // After the last channels come the first of the next block's filters.
        let (later, start) = if part.end < channels { (0, part.end) } else { (filters.len(), 0) };
        let next = TAPS * start..TAPS * channels.min(start + PANEL);
        for (at, some) in
            split(filters.start + later..filters.end + later, filters.len() / PLANES).enumerate()
        {
            let strip = Strip {
                vectors,
                rows: block.stack * tiles,
                left: &inputs[at * pitch..],
                left_pitch: PANEL,
                right: &weights[at * plane(PANEL)..],
                right_pitch: PANEL,
                depth: part.len(),
                sums: &mut products[at * pitch..],
                pitch: PANEL,
                starts: part.start == 0,
                ahead: block.left.ahead::<E>(&Area::new(&some, &next)),
            };
            strip.multiply(filters.len());
        }
    }
    let (whole, each) =
        (Area::new(&(0..filters.len()), &(0..columns.len())), filters.len() * block.pitch);
    let mut is_finite = true;
    for (sums, planes) in sums.chunks_mut(each).zip((0..).step_by(tiles * PANEL)) {
        is_finite &= transforms.outputs(&products[planes..], filters.len());
        let outputs = Operand::Matrix(Matrix::by_columns(Span::of(transforms.turned), PANEL));
        outputs.pack::<E::Number, V>(vectors, &whole, sums, block.pitch);
    }
    // Differences of infinities make NaNs where the plain sums have none.
    for (sums, image) in sums.chunks_mut(each).zip(images()).filter(|_| !is_finite) {
        let plain = Block {
            right: Operand::Patches(patches, image),
            area: block.area.clone(),
            stack: 1,
            ..*block
        };
        tiles::multiply::<E, V>(vectors, &plain, sums, memory)?;
    }
    Ok(())
}

/// All rows here lie a [`PANEL`] apart.
struct Transforms<'a, V: Vectors> {
    vectors: V,
    factors: [V::Number; 2],
    grid: Grid,
    /// How far apart the planes of tiles lie.
    pitch: usize,
    turned: &'a mut [V::Number],
}

impl<V: Vectors> Transforms<'_, V> {
    /// Fills planes that have a row for each channel of an area of filters by channels.
    fn weights<E: Stored<Number = V::Number>>(
        &mut self,
        weights: Matrix,
        area: &Area,
        planes: &mut [V::Number],
    ) {
        let (v, [minus, half]) = (self.vectors, self.factors);
        for part in split(area.columns.clone(), MOST_LANES) {
            let taps = Area::new(&(TAPS * part.start..TAPS * part.end), &area.rows);
            Operand::Matrix(weights.transposed()).pack::<E, V>(v, &taps, self.turned, PANEL);
            let (turned, planes) =
                (&*self.turned, &mut planes[(part.start - area.columns.start) * PANEL..]);
            v.enabled(
                #[inline(always)]
                || {
                    let (minus, half, zero) = (v.splat(minus), v.splat(half), V::Vector::zeroed());
                    for channel in 0..part.len() {
                        for lane in (0..area.rows.len()).step_by(V::LANES) {
                            let square =
                                load_square(v, &turned[channel * TAPS * PANEL + lane..], PANEL);
                            let square = both_ways(
                                square,
                                #[inline(always)]
                                |[a, b, c]| {
                                    let (ends, middle) =
                                        (v.add(a, c), v.multiply_add(half, b, zero));
                                    let sum = v.multiply_add(half, ends, middle);
                                    [a, sum, v.multiply_add(minus, b, sum), c]
                                },
                            );
                            simd::store_rows::<V>(
                                square.as_flattened(),
                                &mut planes[channel * PANEL + lane..],
                                plane(PANEL),
                            );
                        }
                    }
                },
            );
        }
    }

    /// Fills planes that have a row for each tile, from an image of places by channels.
    fn inputs<E: Stored<Number = V::Number>>(
        &mut self,
        image: Matrix,
        channels: &Range<usize>,
        planes: &mut [V::Number],
    ) {
        let (v, grid, lines) = (self.vectors, &self.grid, self.grid.input_lines());
        let (width, pitch) = (grid.x.input, self.pitch);
        let places = lines.start * width..lines.end * width;
        if !places.is_empty() {
            Operand::Matrix(image).pack::<E, V>(
                v,
                &Area::new(&places, channels),
                self.turned,
                PANEL,
            );
        }
        let (turned, zeros) = (self.turned.as_chunks::<PANEL>().0, [V::Number::zeroed(); PANEL]);
        v.enabled(
            #[inline(always)]
            || {
                let minus = v.splat(self.factors[0]);
                for (tile, (y, x)) in grid.corners().enumerate() {
                    let mut rows = [&zeros; PLANES];
                    for (at, row) in rows.iter_mut().enumerate() {
                        let y = (y + at / 4).wrapping_sub(grid.y.pad + lines.start);
                        let x = (x + at % 4).wrapping_sub(grid.x.pad);
                        if y < lines.len() && x < width {
                            *row = &turned[y * width + x];
                        }
                    }
                    for lane in (0..channels.len()).step_by(V::LANES) {
                        let mut square = [[V::Vector::zeroed(); 4]; 4];
                        for (vector, row) in square.as_flattened_mut().iter_mut().zip(rows) {
                            *vector = Stored::load(v, &row[lane..]);
                        }
                        let square = both_ways(
                            square,
                            #[inline(always)]
                            |[a, b, c, d]| {
                                [
                                    v.multiply_add(minus, c, a),
                                    v.add(b, c),
                                    v.multiply_add(minus, b, c),
                                    v.multiply_add(minus, d, b),
                                ]
                            },
                        );
                        simd::store_rows::<V>(
                            square.as_flattened(),
                            &mut planes[tile * PANEL + lane..],
                            pitch,
                        );
                    }
                }
            },
        );
    }

    /// Leaves a row for each output in `turned`, and says whether all are finite.
    fn outputs(&mut self, planes: &[V::Number], filters: usize) -> bool {
        let (v, grid) = (self.vectors, &self.grid);
        let (width, pitch) = (grid.x.output, self.pitch);
        v.enabled(
            #[inline(always)]
            || {
                let (minus, zero) = (v.splat(self.factors[0]), V::Vector::zeroed());
                let mut probe = zero;
                for (tile, (y, x)) in grid.corners().enumerate() {
                    for lane in (0..filters).step_by(V::LANES) {
                        let square = load_square(v, &planes[tile * PANEL + lane..], pitch);
                        let square: [[_; 2]; 2] = both_ways(
                            square,
                            #[inline(always)]
                            |[a, b, c, d]| {
                                [v.add(a, v.add(b, c)), v.multiply_add(minus, v.add(c, d), b)]
                            },
                        );
                        for (at, &vector) in square.as_flattened().iter().enumerate() {
                            let (y, x) = (y + at / 2, x + at % 2);
                            if y < grid.lines.end && x < width {
                                let place = (y - grid.lines.start) * width + x;
                                simd::store::<V>(vector, &mut self.turned[place * PANEL + lane..]);
                                probe = v.multiply_add(zero, vector, probe);
                            }
                        }
                    }
                }
                !v.sum(probe).is_nan()
            },
        )
    }
}

/// Applies a transform along the rows of a square and along its columns.
#[inline(always)]
fn both_ways<T: Copy + Zeroable, const FROM: usize, const TO: usize>(
    square: [[T; FROM]; FROM],
    transform: impl Fn([T; FROM]) -> [T; TO],
) -> [[T; TO]; TO] {
    let (mut columns, mut result) = ([[T::zeroed(); FROM]; TO], [[T::zeroed(); TO]; TO]);
    for (row, &line) in square.iter().enumerate() {
        columns.iter_mut().zip(&transform(line)).for_each(|(column, &made)| column[row] = made);
    }
    for (column, &line) in columns.iter().enumerate() {
        result.iter_mut().zip(&transform(line)).for_each(|(row, &made)| row[column] = made);
    }
    result
}

#[inline(always)]
fn load_square<V: Vectors, const SIDE: usize>(
    vectors: V,
    from: &[V::Number],
    pitch: usize,
) -> [[V::Vector; SIDE]; SIDE] {
    let mut square = [[V::Vector::zeroed(); SIDE]; SIDE];
    simd::load_rows(vectors, from, pitch, square.as_flattened_mut());
    square
}
