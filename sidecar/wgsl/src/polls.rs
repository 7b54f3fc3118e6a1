//! Makes a kernel end soon after its run is asked to stop, without stranding a barrier.
//!
//! Each turn of a loop takes its cost from a fuel count, and polls when that runs out. How a
//! work-item then stops depends on the loop:
//! - With no barrier ahead, it ends.
//! - Where the workgroup is together, one work-item polls for all before a barrier, and all end
//!   after it. That barrier is never in a branch, which CPU drivers compile badly.
//! - Elsewhere it only leaves the loop. All that such a loop computes already counts as varying,
//!   so the barriers ahead are still reached together. A loop that zeroes memory, or that a
//!   subgroup runs together, cannot be left so, and runs to its end.

use std::cell::OnceCell;

use wavegate_compiler::ir::{self, Expression, Pointer, Statement, Val};
use wavegate_compiler::shader::Parameter;
use wavegate_wave::Dtype;

use crate::draft::{Draft, number};
use crate::entry::{Role, first_group};
use crate::queue;
use crate::trips::Histories;
use crate::uniformity::{Convergence, count_barriers};

/// The statements that a work-item runs before its first poll, and between later ones.
const FIRST_FUEL: u64 = 1 << 12;
const FUEL: u64 = 1 << 16;

/// Adds `body` to the kernel, with polls. Gives the kernel's [cost](wavegate_compiler::shader::Entry).
pub fn add(
    draft: &Draft,
    mut body: Vec<Statement>,
    (convergence, histories): (&Convergence, &Histories),
    role: Role,
    has_queue: bool,
) -> u64 {
    let builder = draft.builder;
    let fuel = || builder.copy(number(builder.zero(Dtype::I32), FIRST_FUEL as f64));
    let barriers = count_barriers(&body);
    let mut polls = Polls {
        draft,
        convergence,
        has_queue,
        histories,
        end: draft.label(),
        shared_fuel: fuel(),
        own_fuel: fuel(),
        verdicts: OnceCell::new(),
        votes: builder.copy(builder.word(0)),
        barriers_left: barriers,
        has_barrier_ahead: None,
        loops: 0,
        cost: 0,
        has_polled: false,
    };
    let (body, ()) = builder.block(|| {
        if role == Role::First {
            let is_checked = !first_group(draft).lt(draft.parameter(Parameter::Unchecked));
            match barriers {
                0 => builder.when(is_checked, || polls.end_if(polls.is_stopped())),
                _ => polls.vote(is_checked),
            }
        }
        polls.block(&mut body);
        builder.push_all(body);
    });
    draft.scope(polls.end, body);
    polls.cost + if polls.has_polled { FIRST_FUEL } else { 0 }
}

struct Polls<'a, 'b> {
    draft: &'a Draft<'b>,
    convergence: &'a Convergence,
    has_queue: bool,
    histories: &'a Histories,
    /// The scope that is the whole kernel.
    end: u32,
    /// Only loops that the workgroup runs together use this one, so it never varies.
    shared_fuel: Val<'b>,
    own_fuel: Val<'b>,
    /// Where one work-item tells the others what it has polled. Votes take turns at two words, so
    /// that a barrier lies between reading a word and writing it again.
    verdicts: OnceCell<Pointer<'b>>,
    votes: Val<'b>,
    barriers_left: usize,
    /// Inside a loop, whether there is a barrier in or after the outermost one.
    has_barrier_ahead: Option<bool>,
    loops: usize,
    /// The statements since the start of the innermost loop's turn, or else of the kernel.
    cost: u64,
    has_polled: bool,
}

