//! Where a tenant's guest runs: on the worker at first, which is quickest for the many short jobs,
//! and on threads shared by all workers once it proves long or large.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinSet, yield_now};

use crate::bounds;
use crate::ticker::Ticker;

/// Below the workers, so that they get a core at once even when guests fill every one.
const NICENESS: i32 = 10;

/// `None` if the threads could not start. Guests then stay on their workers, and yield there.
static GUEST_THREADS: LazyLock<Option<Runtime>> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.thread_name("guest").enable_all().on_thread_start(|| {
        _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
    });
    // One poll can take a whole tick, so look at timers more often than tokio would.
    builder.event_interval(2).build().ok()
});

/// Lets a guest's run ask to leave the worker, ahead of work that cannot be interrupted.
#[derive(Clone, Default)]
pub struct Departure(Arc<AtomicBool>);

impl Departure {
    pub async fn leave(&self) {
        if !self.0.swap(true, Relaxed) {
            yield_now().await;
        }
    }
}

/// A guest's run, which counts the time that it spends computing.
pub struct Run<T> {
    future: Pin<Box<dyn Future<Output = T> + Send>>,
    ticker: Arc<Ticker>,
    busy: Duration,
}

impl<T: Send + 'static> Run<T> {
    pub fn new(future: impl Future<Output = T> + Send + 'static, ticker: Arc<Ticker>) -> Self {
        Self { future: Box::pin(future), ticker, busy: Duration::ZERO }
    }

    /// The run's value and its computing time. Dropping this future cancels the run.
    pub async fn finish(mut self, departure: &Departure) -> (T, Duration) {
        let on_worker = poll_fn(|context| match self.poll(context) {
            Poll::Pending if self.must_leave(departure) => Poll::Ready(None),
            progress => progress.map(Some),
        });
        if let Some(finished) = on_worker.await {
            return finished;
        }
        let rest = poll_fn(move |context| self.poll(context));
        let Some(threads) = &*GUEST_THREADS else { return rest.await };
        // A set aborts its tasks when it is dropped.
        let mut task = JoinSet::new();
        task.spawn_on(rest, threads.handle());
        task.join_all().await.remove(0)
    }

    fn must_leave(&self, departure: &Departure) -> bool {
        self.busy >= bounds::WORKER_TIME || departure.0.load(Relaxed)
    }

    fn poll(&mut self, context: &mut Context) -> Poll<(T, Duration)> {
        let started = Instant::now();
        let progress = self.ticker.during(|| self.future.as_mut().poll(context));
        self.busy += started.elapsed();
        progress.map(|value| (value, self.busy))
    }
}
