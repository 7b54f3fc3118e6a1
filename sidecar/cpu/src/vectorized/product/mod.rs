//! Matrix products and convolutions. The result is cut into blocks; a worker sums one in its own
//! memory, and runs the epilogue on it while it is still in the cache.

mod dots;
mod library;
mod method;
mod operand;
mod patches;
mod simd;
mod tiles;
mod winograd;

use std::ops::Range;

use smallvec::smallvec;
use wavegate_compiler::plan::{
    Access, Buffer, BufferId, Conv, Index, MatMul, Nest, Store, Term, TermId, TermKind,
};
use wavegate_wave::{Dtype, Shape};

use self::method::{DenseLines, Method, Multiply};
use self::operand::{Area, Matrix, Operand};
use self::patches::Patches;
use super::Buffers;
use super::nest::{TiledNest, Walk};
use crate::lines::top::Top;
use crate::run::{Outcome, Run, TASK_NS, piece};
use crate::span::Span;
use crate::workspace::{carve, room};

/// The most columns that are packed together. A block's columns are a multiple of it.
const PANEL: usize = 64;
/// The bounds of a block, whose sums should stay in the second cache.
const BLOCK_ROWS: usize = 384;
const BLOCK_COLUMNS: usize = 1024;
const BLOCK_SUMS: usize = 96 << 10;
/// Blocks are made smaller until each core has this many, so that none is left with the last one.
const BLOCKS_PER_CORE: usize = 2;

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
}

impl Block<'_> {
    fn sums(&self) -> usize {
        self.stack * self.area.rows.len() * self.pitch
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
        let firsts =
            Walk::new(index.offset, batch.iter().copied().zip(index.strides.iter().copied()));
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
    /// The rows and columns of a block.
    block: [usize; 2],
    /// The most images in a block.
    stack: usize,
    /// A guess at the time on one core.
    pub cost_ns: f64,
}

impl Product {
    pub fn of_matrices(
        matmul: &MatMul,
        buffers: &[Buffer],
        products: Products,
        cores: usize,
    ) -> Self {
        let dtype = buffers[matmul.left.buffer.0].dtype;
        Self::new(
            matmul,
            None,
            dtype,
            |extents, dense, _| Method::choose(products, dtype, extents, dense, None),
            cores,
        )
    }

    /// A map that loads a matrix across its lines: that load is the product, turned in registers,
    /// and the rest is the epilogue.
    pub fn of_transpose(nest: &Nest, cores: usize) -> Option<Self> {
        let (&[ref batch @ .., m, n], []) = (&nest.rows[..], &nest.columns[..]) else {
            return None;
        };
        let (at, load) = nest.terms.iter().enumerate().find_map(|(at, term)| match term {
            Term { kind: TermKind::Load(load), dtype: Dtype::F32 }
                if matches!(
                    (&load.index.strides[..], &load.index.terms[..]),
                    ([.., 1, (2..)], [])
                ) && m.min(n) >= tiles::MOST_LANES =>
            {
                Some((at, load))
            }
            _ => None,
        })?;
        let (mut epilogue, left, right) = (nest.clone(), load.clone(), load.clone());
        epilogue.terms[at].kind = TermKind::Product;
        let matmul = MatMul { batch: batch.into(), m, n, k: 1, left, right, epilogue };
        Some(Self::new(&matmul, None, Dtype::F32, |_, _, _| Method::Turn, cores))
    }

