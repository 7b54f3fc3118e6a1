//! Matrix products and convolutions. The result is cut into blocks; a worker sums one in its own
//! memory, and runs the epilogue on it while it is still in the cache.

mod band;
mod blocks;
mod direct;
mod dots;
mod library;
mod method;
mod operand;
mod patches;
mod tiles;
mod winograd;

use std::ops::Range;

use smallvec::smallvec;
use wavegate_compiler::plan::{
    Access, Buffer, BufferId, Conv, Index, MatMul, Nest, Store, Term, TermId, TermKind,
};
use wavegate_wave::{Dtype, Shape};

use self::blocks::{Blocking, Load};
use self::method::{DenseLines, Method, Multiply};
use self::operand::{Area, Matrix, Operand};
use self::patches::Patches;
pub use self::tiles::TILE_ROWS;
use super::Buffers;
use super::nest::{Points, TiledNest, Walk};
use crate::ahead::{Ahead, Region, Regions};
use crate::lines::top::Top;
use crate::run::{LEAST_TASK_NS, Outcome, Run, TASK_NS, piece};
use crate::simd::{self, MOST_LANES};
use crate::span::Span;
use crate::workspace::{carve, room};

/// The most rows in a block.
const BLOCK_ROWS: usize = 384;

/// Who multiplies floats.
#[derive(Clone, Copy)]
pub enum Products {
    Own,
    Library,
}

/// `[m, k]` times `[k, n]`.
#[derive(Clone, Copy)]
struct Extents {
    m: usize,
    n: usize,
    k: usize,
}

/// One block's work.
struct Block<'a> {
    run: &'a Run<'a>,
    left: Matrix,
    right: Operand<'a>,
    depth: usize,
    area: Area,
    /// How far apart the rows of sums lie.
    pitch: usize,
    /// The images that it does at once. Their sums follow one another.
    stack: usize,
    /// What its epilogue will load and store.
    afterwards: &'a [Region],
}

impl Block<'_> {
    fn sums(&self) -> usize {
        self.stack * self.area.rows.len() * self.pitch
    }

    /// What to fetch during a stretch of the summed axis, which takes so many multiplications.
    fn ahead<E>(&self, depth: &Range<usize>, multiplications: usize) -> Ahead {
        let (Area { rows, columns }, width) = (&self.area, size_of::<E>());
        let mut regions = Regions::new();
        if depth.start == 0 {
            regions.push(self.left.region(&Area::new(rows, depth), width));
            // Patches have been copied by now, but a matrix is packed a panel at a time.
            if let Operand::Matrix(right) = self.right {
                let later = columns.end.min(columns.start + tiles::PANEL)..columns.end;
                regions.push(right.region(&Area::new(depth, &later), width));
            }
        }
        let next = depth.end..self.depth.min(depth.end + depth.len());
        if next.is_empty() {
            regions.extend_from_slice(self.afterwards);
        } else {
            let area = Area::new(&next, columns);
            regions.extend(
                (0..self.stack).map(|image| self.right.region(&area, image * self.depth, width)),
            );
            regions.push(self.left.region(&Area::new(rows, &next), width));
        }
        Ahead::new(regions, multiplications)
    }
}

/// An operand's matrix for each of a batch.
struct Matrices {
    buffer: BufferId,
    firsts: Walk,
    row_stride: i64,
    column_stride: i64,
}

impl Matrices {
    fn new(Access { buffer, index }: &Access, batch: &[usize]) -> Self {
        let firsts = Walk::of(index, batch);
        let [.., row_stride, column_stride] = index.strides[..] else {
            unreachable!("it is a matrix")
        };
        Self { buffer: *buffer, firsts, row_stride, column_stride }
    }

    fn get(&self, buffers: Buffers, batch: usize) -> Matrix {
        let Self { row_stride, column_stride, .. } = *self;
        Matrix {
            span: buffers.span(self.buffer),
            first: self.firsts.position(batch),
            row_stride,
            column_stride,
        }
    }
}

