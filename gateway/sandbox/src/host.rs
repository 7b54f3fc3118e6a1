use std::any::Any;
use std::pin::Pin;
use std::time::Duration;

use wavegate_wave::{Code, Error, Result, TensorType, limits};

use crate::{Device, Share};

pub type Pending<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>;

/// Is asked for each growth of a guest's memory, in bytes, and is dropped when its run ends.
pub type MemoryAccount = Box<dyn FnMut(usize) -> Result<()> + Send + Sync>;

/// Is given what a guest adds to its log, as it comes.
pub type LogSink = Box<dyn FnMut(&[u8]) + Send>;

/// Who a tenant's guest computes for.
pub struct Payer {
    pub share: Share,
    /// Is told of each stretch of computing, so that a guest which is cancelled has paid too.
    pub meter: Box<dyn Fn(Duration) + Send + Sync>,
}

pub struct Checkpoint {
    pub state: Vec<u8>,
    pub tensors: Vec<(String, TensorHandle)>,
}

#[derive(Clone, Copy, Debug)]
pub struct TensorHandle(pub u32);

#[derive(Clone, Copy, Debug)]
pub struct WaveHandle(pub u32);

#[derive(Clone, Copy, Debug)]
pub struct CompletionHandle(pub u32);

/// An operator's input or attribute.
#[derive(Debug)]
pub enum Argument {
    Absent,
    Tensor(TensorHandle),
    Integer(i64),
    Number(f64),
    Integers(Vec<i64>),
    Numbers(Vec<f64>),
    Text(String),
    Json(String),
}

/// An operator applied to arguments.
#[derive(Debug)]
pub struct Application {
    pub operator: String,
    pub inputs: Vec<Argument>,
    pub attributes: Vec<(String, Argument)>,
    pub outputs: usize,
}

impl Application {
    /// Of its numbers and text.
    pub(crate) fn bytes(&self) -> usize {
        let bytes = |argument: &Argument| match argument {
            Argument::Integers(list) => size_of_val(&list[..]),
            Argument::Numbers(list) => size_of_val(&list[..]),
            Argument::Text(text) | Argument::Json(text) => text.len(),
            _ => 0,
        };
        let named = self.attributes.iter().map(|(name, value)| name.len() + bytes(value));
        self.inputs.iter().map(bytes).chain(named).sum()
    }

    pub fn check_size(&self) -> Result<()> {
        let (most, most_bytes) = (limits::WAVE_PORTS, limits::ARGUMENT_BYTES);
        let count = self.inputs.len().max(self.attributes.len()).max(self.outputs);
        if count <= most && self.bytes() <= most_bytes {
            return Ok(());
        }
        let detail = format!(
            "an operator has at most {most} inputs, attributes and outputs, with {most_bytes} \
             bytes of numbers and text in all"
        );
        Err(Error::new(Code::LimitExceeded, detail))
    }
}

/// One job, as its guest sees it. The WIT package documents each call.
///
/// The host numbers the handles and bounds how many there are. The sandbox ensures that a guest
/// passes back only handles that it holds, and gives each up at most once.
pub trait Host: Any + Send {
    fn memory_account(&self) -> Option<MemoryAccount> {
        None
    }

    fn payer(&self) -> Payer {
        Payer { share: Share::default(), meter: Box::new(drop) }
    }

    fn log_sink(&self) -> Option<LogSink> {
        None
    }

    /// A job that is never run again has no use for these two.
    fn save_checkpoint(&mut self, _checkpoint: Checkpoint) -> Pending<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    fn load_checkpoint(&mut self) -> Pending<'_, Option<Checkpoint>> {
        Box::pin(async { Ok(None) })
    }

    /// The descriptor's `args`, as JSON.
    fn args(&self) -> &str;
    fn arg(&mut self, name: String) -> Pending<'_, Option<String>>;
    fn inputs(&mut self) -> Result<Vec<(String, TensorHandle)>>;
    /// The descriptor's wave; an error in a job that names a module.
    fn wave(&mut self) -> Result<WaveHandle>;
    fn output(&mut self, name: String, tensor: TensorHandle) -> Result<()>;
    fn devices(&self) -> Vec<Device>;
    fn progress(&mut self, done: u64, total: u64) -> Pending<'_, ()>;
    fn emit(&mut self, json: String) -> Pending<'_, ()>;

    fn create_tensor(&mut self, ty: TensorType, bytes: &[u8]) -> Result<TensorHandle>;
    fn stored_tensor(&mut self, name: &str) -> Result<TensorHandle>;
    fn tensor_type(&self, tensor: TensorHandle) -> &TensorType;
    fn read_tensor(&mut self, tensor: TensorHandle) -> Pending<'_, Vec<u8>>;
    fn copy_handle(&mut self, tensor: TensorHandle) -> Result<TensorHandle>;
    fn drop_tensor(&mut self, tensor: TensorHandle);

    fn apply<'a>(&'a mut self, application: &'a Application) -> Pending<'a, Vec<TensorHandle>>;
    fn evaluate(&mut self, tensors: Vec<TensorHandle>) -> Pending<'_, ()>;

    fn parse_wave(&mut self, json: String) -> Pending<'_, WaveHandle>;
    fn stored_wave(&mut self, name: String) -> Pending<'_, WaveHandle>;
    fn drop_wave(&mut self, wave: WaveHandle);

    /// The names of its inputs and of its outputs.
    fn ports(&self, wave: WaveHandle) -> (&[String], &[String]);
    /// Takes one tensor for each input. Its outputs may not have been computed yet.
    fn run_wave<'a>(
        &'a mut self,
        wave: WaveHandle,
        inputs: &'a [TensorHandle],
    ) -> Pending<'a, Vec<TensorHandle>>;

    /// Validates and queues a wave, without waiting for it.
    fn submit(
        &mut self,
        wave: WaveHandle,
        inputs: Vec<(String, TensorHandle)>,
    ) -> Pending<'_, CompletionHandle>;
    /// Gives up the completion, for the wave's outputs in their declared order.
    fn wait(&mut self, completion: CompletionHandle) -> Pending<'_, Vec<(String, TensorHandle)>>;
    fn drop_completion(&mut self, completion: CompletionHandle);
}
