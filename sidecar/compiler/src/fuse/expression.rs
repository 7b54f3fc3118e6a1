//! Turns a value, read at a position that depends on a nest's axes, into terms.

use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};
use wavegate_wave::program::{Affine, Coordinate, Op, Prim, Value};
use wavegate_wave::{Dtype, Scalar, Shape};

use super::axes;
use super::buffers::Buffers;
use super::terms::Terms;
use crate::plan::{Access, Index, TermId, TermKind};

/// Where in a tensor. It stays flat for as long as it can, since that needs no division.
pub enum Position {
    Flat(Index),
    Coordinates(Vec<Index>),
}

pub struct Expression<'a> {
    buffers: &'a Buffers<'a>,
    axes: &'a [usize],
    pub terms: Terms,
    /// The greatest value of each term that appears in an index. None is ever negative.
    ceilings: HashMap<TermId, i64>,
    /// A cut in the axes that would save a division.
    pub wanted_cut: Option<usize>,
}

impl<'a> Expression<'a> {
    pub fn new(buffers: &'a Buffers, axes: &'a [usize]) -> Self {
        Self {
            buffers,
            axes,
            terms: Terms::default(),
            ceilings: HashMap::default(),
            wanted_cut: None,
        }
    }

    /// The index with these strides over `shape`, whose cuts the nest's axes have.
    pub fn strided(&self, shape: &[usize], strides: impl Iterator<Item = usize>) -> Index {
        let strides = strides.map(|stride| stride as i64).collect();
        let mut index = Index { strides, ..Index::default() };
        axes::restate(&mut index, shape, self.axes);
        index
    }

    /// The coordinate on one axis of such a shape.
    pub fn coordinate(&self, shape: &[usize], axis: usize) -> Index {
        self.strided(shape, (0..shape.len()).map(|other| usize::from(other == axis)))
    }

    /// Loads a value if it is stored, and otherwise computes it.
    pub fn read(&mut self, value: Value, at: &Position) -> TermId {
        let graph = self.buffers.graph;
        let value = graph.original(value);
        let ty = graph.ty(value);
        let kind = match (graph.prim(value), self.buffers.of(value)) {
            (Prim::Literal(tensor), _) if ty.elements() == 1 => TermKind::Constant(tensor.get(0)),
            (_, Some(buffer)) => {
                TermKind::Load(Access { buffer, index: self.flat(at, &ty.strides()) })
            }
            (_, None) => return self.compute(value, at),
        };
        self.terms.add(kind, ty.dtype())
    }

    pub fn compute(&mut self, value: Value, at: &Position) -> TermId {
        let graph = self.buffers.graph;
        let ty = graph.ty(value);
        match graph.prim(value) {
            Prim::Fill(scalar) => self.terms.add(TermKind::Constant(*scalar), ty.dtype()),
            Prim::Iota { axis } => {
                let index = self.coordinates(at, ty.shape()).swap_remove(*axis);
                self.terms.add(TermKind::Index(index), Dtype::I64)
            }
            Prim::Map { op, args } => {
                let mut terms = SmallVec::<[TermId; 3]>::new();
                for &arg in args {
                    let same = |&other: &Value| graph.original(other) == graph.original(arg);
                    let earlier = args[..terms.len()].iter().position(same);
                    terms.push(earlier.map_or_else(|| self.read(arg, at), |first| terms[first]));
                }
                self.map(*op, terms, ty.dtype())
            }
            Prim::Reshape(source) => {
                self.read(*source, &Position::Flat(self.flat(at, &ty.strides())))
            }
            Prim::View { source, coordinates } => {
                let own = self.coordinates(at, ty.shape());
                let mapped = coordinates.iter().map(|affine| self.affine(affine, &own));
                self.read(*source, &Position::Coordinates(mapped.collect()))
            }
            Prim::Gather { source, coordinates } => {
                let own = self.coordinates(at, ty.shape());
                let extents = graph.ty(*source).shape();
                let mapped =
                    coordinates.iter().zip(extents).map(|(coordinate, &extent)| match coordinate {
                        Coordinate::Affine(affine) => self.affine(affine, &own),
                        Coordinate::Data(data) => self.clamped(*data, at, extent),
                    });
                let mapped = Position::Coordinates(mapped.collect());
                self.read(*source, &mapped)
            }
            prim => unreachable!("{prim:?} is a step of its own"),
        }
    }

    fn map(&mut self, op: Op, args: SmallVec<[TermId; 3]>, dtype: Dtype) -> TermId {
        let two = TermKind::Constant(Scalar::from_i128(dtype, 2));
        let kind = match op {
            Op::Pow if self.terms.list[args[1].0].kind == two => {
                TermKind::Map(Op::Mul, smallvec![args[0], args[0]])
            }
            _ => TermKind::Map(op, args),
        };
        self.terms.add(kind, dtype)
    }

    fn constant(&self, offset: i64) -> Index {
        Index { offset, strides: smallvec![0; self.axes.len()], terms: SmallVec::new() }
    }

    fn affine(&self, affine: &Affine, coordinates: &[Index]) -> Index {
        let steps = affine.steps.iter().map(|&(axis, step)| (&coordinates[axis], step));
        steps.fold(self.constant(affine.offset), add_scaled)
    }

