//! The cap on a guest's memories and tables, taken together.

use wasmtime::ResourceLimiterAsync;
use wavegate_wave::{Code, Error, Result, TensorType};

use crate::threads::Departure;
use crate::{MemoryAccount, bounds};

pub struct MemoryBudget {
    pub limit_bytes: usize,
    used_bytes: usize,
    pub account: Option<MemoryAccount>,
    /// For a guest that is to leave its worker when it gets large.
    pub departure: Option<Departure>,
}

impl Default for MemoryBudget {
    fn default() -> Self {
        Self { limit_bytes: usize::MAX, used_bytes: 0, account: None, departure: None }
    }
}

impl MemoryBudget {
    /// Comes before the host fetches a tensor for the guest, which may never be able to hold it.
    pub async fn make_room_for(&self, ty: &TensorType) -> Result<()> {
        if ty.bytes() > self.limit_bytes {
            return Err(self.exceeded(&format!("reading {ty}"), ty.bytes()));
        }
        self.leave_worker_for(ty.bytes()).await;
        Ok(())
    }

    /// Traps at the limit. Most languages meet a refused `memory.grow` with a vaguer trap.
    async fn grow(&mut self, more_bytes: usize) -> wasmtime::Result<bool> {
        let wanted_bytes = self.used_bytes.saturating_add(more_bytes);
        if wanted_bytes > self.limit_bytes {
            return Err(self.exceeded("the guest", wanted_bytes).into());
        }
        self.account.as_mut().map_or(Ok(()), |account| account(more_bytes))?;
        self.used_bytes = wanted_bytes;
        self.leave_worker_for(wanted_bytes).await;
        Ok(true)
    }

    /// Has the job answer for what its instance took before it had one.
    pub async fn adopt(&mut self) -> wasmtime::Result<()> {
        let bytes = std::mem::take(&mut self.used_bytes);
        self.grow(bytes).await.map(drop)
    }

    pub async fn leave_worker_for(&self, bytes: usize) {
        if bytes > bounds::WORKER_MEMORY_BYTES
            && let Some(departure) = &self.departure
        {
            departure.leave().await;
        }
    }

    fn exceeded(&self, what: &str, bytes: usize) -> Error {
        let limit = self.limit_bytes;
        let detail =
            format!("{what} needs {bytes} bytes of memory, but a guest's limit is {limit}");
        Error::new(Code::GuestMemory, detail)
    }
}

#[wasmtime_wasi::async_trait]
impl ResourceLimiterAsync for MemoryBudget {
    async fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.grow(desired - current).await
    }

    /// Traps, so that a guest never goes another way because the machine is short of memory.
    fn memory_grow_failed(&mut self, cause: wasmtime::Error) -> wasmtime::Result<()> {
        Err(Error::new(Code::GuestMemory, format!("the guest's memory cannot grow: {cause}"))
            .into())
    }

    async fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.grow((desired - current).saturating_mul(size_of::<usize>())).await
    }
}
