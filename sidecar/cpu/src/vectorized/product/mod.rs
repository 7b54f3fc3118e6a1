//! Matrix products and convolutions. The result is cut into blocks; a worker sums one in its own
//! memory, and runs the epilogue on it while it is still in the cache.

mod dots;
mod library;
mod method;
mod operand;
mod patches;
mod simd;
mod tiles;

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
use crate::memory::Workspace;
use crate::run::{Outcome, Run, TASK_NS, piece};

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
}

impl Block<'_> {
    fn sums(&self) -> usize {
        self.area.rows.len() * self.pitch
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
        Self::new(matmul, None, buffers[matmul.left.buffer.0].dtype, products, cores)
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
            products,
            cores,
        )
    }

    fn new(
        matmul: &MatMul,
        patches: Option<Patches>,
        dtype: Dtype,
        products: Products,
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
        let method = Method::choose(products, dtype, extents, dense);
        let epilogue = TiledNest::as_it_is(&matmul.epilogue);
        let patching_ns = if patches.is_some() { 0.2 * n as f64 * k as f64 } else { 0.0 };
        let cost_ns = batches as f64 * (method.cost_ns(dtype, extents, dense) + patching_ns)
            + epilogue.cost_ns;
        let wanted = (cores * BLOCKS_PER_CORE).min((cost_ns / TASK_NS) as usize);
        let block = block_extents(extents, if cores > 1 { wanted.div_ceil(batches) } else { 1 });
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
            cost_ns,
        }
    }

    pub fn label(&self) -> &'static str {
        match (self.method, &self.patches) {
            (Method::Library, None) => "library matmul",
            (Method::Library, Some(_)) => "library conv",
            (_, None) => "matmul",
            (_, Some(_)) => "conv",
        }
    }

    /// The blocks down and across one matrix.
    fn grid(&self) -> [usize; 2] {
        [self.extents.m.div_ceil(self.block[0]), self.extents.n.div_ceil(self.block[1])]
    }

    fn blocks(&self) -> usize {
        self.batches * self.grid().iter().product::<usize>()
    }

    fn blocks_in_task(&self) -> usize {
        ((self.blocks() as f64 * TASK_NS / self.cost_ns) as usize).max(1)
    }

    pub fn tasks(&self) -> usize {
        self.blocks().div_ceil(self.blocks_in_task())
    }

    pub(super) fn run(&self, buffers: Buffers) -> Outcome {
        buffers
            .run
            .pieces(self.blocks(), self.blocks_in_task(), &|blocks| self.task(buffers, blocks))
    }

    fn task(&self, buffers: Buffers, blocks: Range<usize>) -> Outcome {
        let (Extents { m, n, .. }, [down, across]) = (self.extents, self.grid());
        let width = self.dtype.widened().bytes();
        let mut sums =
            Workspace::new(self.block[0] * self.block[1].next_multiple_of(PANEL) * width);
        let mut epilogue = self.epilogue.epilogue(buffers, width);
        for index in blocks {
            let batch = index / (down * across);
            let rows = piece(m, self.block[0], index / across % down);
            let columns = piece(n, self.block[1], index % across);
            let block = self.block(buffers, batch, Area::new(&rows, &columns));
            (self.multiply)(&block, &mut sums)?;
            if block.pitch > columns.len() && columns.len() == n {
                close_up(
                    sums.elements(block.sums() * width),
                    rows.len(),
                    block.pitch * width,
                    n * width,
                );
            }
            let first = |row: usize| (batch * m + row) * n + columns.start;
            if columns.len() == n {
                epilogue(first(rows.start)..first(rows.end), sums.span());
                continue;
            }
            for (row, start) in rows.zip((0..).step_by(block.pitch * width)) {
                epilogue(first(row)..first(row) + columns.len(), sums.span().skip(start));
            }
        }
        Ok(())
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
            Method::Tiles => area.columns.len().next_multiple_of(tiles::MOST_LANES),
            Method::TurnedTiles | Method::Dots(_) | Method::Library => area.columns.len(),
        };
        Block {
            run: buffers.run,
            left: self.left.get(buffers, batch),
            right,
            depth: self.extents.k,
            area,
            pitch,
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
