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
    pub has_emitted: bool,
    frames: VecDeque<Bytes>,
    /// How many frames have been let go.
    first: usize,
    bytes: usize,
}

impl Feed {
    pub fn push(&mut self, event: &Event) {
        let frame = event.frame();
        self.has_emitted |= matches!(event, Event::Emit(_));
        self.bytes += frame.len();
        self.frames.push_back(frame.into());
        while self.bytes > limits::FEED_BYTES && self.frames.len() > 1 {
            self.bytes -= self.frames.pop_front().map_or(0, |oldest| oldest.len());
            self.first += 1;
        }
    }

    /// The frames from the `next`th on, led by a `gap` if some of them have been let go.
    fn since(&self, next: &mut usize) -> Vec<Bytes> {
        let missed = self.first.saturating_sub(*next);
        let gap = (missed > 0)
            .then(|| frame("gap", format!(r#"{{"missed":{missed}}}"#).as_bytes()).into());
        let frames = self.frames.range(*next + missed - self.first..).cloned();
        *next = self.first + self.frames.len();
        gap.into_iter().chain(frames).collect()
    }
}

/// Every frame that is still held, and those to come. It ends when the job does.
pub fn follow(mut feed: watch::Receiver<Feed>) -> impl Stream<Item = Bytes> {
    feed.mark_changed();
    let batches = stream::unfold((feed, 0), |(mut feed, mut next)| async move {
        feed.changed().await.ok()?;
        let frames = feed.borrow_and_update().since(&mut next);
        Some((stream::iter(frames), (feed, next)))
    });
    batches.flatten()
}
