//! Computes a nest's terms at a point, or at a few neighbouring points at once.

use std::cell::RefCell;

use foldhash::HashMap;
use wavegate_wave::program::Op;
use wavegate_wave::{Dtype, Scalar};

use super::steps::NARROW_ELEMENTS;
use crate::ir::{Builder, Val};
use crate::plan::{Access, Index, Nest, Store, Term, TermId, TermKind};

/// Each holds registers until it is used.
const EARLY_LOADS: usize = 6;

/// `width` points in a line along the last axis, and what is known there.
#[derive(Clone)]
pub struct Point<'b> {
    /// Of the first point. The last is a multiple of `width`.
    pub coordinates: Vec<Val<'b>>,
    pub width: usize,
    /// For each term: nothing yet, one value that all the points share, or one for each.
    pub values: Vec<Vec<Val<'b>>>,
}

pub struct Terms<'b, 'n> {
    builder: &'b Builder,
    nest: &'n Nest,
    /// The offset, strides and factors of each index, so that they become arguments only once.
    numbers: RefCell<HashMap<(&'n Index, Dtype), Vec<Val<'b>>>>,
}

impl<'b, 'n> Terms<'b, 'n> {
    pub fn new(builder: &'b Builder, nest: &'n Nest) -> Self {
        Self { builder, nest, numbers: RefCell::default() }
    }

    pub fn point(&self, coordinates: Vec<Val<'b>>, width: usize) -> Point<'b> {
        Point { coordinates, width, values: vec![Vec::new(); self.nest.terms.len()] }
    }

    /// A point with no coordinates, for many to start from and so share their constants' arguments.
    pub fn constants(&self) -> Point<'b> {
        let mut point = self.point(Vec::new(), 1);
        let is_constant =
            |term: &TermId| matches!(self.nest.terms[term.0].kind, TermKind::Constant(_));
        self.compute(&mut point, (0..self.nest.terms.len()).map(TermId).filter(is_constant));
        point
    }

    /// Gives values to the terms that a kernel has at hand.
    pub fn supply(
        &self,
        point: &mut Point<'b>,
        wants: impl Fn(&TermKind) -> bool,
        given: &[Val<'b>],
    ) {
        let values = self.nest.terms.iter().zip(&mut point.values);
        values
            .filter(|(term, _)| wants(&term.kind))
            .for_each(|(_, values)| *values = given.to_vec());
    }

    pub fn supply_product(&self, point: &mut Point<'b>, sums: &[Val<'b>]) {
        self.supply(point, |kind| *kind == TermKind::Product, sums);
    }

    /// Computes these terms, and what they need. Products and reductions must be known.
    pub fn compute(&self, point: &mut Point<'b>, wanted: impl IntoIterator<Item = TermId>) {
        let needed = self.start(point, wanted);
        for (position, term) in self.nest.terms.iter().enumerate().filter(|&(at, _)| needed[at]) {
            if point.values[position].is_empty() {
                point.values[position] = self.term(point, term);
            }
        }
    }

    /// Starts the first loads that these terms need, and says of each term whether they need it.
    pub fn start(
        &self,
        point: &mut Point<'b>,
        wanted: impl IntoIterator<Item = TermId>,
    ) -> Vec<bool> {
        let terms = &self.nest.terms;
        let mut needed = vec![false; terms.len()];
        wanted.into_iter().for_each(|term| needed[term.0] = true);
        for (position, term) in terms.iter().enumerate().rev() {
            needed[position] &= point.values[position].is_empty();
            if needed[position] {
                term.kind.sources().iter().for_each(|source| needed[source.0] = true);
            }
        }
        self.compute_loads(point, |position| needed[position]);
        needed
    }

    /// Starts some loads early, so that a GPU waits for them together. Its compiler would not move
    /// them past a branch, and division and square root have one.
    pub fn compute_loads(&self, point: &mut Point<'b>, is_wanted: impl Fn(usize) -> bool) {
        let most = if self.builder.workgroup() > 1 { EARLY_LOADS } else { 0 };
        let loads = self.nest.terms.iter().enumerate().filter(|&(position, term)| {
            is_wanted(position)
                && matches!(&term.kind, TermKind::Load(from) if from.index.terms.is_empty())
        });
        for (position, term) in loads.take(most) {
            point.values[position] = self.term(point, term);
        }
    }

    /// Makes these stores, after all the loads that any of them needs.
    pub fn store(&self, point: &mut Point<'b>, stores: &[&'n Store]) {
        self.compute(point, stores.iter().map(|store| store.value));
        for Store { to, value } in stores {
            let values: Vec<_> = (0..point.width).map(|at| point.value(*value, at)).collect();
            let buffer = self.builder.buffer(to.buffer, values[0].dtype());
            if is_vector(point, &to.index) {
                buffer.store_vector(self.first_position(point, &to.index), &values);
                continue;
            }
            let positions = self.index(point, &to.index, self.builder.index_dtype());
            positions.into_iter().zip(values).for_each(|(at, value)| buffer.store(at, value));
        }
    }

