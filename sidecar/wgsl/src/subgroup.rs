//! Subgroup operations, from ballots and shuffles.

use naga::{CollectiveOperation, GatherMode, Statement, SubgroupOperation};
use wavegate_compiler::ir::{Expression, SUBGROUP, Subgroup, Val};
use wavegate_wave::Dtype;
use wavegate_wave::program::{Combine, Op};

use crate::bits::leading_zeros;
use crate::function::Frame;
use crate::math;
use crate::problem::Result;

/// The work-items that take part in one operation.
#[derive(Clone, Copy)]
struct Lanes<'b> {
    active: Val<'b>,
    own: Val<'b>,
}

pub fn operation<'b>(frame: &Frame<'_, 'b>, statement: &Statement) -> Result<Vec<Val<'b>>> {
    let builder = frame.unit.draft.builder;
    let active = builder.define(Dtype::U32, Expression::Subgroup(Subgroup::ActiveLanes));
    let lanes = Lanes { active, own: builder.item() % SUBGROUP };
    Ok(match *statement {
        Statement::SubgroupBallot { predicate, .. } => {
            let condition = predicate.map(|predicate| frame.data(predicate)).transpose()?;
            let votes = condition.map_or(active, |condition| lanes.ballot(condition[0]));
            vec![votes, builder.word(0), builder.word(0), builder.word(0)]
        }
        Statement::SubgroupGather { mode, argument, .. } => {
            let from = lanes.source(frame, mode)?;
            frame.widened(argument)?.into_iter().map(|value| lanes.read(value, from)).collect()
        }
        Statement::SubgroupCollectiveOperation { op, collective_op, argument, .. } => {
            let values = frame.widened(argument)?.into_iter();
            let results = values.map(|value| lanes.collect(op, collective_op, value));
            frame.unit.draft.unbroken(|| results.collect())
        }
        _ => unreachable!("{statement:?} is no subgroup operation"),
    })
}

impl<'b> Lanes<'b> {
    fn source(self, frame: &Frame<'_, 'b>, mode: GatherMode) -> Result<Val<'b>> {
        let given = |handle| frame.data(handle).map(|data| data[0].cast(Dtype::U32));
        Ok(match mode {
            GatherMode::BroadcastFirst => leading_zeros(self.active & !(self.active - 1)) ^ 31,
            GatherMode::Broadcast(lane) | GatherMode::Shuffle(lane) => given(lane)?,
            GatherMode::ShuffleDown(distance) => self.own + given(distance)?,
            GatherMode::ShuffleUp(distance) => self.own - given(distance)?,
            GatherMode::ShuffleXor(mask) => self.own ^ given(mask)?,
            GatherMode::QuadBroadcast(lane) => self.own & !3 | given(lane)? & 3,
            GatherMode::QuadSwap(direction) => self.own ^ (direction as usize + 1),
        })
    }

    fn ballot(self, condition: Val<'b>) -> Val<'b> {
        let ballot = Subgroup::Ballot { lanes: self.active.value(), condition: condition.value() };
        condition.builder().define(Dtype::U32, Expression::Subgroup(ballot))
    }

    fn has(self, lane: Val<'b>) -> Val<'b> {
        (self.active >> lane & 1).eq(1)
    }

    fn shuffle(self, value: Val<'b>, from: Val<'b>) -> Val<'b> {
        let (lanes, from) = (self.active.value(), from.value());
        let shuffle = Subgroup::Shuffle { lanes, value: value.value(), from };
        value.builder().define(value.dtype(), Expression::Subgroup(shuffle))
    }

    /// A lane that takes no part gives 0, and not what its registers happen to hold.
    fn read(self, value: Val<'b>, from: Val<'b>) -> Val<'b> {
        self.has(from).select(self.shuffle(value, from % SUBGROUP), 0)
    }

    fn collect(self, op: SubgroupOperation, kind: CollectiveOperation, value: Val<'b>) -> Val<'b> {
        let (builder, dtype) = (value.builder(), value.dtype());
        let identity = |combine: Combine| builder.constant(combine.identity(dtype));
        let (identity, combine): (_, fn(Val<'b>, Val<'b>) -> Val<'b>) = match op {
            SubgroupOperation::All => return self.ballot(!value).eq(0),
            SubgroupOperation::Any => return !self.ballot(value).eq(0),
            SubgroupOperation::Add => (identity(Combine::Add), |a, b| a + b),
            SubgroupOperation::Mul => (identity(Combine::Mul), |a, b| a * b),
            SubgroupOperation::Min => (identity(Combine::Min), math::min),
            SubgroupOperation::Max => (identity(Combine::Max), math::max),
            SubgroupOperation::And => (!builder.zero(dtype), |a, b| a & b),
            SubgroupOperation::Or => (builder.zero(dtype), |a, b| a | b),
            SubgroupOperation::Xor => (builder.zero(dtype), |a, b| a ^ b),
        };
        let in_steps = || {
            let steps = (0..SUBGROUP.ilog2()).map(|step| 1usize << step);
            if kind == CollectiveOperation::Reduce {
                return steps
                    .fold(value, |sum, step| combine(sum, self.shuffle(sum, self.own ^ step)));
            }
            let earlier = |value, step| {
                self.own
                    .lt(step)
                    .select(identity, self.shuffle(value, (self.own - step) % SUBGROUP))
            };
            let sum = steps.fold(value, |sum, step| combine(earlier(sum, step), sum));
            if kind == CollectiveOperation::ExclusiveScan { earlier(sum, 1) } else { sum }
        };
        let lane_by_lane = || {
            builder.fold((builder.word(0), builder.word(SUBGROUP), 1), &[identity], |lane, sum| {
                let counts = match kind {
                    CollectiveOperation::Reduce => builder.flag(true),
                    CollectiveOperation::InclusiveScan => lane.binary(Op::LessOrEqual, self.own),
                    CollectiveOperation::ExclusiveScan => lane.lt(self.own),
                };
                let other = (counts & self.has(lane)).select(self.shuffle(value, lane), identity);
                vec![combine(sum[0], other)]
            })
        };
        builder.choose(self.active.eq(u32::MAX as usize), || vec![in_steps()], lane_by_lane)[0]
    }
}
