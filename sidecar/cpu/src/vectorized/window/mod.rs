//! A reduction over a few taps that slide through its source: pooling, or a depthwise convolution.
//! Many windows are totalled side by side, in registers. The rest of the nest is an epilogue.

mod lines;
mod padding;
mod planes;

use wavegate_compiler::fuse;
use wavegate_compiler::fuse::axes::indices_mut;
use wavegate_compiler::plan::{Access, BufferId, Nest, TermId, TermKind};
use wavegate_wave::Dtype;
use wavegate_wave::program::{Combine, Op};

use self::lines::AlongLines;
pub use self::padding::{Padding, take_paddings};
use self::planes::AcrossPlanes;
use super::Buffers;
use super::nest::{TiledNest, Walk};
use crate::run::Outcome;

/// Few enough for an `f32` to hold their sum well.
const TAPS: usize = 256;

pub trait Window: Send + Sync {
    /// A guess at the time on one core.
    fn cost_ns(&self) -> f64;
    /// The most workers that can share it.
    fn pieces(&self) -> usize;
    fn workspace_bytes(&self) -> usize;
    fn run(&self, buffers: Buffers) -> Outcome;
}

/// `padding` must come from [`take_paddings`].
pub fn of(nest: &Nest, padding: Option<&Padding>) -> Option<Box<dyn Window>> {
    let reduction = Reduction::of(nest)?;
    match AcrossPlanes::new(&reduction, padding) {
        Some(window) => Some(Box::new(window)),
        None => Some(Box::new(AlongLines::new(&reduction)?)),
    }
}

/// A nest's one reduction, which is a maximum of a load, or a sum of a load times its weights.
struct Reduction<'a> {
    nest: &'a Nest,
    position: usize,
    op: Combine,
    source: &'a Access,
    weights: Option<&'a Access>,
    /// Where each tap lies from the first. None is negative, and the last is the greatest.
    offsets: Vec<usize>,
}

impl<'a> Reduction<'a> {
    fn of(nest: &'a Nest) -> Option<Self> {
        let mut reductions = nest.terms.iter().enumerate().filter_map(|(at, term)| {
            if let TermKind::Reduce(op, source) = term.kind { Some((at, op, source)) } else { None }
        });
        let ((position, op, source), last) = (reductions.next()?, nest.rows.len().checked_sub(1)?);
        let fits = reductions.next().is_none()
            && nest.terms[position].dtype == Dtype::F32
            && nest.column_count() <= TAPS
            && !nest.stores.iter().any(|store| nest.follows_columns(&store.to.index));
        let load = |term: TermId| match &nest.terms[term.0].kind {
            TermKind::Load(access) if access.index.terms.is_empty() => Some(access),
            _ => None,
        };
        let (source, weights) = match (fits.then_some(op)?, &nest.terms[source.0].kind) {
            (Combine::Add, TermKind::Map(Op::Mul, args)) => {
                let (a, b) = (load(args[0])?, load(args[1])?);
                if a.index.strides[last] == 0 { (b, Some(a)) } else { (a, Some(b)) }
            }
            (Combine::Add | Combine::Max, _) => (load(source)?, None),
            _ => return None,
        };
        let offsets = tap_offsets(nest, source).map(|offset| usize::try_from(offset).ok());
        let offsets: Vec<_> = offsets.collect::<Option<_>>()?;
        let reach = *offsets.last().filter(|&&reach| reach > 0)?;
        let is_stored = |load: &Access| nest.stores.iter().any(|it| it.to.buffer == load.buffer);
        let slides = offsets.iter().all(|&offset| offset <= reach)
            && weights
                .is_none_or(|weights| weights.index.strides[last] == 0 && !is_stored(weights));
        slides.then_some(Self { nest, position, op, source, weights, offsets })
    }

    /// The extent of each of the rows' axes, and a load's stride on it.
    fn axes(&self, load: &Access) -> Vec<(usize, i64)> {
        self.nest.rows.iter().copied().zip(load.index.strides.iter().copied()).collect()
    }

    /// What the nest does with it.
    fn epilogue(&self) -> TiledNest {
        let mut rest = self.nest.clone();
        rest.terms[self.position].kind = TermKind::Product;
        rest.columns.clear();
        fuse::prune(&mut rest);
        indices_mut(&mut rest).for_each(|index| index.strides.truncate(self.nest.rows.len()));
        TiledNest::as_it_is(&rest)
    }

    /// The weights must be the same on all but so many of the first axes.
    fn taps(&self, axes: usize) -> Taps {
        let weights = self.weights.map(|load| Weights {
            buffer: load.buffer,
            starts: Walk::of(&load.index, &self.nest.rows[..axes]),
            offsets: tap_offsets(self.nest, load).collect(),
            end: load.index.range(&self.nest.axes()).1 as usize + 1,
        });
        let (source, offsets) = (self.source.buffer, self.offsets.clone());
        Taps { op: self.op, source, offsets, weights, epilogue: self.epilogue() }
    }
}

fn tap_offsets(nest: &Nest, load: &Access) -> impl Iterator<Item = i64> {
    let strides = load.index.strides[nest.rows.len()..].iter().copied();
    let walk = Walk::new(0, nest.columns.iter().copied().zip(strides));
    (0..nest.column_count()).map(move |tap| walk.position(tap))
}

/// What each window reads, how that is totalled, and what becomes of the total.
struct Taps {
    op: Combine,
    source: BufferId,
    /// As in [`Reduction`].
    offsets: Vec<usize>,
    weights: Option<Weights>,
    epilogue: TiledNest,
}

/// What a sum's taps are multiplied by.
struct Weights {
    buffer: BufferId,
    starts: Walk,
    offsets: Vec<i64>,
    /// One past the greatest position.
    end: usize,
}

impl Weights {
    /// Those of the window at `start`.
    #[inline(always)]
    fn fetch(&self, buffers: Buffers, start: i64) -> impl Iterator<Item = f32> {
        // SAFETY: a window is not made of a nest that stores to its weights.
        let all = unsafe { buffers.span(self.buffer).read::<f32>(0..self.end) };
        self.offsets.iter().map(move |offset| all[(start + offset) as usize])
    }
}

/// Whether positions rise from each point to the next.
fn is_ascending(axes: &[(usize, i64)]) -> bool {
    let reach = |reach: i64, &(extent, stride): &(usize, i64)| {
        (extent == 1 || stride > reach).then(|| reach + stride * (extent as i64 - 1))
    };
    axes.iter().rev().try_fold(0, reach).is_some()
}
