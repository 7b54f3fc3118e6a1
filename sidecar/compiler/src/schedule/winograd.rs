//! Large 3×3 convolutions by Winograd's F(2×2, 3×3): sixteen products in a library, with 4/9 of
//! the multiplications. Unlike larger tiles, it rounds about as a direct sum does, and an output
//! depends on no input outside its window.

use smallvec::smallvec;
use wavegate_wave::Dtype;

use super::scheduler::Scheduler;
use super::steps::NARROW_ELEMENTS;
use super::{Tier, matmul};
use crate::ir::Val;
use crate::plan::{Access, BufferId, Conv, MatMul, Nest, TermKind};

/// The elements of a transformed tile.
const POINTS: usize = 16;
/// With fewer, the transforms cost more than the products save.
const LEAST_CHANNELS: usize = 64;
const LEAST_TILES: usize = 256;

/// Returns false, and schedules nothing, if the convolution is better done directly.
pub fn schedule(scheduler: &mut Scheduler, conv: &Conv) -> bool {
    let (&[filters, channels, 3, 3], &[images, _, height, width]) =
        (&*conv.weights.1, &*conv.output.1)
    else {
        return false;
    };
    let (window, grid) = (&conv.window, [images, height.div_ceil(2), width.div_ceil(2)]);
    let tiles: usize = grid.iter().product();
    let sizes = [filters * channels, channels * tiles, filters * tiles];
    let pays = scheduler.tier == Tier::Generated
        && scheduler.dtype(conv.input.0) == Dtype::F32
        && window.groups == 1
        && window.strides.iter().chain(&window.dilations).all(|&step| step == 1)
        && filters.min(channels) >= LEAST_CHANNELS
        && tiles >= LEAST_TILES
        && sizes.iter().all(|&size| size <= NARROW_ELEMENTS / POINTS);
    if !pays {
        return false;
    }
    let [left, right, sums] =
        sizes.map(|size| Planes { buffer: scheduler.temporary(Dtype::F32, POINTS * size), size });
    transform_weights(scheduler, conv.weights.0, left);
    transform_input(scheduler, conv, grid, right);
    let rows = [POINTS, filters, tiles];
    let to = Access::dense(sums.buffer, &rows);
    let product = MatMul {
        batch: smallvec![POINTS],
        m: filters,
        n: tiles,
        k: channels,
        left: Access::dense(left.buffer, &[POINTS, filters, channels]),
        right: Access::dense(right.buffer, &[POINTS, channels, tiles]),
        epilogue: Nest::storing(TermKind::Product, Dtype::F32, &rows, to),
    };
    matmul::schedule(scheduler, &product);
    transform_output(scheduler, conv, grid, sums);
    true
}

/// One matrix of `size` elements for each point of a tile.
#[derive(Clone, Copy)]
struct Planes {
    buffer: BufferId,
    size: usize,
}

impl Planes {
    fn places(self, task: Val<'_>) -> [[Val<'_>; 4]; 4] {
        let size = task.builder().size(self.size);
        square(|row, column| task + size * (4 * row + column))
    }

    fn store<'b>(self, task: Val<'b>, tile: [[Val<'b>; 4]; 4]) {
        let buffer = task.builder().buffer(self.buffer, Dtype::F32);
        let places = self.places(task);
        places
            .as_flattened()
            .iter()
            .zip(tile.as_flattened())
            .for_each(|(&at, &it)| buffer.store(at, it));
    }
}

fn square<T, const N: usize>(element: impl Fn(usize, usize) -> T) -> [[T; N]; N] {
    std::array::from_fn(|row| std::array::from_fn(|column| element(row, column)))
}

/// Transforms each row of a square, and then each column.
fn both_ways<'b, const N: usize, const M: usize>(
    tile: [[Val<'b>; N]; N],
    line: impl Fn([Val<'b>; N]) -> [Val<'b>; M],
) -> [[Val<'b>; M]; M] {
    let rows = tile.map(&line);
    let columns: [_; M] = std::array::from_fn(|column| line(rows.map(|row| row[column])));
    square(|row, column| columns[column][row])
}

fn transform_weights(scheduler: &mut Scheduler, weights: BufferId, to: Planes) {
    scheduler.each("winograd weights", (to.size, POINTS), |b, task| {
        let (weights, half) = (b.buffer(weights, Dtype::F32), b.float(0.5));
        let taps = square(|row, column| weights.load(task * 9 + (3 * row + column)));
        to.store(task, both_ways(taps, |[x, y, z]| [x, (x + z + y) * half, (x + z - y) * half, z]));
    });
}

fn transform_input(scheduler: &mut Scheduler, conv: &Conv, grid: [usize; 3], to: Planes) {
    scheduler.each("winograd input", (to.size, POINTS), |b, task| {
        let (input, pads) = (b.buffer(conv.input.0, Dtype::F32), &conv.window.pads);
        let pixels = pixels::<4>(task, &conv.input.1, grid, [pads[0].0, pads[1].0]);
        let tile = pixels.map(|row| {
            row.map(|(is_inside, at)| is_inside.select(input.load(is_inside.select(at, 0)), 0))
        });
        to.store(task, both_ways(tile, |[w, x, y, z]| [w - y, x + y, y - x, x - z]));
    });
}

fn transform_output(scheduler: &mut Scheduler, conv: &Conv, grid: [usize; 3], from: Planes) {
    scheduler.each("winograd output", (from.size, POINTS), |b, task| {
        let [sums, output] = [from.buffer, conv.output.0].map(|id| b.buffer(id, Dtype::F32));
        let tile = from.places(task).map(|row| row.map(|at| sums.load(at)));
        let tile = both_ways(tile, |[w, x, y, z]| [w + x + y, x - y - z]);
        let pixels = pixels::<2>(task, &conv.output.1, grid, [0, 0]);
        for (&(is_inside, at), &value) in pixels.as_flattened().iter().zip(tile.as_flattened()) {
            b.when(is_inside, || output.store(at, value));
        }
    });
}

/// For each pixel of a task's tile: whether it is inside the image, and its position there. Tasks
/// run over the channels, and then the `grid` of images and tiles.
fn pixels<'b, const N: usize>(
    task: Val<'b>,
    shape: &[usize],
    grid: [usize; 3],
    pads: [usize; 2],
) -> [[(Val<'b>, Val<'b>); N]; N] {
    let (b, at) = (task.builder(), task.coordinates(&[&shape[1..2], &grid].concat()));
    let [channels, height, width] = [1, 2, 3].map(|axis| b.size(shape[axis]));
    // A coordinate before the image wraps around, to one far beyond it.
    let [top, left] = [0, 1].map(|axis| at[2 + axis] * 2 - b.size(pads[axis]));
    let first_row = (at[1] * channels + at[0]) * height;
    square(|row, column| {
        let (y, x) = (top + row, left + column);
        (y.lt(height) & x.lt(width), (first_row + y) * width + x)
    })
}