    /// For each image and group, the filters times the patches.
    pub fn of_patches(conv: &Conv, buffers: &[Buffer], products: Products, cores: usize) -> Self {
        let (patches, dtype) = (Patches::new(conv), buffers[conv.input.0.0].dtype);
        let (images, groups, channels) = (conv.input.1[0], conv.window.groups, conv.weights.1[1]);
        let (m, n, k) = (
            conv.weights.1[0] / groups,
            conv.output.1[2..].iter().product(),
            channels * patches.taps,
        );
        let access = |buffer, strides: [usize; 4]| {
            let strides = strides.iter().map(|&stride| stride as i64).collect();
            Access { buffer, index: Index { strides, ..Index::default() } }
        };
        let group = channels * patches.channel;
        let epilogue = Nest {
            rows: smallvec![images, groups, m, n],
            columns: Shape::new(),
            terms: vec![Term { kind: TermKind::Product, dtype: dtype.widened() }],
            stores: vec![Store {
                to: access(conv.output.0, [groups * m * n, m * n, n, 1]),
                value: TermId(0),
            }],
        };
        let left = access(conv.weights.0, [0, m * k, k, 1]);
        let right = access(conv.input.0, [groups * group, group, patches.channel, 1]);
        let matmul = MatMul { batch: smallvec![images, groups], m, n, k, left, right, epilogue };
        Self::new(
            &matmul,
            Some(patches).filter(|patches| !patches.is_input()),
            dtype,
            |extents, dense, patches| Method::choose(products, dtype, extents, dense, patches),
            cores,
        )
    }