impl<'b> Polls<'_, 'b> {
    fn block(&mut self, statements: &mut [Statement]) {
        for statement in statements {
            self.cost += 1;
            match statement {
                Statement::Loop(body) => self.repeat(body),
                Statement::Barrier => self.barriers_left -= 1,
                // Naming all lanes also makes them wait for each other, which CUDA does not promise.
                Statement::Let(variable, lanes)
                    if self.convergence.whole_subgroups.contains(variable) =>
                {
                    *lanes = self.whole_subgroup();
                }
                _ => statement.blocks_mut().for_each(|inner| self.block(inner)),
            }
        }
    }

    fn whole_subgroup(&self) -> Expression {
        let builder = self.draft.builder;
        match builder.workgroup() % ir::SUBGROUP {
            0 => Expression::Copy(builder.word(u32::MAX as usize).value()),
            _ => Expression::Subgroup(ir::Subgroup::ActiveLanes),
        }
    }

    fn repeat(&mut self, body: &mut Vec<Statement>) {
        let (turns, is_together) = (self.histories.turns(body), self.convergence.loops[self.loops]);
        self.loops += 1;
        let outer = self.has_barrier_ahead;
        let has_barrier_ahead = *self.has_barrier_ahead.get_or_insert(self.barriers_left > 0);
        let before = std::mem::take(&mut self.cost);
        self.block(body);
        let turn = self.cost + 1;
        self.has_barrier_ahead = outer;

        let whole = turns.map(|turns| turns.saturating_mul(turn).saturating_add(before));
        let must_finish = has_barrier_ahead && !is_together && self.draft.is_unbroken(body);
        if let Some(whole) = whole.filter(|&whole| whole <= FUEL || must_finish) {
            self.cost = whole;
            return;
        }
        self.cost = before + turn;
        self.has_polled = true;
        let (builder, cost) = (self.draft.builder, turn.min(FUEL));
        let (place, poll) = if is_together && has_barrier_ahead {
            // Every whole turn passes a barrier that is not nested, so the vote can take its place.
            let own = body.iter().position(|statement| *statement == Statement::Barrier);
            let vote = builder.block(|| self.vote(self.burn(cost)));
            (own.map_or(0..0, |at| at..at + 1), vote.0)
        } else {
            (0..0, builder.block(|| self.poll_alone(cost, has_barrier_ahead)).0)
        };
        body.splice(place, poll);
    }

    /// Takes `cost` from the shared fuel, and says whether that ran out and was refilled.
    fn burn(&self, cost: u64) -> Val<'b> {
        let (builder, fuel) = (self.draft.builder, self.shared_fuel);
        let left = builder.copy(fuel) - cost as usize;
        let is_spent = left.lt(0);
        builder.assign(&[fuel], &[is_spent.select(number(fuel, FUEL as f64), left)]);
        is_spent
    }

    fn poll_alone(&self, cost: u64, has_barrier_ahead: bool) {
        let (builder, fuel) = (self.draft.builder, self.own_fuel);
        let left = builder.copy(fuel) - cost as usize;
        builder.assign(&[fuel], &[left]);
        builder.when(left.lt(0), || {
            if has_barrier_ahead {
                // With no fuel, each later loop polls at once.
                builder.assign(&[fuel], &[number(fuel, 0.0)]);
                builder.when(self.is_stopped(), || builder.push(Statement::Break));
            } else {
                self.end_if(self.is_stopped());
            }
            builder.assign(&[fuel], &[number(fuel, FUEL as f64)]);
        });
    }

    /// A barrier, at which the workgroup ends if a poll is due and says so.
    fn vote(&self, is_due: Val<'b>) {
        let builder = self.draft.builder;
        let verdicts = self.verdicts.get_or_init(|| builder.array(Dtype::U32, 2));
        let votes = builder.copy(self.votes);
        builder.when(is_due & builder.item().eq(0), || {
            verdicts.store(votes & 1, self.is_stopped().cast(Dtype::U32));
        });
        builder.barrier();
        builder.when(is_due, || {
            builder.assign(&[self.votes], &[votes + 1]);
            self.end_if(verdicts.load(votes & 1).eq(1));
        });
    }

    fn end_if(&self, is_stopped: Val<'b>) {
        self.draft.builder.when(is_stopped, || self.draft.exit(self.end));
    }

    /// A refused launch has failed the job, so that stops the kernel too.
    fn is_stopped(&self) -> Val<'b> {
        let asked = self.draft.builder.define(Dtype::Bool, Expression::Stopped);
        if self.has_queue { asked | queue::has_fault(self.draft) } else { asked }
    }
}
