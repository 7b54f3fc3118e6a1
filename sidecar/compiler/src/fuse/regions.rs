//! Cuts a nest into regions in which its clamps and choices are settled.
//!
//! Pads and joins are gathers at a clamped coordinate. On each side of a seam they are a plain
//! load or a constant, which suits a device for which one more step costs next to nothing.

use smallvec::smallvec;
use wavegate_wave::program::Op;
use wavegate_wave::{Dtype, Scalar};

use super::expression::add_scaled;
use super::{axes, terms};
use crate::plan::{Access, Index, Nest, Term, TermId, TermKind};

const REGIONS: usize = 32;
/// A smaller nest is left whole.
const LEAST_POINTS: usize = 2048;
/// Sums of two numbers below this cannot wrap.
const REACH: i64 = 1 << 60;

/// Nests that together have the effect of this one, in any order.
pub fn regions(nest: &Nest) -> Vec<Nest> {
    let (mut open, mut done) = (vec![nest.clone()], Vec::new());
    while let Some(mut nest) = open.pop() {
        let is_worthwhile = open.len() + done.len() + 1 < REGIONS
            && nest.row_count() * nest.column_count() >= LEAST_POINTS
            && nest.loads().any(|load| !load.index.terms.is_empty());
        if is_worthwhile {
            settle(&mut nest);
        }
        match is_worthwhile.then(|| seam(&nest)).flatten() {
            Some((axis, at)) => {
                open.extend([at..nest.rows[axis], 0..at].map(|part| region(&nest, axis, part)));
            }
            None => {
                axes::coalesce(&mut nest);
                done.push(nest);
            }
        }
    }
    done
}

fn region(nest: &Nest, axis: usize, part: std::ops::Range<usize>) -> Nest {
    let mut nest = nest.clone();
    nest.rows[axis] = part.len();
    for index in axes::indices_mut(&mut nest) {
        index.offset += index.strides[axis] * part.start as i64;
        index.strides[axis] *= i64::from(part.len() > 1);
    }
    settle(&mut nest);
    nest
}

/// A row axis, and a coordinate on it at which a comparison changes its answer.
fn seam(nest: &Nest) -> Option<(usize, usize)> {
    nest.terms.iter().find_map(|term| {
        let TermKind::Map(op, ref args) = term.kind else { return None };
        let margin = margin(nest, op, args)?;
        let mut moving = margin.strides.iter().enumerate().filter(|(_, stride)| **stride != 0);
        let (Some((axis, &stride)), None) = (moving.next(), moving.next()) else { return None };
        let distance = if stride > 0 { -margin.offset } else { margin.offset + 1 };
        let at = usize::try_from(distance).ok()?.div_ceil(stride.unsigned_abs() as usize);
        (1..*nest.rows.get(axis)?).contains(&at).then_some((axis, at))
    })
}

/// Works out the terms that depend only on where a point is.
fn settle(nest: &mut Nest) {
    let mut moved: Vec<TermId> = Vec::with_capacity(nest.terms.len());
    for position in 0..nest.terms.len() {
        let mut kind = nest.terms[position].kind.clone();
        terms::renumber(&mut kind, &moved);
        let mut same = None;
        match &mut kind {
            TermKind::Index(index) | TermKind::Load(Access { index, .. }) => absorb(nest, index),
            TermKind::Map(op, args) => {
                same = chosen(nest, *op, args);
                kind = computed(nest, *op, args).unwrap_or(kind);
            }
            _ => {}
        }
        nest.terms[position].kind = kind;
        moved.push(same.unwrap_or(TermId(position)));
    }
    nest.stores.iter_mut().for_each(|store| store.value = moved[store.value.0]);
    terms::prune(nest);
}

/// Turns those of an index's terms that are affine into strides.
fn absorb(nest: &Nest, index: &mut Index) {
    for (term, factor) in std::mem::take(&mut index.terms) {
        match affine(nest, term) {
            Some(part) => *index = add_scaled(index.clone(), (&part, factor)),
            None => index.terms.push((term, factor)),
        }
    }
}

/// The argument that an operation gives at every point.
fn chosen(nest: &Nest, op: Op, args: &[TermId]) -> Option<TermId> {
    let truth = |arg: usize| match nest.terms[args[arg].0] {
        Term { kind: TermKind::Constant(scalar), dtype: Dtype::Bool } => Some(scalar.bits() != 0),
        _ => None,
    };
    let position = match op {
        Op::Select => 2 - usize::from(truth(0)?),
        Op::And => truth(0).map(usize::from).or(truth(1).map(|holds| usize::from(!holds)))?,
        Op::Min | Op::Max => match margin(nest, op, args)?.range(&nest.axes()) {
            (_, ..=0) => usize::from(op == Op::Max),
            (0.., _) => usize::from(op == Op::Min),
            _ => return None,
        },
        _ => return None,
    };
    Some(args[position])
}

fn computed(nest: &Nest, op: Op, args: &[TermId]) -> Option<TermKind> {
    let truth = |holds: bool| TermKind::Constant(Scalar::from_bits(Dtype::Bool, holds.into()));
    match op {
        Op::Add => sum(nest, args, 1).map(TermKind::Index),
        Op::Sub => sum(nest, args, -1).map(TermKind::Index),
        Op::Less | Op::LessOrEqual => {
            let (least, greatest) = margin(nest, op, args)?.range(&nest.axes());
            (greatest < 0 || least >= 0).then(|| truth(greatest < 0))
        }
        _ => None,
    }
}

/// For an operation that compares, an index that is negative where the first argument is less.
fn margin(nest: &Nest, op: Op, args: &[TermId]) -> Option<Index> {
    let compares = matches!(op, Op::Less | Op::LessOrEqual | Op::Min | Op::Max);
    let mut margin = compares.then(|| sum(nest, args, -1))??;
    margin.offset -= i64::from(op == Op::LessOrEqual);
    Some(margin)
}

fn sum(nest: &Nest, args: &[TermId], sign: i64) -> Option<Index> {
    Some(add_scaled(affine(nest, args[0])?, (&affine(nest, args[1])?, sign)))
}

fn affine(nest: &Nest, term: TermId) -> Option<Index> {
    let index = match &nest.terms[term.0] {
        Term { kind: TermKind::Constant(scalar), dtype: Dtype::I64 } => {
            let strides = smallvec![0; nest.rows.len() + nest.columns.len()];
            Index { offset: scalar.bits() as i64, strides, ..Index::default() }
        }
        Term { kind: TermKind::Index(index), .. } if index.terms.is_empty() => index.clone(),
        _ => return None,
    };
    let (least, greatest) = index.range(&nest.axes());
    (-REACH < least && greatest < REACH).then_some(index)
}
