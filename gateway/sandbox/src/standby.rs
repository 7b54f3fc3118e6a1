//! Makes tenants' instances ahead of their jobs, and resets them afterwards, off the requests' path.
//!
//! Each job starts one instance for a later job. So the stock grows whenever a job finds none, until
//! it keeps up. An instance still serves one job only.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wasmtime::Engine;

use crate::instance::Instance;
use crate::{Guest, bounds, threads};

/// The least time that a guest has taken to start, if it called nothing as it did. Such a start
/// does the same every time, so it needs no job and no deadline.
pub struct StartTime(AtomicU64);

impl Default for StartTime {
    fn default() -> Self {
        Self(u64::MAX.into())
    }
}

impl StartTime {
    pub fn record(&self, time: Duration) {
        self.0.fetch_min(time.as_nanos() as u64, Relaxed);
    }

    fn get(&self) -> Duration {
        Duration::from_nanos(self.0.load(Relaxed))
    }
}

pub struct Standby {
    engine: Engine,
    /// The pool's slots that are set aside for this.
    slots: Arc<Semaphore>,
    /// The oldest first.
    stock: Mutex<VecDeque<Spare>>,
}

struct Spare {
    instance: Instance,
    guest: Guest,
    making_time: Duration,
    // After the instance, since they are free only when it is gone.
    _slots: OwnedSemaphorePermit,
}

impl Standby {
    pub fn new(engine: &Engine) -> Arc<Self> {
        let slots = Arc::new(Semaphore::new(bounds::STANDBY_SLOTS as usize));
        Arc::new(Self { engine: engine.clone(), slots, stock: Mutex::default() })
    }

    /// An instance for a job that holds slots of its own, and the time spent on it so far.
    pub fn take(self: &Arc<Self>, guest: &Guest, memory_bytes: usize) -> (Instance, Duration) {
        let spare = self.remove(|spare| spare.guest == *guest);
        let taken = match spare {
            Some(Spare { instance, making_time, .. }) => (instance, making_time),
            None => (Instance::new(&self.engine), Duration::ZERO),
        };
        if guest.0.start_time.get() <= bounds::STANDBY_START_TIME {
            spawn_for(guest, self.clone().restock(guest.clone(), memory_bytes));
        }
        taken
    }

    fn remove(&self, wanted: impl Fn(&Spare) -> bool) -> Option<Spare> {
        let mut stock = self.stock.lock();
        stock.iter().position(wanted).and_then(|position| stock.remove(position))
    }

    async fn restock(self: Arc<Self>, guest: Guest, memory_bytes: usize) {
        let slots = loop {
            match self.slots.clone().try_acquire_many_owned(guest.0.slots) {
                Ok(slots) => break slots,
                Err(_) if self.remove(|spare| spare.guest != guest).is_some() => {}
                Err(_) => return,
            }
        };
        let (started, mut instance) = (Instant::now(), Instance::new(&self.engine));
        // If this fails, a job makes its own instance and reports the cause.
        if instance.prepare(&guest, memory_bytes).await.is_ok() {
            let making_time = started.elapsed();
            guest.0.start_time.record(making_time);
            let spare = Spare { instance, guest, making_time, _slots: slots };
            self.stock.lock().push_back(spare);
        } else {
            drop(instance);
        }
    }
}

/// Runs work on one of a guest's instances: on the worker when it is next idle, if that is quick.
pub fn spawn_for(guest: &Guest, work: impl Future<Output = ()> + Send + 'static) {
    match threads::handle().filter(|_| guest.0.start_time.get() > bounds::QUICK_START_TIME) {
        Some(threads) => threads.spawn(work),
        None => tokio::spawn(work),
    };
}
