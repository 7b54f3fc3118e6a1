//! A softmax over the rows of a tile as one instruction, where its terms would be a dozen.

use pulp::{Simd, WithSimd};
use wavegate_compiler::plan::{Nest, Stage, TermId, TermKind};
use wavegate_wave::Dtype;
use wavegate_wave::arithmetic::exp;
use wavegate_wave::program::{Combine, Op};

use crate::simd::{self, Floats, MOST_LANES, Stored};

/// The terms of one.
#[derive(Clone, Copy)]
pub struct Softmax {
    pub source: TermId,
    pub result: TermId,
    /// The maximum and the sum, which nothing else needs.
    pub reductions: [TermId; 2],
}

impl Softmax {
    pub fn all(nest: &Nest, stages: &[Stage]) -> Vec<Self> {
        let mut uses = vec![0; nest.terms.len()];
        let sources = nest.terms.iter().flat_map(|term| term.kind.sources());
        sources.chain(nest.stores.iter().map(|it| it.value)).for_each(|term| uses[term.0] += 1);
        let found = (0..nest.terms.len()).filter_map(|term| Self::at(nest, TermId(term), &uses));
        found.filter(|softmax| stages[softmax.source.0].varies).collect()
    }

    fn at(nest: &Nest, result: TermId, uses: &[usize]) -> Option<Self> {
        let args = |wanted: Op, term: TermId| match &nest.terms[term.0].kind {
            TermKind::Map(op, args) if *op == wanted => Some(args),
            _ => None,
        };
        // Gives an operation's first argument, and the second if that is its total.
        let against_total = |op, combine, term| {
            let &[each, total] = &args(op, term)?[..] else { return None };
            (nest.terms[total.0].kind == TermKind::Reduce(combine, each)).then_some((each, total))
        };
        let (weight, sum) = against_total(Op::Div, Combine::Add, result)?;
        let distance = args(Op::Exp, weight)?[0];
        let (source, maximum) = against_total(Op::Sub, Combine::Max, distance)?;
        let is_alone = [maximum, distance, weight, sum].map(|term| uses[term.0]) == [1, 1, 2, 1];
        let fits = is_alone && nest.terms[result.0].dtype == Dtype::F32;
        fits.then_some(Self { source, result, reductions: [maximum, sum] })
    }
}

/// Rows have [`MOST_LANES`] columns or more.
pub fn apply(to: &mut [f32], from: &[f32], columns: usize) {
    simd::arch().dispatch(Rows { to, from, columns });
}

struct Rows<'a> {
    to: &'a mut [f32],
    from: &'a [f32],
    columns: usize,
}

impl WithSimd for Rows<'_> {
    type Output = ();

    /// Each stage goes through several rows, so that none waits for its own row's total.
    #[inline(always)]
    fn with_simd<S: Simd>(self, v: S) {
        const TOGETHER: usize = 16;
        let Self { to, from, columns } = self;
        for (to, from) in to.chunks_mut(TOGETHER * columns).zip(from.chunks(TOGETHER * columns)) {
            let mut totals = [0.0; TOGETHER];
            for (total, from) in totals.iter_mut().zip(from.chunks_exact(columns)) {
                *total = greatest(v, from);
            }
            let rows = to.chunks_exact_mut(columns).zip(from.chunks_exact(columns));
            for (total, (to, from)) in totals.iter_mut().zip(rows) {
                *total = weigh(v, to, from, *total);
            }
            for (total, to) in totals.into_iter().zip(to.chunks_exact_mut(columns)) {
                scale(v, to, total.recip());
            }
        }
    }
}

/// It may pass over a NaN, which the sum then has all the same.
#[inline(always)]
fn greatest<S: Simd>(v: S, row: &[f32]) -> f32 {
    let vectors = Floats::<S, f32>::new(v);
    let last = f32::load(vectors, &row[row.len() - S::F32_LANES..]);
    let (mut older, mut newer) = (last, last);
    for lanes in row.chunks_exact(S::F32_LANES) {
        (older, newer) = (newer, v.max_f32s(older, f32::load(vectors, lanes)));
    }
    v.reduce_max_f32s(v.max_f32s(older, newer))
}

/// Gives the sum of the weights, which is at least 1.
#[inline(always)]
fn weigh<S: Simd>(v: S, to: &mut [f32], from: &[f32], greatest: f32) -> f32 {
    let (lanes, last) = (S::F32_LANES, from.len() - S::F32_LANES);
    let mut sum = v.splat_f32s(0.0);
    if !from.len().is_multiple_of(lanes) {
        let new = simd::lanes(v, lanes - from.len() % lanes..MOST_LANES);
        sum = v.and_f32s(weigh_lanes(v, &mut to[last..], &from[last..], greatest), new);
    }
    for (to, from) in to.chunks_exact_mut(lanes).zip(from.chunks_exact(lanes)) {
        sum = v.add_f32s(sum, weigh_lanes(v, to, from, greatest));
    }
    v.reduce_sum_f32s(sum)
}

#[inline(always)]
fn weigh_lanes<S: Simd>(v: S, to: &mut [f32], from: &[f32], greatest: f32) -> S::f32s {
    let mut weights = [f32::load(Floats::<S, f32>::new(v), from)];
    for lane in bytemuck::cast_slice_mut::<_, f32>(&mut weights) {
        *lane = exp(*lane - greatest);
    }
    simd::store::<Floats<S, f32>>(weights[0], to);
    weights[0]
}

#[inline(always)]
fn scale<S: Simd>(v: S, row: &mut [f32], factor: f32) {
    let (vectors, factor, last) =
        (Floats::<S, f32>::new(v), v.splat_f32s(factor), row.len() - S::F32_LANES);
    let end = v.mul_f32s(f32::load(vectors, &row[last..]), factor);
    for lanes in row.chunks_exact_mut(S::F32_LANES) {
        simd::store::<Floats<S, f32>>(v.mul_f32s(f32::load(vectors, lanes), factor), lanes);
    }
    simd::store::<Floats<S, f32>>(end, &mut row[last..]);
}
