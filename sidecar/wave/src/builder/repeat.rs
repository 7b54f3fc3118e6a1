//! Loops.

use super::{Builder, Tensor};
use crate::program::{Carry, Prim};
use crate::{Dtype, Result};

impl Builder {
    /// `body` takes the turn and the carried tensors. It gives a rank-0 `bool` that says whether
    /// to go on, and their next values, of the same types. Returns their last values, and then
    /// the number of turns.
    pub fn repeat<'b>(
        &'b self,
        max_turns: Tensor<'b>,
        initial: &[Tensor<'b>],
        body: impl FnOnce(Tensor<'b>, &[Tensor<'b>]) -> Result<(Tensor<'b>, Vec<Tensor<'b>>)>,
    ) -> Result<Vec<Tensor<'b>>> {
        let no_fault = self.full(Dtype::U32, &[], 0.0)?;
        let turn = self.push(Prim::Turn, Dtype::I64, &[])?;
        let carried = |initial: &Tensor| {
            let prim = Prim::Carried { turn: turn.value, initial: initial.value };
            self.push(prim, initial.dtype(), &initial.shape())
        };
        let mut current: Vec<_> = initial.iter().map(carried).collect::<Result<_>>()?;
        let fault_before = carried(&no_fault)?;

        let outer_fault = self.fault.take();
        let (mut go_on, mut next) = body(turn, &current)?;
        // A fault ends the loop, so the last turn's word is the loop's.
        if let Some(fault) = self.fault.replace(outer_fault).map(|fault| self.tensor(fault)) {
            go_on = go_on.and(fault.equal(0)?)?;
            current.push(fault_before);
            next.push(fault);
        }

        let pairs = current.iter().zip(&next).filter(|(current, _)| current.elements() > 0);
        let carries =
            pairs.map(|(current, next)| Carry { current: current.value, next: next.value });
        let (turn, max_turns, go_on) = (turn.value, max_turns.value, go_on.value);
        let repeat = Prim::Repeat { turn, max_turns, go_on, carries: carries.collect() };
        let turns = self.push(repeat, Dtype::I64, &[])?;

        let (mut results, mut carry) = (Vec::new(), 0);
        for tensor in current {
            let last = Prim::Final { repeat: turns.value, carry };
            results.push(self.push(last, tensor.dtype(), &tensor.shape())?);
            carry += usize::from(tensor.elements() > 0);
        }
        results.split_off(initial.len()).into_iter().try_for_each(|fault| self.raise(fault))?;
        results.push(turns);
        Ok(results)
    }
}