    fn term(&self, point: &Point<'b>, term: &'n Term) -> Vec<Val<'b>> {
        match &term.kind {
            TermKind::Constant(scalar) => vec![self.builder.number(*scalar)],
            TermKind::Index(index) => self.index(point, index, Dtype::I64),
            TermKind::Load(Access { buffer, index }) => {
                let buffer = self.builder.buffer(*buffer, term.dtype);
                if is_vector(point, index) {
                    return buffer.load_vector(self.first_position(point, index), point.width);
                }
                let positions = self.index(point, index, self.builder.index_dtype());
                positions.into_iter().map(|position| buffer.load(position)).collect()
            }
            TermKind::Map(op, args) => {
                let width = args.iter().map(|arg| point.values[arg.0].len()).max().unwrap_or(1);
                let values = |at| args.iter().map(|&arg| point.value(arg, at)).collect::<Vec<_>>();
                (0..width).map(|at| self.map(*op, term.dtype, args, &values(at))).collect()
            }
            TermKind::Reduce(..) | TermKind::Product => unreachable!("the kernel supplies it"),
        }
    }

    fn map(&self, op: Op, dtype: Dtype, args: &[TermId], values: &[Val<'b>]) -> Val<'b> {
        if let (Op::Div | Op::Rem, &[dividend, divisor]) = (op, args)
            && let Some(divisor) = self.narrow_divisor(dividend, divisor)
        {
            let (quotient, remainder) = values[0].cast(Dtype::U32).divide(divisor);
            return if op == Op::Div { quotient } else { remainder }.cast(dtype);
        }
        Val::map(op, dtype, values)
    }

    /// The divisor, where a division recovers a coordinate and needs only 32 bits.
    fn narrow_divisor(&self, dividend: TermId, divisor: TermId) -> Option<usize> {
        let kind = |term: TermId| &self.nest.terms[term.0].kind;
        let (TermKind::Index(index), TermKind::Constant(divisor)) = (kind(dividend), kind(divisor))
        else {
            return None;
        };
        let reaches = index.strides.iter().zip(self.nest.axes());
        let reaches = reaches.map(|(&stride, extent)| i128::from(stride) * (extent as i128 - 1));
        let (least, most) = reaches
            .fold((index.offset.into(), index.offset.into()), |(a, z), by| {
                (by.min(0) + a, by.max(0) + z)
            });
        let (limit, divisor) = (NARROW_ELEMENTS as i128, divisor.to_i128());
        let narrow = self.builder.index_dtype() == Dtype::U32
            && index.terms.is_empty()
            && (0..=limit).contains(&least)
            && (0..=limit).contains(&most)
            && (1..=limit).contains(&divisor);
        narrow.then_some(divisor as usize)
    }

    fn first_position(&self, point: &Point<'b>, index: &'n Index) -> Val<'b> {
        self.index_at(point, index, self.builder.index_dtype(), 1)[0]
    }

    fn index(&self, point: &Point<'b>, index: &'n Index, dtype: Dtype) -> Vec<Val<'b>> {
        let moves = index.strides.last().is_some_and(|&stride| stride != 0);
        let width = if moves || has_varying_terms(point, index) { point.width } else { 1 };
        self.index_at(point, index, dtype, width)
    }

    /// An index at the first `width` points.
    fn index_at(
        &self,
        point: &Point<'b>,
        index: &'n Index,
        dtype: Dtype,
        width: usize,
    ) -> Vec<Val<'b>> {
        let mut numbers = self.numbers.borrow_mut();
        let numbers = numbers.entry((index, dtype)).or_insert_with(|| {
            let factors = index.terms.iter().map(|(_, factor)| factor);
            let all = [&index.offset].into_iter().chain(&index.strides).chain(factors);
            all.map(|&value| self.builder.number(Scalar::from_bits(dtype, value as u64))).collect()
        });
        let (strides, factors) = numbers[1..].split_at(index.strides.len());
        let add = |sum: Val<'b>, (value, &factor): (Val<'b>, &Val<'b>)| match factor.known() {
            Some(0) => sum,
            _ => sum + value.cast(dtype) * factor,
        };
        let first = point.coordinates.iter().copied().zip(strides).fold(numbers[0], add);
        let at = |at: usize| {
            let moved = strides.last().map_or(first, |&stride| first + stride * at);
            let terms = index.terms.iter().map(|&(term, _)| point.value(term, at));
            terms.zip(factors).fold(moved, add)
        };
        (0..width).map(at).collect()
    }
}

impl<'b> Point<'b> {
    pub fn value(&self, term: TermId, at: usize) -> Val<'b> {
        let values = &self.values[term.0];
        values[at % values.len()]
    }
}

fn has_varying_terms(point: &Point, index: &Index) -> bool {
    index.terms.iter().any(|(term, _)| point.values[term.0].len() > 1)
}

/// Whether the points' elements are consecutive, and start at a multiple of their number.
fn is_vector(point: &Point, index: &Index) -> bool {
    let Some((1, outer)) = index.strides.split_last() else { return false };
    let factors = index.terms.iter().map(|(_, factor)| factor);
    let mut steps = outer.iter().chain(factors).chain([&index.offset]);
    steps.all(|step| step % point.width as i64 == 0) && !has_varying_terms(point, index)
}
