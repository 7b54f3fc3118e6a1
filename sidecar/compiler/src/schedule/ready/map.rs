//! One kernel for the common operations on `f32`, over up to two axes.

use wavegate_wave::program::Op;
use wavegate_wave::{Dtype, Scalar};

use super::{general, is_allowed};
use crate::ir::{Built, Kernel, Val};
use crate::plan::{Access, BufferId, Index, Nest, TermId, TermKind};
use crate::schedule::scheduler::{Scheduler, full_workgroup};
use crate::schedule::steps::NARROW_ELEMENTS;
use crate::target::Target;

const UNARY: [Op; 7] = [Op::Neg, Op::Abs, Op::Sqrt, Op::Exp, Op::Log, Op::Erf, Op::Tanh];
const BINARY: [Op; 6] = [Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Max, Op::Min];
/// The points of each work-item, whose loads are in flight together.
const POINTS: usize = 4;

struct Map {
    /// A position in [`UNARY`] followed by [`BINARY`].
    operation: usize,
    sides: [Side; 2],
    output: BufferId,
    points: usize,
    last_extent: usize,
}

#[derive(Clone, Copy)]
enum Side {
    Constant(Scalar),
    /// With its offset and its two strides.
    Load(BufferId, [i64; 3]),
}

pub fn kernel(target: &Target) -> Kernel {
    let sides = [Side::Constant(Scalar::from_bits(Dtype::F32, 0)); 2];
    Map { operation: 0, sides, output: BufferId(0), points: 1, last_extent: 1 }.build(target).kernel
}

/// Returns false, and schedules nothing, if the nest is not such an operation.
pub fn run_map(scheduler: &mut Scheduler, nest: &Nest) -> bool {
    let Some(map) = Map::of(scheduler, nest) else { return false };
    let groups = map.points.div_ceil(POINTS * full_workgroup(scheduler.target));
    scheduler.launch_built("map", groups, map.build(scheduler.target));
    true
}

impl Map {
    fn of(scheduler: &Scheduler, nest: &Nest) -> Option<Self> {
        let [store] = &nest.stores[..] else { return None };
        let TermKind::Map(op, args) = &nest.terms[store.value.0].kind else { return None };
        let is_narrow = |to: &Access| scheduler.buffers[to.buffer.0].elements <= NARROW_ELEMENTS;
        let fits = is_allowed(scheduler)
            && nest.terms.iter().all(|term| term.dtype == Dtype::F32)
            && nest.rows.len() <= 2
            && nest.columns.is_empty()
            && store.to.index == Index::dense(&nest.rows, 0)
            && nest.loads().chain([&store.to]).all(is_narrow);
        let side = |term: TermId| match &nest.terms[term.0].kind {
            TermKind::Constant(scalar) => Some(Side::Constant(*scalar)),
            TermKind::Load(Access { buffer, index }) => {
                let stride = |from_end| index.strides.iter().nth_back(from_end).map_or(0, |&by| by);
                Some(Side::Load(*buffer, [index.offset, stride(1), stride(0)]))
            }
            _ => None,
        };
        Some(Self {
            operation: UNARY.iter().chain(&BINARY).position(|known| fits && known == op)?,
            sides: [side(args[0])?, side(args[args.len() - 1])?],
            output: store.to.buffer,
            points: nest.row_count(),
            last_extent: nest.rows.last().map_or(1, |&extent| extent),
        })
    }

    fn build(&self, target: &Target) -> Built {
        let workgroup = full_workgroup(target);
        let b = general(workgroup, Dtype::U32);
        let (first, last) = (b.group() * (POINTS * workgroup) + b.item(), b.size(self.points - 1));
        let points: Vec<_> = (0..POINTS).map(|at| first + at * workgroup).collect();
        let places: Vec<_> =
            points.iter().map(|at| at.min(last).divide(self.last_extent)).collect();
        let [lefts, rights] = self.sides.map(|side| {
            let (constant, buffer, steps) = match side {
                Side::Constant(scalar) => (Some(scalar), self.output, [0; 3]),
                Side::Load(buffer, steps) => (None, buffer, steps),
            };
            let (buffer, [offset, down, across]) =
                (b.buffer(buffer, Dtype::F32), steps.map(|step| b.stride(step)));
            let value = b.argument(constant.unwrap_or(Scalar::from_bits(Dtype::F32, 0)));
            let load = |&(row, column)| buffer.load(offset + down * row + across * column);
            let loads = || places.iter().map(load).collect();
            b.choose(b.flag(constant.is_some()), || vec![value; POINTS], loads)
        });
        let results = b.switch(b.size(self.operation), 0..UNARY.len() + BINARY.len(), &|case| {
            let apply = |(&left, &right)| match UNARY.get(case) {
                Some(&op) => Val::unary(left, op),
                None => Val::map(BINARY[case - UNARY.len()], Dtype::F32, &[left, right]),
            };
            lefts.iter().zip(&rights).map(apply).collect()
        });
        let output = b.buffer(self.output, Dtype::F32);
        for (point, result) in points.into_iter().zip(results) {
            b.when(!last.lt(point), || output.store(point, result));
        }
        b.finish()
    }
}
