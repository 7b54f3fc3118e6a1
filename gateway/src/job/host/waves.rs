//! A job's waves, from their launch to their outputs.

use std::sync::Arc;

use smallvec::SmallVec;
use wavegate_sandbox::{CompletionHandle, TensorHandle, WaveHandle};
use wavegate_wave::json::NameOr;
use wavegate_wave::{Result, TensorType, limits};

use super::{Handle, JobHost, check_room};
use crate::broker::{Finished, Launched, Order, ReadyWave, Tensor};
use crate::job::compute::Purpose;
use crate::job::descriptor::{Program, check_count};
use crate::job::expression::Value;
use crate::job::polling::poll_briefly;
use crate::job::trace::WaveTrace;
use crate::near::Near;
use crate::tenants::{Action, Held};

pub(super) struct WaveEntry {
    pub wave: Near<ReadyWave>,
    /// The JSON that a guest passed in for it.
    pub text_bytes: usize,
}

pub struct Completion {
    pub in_flight: Launched,
    /// One for each output, in a tenant's guest.
    pub(super) held: Vec<Arc<Held>>,
    /// The same.
    pub types: Vec<TensorType>,
    /// The wave, if the job's trace is to show its graph.
    shown: Option<Arc<wavegate_wave::LinkedWave>>,
}

impl JobHost {
    pub(super) async fn add_wave(
        &mut self,
        wave: NameOr<'_>,
        text_bytes: usize,
    ) -> Result<WaveHandle> {
        check_room("waves", self.waves.len() + 1, limits::GUEST_WAVES)?;
        check_room("bytes of waves' JSON", self.text_bytes() + text_bytes, limits::BODY_BYTES)?;
        let wave = self.job.tenant.wave(&self.job.view, &wave).await?;
        Ok(WaveHandle(self.waves.insert(Arc::new(WaveEntry { wave, text_bytes })) as u32))
    }

    /// A completion keeps its wave as a handle does. Each reference counts for its part.
    fn text_bytes(&self) -> usize {
        let in_flight = self.completions.iter().map(|(_, (_, entry))| entry);
        let entries = self.waves.iter().map(|(_, entry)| entry).chain(in_flight);
        entries.map(|entry| entry.text_bytes / Arc::strong_count(entry)).sum()
    }

    pub(super) async fn submit_wave(
        &mut self,
        wave: WaveHandle,
        given: Vec<(String, TensorHandle)>,
    ) -> Result<CompletionHandle> {
        check_room("completions", self.completions.len() + 1, limits::GUEST_COMPLETIONS)?;
        check_count("inputs", given.len())?;
        let entry = self.waves[wave.0 as usize].clone();
        let names: SmallVec<[&str; 4]> = given.iter().map(|(name, _)| &**name).collect();
        let order = entry.wave.linked.order_inputs(&names)?;
        let inputs: SmallVec<[_; 4]> = order.iter().map(|&at| given[at].1).collect();
        let completion = self.launch_whole(&entry.wave, &inputs).await?;
        Ok(CompletionHandle(self.completions.insert((completion, entry)) as u32))
    }

    pub(super) async fn run_whole(
        &mut self,
        wave: WaveHandle,
        inputs: &[TensorHandle],
    ) -> Result<Vec<Value>> {
        let wave = &self.waves[wave.0 as usize].clone().wave;
        self.make_room_for_tensors(wave.linked.output_names().len())?;
        let completion = self.launch_whole(wave, inputs).await?;
        // A padded wave's outputs are trimmed once it has run.
        if completion.in_flight.may_fail() || !wave.linked.paddings().is_empty() {
            return Ok(self.complete(completion).await?.map(Value::Ready).collect());
        }
        Ok(self.run_ahead(completion))
    }

    async fn launch_whole(
        &mut self,
        wave: &ReadyWave,
        inputs: &[TensorHandle],
    ) -> Result<Completion> {
        if self.expressions.is_some() {
            let values: Vec<_> = inputs.iter().map(|&at| self.value(at).clone()).collect();
            Box::pin(self.compute(&values, Purpose::LaterWaves)).await?;
        }
        let tensor = |&at: &TensorHandle| self.value(at).handle().expect("it is computed").tensor;
        let writes = &self.job.writes;
        let is_kept =
            |output: &str| writes.iter().any(|write| !write.is_saved && write.output == output);
        self.launch(wave, inputs.iter().map(tensor).collect(), &[], &is_kept).await
    }

    /// See [`Order`] for the arguments.
    pub async fn launch(
        &self,
        wave: &ReadyWave,
        inputs: SmallVec<[Arc<Tensor>; 2]>,
        given_up: &[Arc<Tensor>],
        stays: &(dyn Fn(&str) -> bool + Sync),
    ) -> Result<Completion> {
        let job = &*self.job;
        let (mut held, mut types) = Default::default();
        let order = Order {
            worker: job.worker.index,
            tenant: &job.tenant,
            target: &job.target,
            wave,
            inputs,
            given_up,
            stays,
            admit: &mut |outputs| match job.program {
                Program::Wave(_) => job.check_outputs(
                    wave.linked.output_names().iter().map(String::as_str).zip(outputs),
                ),
                Program::Module { .. } => {
                    self.hold(outputs).map(|all| (held, types) = (all, outputs.to_vec()))
                }
            },
            deadline: job.deadline,
            explain: job.explain && self.traces.len() < limits::TRACED_WAVES,
        };
        let in_flight = job.worker.service.broker.launch(order).await?;
        let is_shown = job.explain && job.view.scope.check_action(Action::Read).is_ok();
        Ok(Completion { in_flight, held, types, shown: is_shown.then(|| wave.linked.clone()) })
    }

    /// The wave's outputs, in their declared order.
    pub async fn complete(
        &mut self,
        Completion { in_flight, held, shown, .. }: Completion,
    ) -> Result<impl Iterator<Item = Handle> + use<>> {
        if let Program::Module { .. } = self.job.program {
            poll_briefly(&in_flight).await;
        }
        let mut finished = in_flight.wait().await?;
        let Finished { device, device_time, dispatch, .. } = &finished;
        self.job.worker.metrics().count_wave(*device, *device_time, dispatch.as_ref());
        self.device_time.ns += finished.device_time.ns;
        if self.traces.len() < limits::TRACED_WAVES {
            self.traces.extend(WaveTrace::take(&mut finished, shown, &self.traces));
        }
        let mut held = held.into_iter();
        Ok(finished.outputs.into_iter().map(move |tensor| Handle { tensor, held: held.next() }))
    }

    pub(super) async fn wait_for(
        &mut self,
        (completion, entry): (Completion, Arc<WaveEntry>),
    ) -> Result<Vec<(String, TensorHandle)>> {
        let wave = &entry.wave.linked;
        let outputs = wave.output_names().iter().cloned().zip(self.complete(completion).await?);
        self.make_room_for_tensors(wave.output_names().len())?;
        Ok(outputs.map(|(name, handle)| (name, self.add(Value::Ready(handle)))).collect())
    }
}
