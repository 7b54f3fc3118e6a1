//! A guest's expressions: each node is checked as it comes, and run when it is needed. One wave
//! may be left running ahead, so that the guest and the device work at the same time.

use std::sync::Arc;

use smallvec::SmallVec;
use wavegate_sandbox::Application;
use wavegate_wave::{Error, HostTensor, Input, Result, TensorType, limits};

use super::expression::{Budget, Draft, Habits, KnownWaves, Recipe, Recurrence, Running, Value};
use super::host::{Completion, Handle, JobHost};

#[derive(Default)]
pub struct Expressions {
    budget: Budget,
    known: KnownWaves,
    habits: Habits,
    ahead: Option<(Running, Completion)>,
    recurrence: Recurrence,
    /// A recurrence's next turn, which the guest has not asked for yet. Dropping it cancels it.
    foreseen: Option<Completion>,
}

/// Where the tensors that are computed will be used.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Reading,
    LaterWaves,
}

impl JobHost {
    fn expressions(&mut self) -> &mut Expressions {
        self.expressions.get_or_insert_default()
    }

    pub(super) async fn describe(&mut self, application: &Application) -> Result<Vec<Value>> {
        let stage = |tensor: &HostTensor| self.stage(tensor.ty().clone(), tensor.bytes());
        let recipe = Recipe::new(application, |handle| self.value(handle), stage);
        let recipe = recipe.map_err(unplaced)?;
        for value in recipe.values() {
            if value.is_overdue() {
                Box::pin(self.start(std::slice::from_ref(value), Purpose::LaterWaves)).await?;
            }
        }
        let (types, pattern) = self.expressions().known.types(&recipe);
        let types = match types {
            Some(types) => types,
            None => Box::pin(self.check(&recipe)).await.map_err(unplaced)?,
        };
        let Expressions { budget, habits, .. } = self.expressions();
        let values = recipe.defer(types, pattern, budget)?;
        if habits.note_described(pattern) {
            // Nobody has asked for it yet, so any error can wait until somebody does.
            _ = self.start(&values, Purpose::Reading).await;
        }
        Ok(values)
    }

    /// The types of a recipe's outputs, by its contract.
    async fn check(&mut self, recipe: &Recipe) -> Result<Arc<[TensorType]>> {
        let known = &mut self.expressions.get_or_insert_default().known;
        let (wave, operands) = known.find(&self.job, recipe.write()).await?;
        loop {
            let mut inputs = SmallVec::<[Input; 2]>::new();
            for (index, operand) in operands.iter().enumerate() {
                let mut input = Input { ty: operand.ty().clone(), value: None };
                if wave.decides_shape(index) && input.ty.bytes() <= limits::HOST_VALUE_BYTES {
                    let handle = Box::pin(self.handle(operand)).await?;
                    input.value = Box::pin(handle.tensor.value()).await?;
                }
                inputs.push(input);
            }
            if let Some(signature) = wave.try_signature(&inputs).await? {
                let types = Arc::<[_]>::from(&signature.outputs[..]);
                if inputs.iter().all(|input| input.value.is_none()) {
                    self.expressions().known.remember_types(recipe, types.clone());
                }
                return Ok(types);
            }
        }
    }

    /// A value's tensor, which is to be read. It is computed now if it has not been.
    pub(super) async fn handle(&mut self, value: &Value) -> Result<Handle> {
        if let Some(handle) = value.handle() {
            return Ok(handle);
        }
        self.catch_up().await;
        let mut could_be_early = false;
        let handle = match value.handle() {
            Some(handle) => handle,
            None => {
                let wanted = std::slice::from_ref(value);
                let launched = Box::pin(self.launch_draft(wanted, Purpose::Reading)).await?;
                let (draft, completion) = launched.expect("it is waiting");
                could_be_early = completion.in_flight.is_trifle();
                Box::pin(self.finish_draft(draft, completion)).await?;
                value.handle().expect("a wave stores what was wanted of it")
            }
        };
        let habits = &mut self.expressions().habits;
        value.pattern().into_iter().for_each(|pattern| habits.note_read(pattern, could_be_early));
        Ok(handle)
    }

    /// Runs all that the values are waiting for, as one wave.
    pub(super) async fn compute(&mut self, values: &[Value], purpose: Purpose) -> Result<()> {
        self.end_recurrence();
        let Some((draft, completion)) = self.launch_draft(values, purpose).await? else {
            return Ok(());
        };
        self.finish_draft(draft, completion).await
    }

