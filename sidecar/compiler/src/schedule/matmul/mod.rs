//! Matrix products: by a library, by one of three tiled kernels, or as an ordinary nest.

mod attention;
mod chain;
mod flash;
mod library;
mod operand;
mod output;
mod padded;
mod pieced;
mod pieces;
mod skinny;
mod softmax;
mod split;
mod tiled;
mod top;

use smallvec::smallvec;
use wavegate_wave::Dtype;
use wavegate_wave::program::{Combine, Op};

pub use chain::Fused;
pub use top::schedule_top;

use super::scheduler::Scheduler;
use super::{Tier, nest, ready};
use crate::fuse::axes::indices_mut;
use crate::ir::{Builder, unsigned};
use crate::plan::{Access, MatMul, Nest, Term, TermId, TermKind};
use crate::target::Target;
use output::{Output, Tile};
use pieced::Pieced;
use skinny::Skinny;
use tiled::Tiled;

/// Up to this many rows, each element of the right operand is used too seldom to stage it.
const SKINNY_ROWS: usize = 8;
/// A product with a shorter sum, or with fewer multiplications, gains nothing from tiles.
const SHORT_SUM: usize = 8;
const SMALL_PRODUCT: usize = 1024;
/// A longer sum is worth cutting up, if there are too few of them to fill the device.
const LONG_SUM: usize = 16_384;

pub fn schedule(scheduler: &mut Scheduler, product: &MatMul) {
    if let Some(pieced) = Pieced::find(scheduler, product) {
        return pieced.launch(scheduler, product);
    }
    if padded::schedule(scheduler, product)
        || library::schedule(scheduler, product)
        || ready::run_matmul(scheduler, product)
        || split::schedule(scheduler, product)
    {
        return;
    }
    let is_tall = product.n <= SKINNY_ROWS && product.n < product.m;
    let product = &if is_tall { transposed(product) } else { product.clone() };
    let dtype = scheduler.dtype(product.left.buffer);
    match Method::choose(scheduler, product) {
        Some(method) => method.launch(scheduler, product, Output::Stores),
        None => nest::schedule(scheduler, &as_nest(product, dtype)),
    }
}

#[derive(Clone, Copy)]
pub enum Method {
    Skinny(Skinny),
    Tiled(Tiled),
}

impl Method {
    fn choose(scheduler: &Scheduler, product: &MatMul) -> Option<Self> {
        let MatMul { m, n, k, .. } = *product;
        let few_long_sums =
            k > LONG_SUM && product.epilogue.row_count() < scheduler.capacity() / 64;
        if scheduler.tier == Tier::ReadyBuilt
            || k <= SHORT_SUM
            || (m * n).saturating_mul(k) <= SMALL_PRODUCT
            || few_long_sums
        {
            return None;
        }
        let dtype = scheduler.dtype(product.left.buffer);
        let tiled = Tiled::new(scheduler.target, dtype, [m, n]).filter(|tiled| {
            let rows = if tiled.uses_matrix_units() { SKINNY_ROWS / 2 } else { SKINNY_ROWS };
            m > rows && tiled.tile().count(product) >= scheduler.target.compute_units / 2
        });
        Some(tiled.map_or_else(|| Self::Skinny(Skinny::new(scheduler, product)), Self::Tiled))
    }

    /// The method whose kernel can serve every shape and layout.
    pub fn general(target: &Target, dtype: Dtype) -> Option<Self> {
        Tiled::new(target, dtype, [tiled::SIDE; 2]).map(Self::Tiled)
    }

    fn tile(self) -> Tile {
        match self {
            Self::Skinny(skinny) => skinny.tile(),
            Self::Tiled(tiled) => tiled.tile(),
        }
    }

    pub fn groups(self, product: &MatMul) -> usize {
        self.tile().count(product)
    }

    pub fn build(self, b: &Builder, product: &MatMul) {
        self.build_to(b, product, Output::Stores);
    }

    fn build_to(self, b: &Builder, product: &MatMul, output: Output) {
        match self {
            Self::Skinny(skinny) => skinny.build(b, product, output),
            Self::Tiled(tiled) => tiled.build(b, product, output),
        }
    }

    fn launch(self, scheduler: &mut Scheduler, product: &MatMul, output: Output) {
        let label = if matches!(self, Self::Tiled(_)) { "tiled matmul" } else { "skinny matmul" };
        scheduler.launch(label, self.groups(product), |b| self.build_to(b, product, output));
    }
}

/// The dtype that products are summed in. Integers wrap, so their sign does not matter.
fn summed(dtype: Dtype) -> Dtype {
    if dtype.is_float() { dtype.widened() } else { unsigned(dtype.bytes().max(4)) }
}

/// The same step, with the roles of the operands exchanged.
fn transposed(product: &MatMul) -> MatMul {
    let MatMul { batch, m, n, k, mut left, mut right, mut epilogue } = product.clone();
    let (rows, columns) = (batch.len(), batch.len() + 1);
    epilogue.rows.swap(rows, columns);
    let indices = indices_mut(&mut epilogue).chain([&mut left.index, &mut right.index]);
    indices.for_each(|index| index.strides.swap(rows, columns));
    MatMul { batch, m: n, n: m, k, left: right, right: left, epilogue }
}

/// The epilogue, with the product as a reduction over a column axis.
fn as_nest(product: &MatMul, dtype: Dtype) -> Nest {
    let (mut left, mut right) = (product.left.clone(), product.right.clone());
    let rows = product.batch.len();
    left.index.strides.insert(rows + 1, 0);
    right.index.strides.swap(rows, rows + 1);
    right.index.strides.insert(rows, 0);
    let load = |access: Access| Term { kind: TermKind::Load(access), dtype };
    let map = |op, args| Term { kind: TermKind::Map(op, args), dtype: dtype.widened() };
    let terms = vec![
        load(left),
        load(right),
        map(Op::Cast, smallvec![TermId(0)]),
        map(Op::Cast, smallvec![TermId(1)]),
        map(Op::Mul, smallvec![TermId(2), TermId(3)]),
    ];
    let sum = TermKind::Reduce(Combine::Add, TermId(terms.len() - 1));
    let mut nest = Nest { columns: smallvec![product.k], ..product.epilogue.clone() };
    indices_mut(&mut nest).for_each(|index| index.strides.push(0));
    nest::prepend(&mut nest, terms);
    replace_product(&mut nest, &sum);
    nest
}

fn replace_product(nest: &mut Nest, with: &TermKind) {
    for term in nest.terms.iter_mut().filter(|term| term.kind == TermKind::Product) {
        term.kind = with.clone();
    }
}