    fn flat(&self, at: &Position, strides: &Shape) -> Index {
        match at {
            Position::Flat(index) => index.clone(),
            Position::Coordinates(coordinates) => {
                let strides = strides.iter().map(|&stride| stride as i64);
                coordinates.iter().zip(strides).fold(self.constant(0), add_scaled)
            }
        }
    }

    fn coordinates(&mut self, at: &Position, shape: &[usize]) -> Vec<Index> {
        let mut rest = match at {
            Position::Coordinates(coordinates) => {
                let settle = |(index, &extent): (&Index, _)| {
                    if extent == 1 { self.constant(0) } else { index.clone() }
                };
                return coordinates.iter().zip(shape).map(settle).collect();
            }
            Position::Flat(index) => index.clone(),
        };
        let mut coordinates = vec![self.constant(0); shape.len()];
        let mut moving = (0..shape.len()).filter(|&axis| shape[axis] > 1);
        if let Some(outermost) = moving.next() {
            for axis in moving.rev() {
                (rest, coordinates[axis]) = self.divide(rest, shape[axis] as i64);
            }
            coordinates[outermost] = rest;
        }
        coordinates
    }

    /// A quotient and remainder. They are affine if what `divisor` does not divide cannot carry.
    fn divide(&mut self, mut rest: Index, divisor: i64) -> (Index, Index) {
        let mut quotient = self.constant(0);
        for (whole, stride) in quotient.strides.iter_mut().zip(&mut rest.strides) {
            if *stride % divisor == 0 {
                *whole = std::mem::take(stride) / divisor;
            }
        }
        (quotient.terms, rest.terms) =
            rest.terms.into_iter().partition(|(_, factor)| factor % divisor == 0);
        quotient.terms.iter_mut().for_each(|(_, factor)| *factor /= divisor);
        let (least, greatest) = self.range(&rest);
        quotient.offset = least.div_euclid(divisor);
        rest.offset -= quotient.offset * divisor;
        let greatest = greatest - quotient.offset * divisor;
        if greatest < divisor {
            return (quotient, rest);
        }
        self.wanted_cut = self.wanted_cut.or_else(|| self.cut_that_divides(&rest, divisor));
        let dividend = self.terms.add(TermKind::Index(rest), Dtype::I64);
        let (carry, remainder) =
            (self.by(Op::Div, dividend, divisor), self.by(Op::Rem, dividend, divisor));
        let carry = self.bounded(carry, greatest / divisor);
        (add_scaled(quotient, (&carry, 1)), self.bounded(remainder, divisor - 1))
    }

    fn range(&self, index: &Index) -> (i64, i64) {
        let terms = index.terms.iter().map(|(term, factor)| factor * self.ceilings[term]);
        terms.fold(index.range(self.axes), |(least, greatest), reach| {
            (least + reach.min(0), greatest + reach.max(0))
        })
    }

    /// Where to split an axis so that its outer part moves by multiples of `divisor`.
    fn cut_that_divides(&self, index: &Index, divisor: i64) -> Option<usize> {
        index.strides.iter().enumerate().find_map(|(axis, &stride)| {
            let inner = (stride != 0 && divisor % stride == 0)
                .then(|| (divisor / stride).unsigned_abs())? as usize;
            let fits = self.axes[axis] > inner && self.axes[axis].is_multiple_of(inner);
            fits.then(|| inner * self.axes[axis + 1..].iter().product::<usize>())
        })
    }

    fn clamped(&mut self, data: Value, at: &Position, extent: usize) -> Index {
        let (given, last) = (self.read(data, at), extent as i64 - 1);
        let raised = self.by(Op::Max, given, 0);
        let inside = self.by(Op::Min, raised, last);
        if last == 0 { self.constant(0) } else { self.bounded(inside, last) }
    }

    fn by(&mut self, op: Op, term: TermId, constant: i64) -> TermId {
        let constant = TermKind::Constant(Scalar::from_i128(Dtype::I64, constant.into()));
        let constant = self.terms.add(constant, Dtype::I64);
        self.terms.add(TermKind::Map(op, smallvec![term, constant]), Dtype::I64)
    }

    fn bounded(&mut self, term: TermId, ceiling: i64) -> Index {
        self.ceilings.insert(term, ceiling);
        Index { terms: smallvec![(term, 1)], ..self.constant(0) }
    }
}

pub fn add_scaled(mut sum: Index, (index, factor): (&Index, i64)) -> Index {
    let add = |total: &mut i64, part: i64| *total += part * factor;
    add(&mut sum.offset, index.offset);
    sum.strides.iter_mut().zip(&index.strides).for_each(|(total, &part)| add(total, part));
    for &(term, part) in &index.terms {
        let at = sum.terms.binary_search_by_key(&term, |&(term, _)| term).unwrap_or_else(|at| {
            sum.terms.insert(at, (term, 0));
            at
        });
        add(&mut sum.terms[at].1, part);
    }
    sum.terms.retain(|&mut (_, factor)| factor != 0);
    sum
}
