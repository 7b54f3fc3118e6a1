//! A job as its guest sees it: tables of handles, with the broker behind them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use slab::Slab;
use smallvec::SmallVec;
use tokio::time::timeout_at;
use wavegate_protocol::DeviceTime;
use wavegate_sandbox::{
    Application, Checkpoint, CompletionHandle, Device, Host, LogSink, MemoryAccount, Payer,
    Pending, Share, TensorHandle, WaveHandle,
};
use wavegate_wave::json::NameOr;
use wavegate_wave::{Code, Error, Result, TensorType, limits};

use super::compute::{Expressions, Purpose};
use super::descriptor::{Job, Program, check_count, check_port_name};
use super::events::{Event, Listener, log_sink};
use super::expression::Value;
use super::polling::poll_briefly;
use super::trace::WaveTrace;
use crate::blocking;
use crate::broker::{Finished, Launched, Order, ReadyWave, Tensor};
use crate::near::Near;
use crate::queue::Journal;
use crate::tenants::{Action, Held};

pub struct JobHost {
    pub(super) job: Arc<Job>,
    listener: Option<Arc<Listener>>,
    tensors: Slab<Value>,
    waves: Slab<Arc<WaveEntry>>,
    completions: Slab<(Completion, Arc<WaveEntry>)>,
    outputs: Vec<(String, Value)>,
    /// Made at first use, which the runner never comes to.
    pub(super) expressions: Option<Box<Expressions>>,
    pub device_time: DeviceTime,
    pub traces: Vec<WaveTrace>,
}

#[derive(Clone)]
pub struct Handle {
    pub tensor: Arc<Tensor>,
    /// Its part of the tenant's quota, if a tenant's guest had it made.
    held: Option<Arc<Held>>,
}

struct WaveEntry {
    wave: Near<ReadyWave>,
    /// The JSON that a guest passed in for it.
    text_bytes: usize,
}

pub(super) struct Completion {
    pub in_flight: Launched,
    /// One for each output, in a tenant's guest.
    held: Vec<Arc<Held>>,
    /// The same.
    pub types: Vec<TensorType>,
    /// The wave, if the job's trace is to show its graph.
    shown: Option<Arc<wavegate_wave::LinkedWave>>,
}

impl JobHost {
    pub fn new(job: Arc<Job>, listener: Option<Arc<Listener>>) -> Self {
        let (tensors, waves, completions, outputs, expressions, device_time, traces) =
            Default::default();
        Self {
            job,
            listener,
            tensors,
            waves,
            completions,
            outputs,
            expressions,
            device_time,
            traces,
        }
    }

    /// The job's outputs, once its guest has returned. Those that still wait share one wave.
    pub async fn finish(&mut self) -> Result<Vec<(String, Handle)>> {
        if self.expressions.is_some() {
            self.tensors.clear();
            let values: Vec<_> = self.outputs.iter().map(|(_, value)| value.clone()).collect();
            let keeps = self.job.writes.iter().any(|write| !write.is_saved);
            let purpose = if keeps { Purpose::LaterWaves } else { Purpose::Reading };
            let late = "the job reached its deadline while its outputs were computed";
            let computed = timeout_at(self.job.deadline.into(), self.compute(&values, purpose));
            Box::pin(computed).await.map_err(|_| Error::new(Code::DeadlineExceeded, late))??;
        }
        let computed = |(name, value): (_, Value)| (name, value.handle().expect("it is computed"));
        Ok(self.outputs.drain(..).map(computed).collect())
    }

    /// The runner's tensors are bounded by its request and its one wave. A tenant's guest could
    /// pile them up, so they count against `memory_bytes` for as long as it has them.
    fn hold(&self, types: &[TensorType]) -> Result<Vec<Arc<Held>>> {
        let mut all = Vec::new();
        if let Program::Module { .. } = self.job.program {
            for ty in types {
                let held_bytes = || {
                    self.held_bytes() + all.iter().map(|held: &Arc<Held>| held.amount).sum::<u64>()
                };
                all.push(Arc::new(
                    self.job.tenant.hold_guest_bytes(ty.bytes() as u64, held_bytes)?,
                ));
            }
        }
        Ok(all)
    }

    fn held_bytes(&self) -> u64 {
        let values = self.tensors.iter().map(|(_, value)| value);
        let values = values.chain(self.outputs.iter().map(|(_, value)| value));
        let promised =
            self.completions.iter().flat_map(|(_, (completion, _))| completion.held.clone());
        let all = values.filter_map(|value| value.handle()?.held).chain(promised);
        // An output may share its part with a handle.
        let parts: HashMap<_, _> = all.map(|held| (Arc::as_ptr(&held), held.amount)).collect();
        parts.values().sum()
    }

    fn add(&mut self, value: Value) -> TensorHandle {
        TensorHandle(self.tensors.insert(value) as u32)
    }

    pub(super) fn add_tensor(&mut self, tensor: Arc<Tensor>) -> TensorHandle {
        self.add(Value::Ready(Handle { tensor, held: None }))
    }

