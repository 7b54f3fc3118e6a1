//! The recent events of an async job, for any number of followers. A job never waits for them.

use std::collections::VecDeque;

use bytes::Bytes;
use futures_util::{Stream, stream};
use tokio::sync::watch;
use wavegate_wave::limits;

use crate::job::{Event, frame};

#[derive(Default)]
pub struct Feed {
    /// On this node.
    pub is_running: bool,
    pub has_ended: bool,
    /// The number of the value that this run emitted last, counting from 1.
    pub emitted: u64,
    /// The same over all runs. A run that comes after a crash repeats values, which nobody sees.
    shown: u64,
    /// Sidecars that have died under the job since its last checkpoint.
    pub losses: usize,
    /// Each with its number, if it is an emitted value or stands for some.
    frames: VecDeque<(Option<u64>, Bytes)>,
    /// How many frames have been let go.
    first: usize,
    bytes: usize,
}

impl Feed {
    pub fn push(&mut self, event: &Event) {
        if !matches!(event, Event::Emit(_)) {
            return self.hold(None, event.frame());
        }
        self.emitted += 1;
        if self.emitted > self.shown {
            self.show(event.frame());
        }
    }

    /// Goes on from a checkpoint. A `gap` stands for the values that only another process had.
    pub fn resume(&mut self, emitted: u64) {
        self.emitted = self.emitted.max(emitted);
        if self.emitted > self.shown {
            self.show(gap((self.emitted - self.shown) as usize));
        }
    }

    fn show(&mut self, mut frame: Vec<u8>) {
        self.shown = self.emitted;
        frame.pop();
        frame.extend(format!("id: {}\n\n", self.shown).bytes());
        self.hold(Some(self.shown), frame);
    }

    fn hold(&mut self, number: Option<u64>, frame: Vec<u8>) {
        self.bytes += frame.len();
        self.frames.push_back((number, frame.into()));
        while self.bytes > limits::FEED_BYTES && self.frames.len() > 1 {
            self.bytes -= self.frames.pop_front().map_or(0, |(_, oldest)| oldest.len());
            self.first += 1;
        }
    }

    /// All that a follower who came now would be shown.
    pub fn transcript(&self) -> Vec<u8> {
        self.since(&mut 0, 0).concat()
    }

    /// A transcript that says only how much there was.
    pub fn omission(&self) -> Vec<u8> {
        gap(self.first + self.frames.len())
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
        let gap = (missed > 0).then(|| gap(missed).into());
        let frames = self.frames.range(*next + missed - self.first..);
        let frames = frames.filter(|(number, _)| number.is_none_or(|number| number > last_seen));
        *next = self.first + self.frames.len();
        gap.into_iter().chain(frames.map(|(_, frame)| frame.clone())).collect()
    }
}

fn gap(missed: usize) -> Vec<u8> {
    frame("gap", format!(r#"{{"missed":{missed}}}"#).as_bytes())
}

/// The frames of a transcript that come after the value numbered `last_seen`.
pub fn replay(transcript: &Bytes, last_seen: u64) -> Vec<Bytes> {
    let (mut feed, mut start) = (Feed::default(), 0);
    for end in (2..=transcript.len()).filter(|&end| transcript[..end].ends_with(b"\n\n")) {
        let frame = transcript.slice(start..end);
        feed.frames.push_back((number(&frame), frame));
        start = end;
    }
    feed.since(&mut 0, last_seen)
}

/// Every frame that is still held, and those to come, after the value numbered `last_seen`, as
/// many at a time as there are. It ends when the job does.
pub fn follow(mut feed: watch::Receiver<Feed>, last_seen: u64) -> impl Stream<Item = Vec<Bytes>> {
    feed.mark_changed();
    stream::unfold(Some((feed, 0)), move |place| async move {
        let (mut feed, mut next) = place?;
        feed.changed().await.ok()?;
        let now = feed.borrow_and_update();
        let (frames, has_ended) = (now.since(&mut next, last_seen), now.has_ended);
        drop(now);
        Some((frames, (!has_ended).then_some((feed, next))))
    })
}

/// The number of the last value that a frame emits or stands for.
pub fn number(frame: &[u8]) -> Option<u64> {
    let last_line = frame.trim_ascii_end().rsplit(|&byte| byte == b'\n').next()?;
    str::from_utf8(last_line.strip_prefix(b"id: ")?).ok()?.parse().ok()
}
