//! A few jobs of quick waves keep a worker busy, and more would only push each other out of its
//! cache. So a tenant's other requests wait their turn before anything is spent on them.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;
use wavegate_wave::limits;

pub struct Turns {
    free: Semaphore,
    /// Counts the requests that have got a turn by waiting.
    passed: AtomicU32,
}

/// A job keeps it only for as long as it looks quick.
#[derive(Default)]
pub struct Turn<'a>(Option<SemaphorePermit<'a>>);

impl Default for Turns {
    fn default() -> Self {
        Self { free: Semaphore::new(limits::QUICK_JOBS), passed: AtomicU32::new(0) }
    }
}

impl Turns {
    /// A request waits for as long as the line moves as fast as a busy worker moves it. If it is
    /// slower, a device holds it up, and the request goes on without a turn, to join a batch.
    pub async fn take(&self) -> Turn<'_> {
        if let Ok(permit) = self.free.try_acquire() {
            return Turn(Some(permit));
        }
        let (mut waiting, mut period) = (pin!(self.free.acquire()), limits::LONG_RUN);
        loop {
            let before = self.passed.load(Relaxed);
            if let Ok(permit) = timeout(period, &mut waiting).await {
                self.passed.fetch_add(1, Relaxed);
                return Turn(permit.ok());
            }
            if limits::SLOWEST_TURN * self.passed.load(Relaxed).wrapping_sub(before) < period {
                return Turn(None);
            }
            // Each look costs the worker a request that is no longer in its cache.
            period *= 2;
        }
    }
}

impl Turn<'_> {
    pub fn give_up(&mut self) {
        self.0 = None;
    }

    /// Gives the turn up if `work` has to wait. That is pinned outside, or it would be held twice.
    pub async fn unless_it_waits<F: Future>(&mut self, mut work: Pin<&mut F>) -> F::Output {
        poll_fn(|context| {
            let progress = work.as_mut().poll(context);
            if progress.is_pending() {
                self.give_up();
            }
            progress
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_turn_lasts_until_its_job_waits() {
        let turns = Turns::default();
        let mut taken = join_all((0..limits::QUICK_JOBS).map(|_| turns.take())).await;
        taken[0].unless_it_waits(pin!(async {})).await;
        assert!(turns.take().await.0.is_none());
        taken[0].unless_it_waits(pin!(tokio::task::yield_now())).await;
        assert!(turns.take().await.0.is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_line_holds_only_while_it_moves_quickly() {
        for (job_ms, holds) in [(1, true), (10, false)] {
            let turns = Turns::default();
            let job = async || {
                let turn = turns.take().await;
                tokio::time::sleep(Duration::from_millis(job_ms)).await;
                turn.0.is_some()
            };
            let had_turns = join_all((0..2000).map(|_| job())).await;
            assert_eq!(had_turns.iter().all(|&had| had), holds, "jobs of {job_ms} ms");
        }
    }
}
