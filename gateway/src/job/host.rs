//! A job as its guest sees it: tables of handles, with the broker behind them.

use std::sync::Arc;

use slab::Slab;
use smallvec::SmallVec;
use wavegate_protocol::DeviceTime;
use wavegate_sandbox::{CompletionHandle, Host, Pending, TensorHandle, WaveHandle};
use wavegate_wave::json::NameOr;
use wavegate_wave::{Code, Error, Result, TensorType, limits};

use super::descriptor::{Job, Program, check_count, check_port_name};
use super::trace::WaveTrace;
use crate::broker::{InFlight, Order, ReadyWave, Tensor};
use crate::tenants::Held;

pub struct JobHost {
    job: Arc<Job>,
    tensors: Slab<Handle>,
    waves: Slab<WaveEntry>,
    completions: Slab<Completion>,
    pub outputs: Vec<(String, Handle)>,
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
    wave: Arc<ReadyWave>,
    /// The JSON that a guest passed in for it.
    text_bytes: usize,
}

struct Completion {
    in_flight: InFlight,
    wave: Arc<ReadyWave>,
    /// One for each output, in a tenant's guest.
    held: Vec<Arc<Held>>,
}

impl JobHost {
    pub fn new(job: Arc<Job>) -> Self {
        let (tensors, waves, completions, outputs, device_time, traces) = Default::default();
        Self { job, tensors, waves, completions, outputs, device_time, traces }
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
        let handles = self
            .tensors
            .iter()
            .map(|(_, handle)| handle)
            .chain(self.outputs.iter().map(|(_, handle)| handle));
        let promised = self.completions.iter().flat_map(|(_, completion)| &completion.held);
        let all = handles.filter_map(|handle| handle.held.as_ref()).chain(promised);
        // An output may share its part with a handle.
        all.map(|held| held.amount.div_ceil(Arc::strong_count(held) as u64)).sum()
    }

    fn add_tensor(&mut self, tensor: Arc<Tensor>, held: Option<Arc<Held>>) -> TensorHandle {
        TensorHandle(self.tensors.insert(Handle { tensor, held }) as u32)
    }

    fn make_room_for_tensors(&self, count: usize) -> Result<()> {
        check_room("tensors", self.tensors.len() + count, limits::GUEST_TENSORS)
    }

    async fn add_wave(&mut self, wave: NameOr<'_>, text_bytes: usize) -> Result<WaveHandle> {
        check_room("waves", self.waves.len() + 1, limits::GUEST_WAVES)?;
        let all_bytes =
            self.waves.iter().map(|(_, entry)| entry.text_bytes).sum::<usize>() + text_bytes;
        check_room("bytes of waves' JSON", all_bytes, limits::BODY_BYTES)?;
        let wave = self.job.tenant.wave(&self.job.view, &wave).await?;
        Ok(WaveHandle(self.waves.insert(WaveEntry { wave, text_bytes }) as u32))
    }

    async fn submit_wave(
        &mut self,
        wave: WaveHandle,
        given: Vec<(String, TensorHandle)>,
    ) -> Result<CompletionHandle> {
        check_room("completions", self.completions.len() + 1, limits::GUEST_COMPLETIONS)?;
        let (job, wave) = (&*self.job, &self.waves[wave.0 as usize].wave);
        let names: SmallVec<[&str; 4]> = given.iter().map(|(name, _)| &**name).collect();
        let order = wave.linked.order_inputs(&names)?;
        let mut held = Vec::new();
        let is_kept =
            |output: &str| job.writes.iter().any(|write| !write.is_saved && write.output == output);
        let order = Order {
            worker: job.worker.index,
            tenant: &job.tenant,
            target: &job.target,
            wave,
            inputs: order
                .iter()
                .map(|&at| self.tensors[given[at].1.0 as usize].tensor.clone())
                .collect(),
            stays: &is_kept,
            admit: &mut |outputs| match job.program {
                Program::Wave(_) => job.check_outputs(
                    wave.linked.output_names().iter().map(String::as_str).zip(outputs),
                ),
                Program::Module { .. } => self.hold(outputs).map(|all| held = all),
            },
            explain: job.explain && self.traces.len() < limits::TRACED_WAVES,
        };
        let in_flight = job.worker.service.broker.submit(order).await?;
        let completion = Completion { in_flight, wave: wave.clone(), held };
        Ok(CompletionHandle(self.completions.insert(completion) as u32))
    }

    async fn wait_for(
        &mut self,
        Completion { in_flight, wave, held }: Completion,
    ) -> Result<Vec<(String, TensorHandle)>> {
        let mut finished = in_flight.wait().await?;
        self.device_time.ns += finished.device_time.ns;
        if self.traces.len() < limits::TRACED_WAVES {
            self.traces.extend(WaveTrace::take(&mut finished));
        }
        self.make_room_for_tensors(finished.outputs.len())?;
        let mut held = held.into_iter();
        let outputs = wave.linked.output_names().iter().zip(finished.outputs);
        Ok(outputs
            .map(|(name, tensor)| (name.clone(), self.add_tensor(tensor, held.next())))
            .collect())
    }
}

fn check_room(what: &str, count: usize, limit: usize) -> Result<()> {
    if count <= limit {
        return Ok(());
    }
    Err(Error::new(Code::LimitExceeded, format!("a guest can hold at most {limit} {what}")))
}

impl Host for JobHost {
    fn args(&self) -> &str {
        match &self.job.program {
            Program::Module { args, .. } => args,
            Program::Wave(_) => "null",
        }
    }

    fn inputs(&mut self) -> Result<Vec<(String, TensorHandle)>> {
        let job = self.job.clone();
        self.make_room_for_tensors(job.inputs.len())?;
        Ok(job
            .inputs
            .iter()
            .map(|(name, tensor)| (name.clone(), self.add_tensor(tensor.clone(), None)))
            .collect())
    }

    fn wave(&mut self) -> Result<WaveHandle> {
        let Program::Wave(wave) = &self.job.program else {
            return Err(Error::new(
                Code::MissingField,
                "this job names a module, so it has no wave",
            ));
        };
        Ok(WaveHandle(self.waves.insert(WaveEntry { wave: wave.clone(), text_bytes: 0 }) as u32))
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
        self.outputs.push((name, self.tensors[tensor.0 as usize].clone()));
        Ok(())
    }

    fn create_tensor(&mut self, ty: TensorType, bytes: &[u8]) -> Result<TensorHandle> {
        self.make_room_for_tensors(1)?;
        let held = self.hold(std::slice::from_ref(&ty))?.pop();
        let tensor = Tensor::fill(ty, self.job.worker.arena(), |into| {
            into.copy_from_slice(bytes);
            Ok(())
        })?;
        Ok(self.add_tensor(Arc::new(tensor), held))
    }

    fn stored_tensor(&mut self, name: &str) -> Result<TensorHandle> {
        self.make_room_for_tensors(1)?;
        Ok(self.add_tensor(self.job.view.tensor(name)?, None))
    }

    fn tensor_type(&self, tensor: TensorHandle) -> &TensorType {
        self.tensors[tensor.0 as usize].tensor.ty()
    }

    fn read_tensor(&mut self, tensor: TensorHandle) -> Pending<'_, Vec<u8>> {
        let tensor = &self.tensors[tensor.0 as usize].tensor;
        Box::pin(async { tensor.bytes().await.map(Vec::from) })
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