    fn new(
        matmul: &MatMul,
        patches: Option<Patches>,
        dtype: Dtype,
        choose: impl FnOnce(Extents, DenseLines, Option<&Patches>) -> Method,
        cores: usize,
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
        let packs_patches = patches.is_some() && !matches!(method, Method::Winograd);
        let patching_ns = if packs_patches { 0.2 * n as f64 * k as f64 } else { 0.0 };
        let cost_ns = batches as f64 * (method.cost_ns(dtype, extents, dense) + patching_ns)
            + epilogue.cost_ns;
        let worthwhile = if cores > 1 { (cost_ns / TASK_NS) as usize } else { 1 };
        let (block, stack) = match (method, &patches) {
            // Smaller blocks would each transform the weights again.
            (Method::Winograd, Some(patches)) => {
                let (wanted, groups) = (worthwhile.clamp(1, cores), batch[1]);
                let stack = if groups == 1 {
                    winograd::stack(patches, extents, batches, wanted)
                } else {
                    1
                };
                (winograd::block_extents(patches, extents, wanted.div_ceil(batches)), stack)
            }
            _ => {
                let wanted = worthwhile.min(cores * BLOCKS_PER_CORE);
                (block_extents(extents, wanted.div_ceil(batches)), 1)
            }
        };
        Self {
            dtype,
            batches,
            extents,
            left,
            right,
            patches,
            method,
            multiply: method.compile(dtype, method::arch()),
            epilogue,
            block,
            stack,
            cost_ns,
        }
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

    /// The blocks down and across one matrix.
    fn grid(&self) -> [usize; 2] {
        [self.extents.m.div_ceil(self.block[0]), self.extents.n.div_ceil(self.block[1])]
    }

    fn blocks(&self) -> usize {
        self.batches.div_ceil(self.stack) * self.grid().iter().product::<usize>()
    }

    fn blocks_in_task(&self) -> usize {
        ((self.blocks() as f64 * TASK_NS / self.cost_ns) as usize).max(1)
    }

    pub fn tasks(&self) -> usize {
        self.blocks().div_ceil(self.blocks_in_task())
    }

    /// Makes it ready to be run with a [`Top`], which then takes the place of its one store.
    pub fn divert(&mut self) {
        self.epilogue.divert();
    }

    fn width(&self) -> usize {
        self.dtype.widened().bytes()
    }

    fn sums_bytes(&self) -> usize {
        room::<u8>(
            self.stack
                * self.block[0]
                * self.block[1].next_multiple_of(tiles::MOST_LANES)
                * self.width(),
        )
    }

    pub fn workspace_bytes(&self) -> usize {
        let block = Extents { m: self.block[0], n: self.block[1], ..self.extents };
        let numbers = self.method.workspace_numbers(block, self.patches.as_ref(), self.stack);
        let packing = room::<u8>(numbers * self.width());
        self.sums_bytes() + self.epilogue.workspace_bytes() + packing
    }

    pub(super) fn run(&self, buffers: Buffers, top: Option<&Top>) -> Outcome {
        let task = |blocks| self.task(buffers, blocks, top);
        buffers.run.pieces(self.blocks(), self.blocks_in_task(), &task)
    }

    fn task(&self, buffers: Buffers, blocks: Range<usize>, top: Option<&Top>) -> Outcome {
        let (Extents { m, n, .. }, [down, across], width) =
            (self.extents, self.grid(), self.width());
        // SAFETY: this task starts no other.
        let mut memory = unsafe { buffers.run.workspace() };
        let sums = carve(&mut memory, self.sums_bytes());
        let registers = carve(&mut memory, self.epilogue.workspace_bytes());
        let mut epilogue = self.epilogue.epilogue(buffers, registers, width, top);
        for index in blocks {
            let batch = index / (down * across) * self.stack;
            let rows = piece(m, self.block[0], index / across % down);
            let columns = piece(n, self.block[1], index % across);
            let block = self.block(buffers, batch, Area::new(&rows, &columns));
            (self.multiply)(&block, sums, memory)?;
            let parts = sums.chunks_mut(rows.len() * block.pitch * width);
            for (batch, sums) in (batch..batch + block.stack).zip(parts) {
                self.finish(&block, batch, sums, &mut epilogue);
            }
        }
        Ok(())
    }

    /// Gives the epilogue a block's sums for one of the batch.
    fn finish(
        &self,
        block: &Block,
        batch: usize,
        sums: &mut [u8],
        mut epilogue: impl FnMut(Range<usize>, Span),
    ) {
        let (Extents { m, n, .. }, Area { rows, columns }) = (self.extents, &block.area);
        let pitch = block.pitch * self.width();
        let first = |row: usize| (batch * m + row) * n + columns.start;
        if columns.len() == n {
            if block.pitch > n {
                close_up(sums, rows.len(), pitch, n * self.width());
            }
            return epilogue(first(rows.start)..first(rows.end), Span::of(sums));
        }
        for (row, sums) in rows.clone().zip(sums.chunks_mut(pitch)) {
            epilogue(first(row)..first(row) + columns.len(), Span::of(sums));
        }
    }

    fn block<'a>(&'a self, buffers: Buffers<'a>, batch: usize, area: Area) -> Block<'a> {
        let right = self.right.get(buffers, batch);
        let right = match &self.patches {
            Some(patches) => Operand::Patches(
                patches,
                right.span.skip(right.first as usize * self.dtype.bytes()),
            ),
            None => Operand::Matrix(right),
        };
        let pitch = match self.method {
            Method::Tiles | Method::Winograd | Method::Turn => {
                area.columns.len().next_multiple_of(tiles::MOST_LANES)
            }
            Method::TurnedTiles | Method::Dots(_) | Method::Library => area.columns.len(),
        };
        Block {
            run: buffers.run,
            left: self.left.get(buffers, batch),
            right,
            depth: self.extents.k,
            area,
            pitch,
            stack: self.stack.min(self.batches - batch),
        }
    }
}

/// The rows and columns of blocks that are as large and as even as they can be, if one matrix is
/// to have at least `wanted`.
fn block_extents(Extents { m, n, .. }: Extents, wanted: usize) -> [usize; 2] {
    let rows = |down: usize| m.div_ceil(down).next_multiple_of(tiles::TILE_ROWS).min(m);
    let columns = |across: usize| n.div_ceil(across).next_multiple_of(PANEL).min(n);
    let mut down = m.div_ceil(BLOCK_ROWS);
    let mut across = n.div_ceil((BLOCK_SUMS / rows(down)).min(BLOCK_COLUMNS));
    while down * across < wanted {
        // Packing the left operand again costs less than packing the right one again.
        if columns(across) > PANEL && 2 * columns(across) >= rows(down) {
            across += 1;
        } else if rows(down) > 2 * tiles::TILE_ROWS {
            down += 1;
        } else {
            break;
        }
    }
    [rows(down), columns(across)]
}

/// Moves rows of so many bytes together, so that one run of the epilogue can take them all.
fn close_up(sums: &mut [u8], rows: usize, pitch: usize, bytes: usize) {
    (1..rows).for_each(|row| sums.copy_within(row * pitch..row * pitch + bytes, row * bytes));
}
