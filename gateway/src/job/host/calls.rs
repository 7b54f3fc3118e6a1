//! What each of a guest's calls does.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use wavegate_sandbox::{
    Application, Checkpoint, CompletionHandle, Device, Host, LogSink, MemoryAccount, Payer,
    Pending, Share, TensorHandle, WaveHandle,
};
use wavegate_wave::json::NameOr;
use wavegate_wave::{Code, Error, Result, TensorType};

use super::{JobHost, WaveEntry};
use crate::blocking;
use crate::job::compute::Purpose;
use crate::job::descriptor::{Job, Program, check_count, check_port_name};
use crate::job::events::{Event, log_sink};
use crate::near::Near;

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

impl JobHost {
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
