//! A product, a nest along its rows, and a product with the result: attention, which one kernel
//! can do without writing out its scores.

use wavegate_wave::Dtype;

use super::attention::Attention;
use super::flash::Flash;
use crate::plan::{Access, BufferId, Index, MatMul, Nest, Step, TermKind};
use crate::schedule::scheduler::Scheduler;

/// With wider heads a library is faster.
const WIDEST_HEAD: usize = 128;

#[derive(Clone, Copy)]
pub struct Chain<'p> {
    pub scoring: &'p MatMul,
    pub weighing: &'p Nest,
    pub mixing: &'p MatMul,
}

pub enum Fused<'p> {
    OnMatrixUnits(Flash<'p>),
    Plain(Attention<'p>),
}

impl<'p> Fused<'p> {
    /// The kernel for three steps, if there is one.
    pub fn find(scheduler: &Scheduler, steps: [&'p Step; 3]) -> Option<Self> {
        let [Step::MatMul(scoring), Step::Nest(weighing), Step::MatMul(mixing)] = steps else {
            return None;
        };
        let chain = Chain { scoring, weighing, mixing };
        if scoring.k.max(mixing.n) > WIDEST_HEAD || !chain.is_closed(scheduler) {
            return None;
        }
        match (Flash::find(scheduler, chain), Attention::find(scheduler, chain)) {
            (Some(flash), plain) if flash.fills(scheduler) || plain.is_none() => {
                Some(Self::OnMatrixUnits(flash))
            }
            (_, plain) => plain.map(Self::Plain),
        }
    }

    pub fn launch(self, scheduler: &mut Scheduler) {
        match self {
            Self::OnMatrixUnits(flash) => flash.launch(scheduler),
            Self::Plain(attention) => attention.launch(scheduler),
        }
    }
}

impl Chain<'_> {
    /// Whether a term of `weighing` is a score.
    pub fn reads_scores(self, kind: &TermKind) -> bool {
        loads(kind, self.scoring.epilogue.stores[0].to.buffer).is_some()
    }

    /// Whether the scores and the weights are dense, and pass only from each step to the next.
    fn is_closed(self, scheduler: &Scheduler) -> bool {
        let Self { scoring, weighing, mixing } = self;
        let ([scores], [weights]) = (&scoring.epilogue.stores[..], &weighing.stores[..]) else {
            return false;
        };
        let (scores, weights) = (&scores.to, &weights.to);
        let is_dense = |access: &Access, axes: &[usize]| {
            let mut strides =
                access.index.strides.iter().zip(Index::dense(axes, 0).strides).zip(axes);
            access.index.offset == 0
                && access.index.terms.is_empty()
                && strides.all(|((own, dense), &extent)| *own == dense || extent == 1)
        };
        let read =
            Vec::from_iter(weighing.terms.iter().filter_map(|it| loads(&it.kind, scores.buffer)));
        let mut sources = scoring.epilogue.loads().chain(weighing.loads());
        let is_written =
            |access: &Access| mixing.epilogue.stores.iter().any(|it| it.to.buffer == access.buffer);
        weighing.columns[..] == [scoring.n]
            && weighing.row_count() * scoring.n == scoring.epilogue.row_count()
            && (mixing.m, mixing.k) == (scoring.m, scoring.n)
            && mixing.batch.iter().product::<usize>() * mixing.m == weighing.row_count()
            && mixing.left.buffer == weights.buffer
            && scheduler.is_private(scores.buffer, read.len())
            && scheduler.dtype(scores.buffer) == Dtype::F32
            && scheduler.is_private(weights.buffer, 1)
            && is_dense(scores, &scoring.epilogue.rows)
            && read.into_iter().chain([weights]).all(|access| is_dense(access, &weighing.axes()))
            && is_dense(&mixing.left, &[&mixing.batch[..], &[mixing.m, mixing.k]].concat())
            && !sources.any(is_written)
            && ![&scoring.left, &scoring.right].into_iter().any(is_written)
    }
}

fn loads(kind: &TermKind, buffer: BufferId) -> Option<&Access> {
    let TermKind::Load(access) = kind else { return None };
    (access.buffer == buffer).then_some(access)
}