pub struct Product {
    dtype: Dtype,
    batches: usize,
    extents: Extents,
    left: Matrices,
    right: Matrices,
    /// If there are patches, `right` only says where each batch's input starts.
    patches: Option<Patches>,
    method: Method,
    multiply: Multiply,
    epilogue: TiledNest,
    blocking: Blocking,
    /// A guess at the time on one core.
    pub cost_ns: f64,
}

impl Product {
    pub fn of_matrices(matmul: &MatMul, buffers: &[Buffer], products: Products) -> Self {
        let dtype = buffers[matmul.left.buffer.0].dtype;
        Self::new(matmul, None, dtype, |extents, dense, _| {
            Method::choose(products, dtype, extents, dense, None)
        })
    }

    /// A map that loads a matrix across its lines: that load is the product, turned in registers,
    /// and the rest is the epilogue.
    pub fn of_transpose(nest: &Nest) -> Option<Self> {
        let (&[ref batch @ .., m, n], []) = (&nest.rows[..], &nest.columns[..]) else {
            return None;
        };
        let (at, load, dtype) = nest.terms.iter().enumerate().find_map(|(at, term)| {
            let TermKind::Load(load) = &term.kind else { return None };
            let is_across = matches!(load.index.strides[..], [.., 1, (2..)]);
            // Widening these keeps every bit, whatever the bits stand for.
            let dtype = [Dtype::Bf16, Dtype::F32]
                .into_iter()
                .find(|it| it.bytes() == term.dtype.bytes())?;
            (is_across && load.index.terms.is_empty() && m.min(n) >= MOST_LANES)
                .then_some((at, load, dtype))
        })?;
        let (mut epilogue, left, right) = (nest.clone(), load.clone(), load.clone());
        epilogue.terms[at].kind = TermKind::Product;
        let matmul = MatMul { batch: batch.into(), m, n, k: 1, left, right, epilogue };
        Some(Self::new(&matmul, None, dtype, |_, _, _| Method::Turn))
    }

    /// For each image and group, the filters times the patches. An epilogue's points are the
    /// output's, in order; without one, the sums are stored.
    pub fn of_patches(
        conv: &Conv,
        epilogue: Option<Nest>,
        buffers: &[Buffer],
        products: Products,
    ) -> Self {
        let (patches, dtype) = (Patches::new(conv), buffers[conv.input.0.0].dtype);
        let (images, groups, channels) = (conv.input.1[0], conv.window.groups, conv.weights.1[1]);
        let (m, k) = (conv.weights.1[0] / groups, channels * patches.taps);
        let n = conv.output.1[2..].iter().product();
        let access = |buffer, strides: [usize; 4]| {
            let strides = strides.iter().map(|&stride| stride as i64).collect();
            Access { buffer, index: Index { strides, ..Index::default() } }
        };
        let group = channels * patches.channel;
        let epilogue = epilogue.unwrap_or_else(|| Nest {
            rows: smallvec![images, groups, m, n],
            columns: Shape::new(),
            terms: vec![Term { kind: TermKind::Product, dtype: dtype.widened() }],
            stores: vec![Store {
                to: access(conv.output.0, [groups * m * n, m * n, n, 1]),
                value: TermId(0),
            }],
        });
        let left = access(conv.weights.0, [0, m * k, k, 1]);
        let right = access(conv.input.0, [groups * group, group, patches.channel, 1]);
        let matmul = MatMul { batch: smallvec![images, groups], m, n, k, left, right, epilogue };
        let patches = (!patches.is_input()).then_some(patches);
        Self::new(&matmul, patches, dtype, |extents, dense, patches| {
            Method::choose(products, dtype, extents, dense, patches)
        })
    }