    pub(super) fn value(&self, tensor: TensorHandle) -> &Value {
        &self.tensors[tensor.0 as usize]
    }

    pub(super) fn stage(&self, ty: TensorType, bytes: &[u8]) -> Result<Value> {
        let held = self.hold(std::slice::from_ref(&ty))?.pop();
        let tensor = Tensor::fill(ty, self.job.worker.arena(), |into| {
            into.copy_from_slice(bytes);
            Ok(())
        })?;
        Ok(Value::Ready(Handle { tensor: Arc::new(tensor), held }))
    }

    pub(super) fn make_room_for_tensors(&self, count: usize) -> Result<()> {
        check_room("tensors", self.tensors.len() + count, limits::GUEST_TENSORS)
    }

    async fn add_wave(&mut self, wave: NameOr<'_>, text_bytes: usize) -> Result<WaveHandle> {
        check_room("waves", self.waves.len() + 1, limits::GUEST_WAVES)?;
        let all_bytes =
            self.waves.iter().map(|(_, entry)| entry.text_bytes).sum::<usize>() + text_bytes;
        check_room("bytes of waves' JSON", all_bytes, limits::BODY_BYTES)?;
        let wave = self.job.tenant.wave(&self.job.view, &wave).await?;
        Ok(WaveHandle(self.waves.insert(Arc::new(WaveEntry { wave, text_bytes })) as u32))
    }

    async fn submit_wave(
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

    async fn run_whole(&mut self, wave: WaveHandle, inputs: &[TensorHandle]) -> Result<Vec<Value>> {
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
    pub(super) async fn launch(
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
    pub(super) async fn complete(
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

    async fn wait_for(
        &mut self,
        (completion, entry): (Completion, Arc<WaveEntry>),
    ) -> Result<Vec<(String, TensorHandle)>> {
        let wave = &entry.wave.linked;
        let outputs = wave.output_names().iter().cloned().zip(self.complete(completion).await?);
        self.make_room_for_tensors(wave.output_names().len())?;
        Ok(outputs.map(|(name, handle)| (name, self.add(Value::Ready(handle)))).collect())
    }

    /// An async job has one.
    pub(super) fn journal(&self) -> Option<&Arc<Journal>> {
        self.listener.as_ref()?.journal()
    }

    async fn tell(&self, event: Event) -> Result<()> {
        if let Some(listener) = &self.listener {
            listener.tell(event).await;
        }
        Ok(())
    }
}

fn args_of(job: &Job) -> &str {
    match &job.program {
        Program::Module { args, .. } => args,
        Program::Wave(_) => "null",
    }
}

fn check_room(what: &str, count: usize, limit: usize) -> Result<()> {
    if count <= limit {
        return Ok(());
    }
    Err(Error::new(Code::LimitExceeded, format!("a guest can hold at most {limit} {what}")))
}

impl Host for JobHost {
    fn memory_account(&self) -> Option<MemoryAccount> {
        let Program::Module { .. } = self.job.program else { return None };
        let (tenant, mut held, mut bytes) = (self.job.tenant.clone(), None, 0);
        Some(Box::new(move |more_bytes| {
            bytes += more_bytes;
            tenant.hold_memory(&mut held, bytes, "the guest")
        }))
    }

    fn payer(&self) -> Payer {
        let wavegate_protocol::Share { tenant, weight, .. } = self.job.tenant.share();
        let meter = self.job.tenant.meter(self.job.worker.index).clone();
        let meter = Box::new(move |time: Duration| meter.count_guest(time.as_nanos() as u64));
        Payer { share: Share { tenant, weight }, meter }
    }

    fn log_sink(&self) -> Option<LogSink> {
        self.journal().cloned().map(log_sink)
    }

    fn save_checkpoint(&mut self, checkpoint: Checkpoint) -> Pending<'_, ()> {
        Box::pin(self.save(checkpoint))
    }

    fn load_checkpoint(&mut self) -> Pending<'_, Option<Checkpoint>> {
        Box::pin(self.load())
    }

    fn args(&self) -> &str {
        args_of(&self.job)
    }

    fn arg(&mut self, name: String) -> Pending<'_, Option<String>> {
        let (job, bytes) = (self.job.clone(), self.args().len());
        Box::pin(blocking::run_sized(bytes, move || {
            let fields = serde_json::from_str::<HashMap<String, &RawValue>>(args_of(&job));
            Ok(fields.unwrap_or_default().get(&name).map(|value| value.get().to_owned()))
        }))
    }

    fn devices(&self) -> Vec<Device> {
        let devices = self.job.worker.service.broker.devices_of(&self.job.target);
        let describe = |info: &wavegate_protocol::DeviceInfo| Device {
            id: info.id.to_string(),
            name: info.name.clone(),
            memory_bytes: info.memory_bytes,
            candidates: info.candidates.iter().map(|candidate| candidate.to_string()).collect(),
        };
        devices.map(|device| describe(&device.info)).collect()
    }

    fn progress(&mut self, done: u64, total: u64) -> Pending<'_, ()> {
        Box::pin(self.tell(Event::Progress { done, total }))
    }

