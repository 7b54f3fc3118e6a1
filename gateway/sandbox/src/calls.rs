//! The WIT package's functions, each passed on to the job's [`Host`](crate::Host).

use wasmtime::component::Resource;
use wavegate_wave::{Dtype, Error, Shape, TensorType};

use self::wavegate::host::{checkpoints, errors, job, operators, tensors, waves};
use crate::state::State;
use crate::{Application, Argument, Checkpoint, CompletionHandle, TensorHandle, WaveHandle};

mod generated {
    wasmtime::component::bindgen!({
        path: "../../wit",
        imports: {
            "wavegate:host/tensors.[method]tensor.read": async,
            "wavegate:host/waves.[static]wave.parse": async,
            "wavegate:host/waves.[static]wave.stored": async,
            "wavegate:host/waves.[method]wave.submit": async,
            "wavegate:host/waves.[static]completion.wait": async,
            "wavegate:host/operators.apply": async,
            "wavegate:host/operators.evaluate": async,
            "wavegate:host/numbered.read": async | trappable,
            "wavegate:host/numbered.item": async | trappable,
            "wavegate:host/numbered.apply": async | trappable,
            "wavegate:host/numbered.apply-all": async | trappable,
            "wavegate:host/numbered.evaluate": async | trappable,
            "wavegate:host/numbered.evaluate-all": async | trappable,
            "wavegate:host/numbered.run-wave": async | trappable,
            "wavegate:host/numbered.run-wave-all": async | trappable,
            "wavegate:host/numbered": trappable,
            "wavegate:host/job.arg": async,
            "wavegate:host/job.progress": async,
            "wavegate:host/job.emit": async,
            "wavegate:host/checkpoints.save": async,
            "wavegate:host/checkpoints.load": async,
        },
        exports: { default: async },
        with: {
            "wavegate:host/tensors.tensor": crate::TensorHandle,
            "wavegate:host/waves.wave": crate::WaveHandle,
            "wavegate:host/waves.completion": crate::CompletionHandle,
        },
    });
}

pub use generated::wavegate;
pub use generated::wavegate::host::job::Device;
pub use generated::{Error as GuestError, Guest, GuestPre};

pub type Reply<T> = Result<T, GuestError>;
type Named = Vec<(String, Resource<TensorHandle>)>;

impl State {
    pub fn reply<T>(&mut self, result: Result<T, Error>) -> Reply<T> {
        result.map_err(|error| self.errors.issue(error))
    }

    fn reply_named(&mut self, result: Result<Vec<(String, TensorHandle)>, Error>) -> Reply<Named> {
        let named = self.reply(result)?.into_iter();
        Ok(named.map(|(name, tensor)| (name, Resource::new_own(tensor.0))).collect())
    }
}

impl errors::Host for State {}
impl tensors::Host for State {}
impl waves::Host for State {}

impl tensors::HostTensor for State {
    fn create(
        &mut self,
        dtype: tensors::Dtype,
        shape: Vec<u64>,
        bytes: Vec<u8>,
    ) -> Reply<Resource<TensorHandle>> {
        let created = tensor_type(dtype.into(), &shape).and_then(|ty| {
            ty.check_bytes(&bytes)?;
            self.host().create_tensor(ty, &bytes)
        });
        Ok(Resource::new_own(self.reply(created)?.0))
    }

    fn stored(&mut self, name: String) -> Reply<Resource<TensorHandle>> {
        let tensor = self.host().stored_tensor(&name);
        Ok(Resource::new_own(self.reply(tensor)?.0))
    }

    fn dtype(&mut self, tensor: Resource<TensorHandle>) -> tensors::Dtype {
        self.host().tensor_type(TensorHandle(tensor.rep())).dtype().into()
    }

    fn shape(&mut self, tensor: Resource<TensorHandle>) -> Vec<u64> {
        let ty = self.host().tensor_type(TensorHandle(tensor.rep()));
        ty.shape().iter().map(|&dim| dim as u64).collect()
    }

    async fn read(&mut self, tensor: Resource<TensorHandle>) -> Reply<Vec<u8>> {
        let tensor = TensorHandle(tensor.rep());
        let ty = self.host().tensor_type(tensor).clone();
        let bytes = match self.memory.make_room_for(&ty).await {
            Ok(()) => self.host().read_tensor(tensor).await,
            Err(error) => Err(error),
        };
        self.reply(bytes)
    }

    fn drop(&mut self, tensor: Resource<TensorHandle>) -> wasmtime::Result<()> {
        self.host().drop_tensor(TensorHandle(tensor.rep()));
        Ok(())
    }
}

impl waves::HostWave for State {
    async fn parse(&mut self, json: String) -> Reply<Resource<WaveHandle>> {
        let wave = self.host().parse_wave(json).await;
        Ok(Resource::new_own(self.reply(wave)?.0))
    }

    async fn stored(&mut self, name: String) -> Reply<Resource<WaveHandle>> {
        let wave = self.host().stored_wave(name).await;
        Ok(Resource::new_own(self.reply(wave)?.0))
    }

    async fn submit(
        &mut self,
        wave: Resource<WaveHandle>,
        inputs: Named,
    ) -> Reply<Resource<CompletionHandle>> {
        let inputs = inputs.into_iter().map(|(name, tensor)| (name, TensorHandle(tensor.rep())));
        let completion = self.host().submit(WaveHandle(wave.rep()), inputs.collect()).await;
        Ok(Resource::new_own(self.reply(completion)?.0))
    }