    fn new(
        matmul: &MatMul,
        patches: Option<Patches>,
        dtype: Dtype,
        choose: impl FnOnce(Extents, DenseLines, Option<&Patches>) -> Method,
    ) -> Self {
        let MatMul { ref batch, m, n, k, .. } = *matmul;
        let (extents, batches) = (Extents { m, n, k }, batch.iter().product::<usize>());
        let (left, right) =
            (Matrices::new(&matmul.left, batch), Matrices::new(&matmul.right, batch));
        let dense = match patches {
            None => DenseLines { left: left.column_stride == 1, right: right.row_stride == 1 },
            Some(_) => DenseLines::default(),
        };
        let method = choose(extents, dense, patches.as_ref());
        let epilogue = TiledNest::as_it_is(&matmul.epilogue);
        let packs_patches =
            patches.is_some() && !matches!(method, Method::Winograd | Method::Direct);
        let patching_ns = if packs_patches { 0.2 * n as f64 * k as f64 } else { 0.0 };
        let cost_ns = batches as f64 * (method.cost_ns(dtype, extents, dense) + patching_ns)
            + epilogue.cost_ns;
        Self {
            dtype,
            batches,
            extents,
            left,
            right,
            patches,
            method,
            multiply: method.compile(dtype, simd::arch()),
            epilogue,
            blocking: Blocking { rows: m, columns: n, stack: 1 },
            cost_ns,
        }
    }

    /// Cuts it into blocks, which it must be before it runs.
    pub fn share(&mut self, workers: usize) {
        let workers = workers.min((self.cost_ns / LEAST_TASK_NS) as usize).max(1);
        let load = Load { extents: self.extents, batches: self.batches, workers };
        self.blocking = match (self.method, &self.patches) {
            (Method::Winograd, Some(patches)) => {
                winograd::blocking(patches, load, self.left.firsts.is_constant())
            }
            (Method::Direct, Some(patches)) => {
                direct::blocking(patches, load, self.left.firsts.is_constant())
            }
            (_, patches) => load.blocking(patches.is_some()),
        };
    }

    /// In place of [`Self::share`], for [`Self::run_rows`] to do so many rows at a time.
    pub fn take_rows(&mut self, rows: usize) {
        let load = Load { extents: Extents { m: rows, ..self.extents }, batches: 1, workers: 1 };
        self.blocking = Blocking { rows, ..load.blocking(false) };
    }

