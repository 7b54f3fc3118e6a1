//! A host with no devices. Its every wave gives back its inputs, with `x` renamed to `y`.

use std::future::pending;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use slab::Slab;
use wavegate_sandbox::{
    Application, CompletionHandle, Device, Host, Pending, TensorHandle, WaveHandle,
};
use wavegate_wave::{Code, Dtype, Error, HostTensor, Result, TensorType};

const HANDLES: usize = 4096;

type Named = Vec<(String, HostTensor)>;

#[derive(Default)]
pub struct Mock {
    pub args: String,
    pub inputs: Named,
    pub outputs: Named,
    /// What `submit` answers, in place of a completion.
    pub refusal: Option<Error>,
    /// Whether waves never complete.
    pub stuck: bool,
    pub tensors: Slab<HostTensor>,
    pub waves: Slab<()>,
    pub completions: Slab<Named>,
    /// Where the latest call to `output` was made.
    pub output_thread: Option<ThreadId>,
    /// Its count falls when the host is dropped.
    pub _alive: Option<Arc<()>>,
}

pub fn vector(values: &[f32]) -> HostTensor {
    let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    HostTensor::new(TensorType::new(Dtype::F32, &[values.len()]).unwrap(), bytes).unwrap()
}

impl Mock {
    fn hold(&mut self, tensor: HostTensor) -> Result<TensorHandle> {
        if self.tensors.len() == HANDLES {
            return Err(Error::new(Code::LimitExceeded, "too many handles"));
        }
        Ok(TensorHandle(self.tensors.insert(tensor) as u32))
    }

    fn hold_all(&mut self, named: Named) -> Result<Vec<(String, TensorHandle)>> {
        named.into_iter().map(|(name, tensor)| Ok((name, self.hold(tensor)?))).collect()
    }

    fn get(&self, tensor: TensorHandle) -> &HostTensor {
        &self.tensors[tensor.0 as usize]
    }
}

impl Host for Mock {
    fn args(&self) -> &str {
        &self.args
    }

    fn inputs(&mut self) -> Result<Vec<(String, TensorHandle)>> {
        self.hold_all(self.inputs.clone())
    }

    fn wave(&mut self) -> Result<WaveHandle> {
        Ok(WaveHandle(self.waves.insert(()) as u32))
    }

    fn output(&mut self, name: String, tensor: TensorHandle) -> Result<()> {
        self.output_thread = Some(thread::current().id());
        self.outputs.push((name, self.get(tensor).clone()));
        Ok(())
    }

    fn arg(&mut self, _: String) -> Pending<'_, Option<String>> {
        unreachable!("the end-to-end tests cover this call")
    }

    fn devices(&self) -> Vec<Device> {
        Vec::new()
    }

    fn progress(&mut self, _: u64, _: u64) -> Pending<'_, ()> {
        unreachable!("the end-to-end tests cover this call")
    }

    fn emit(&mut self, _: String) -> Pending<'_, ()> {
        unreachable!("the end-to-end tests cover this call")
    }

    fn apply(&mut self, _: &Application) -> Pending<'_, Vec<TensorHandle>> {
        unreachable!("the end-to-end tests cover this call")
    }

    fn evaluate(&mut self, _: Vec<TensorHandle>) -> Pending<'_, ()> {
        unreachable!("the end-to-end tests cover this call")
    }

    fn create_tensor(&mut self, ty: TensorType, bytes: &[u8]) -> Result<TensorHandle> {
        self.hold(HostTensor::new(ty, bytes)?)
    }

    fn stored_tensor(&mut self, name: &str) -> Result<TensorHandle> {
        match self.inputs.iter().find(|(known, _)| known == name) {
            Some((_, tensor)) => self.hold(tensor.clone()),
            None => Err(Error::new(Code::NotFound, format!("no tensor {name}"))),
        }
    }

    fn tensor_type(&self, tensor: TensorHandle) -> &TensorType {
        self.get(tensor).ty()
    }

    fn read_tensor(&mut self, tensor: TensorHandle) -> Pending<'_, Vec<u8>> {
        Box::pin(async move { Ok(self.get(tensor).bytes().to_vec()) })
    }

    fn copy_handle(&mut self, tensor: TensorHandle) -> Result<TensorHandle> {
        self.hold(self.get(tensor).clone())
    }

    fn drop_tensor(&mut self, tensor: TensorHandle) {
        self.tensors.remove(tensor.0 as usize);
    }

    fn parse_wave(&mut self, _: String) -> Pending<'_, WaveHandle> {
        Box::pin(async { self.wave() })
    }

    fn stored_wave(&mut self, name: String) -> Pending<'_, WaveHandle> {
        Box::pin(async move { Err(Error::new(Code::NotFound, format!("no wave {name}"))) })
    }

    fn drop_wave(&mut self, wave: WaveHandle) {
        self.waves.remove(wave.0 as usize);
    }

    fn ports(&self, _: WaveHandle) -> (&[String], &[String]) {
        unreachable!("the end-to-end tests cover this call")
    }

    fn run_wave(&mut self, _: WaveHandle, _: &[TensorHandle]) -> Pending<'_, Vec<TensorHandle>> {
        unreachable!("the end-to-end tests cover this call")
    }

    fn submit(
        &mut self,
        _: WaveHandle,
        inputs: Vec<(String, TensorHandle)>,
    ) -> Pending<'_, CompletionHandle> {
        Box::pin(async move {
            self.refusal.clone().map_or(Ok(()), Err)?;
            let output =
                |(name, tensor): (String, _)| (name.replace('x', "y"), self.get(tensor).clone());
            let outputs = inputs.into_iter().map(output).collect();
            Ok(CompletionHandle(self.completions.insert(outputs) as u32))
        })
    }

    fn wait(&mut self, completion: CompletionHandle) -> Pending<'_, Vec<(String, TensorHandle)>> {
        Box::pin(async move {
            if self.stuck {
                pending::<()>().await;
            }
            tokio::task::yield_now().await;
            let outputs = self.completions.remove(completion.0 as usize);
            self.hold_all(outputs)
        })
    }

    fn drop_completion(&mut self, completion: CompletionHandle) {
        self.completions.remove(completion.0 as usize);
    }
}