    fn drop(&mut self, wave: Resource<WaveHandle>) -> wasmtime::Result<()> {
        self.host().drop_wave(WaveHandle(wave.rep()));
        Ok(())
    }
}

impl waves::HostCompletion for State {
    async fn wait(&mut self, completion: Resource<CompletionHandle>) -> Reply<Named> {
        let outputs = self.host().wait(CompletionHandle(completion.rep())).await;
        self.reply_named(outputs)
    }

    fn drop(&mut self, completion: Resource<CompletionHandle>) -> wasmtime::Result<()> {
        self.host().drop_completion(CompletionHandle(completion.rep()));
        Ok(())
    }
}

impl operators::Host for State {
    async fn apply(
        &mut self,
        operator: String,
        inputs: Vec<operators::Argument>,
        attributes: Vec<(String, operators::Argument)>,
        outputs: u32,
    ) -> Reply<Vec<Resource<TensorHandle>>> {
        let inputs = inputs.into_iter().map(Argument::from);
        let application = application(operator, inputs, attributes, outputs);
        let tensors = self.host().apply(&application).await;
        Ok(self.reply(tensors)?.into_iter().map(|tensor| Resource::new_own(tensor.0)).collect())
    }

    async fn evaluate(&mut self, tensors: Vec<Resource<TensorHandle>>) -> Reply<()> {
        let tensors = tensors.iter().map(|tensor| TensorHandle(tensor.rep())).collect();
        let evaluated = self.host().evaluate(tensors).await;
        self.reply(evaluated)
    }
}

pub fn application(
    operator: String,
    inputs: impl Iterator<Item = Argument>,
    attributes: Vec<(String, operators::Argument)>,
    outputs: u32,
) -> Application {
    let attributes = attributes.into_iter().map(|(name, value)| (name, value.into())).collect();
    Application { operator, inputs: inputs.collect(), attributes, outputs: outputs as usize }
}

impl From<operators::Argument> for Argument {
    fn from(argument: operators::Argument) -> Self {
        match argument {
            operators::Argument::Absent => Self::Absent,
            operators::Argument::Tensor(tensor) => Self::Tensor(TensorHandle(tensor.rep())),
            operators::Argument::Integer(value) => Self::Integer(value),
            operators::Argument::Number(value) => Self::Number(value),
            operators::Argument::Integers(values) => Self::Integers(values),
            operators::Argument::Numbers(values) => Self::Numbers(values),
            operators::Argument::Text(text) => Self::Text(text),
            operators::Argument::Json(json) => Self::Json(json),
        }
    }
}

impl job::Host for State {
    fn args(&mut self) -> String {
        self.host().args().to_owned()
    }

    async fn arg(&mut self, name: String) -> Option<String> {
        self.host().arg(name).await.ok()?
    }

    fn inputs(&mut self) -> Reply<Named> {
        let inputs = self.host().inputs();
        self.reply_named(inputs)
    }

    fn given_wave(&mut self) -> Reply<Resource<WaveHandle>> {
        let wave = self.host().wave();
        Ok(Resource::new_own(self.reply(wave)?.0))
    }

    fn output(&mut self, name: String, tensor: Resource<TensorHandle>) -> Reply<()> {
        let added = self.host().output(name, TensorHandle(tensor.rep()));
        self.reply(added)
    }

    fn log(&mut self, line: String) {
        let log = self.log();
        log.append(line.as_bytes());
        log.append(b"\n");
    }

    fn devices(&mut self) -> Vec<Device> {
        self.host().devices()
    }

    async fn progress(&mut self, done: u64, total: u64) {
        _ = self.host().progress(done, total).await;
    }

    async fn emit(&mut self, json: String) -> Reply<()> {
        let emitted = self.host().emit(json).await;
        self.reply(emitted)
    }
}

impl checkpoints::Host for State {
    async fn save(&mut self, state: Vec<u8>, tensors: Named) -> Reply<()> {
        let tensors = tensors.into_iter().map(|(name, tensor)| (name, TensorHandle(tensor.rep())));
        let checkpoint = Checkpoint { state, tensors: tensors.collect() };
        let saved = self.host().save_checkpoint(checkpoint).await;
        self.reply(saved)
    }

    async fn load(&mut self) -> Reply<Option<checkpoints::Checkpoint>> {
        let loaded = self.host().load_checkpoint().await;
        let Some(Checkpoint { state, tensors }) = self.reply(loaded)? else { return Ok(None) };
        self.memory.leave_worker_for(state.len()).await;
        Ok(Some(checkpoints::Checkpoint { state, tensors: self.reply_named(Ok(tensors))? }))
    }
}

fn tensor_type(dtype: Dtype, shape: &[u64]) -> Result<TensorType, Error> {
    let shape: Shape = shape.iter().map(|&dim| dim.try_into().unwrap_or(usize::MAX)).collect();
    TensorType::new(dtype, &shape)
}

macro_rules! same_dtypes {
    ($($name:ident)*) => {
        impl From<tensors::Dtype> for Dtype {
            fn from(dtype: tensors::Dtype) -> Self {
                match dtype { $(tensors::Dtype::$name => Self::$name),* }
            }
        }

        impl From<Dtype> for tensors::Dtype {
            fn from(dtype: Dtype) -> Self {
                match dtype { $(Dtype::$name => Self::$name),* }
            }
        }
    };
}

same_dtypes!(Bool I8 I16 I32 I64 U8 U16 U32 U64 F16 Bf16 F32 F64);