    pub fn label(&self) -> &'static str {
        match (self.method, &self.patches) {
            (Method::Library, None) => "library matmul",
            (Method::Library, Some(_)) => "library conv",
            (Method::Turn, _) => "transpose",
            (Method::Winograd, _) => "winograd conv",
            (_, None) => "matmul",
            (_, Some(_)) => "conv",
        }
    }

    /// The most workers that can share it.
    pub fn pieces(&self) -> usize {
        let least = Blocking { rows: tiles::TILE_ROWS, columns: MOST_LANES, stack: 1 };
        least.count(self.extents, self.batches)
    }

    /// Makes it ready to be run with a [`Top`], which then takes the place of its one store.
    pub fn divert(&mut self) {
        self.epilogue.divert();
    }

    /// The bytes in a sum.
    fn width(&self) -> usize {
        self.dtype.widened().bytes()
    }

    /// The bytes in what the epilogue takes.
    fn final_width(&self) -> usize {
        if let Method::Turn = self.method { self.dtype.bytes() } else { self.width() }
    }

    fn sums_bytes(&self) -> usize {
        let Blocking { rows, columns, stack } = self.blocking;
        // A row's last vector may go past it.
        let sums = stack * rows * columns.next_multiple_of(MOST_LANES) + MOST_LANES;
        room::<u8>(sums * self.width())
    }

    pub fn workspace_bytes(&self) -> usize {
        let Blocking { rows: m, columns: n, stack } = self.blocking;
        let block = Extents { m, n, ..self.extents };
        let numbers = self.method.workspace_numbers(block, self.patches.as_ref(), stack);
        let packing = room::<u8>(numbers * self.width());
        self.sums_bytes() + self.epilogue.workspace_bytes() + packing
    }

    pub(super) fn run(&self, buffers: Buffers, top: Option<&Top>) -> Outcome {
        let (run, count) = (buffers.run, self.blocking.count(self.extents, self.batches));
        run.pieces(count, run.grain(count, self.cost_ns), &|blocks| {
            // SAFETY: this task starts no other.
            self.task(buffers, blocks, top, unsafe { run.workspace() })
        })
    }

    /// Does one group of rows, which are counted through the batch.
    pub fn run_rows(&self, buffers: Buffers, group: usize, memory: &mut [u8]) -> Outcome {
        let [_, across] = self.blocking.grid(self.extents);
        self.task(buffers, group * across..(group + 1) * across, None, memory)
    }

    fn task(
        &self,
        buffers: Buffers,
        blocks: Range<usize>,
        top: Option<&Top>,
        mut memory: &mut [u8],
    ) -> Outcome {
        let width = self.final_width();
        let sums = carve(&mut memory, self.sums_bytes());
        let registers = carve(&mut memory, self.epilogue.workspace_bytes());
        let mut epilogue = self.epilogue.epilogue(buffers, registers, width, top);
        // What goes to a top-k is never stored, and a tiny product's memory is near at hand.
        let fetches = self.method.fetches_ahead() && top.is_none() && self.cost_ns > TASK_NS;
        for index in blocks {
            let (batch, block) = self.block(buffers, index);
            let moved = (batch..batch + block.stack).filter(|_| fetches);
            let moved =
                moved.flat_map(|batch| self.epilogue.regions(buffers, self.points(&block, batch)));
            let afterwards: Regions = moved.collect();
            let block = Block { afterwards: &afterwards, ..block };
            (self.multiply)(&block, sums, memory)?;
            let parts = sums.chunks_mut(block.area.rows.len() * block.pitch * width);
            for (batch, sums) in (batch..batch + block.stack).zip(parts) {
                let Area { rows, columns } = &block.area;
                if block.pitch > columns.len() {
                    close_up(sums, rows.len(), block.pitch * width, columns.len() * width);
                }
                epilogue(self.points(&block, batch), Span::of(sums));
            }
        }
        Ok(())
    }

    /// A block's points in the epilogue, for one of the batch.
    fn points(&self, block: &Block, batch: usize) -> Points {
        let (Extents { m, n, .. }, Area { rows, columns }) = (self.extents, &block.area);
        Points::lines((batch * m + rows.start) * n + columns.start, columns.len(), rows.len(), n)
    }

    /// Gives the first of the batch that it is for, too.
    fn block<'a>(&'a self, buffers: Buffers<'a>, index: usize) -> (usize, Block<'a>) {
        let [down, across] = self.blocking.grid(self.extents);
        let batch = index / (down * across) * self.blocking.stack;
        let rows = piece(self.extents.m, self.blocking.rows, index / across % down);
        let area = Area::new(&rows, &piece(self.extents.n, self.blocking.columns, index % across));
        let right = self.right.get(buffers, batch);
        let right = match &self.patches {
            Some(patches) => Operand::Patches(
                patches,
                right.span.skip(right.first as usize * self.dtype.bytes()),
            ),
            None => Operand::Matrix(right),
        };
        let pitch = match self.method {
            Method::Tiles | Method::Turn => area.columns.len().next_multiple_of(MOST_LANES),
            _ => area.columns.len(),
        };
        let block = Block {
            run: buffers.run,
            left: self.left.get(buffers, batch),
            right,
            depth: self.extents.k,
            area,
            pitch,
            stack: self.blocking.stack.min(self.batches - batch),
            afterwards: &[],
        };
        (batch, block)
    }
}

/// Moves rows of so many bytes together, so that one run of the epilogue can take them all.
fn close_up(sums: &mut [u8], rows: usize, pitch: usize, bytes: usize) {
    (1..rows).for_each(|row| sums.copy_within(row * pitch..row * pitch + bytes, row * bytes));
}
