//! Recognises a nest that does nothing but a softmax along its columns.

use wavegate_wave::Dtype;
use wavegate_wave::program::{Combine, Op};

use crate::plan::{Nest, TermId, TermKind};

#[derive(Clone, Copy)]
pub struct Softmax {
    /// The term that it is of.
    pub score: TermId,
    /// Whether a row of NaN becomes zeros, as exporters have it for rows that are wholly masked.
    pub clears_nan: bool,
}

impl Softmax {
    /// The weights may be narrowed to `dtype` on the way.
    pub fn of(nest: &Nest, dtype: Dtype) -> Option<Self> {
        let kind = |term: TermId| &nest.terms[term.0].kind;
        let args = |term, op| nest.arguments(term, op);
        let uncast = |term| {
            let keeps = |term: &TermId| [dtype, Dtype::F32].contains(&nest.terms[term.0].dtype);
            let source = |term: &TermId| Some(args(*term, Op::Cast).filter(|_| keeps(term))?[0]);
            std::iter::successors(Some(term), source).last().unwrap_or(term)
        };
        let without_nan = |term| {
            let &[is_nan, zero, weight] = args(term, Op::Select)? else { return None };
            let (tested, weight) = (args(args(is_nan, Op::Not)?[0], Op::Equal)?, uncast(weight));
            let is_zero = matches!(kind(uncast(zero)), TermKind::Constant(it) if it.bits() == 0);
            (is_zero && tested.iter().all(|&it| uncast(it) == weight)).then_some(weight)
        };
        let stored = uncast(nest.stores.first()?.value);
        let cleared = without_nan(stored);
        let quotient = args(cleared.unwrap_or(stored), Op::Div)?;
        let difference = args(args(quotient[0], Op::Exp)?[0], Op::Sub)?;
        let is_softmax = *kind(quotient[1]) == TermKind::Reduce(Combine::Add, quotient[0])
            && *kind(difference[1]) == TermKind::Reduce(Combine::Max, difference[0])
            && nest.terms[difference[0].0].dtype == Dtype::F32
            && nest.stages()[difference[0].0].reductions == 0;
        is_softmax.then_some(Self { score: difference[0], clears_nan: cleared.is_some() })
    }
}
