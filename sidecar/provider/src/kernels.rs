//! Loaded kernels, shared by every route that uses them.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use wavegate_compiler::ir::Kernel;
use wavegate_device::Result;
use wavegate_wave::limits::{COMPILER_THREADS, LOADED_KERNELS};

use crate::Backend;

/// Filled once, by whichever thread asks first; the others wait for it.
type Slot<B> = Arc<OnceLock<Result<Arc<<B as Backend>::Kernel>>>>;

pub struct KernelCache<B: Backend> {
    /// Least recently used first.
    slots: Mutex<LinkedHashMap<Arc<Kernel>, Slot<B>>>,
}

impl<B: Backend> KernelCache<B> {
    pub fn new() -> Self {
        Self { slots: Mutex::default() }
    }

    /// How many of these would have to be compiled or waited for.
    pub fn missing(&self, kernels: &[Arc<Kernel>]) -> usize {
        let slots = self.slots.lock();
        let loaded = |kernel| slots.get(kernel).is_some_and(|slot| slot.get().is_some());
        kernels.iter().filter(|&kernel| !loaded(kernel)).count()
    }

    /// Loads kernels, compiling several at once.
    pub fn get_all(&self, backend: &B, kernels: &[Arc<Kernel>]) -> Result<Vec<Arc<B::Kernel>>> {
        let missing = self.missing(kernels);
        if missing > 1 {
            let cores = thread::available_parallelism().map_or(1, NonZero::get);
            let next = AtomicUsize::new(0);
            let take = || kernels.get(next.fetch_add(1, Ordering::Relaxed));
            let failure = OnceLock::new();
            let work = || {
                while let Some(kernel) = take().filter(|_| failure.get().is_none()) {
                    _ = self.get(backend, kernel).map_err(|error| failure.set(error));
                }
            };
            thread::scope(|scope| {
                for _ in 0..missing.min(cores).min(COMPILER_THREADS) {
                    scope.spawn(work);
                }
            });
            failure.into_inner().map_or(Ok(()), Err)?;
        }
        kernels.iter().map(|kernel| self.get(backend, kernel)).collect()
    }

    pub fn get(&self, backend: &B, kernel: &Arc<Kernel>) -> Result<Arc<B::Kernel>> {
        let slot = {
            let mut slots = self.slots.lock();
            match slots.to_back(kernel) {
                Some(slot) => slot.clone(),
                None => slots.entry(kernel.clone()).or_insert_with(Slot::<B>::default).clone(),
            }
        };
        let loaded = slot.get_or_init(|| {
            self.make_room();
            backend.compile(kernel).map(Arc::new)
        });
        if loaded.is_err() {
            self.slots.lock().remove(kernel);
        }
        loaded.clone()
    }

    /// Unloading may wait for the whole device. So the cache outlives every route's hold on a
    /// kernel, and lets go here: on a compiling thread, outside the lock.
    fn make_room(&self) {
        let idle = |slot: &Slot<B>| matches!(slot.get(), Some(Ok(k)) if Arc::strong_count(k) == 1);
        let mut slots = self.slots.lock();
        let excess = slots.len().saturating_sub(LOADED_KERNELS);
        let oldest = slots.iter().filter(|(_, slot)| idle(slot)).map(|(kernel, _)| kernel.clone());
        let oldest: Vec<_> = oldest.take(excess).collect();
        let evicted: Vec<_> = oldest.iter().map(|kernel| slots.remove(kernel)).collect();
        drop(slots);
        drop(evicted);
    }
}
