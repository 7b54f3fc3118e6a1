//! Hands a product to the device's library, with as much of its epilogue as that can do.

use wavegate_wave::program::Op;
use wavegate_wave::{Dtype, Scalar};

use super::operand::Operand;
use super::replace_product;
use crate::plan::{Access, BufferId, Index, MatMul, Nest, TermId, TermKind};
use crate::schedule::nest;
use crate::schedule::place::Draft;
use crate::schedule::scheduler::Scheduler;
use crate::schedule::{Base, Command, LibraryMatMul, Matrix, Place};

/// Returns false, and schedules nothing, if no library takes the product.
pub fn schedule(scheduler: &mut Scheduler, product: &MatMul) -> bool {
    let MatMul { m, n, k, .. } = *product;
    let (dtype, batch) = (scheduler.dtype(product.left.buffer), product.batch.iter().product());
    let [left, right] = Operand::both(product);
    let (Some(left), Some(right)) = (
        matrix(&product.left, dtype, (m, left.row_stride), (k, left.sum_stride)),
        matrix(&product.right, dtype, (k, right.sum_stride), (n, right.row_stride)),
    ) else {
        return false;
    };
    if !scheduler.target.libraries.matmul.contains(&dtype) || !fit(&[batch, k, m * n]) {
        return false;
    }
    // A library call cannot be gated.
    let direct =
        Direct::of(scheduler, &product.epilogue, dtype).filter(|_| scheduler.gate.is_none());
    let Direct { to, bias, relu } = direct.unwrap_or_else(|| Direct {
        to: scheduler.temporary(dtype.widened(), batch * m * n),
        bias: None,
        relu: false,
    });
    let output = Matrix {
        place: Place { offset: 0, ..left.place },
        dtype: scheduler.dtype(to),
        transposed: false,
        leading: n,
        batch_stride: m * n,
    };
    let (operands, fast_math) = ([product.left.buffer, product.right.buffer], scheduler.fast_math);
    let call = move |places: &[Place]| {
        let placed = |matrix: Matrix, buffer: BufferId| {
            let Place { base, offset } = places[buffer.0];
            Matrix { place: Place { base, offset: offset + matrix.place.offset }, ..matrix }
        };
        let (left, right) = (placed(left, operands[0]), placed(right, operands[1]));
        let (output, bias) = (placed(output, to), bias.map(|bias| places[bias.0]));
        Command::MatMul(LibraryMatMul {
            batch,
            m,
            n,
            k,
            left,
            right,
            output,
            bias,
            relu,
            fast_math,
        })
    };
    let buffers = operands.into_iter().chain([to]).chain(bias).collect();
    scheduler.push(Draft::Call { buffers, call: Box::new(call) });
    if direct.is_none() {
        let mut rest = product.epilogue.clone();
        let load = TermKind::Load(Access::dense(to, &rest.rows));
        replace_product(&mut rest, &load);
        crate::fuse::axes::coalesce(&mut rest);
        nest::schedule(scheduler, &rest);
    }
    true
}

fn fit(numbers: &[usize]) -> bool {
    numbers.iter().all(|&number| i32::try_from(number).is_ok())
}

/// An operand as a library sees it, placed relative to its buffer. Each axis is an extent and a
/// stride.
fn matrix(
    access: &Access,
    dtype: Dtype,
    rows: (usize, i64),
    columns: (usize, i64),
) -> Option<Matrix> {
    let leading = |(outer, stride): (usize, i64), (inner, step): (usize, i64)| {
        let leading = if outer == 1 { inner } else { usize::try_from(stride).ok()? };
        ((inner == 1 || step == 1) && leading >= inner).then_some(leading)
    };
    let plain = leading(rows, columns);
    let leading = plain.or_else(|| leading(columns, rows))?;
    let batch_stride = match access.index.strides[..] {
        [_, _] => 0,
        [stride, _, _] => usize::try_from(stride).ok()?,
        _ => return None,
    };
    let place = Place { base: Base::Scratch, offset: access.index.offset as usize * dtype.bytes() };
    let matrix = Matrix { place, dtype, transposed: plain.is_none(), leading, batch_stride };
    fit(&[leading, batch_stride]).then_some(matrix)
}

/// An epilogue that the library does all of.
#[derive(Clone, Copy)]
struct Direct {
    to: BufferId,
    bias: Option<BufferId>,
    relu: bool,
}

impl Direct {
    fn of(scheduler: &Scheduler, epilogue: &Nest, dtype: Dtype) -> Option<Self> {
        let [store] = &epilogue.stores[..] else { return None };
        let kind = |term: TermId| &epilogue.terms[term.0].kind;
        let args = |term, op| epilogue.arguments(term, op);
        let uncast = |term| args(term, Op::Cast).map_or(term, |args| args[0]);
        let stored = scheduler.dtype(store.to.buffer);
        let mut term = uncast(store.value);
        let mut direct = Self { to: store.to.buffer, bias: None, relu: false };
        // A library's ReLU may turn NaN into 0.
        if let Some(&[value, floor]) = args(term, Op::Max).filter(|_| scheduler.fast_math)
            && *kind(floor) == TermKind::Constant(Scalar::from_bits(dtype.widened(), 0))
        {
            (term, direct.relu) = (value, true);
        }
        if let Some(&[first, second]) = args(term, Op::Add)
            && let (value, bias) =
                if *kind(second) == TermKind::Product { (second, first) } else { (first, second) }
            && let TermKind::Load(Access { buffer, index }) = kind(uncast(bias))
            && let Some((1, outer)) = index.strides.split_last()
            && index.offset == 0
            && index.terms.is_empty()
            && outer.iter().all(|&stride| stride == 0)
            && scheduler.dtype(*buffer) == stored
        {
            (term, direct.bias) = (value, Some(*buffer));
        }
        let is_plain = direct.bias.is_none() && !direct.relu;
        let fits = *kind(term) == TermKind::Product
            && [dtype, dtype.widened()].contains(&stored)
            && store.to.index == Index::dense(&epilogue.rows, 0)
            && (is_plain || scheduler.target.libraries.matmul_epilogue);
        fits.then_some(direct)
    }
}