    /// The same, but a wave that its values cannot fail is left running ahead.
    pub(super) async fn start(&mut self, values: &[Value], purpose: Purpose) -> Result<()> {
        match self.launch_draft(values, purpose).await? {
            Some((draft, completion)) if completion.in_flight.may_fail() => {
                Box::pin(self.finish_draft(draft, completion)).await?;
            }
            Some((draft, completion)) => self.expressions().ahead = Some((draft.run(), completion)),
            None => {}
        }
        Ok(())
    }

    /// Leaves a whole wave running, and gives its outputs. No other may be running ahead.
    pub(super) fn run_ahead(&mut self, completion: Completion) -> Vec<Value> {
        self.end_recurrence();
        let (running, outputs) = Running::of(&completion.types);
        self.expressions().ahead = Some((running, completion));
        outputs
    }

    /// Waits for the wave that runs ahead, if there is one. Its results keep any error.
    async fn catch_up(&mut self) {
        if let Some((running, completion)) = self.expressions().ahead.take() {
            running.finish(self.complete_turn(completion).await);
        }
    }

    async fn launch_draft(
        &mut self,
        values: &[Value],
        purpose: Purpose,
    ) -> Result<Option<(Draft, Completion)>> {
        self.catch_up().await;
        let (draft, given_up, written) = loop {
            let Some(draft) = Draft::of(values)? else { return Ok(None) };
            // First, since writing the wave takes more references to its inputs.
            let given_up = draft.given_up();
            let written = draft.write();
            let Some(part) = draft.first_part(written.inputs.len()) else {
                break (draft, given_up, written);
            };
            // What these refer to would count as held by the guest.
            drop((draft, given_up, written));
            Box::pin(self.compute(&part, Purpose::LaterWaves)).await?;
        };
        let staying = draft.outputs(|is_wanted, ty| {
            ty.bytes() > limits::RETURNED_STEP_BYTES && !(is_wanted && purpose == Purpose::Reading)
        });
        let known = &mut self.expressions.get_or_insert_default().known;
        let (wave, inputs) = known.find(&self.job, written).await.map_err(unplaced)?;
        let Expressions { recurrence, foreseen, .. } = self.expressions();
        let is_foreseen = recurrence.note_launch(&wave, &inputs) && staying.is_empty();
        if let Some(completion) = foreseen.take().filter(|_| is_foreseen) {
            return Ok(Some((draft, completion)));
        }
        let stays = |output: &str| staying.contains(output);
        let completion = self.launch(&wave, inputs, &given_up, &stays).await.map_err(unplaced)?;
        // A trace is to show each wave as the guest asked for it.
        if !(completion.in_flight.is_trifle() && staying.is_empty()) || self.job.explain {
            self.end_recurrence();
        }
        Ok(Some((draft, completion)))
    }

    /// A wave's outputs. If it is a turn of a recurrence, the next is started first.
    async fn complete_turn(
        &mut self,
        completion: Completion,
    ) -> Result<impl Iterator<Item = Handle> + use<>> {
        let outputs = self.complete(completion).await.map_err(unplaced)?;
        let outputs = SmallVec::<[_; 2]>::from_iter(outputs);
        if let Some((wave, inputs)) = self.expressions().recurrence.note_outputs(&outputs) {
            let launched = self.launch(&wave, inputs, &[], &|_| false).await.ok();
            self.expressions().foreseen = launched.filter(|next| next.in_flight.is_trifle());
        }
        Ok(outputs.into_iter())
    }

    fn end_recurrence(&mut self) {
        let Expressions { recurrence, foreseen, .. } = self.expressions();
        (*recurrence, *foreseen) = Default::default();
    }

    async fn finish_draft(&mut self, draft: Draft, completion: Completion) -> Result<()> {
        let overwrites = completion.in_flight.overwrites();
        let outputs = self.complete_turn(completion).await;
        let outcome = outputs.as_ref().map(drop).map_err(Error::clone);
        // After a failure the steps can be tried again, unless it may have overwritten an input.
        if outcome.is_ok() || overwrites {
            draft.run().finish(outputs);
        }
        outcome
    }
}

/// The guest never saw the wave that a pointer would lead into.
fn unplaced(error: Error) -> Error {
    Error { pointer: None, ..error }
}
