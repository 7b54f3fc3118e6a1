//! A few jobs of quick waves keep a worker busy, and more would only push each other out of its
//! cache. So a tenant's other requests wait their turn before anything is spent on them.

use std::future::poll_fn;
use std::pin::Pin;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;
use wavegate_wave::limits;

/// A job keeps it only for as long as it looks quick.
#[derive(Default)]
pub struct Turn<'a>(Option<SemaphorePermit<'a>>);

impl<'a> Turn<'a> {
    /// A request that has waited long goes on without one, since a device may have stalled.
    pub async fn take(turns: &'a Semaphore) -> Self {
        Self(match turns.try_acquire() {
            Ok(permit) => Some(permit),
            Err(_) => timeout(limits::LONG_RUN, turns.acquire()).await.ok().and_then(Result::ok),
        })
    }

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
    use std::pin::pin;

    use super::*;

    #[tokio::test]
    async fn a_turn_lasts_until_its_job_waits() {
        let turns = Semaphore::new(1);
        let mut turn = Turn::take(&turns).await;
        turn.unless_it_waits(pin!(async {})).await;
        assert!(Turn::take(&turns).await.0.is_none());
        turn.unless_it_waits(pin!(tokio::task::yield_now())).await;
        assert!(Turn::take(&turns).await.0.is_some());
    }
}
