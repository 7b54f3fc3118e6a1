//! A guest's expressions: each node is checked as it comes, and run when it is needed.

use smallvec::SmallVec;
use wavegate_sandbox::Application;
use wavegate_wave::{Error, HostTensor, Input, Result, TensorType, limits};

use super::expression::{Draft, Recipe, Value};
use super::host::{Handle, JobHost};

/// Where the tensors that are computed will be used.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Reading,
    LaterWaves,
}

impl JobHost {
    pub(super) async fn describe(&mut self, application: Application) -> Result<Vec<Value>> {
        let stage = |tensor: &HostTensor| self.stage(tensor.ty().clone(), tensor.bytes());
        let recipe = Recipe::new(&application, |handle| self.value(handle).clone(), stage);
        let recipe = recipe.map_err(unplaced)?;
        for value in recipe.values() {
            if value.is_overdue() {
                Box::pin(self.handle(value, Purpose::LaterWaves)).await?;
            }
        }
        let types = self.output_types(&recipe).await.map_err(unplaced)?;
        recipe.defer(types, self.budget.get_or_insert_default())
    }

    async fn output_types(&mut self, recipe: &Recipe) -> Result<Vec<TensorType>> {
        let (wave, operands) = self.known.find(&self.job, recipe.write()).await?;
        loop {
            let mut inputs = SmallVec::<[Input; 2]>::new();
            for (index, operand) in operands.iter().enumerate() {
                let mut input = Input { ty: operand.ty().clone(), value: None };
                if wave.decides_shape(index) && input.ty.bytes() <= limits::HOST_VALUE_BYTES {
                    let handle = Box::pin(self.handle(operand, Purpose::Reading)).await?;
                    input.value = Box::pin(handle.tensor.value()).await?;
                }
                inputs.push(input);
            }
            if let Some(signature) = wave.try_signature(&inputs).await? {
                return Ok(signature.outputs.clone());
            }
        }
    }

    /// A value's tensor, which is computed now if it has not been.
    pub(super) async fn handle(&mut self, value: &Value, purpose: Purpose) -> Result<Handle> {
        if let Some(handle) = value.handle() {
            return Ok(handle);
        }
        self.compute(std::slice::from_ref(value), purpose).await?;
        Ok(value.handle().expect("a wave stores what was wanted of it"))
    }

    /// Runs all that the values are waiting for, as one wave.
    pub(super) async fn compute(&mut self, values: &[Value], purpose: Purpose) -> Result<()> {
        let Some(draft) = Draft::of(values)? else { return Ok(()) };
        // First, since writing the wave takes more references to its inputs.
        let given_up = draft.given_up();
        let written = draft.write();
        let staying = draft.outputs(|is_wanted, ty| {
            ty.bytes() > limits::RETURNED_STEP_BYTES && !(is_wanted && purpose == Purpose::Reading)
        });
        let launch = async {
            let (wave, inputs) = self.known.find(&self.job, written).await?;
            self.launch(&wave, inputs, &given_up, &|output| staying.contains(output)).await
        };
        let completion = launch.await.map_err(unplaced)?;
        let overwrites = completion.in_flight.overwrites();
        match self.complete(completion).await.map_err(unplaced) {
            Ok(outputs) => draft.finish(outputs),
            Err(error) if overwrites => return Err(draft.spoil(error)),
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

/// The guest never saw the wave that a pointer would lead into.
fn unplaced(error: Error) -> Error {
    Error { pointer: None, ..error }
}
