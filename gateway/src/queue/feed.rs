//! The recent events of an async job, for any number of followers. A job never waits for them.

use std::collections::VecDeque;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::watch;
use wavegate_wave::limits;

use crate::job::{Event, frame};

#[derive(Default)]
pub struct Feed {
    pub is_running: bool,
    /// The number of the value that this run emitted last, counting from 1.
    pub emitted: u64,
    /// The same over all runs. A run that comes after a crash repeats values, which nobody sees.
    shown: u64,
    /// Sidecars that have died under the job since its last checkpoint.
    pub losses: usize,
    /// Each with its number, if it is an emitted value.
    frames: VecDeque<(Option<u64>, Bytes)>,
    /// How many frames have been let go.
    first: usize,
    bytes: usize,
}

impl Feed {
    pub fn push(&mut self, event: &Event) {
        let (mut frame, mut number) = (event.frame(), None);
        if let Event::Emit(_) = event {
            self.emitted += 1;
            if self.emitted <= self.shown {
                return;
            }
            (self.shown, number) = (self.emitted, Some(self.emitted));
            frame.pop();
            frame.extend(format!("id: {}\n\n", self.emitted).bytes());
        }
        self.bytes += frame.len();
        self.frames.push_back((number, frame.into()));
        while self.bytes > limits::FEED_BYTES && self.frames.len() > 1 {
            self.bytes -= self.frames.pop_front().map_or(0, |(_, oldest)| oldest.len());
            self.first += 1;
        }
    }

    /// The frames from the `next`th on, led by a `gap` if some of them have been let go.
    fn since(&self, next: &mut usize, last_seen: u64) -> Vec<Bytes> {
        let seen = |(number, _): &(Option<u64>, _)| *number == Some(last_seen);
        if *next == 0
            && let Some(at) = self.frames.iter().position(seen)
        {
            *next = self.first + at + 1;
        }
        let missed = self.first.saturating_sub(*next);
        let gap = (missed > 0)
            .then(|| frame("gap", format!(r#"{{"missed":{missed}}}"#).as_bytes()).into());
        let frames = self.frames.range(*next + missed - self.first..);
        let frames = frames.filter(|(number, _)| number.is_none_or(|number| number > last_seen));
        *next = self.first + self.frames.len();
        gap.into_iter().chain(frames.map(|(_, frame)| frame.clone())).collect()
    }
}

/// Every frame that is still held, and those to come, after the value numbered `last_seen`. It
/// ends when the job does.
pub fn follow(mut feed: watch::Receiver<Feed>, last_seen: u64) -> impl Stream<Item = Bytes> {
    feed.mark_changed();
    let batches = stream::unfold((feed, 0), move |(mut feed, mut next)| async move {
        feed.changed().await.ok()?;
        let frames = feed.borrow_and_update().since(&mut next, last_seen);
        Some((stream::iter(frames), (feed, next)))
    });
    batches.flatten()
}