    fn emit(&mut self, json: String) -> Pending<'_, ()> {
        Box::pin(async { self.tell(Event::emit(json).await?).await })
    }

    fn inputs(&mut self) -> Result<Vec<(String, TensorHandle)>> {
        let job = self.job.clone();
        self.make_room_for_tensors(job.inputs.len())?;
        Ok(job
            .inputs
            .iter()
            .map(|(name, tensor)| (name.clone(), self.add_tensor(tensor.clone())))
            .collect())
    }

    fn wave(&mut self) -> Result<WaveHandle> {
        let Program::Wave(wave) = &self.job.program else {
            return Err(Error::new(
                Code::MissingField,
                "this job names a module, so it has no wave",
            ));
        };
        let entry = Arc::new(WaveEntry { wave: Near::to(wave), text_bytes: 0 });
        Ok(WaveHandle(self.waves.insert(entry) as u32))
    }

    fn output(&mut self, name: String, tensor: TensorHandle) -> Result<()> {
        check_port_name(&name)?;
        check_count("outputs", self.outputs.len() + 1)?;
        if self.outputs.iter().any(|(known, _)| *known == name) {
            return Err(Error::new(
                Code::DuplicateName,
                format!("the job already has an output {name:?}"),
            ));
        }
        self.value(tensor).promise();
        self.outputs.push((name, self.value(tensor).clone()));
        Ok(())
    }

    fn create_tensor(&mut self, ty: TensorType, bytes: &[u8]) -> Result<TensorHandle> {
        self.make_room_for_tensors(1)?;
        Ok(self.add(self.stage(ty, bytes)?))
    }

    fn stored_tensor(&mut self, name: &str) -> Result<TensorHandle> {
        self.make_room_for_tensors(1)?;
        Ok(self.add_tensor(self.job.view.tensor(name)?))
    }

    fn tensor_type(&self, tensor: TensorHandle) -> &TensorType {
        self.value(tensor).ty()
    }

    fn read_tensor(&mut self, tensor: TensorHandle) -> Pending<'_, Vec<u8>> {
        let value = self.value(tensor).clone();
        Box::pin(async move { self.handle(&value).await?.tensor.bytes().await.map(Vec::from) })
    }

    fn apply<'a>(&'a mut self, application: &'a Application) -> Pending<'a, Vec<TensorHandle>> {
        Box::pin(async move {
            self.make_room_for_tensors(application.outputs)?;
            let values = self.describe(application).await?;
            Ok(values.into_iter().map(|value| self.add(value)).collect())
        })
    }

    fn evaluate(&mut self, tensors: Vec<TensorHandle>) -> Pending<'_, ()> {
        Box::pin(async move {
            check_count("outputs", tensors.len())?;
            let values: Vec<_> = tensors.iter().map(|&at| self.value(at).clone()).collect();
            self.start(&values, Purpose::LaterWaves).await
        })
    }

    fn copy_handle(&mut self, tensor: TensorHandle) -> Result<TensorHandle> {
        self.make_room_for_tensors(1)?;
        Ok(self.add(self.value(tensor).clone()))
    }

    fn drop_tensor(&mut self, tensor: TensorHandle) {
        self.tensors.remove(tensor.0 as usize);
    }

    fn parse_wave(&mut self, json: String) -> Pending<'_, WaveHandle> {
        Box::pin(async move { self.add_wave(NameOr::Inline(&json), json.len()).await })
    }

    fn stored_wave(&mut self, name: String) -> Pending<'_, WaveHandle> {
        Box::pin(self.add_wave(NameOr::Name(name.into()), 0))
    }

    fn drop_wave(&mut self, wave: WaveHandle) {
        self.waves.remove(wave.0 as usize);
    }

    fn ports(&self, wave: WaveHandle) -> (&[String], &[String]) {
        let wave = &self.waves[wave.0 as usize].wave.linked;
        (wave.input_names(), wave.output_names())
    }

    fn run_wave<'a>(
        &'a mut self,
        wave: WaveHandle,
        inputs: &'a [TensorHandle],
    ) -> Pending<'a, Vec<TensorHandle>> {
        Box::pin(async move {
            let outputs = self.run_whole(wave, inputs).await?;
            Ok(outputs.into_iter().map(|value| self.add(value)).collect())
        })
    }

    fn submit(
        &mut self,
        wave: WaveHandle,
        inputs: Vec<(String, TensorHandle)>,
    ) -> Pending<'_, CompletionHandle> {
        Box::pin(self.submit_wave(wave, inputs))
    }

    fn wait(&mut self, completion: CompletionHandle) -> Pending<'_, Vec<(String, TensorHandle)>> {
        let completion = self.completions.remove(completion.0 as usize);
        Box::pin(self.wait_for(completion))
    }

    fn drop_completion(&mut self, completion: CompletionHandle) {
        self.completions.remove(completion.0 as usize);
    }
}
