//! A job as its guest sees it: tables of handles, with the broker behind them.

mod calls;
mod waves;

use std::collections::HashMap;
use std::sync::Arc;

use slab::Slab;
use wavegate_protocol::DeviceTime;
use wavegate_sandbox::TensorHandle;
use wavegate_wave::{Code, Error, Result, TensorType, limits};

pub use self::waves::Completion;
use self::waves::WaveEntry;
use super::compute::{Expressions, Purpose};
use super::descriptor::{Job, Program};
use super::events::Listener;
use super::expression::Value;
use super::trace::WaveTrace;
use super::within;
use crate::broker::Tensor;
use crate::queue::Journal;
use crate::tenants::Held;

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
            let computing =
                within(self.job.deadline, "its outputs", self.compute(&values, purpose));
            Box::pin(computing).await??;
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

    /// An async job has one.
    pub(super) fn journal(&self) -> Option<&Arc<Journal>> {
        self.listener.as_ref()?.journal()
    }
}

fn check_room(what: &str, count: usize, limit: usize) -> Result<()> {
    if count <= limit {
        return Ok(());
    }
    Err(Error::new(Code::LimitExceeded, format!("a guest can hold at most {limit} {what}")))
}
