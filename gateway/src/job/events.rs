//! What a guest tells a caller who follows its job.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use wavegate_sandbox::LogSink;
use wavegate_wave::{Code, Error, Result, limits};

use crate::blocking;
use crate::queue::Journal;

pub enum Event {
    /// Valid JSON.
    Emit(String),
    Progress {
        done: u64,
        total: u64,
    },
    /// Some lines of the log.
    Log(String),
}

impl Event {
    pub async fn emit(json: String) -> Result<Self> {
        if json.len() > limits::EMIT_BYTES {
            let (bytes, limit) = (json.len(), limits::EMIT_BYTES);
            let detail = format!("an emitted value has {bytes} bytes, but the limit is {limit}");
            return Err(Error::new(Code::LimitExceeded, detail));
        }
        let check = |json: String| match serde_json::from_str::<&RawValue>(&json) {
            Ok(_) => Ok(Self::Emit(json)),
            Err(cause) => {
                Err(Error::new(Code::GuestFailed, format!("an emitted value is not JSON: {cause}")))
            }
        };
        blocking::run_sized(json.len(), move || check(json)).await
    }

    /// As a server-sent event.
    pub fn frame(&self) -> Vec<u8> {
        match self {
            Self::Emit(json) => frame("emit", json.as_bytes()),
            Self::Progress { done, total } => {
                frame("progress", format!(r#"{{"done":{done},"total":{total}}}"#).as_bytes())
            }
            Self::Log(text) => {
                frame("log", serde_json::json!({"text": text}).to_string().as_bytes())
            }
        }
    }
}

/// A server-sent event. A line break would end its data, and in JSON one can only be white space.
pub fn frame(name: &str, json: &[u8]) -> Vec<u8> {
    let mut frame = format!("event: {name}\ndata: ").into_bytes();
    frame.extend(json.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }));
    frame.extend(b"\n\n");
    frame
}

/// The job's end of the way to its caller.
pub struct Listener {
    audience: Audience,
    has_emitted: AtomicBool,
    reported_at: Mutex<Option<Instant>>,
}

enum Audience {
    Caller(mpsc::Sender<Event>),
    Followers(Arc<Journal>),
}

impl Listener {
    pub fn new() -> (Arc<Self>, mpsc::Receiver<Event>) {
        let (sender, receiver) = mpsc::channel(limits::QUEUED_EVENTS);
        (Self::of(Audience::Caller(sender)), receiver)
    }

    pub fn for_async_job(journal: Arc<Journal>) -> Arc<Self> {
        Self::of(Audience::Followers(journal))
    }

    fn of(audience: Audience) -> Arc<Self> {
        Arc::new(Self { audience, has_emitted: false.into(), reported_at: None.into() })
    }

    pub fn journal(&self) -> Option<&Arc<Journal>> {
        let Audience::Followers(journal) = &self.audience else { return None };
        Some(journal)
    }

    pub fn has_emitted(&self) -> bool {
        self.has_emitted.load(Relaxed)
    }

    /// Waits while the caller is behind. Progress that comes too soon after the last is dropped.
    pub async fn tell(&self, event: Event) {
        match event {
            Event::Emit(_) => self.has_emitted.store(true, Relaxed),
            Event::Log(_) => {}
            Event::Progress { done, total } => {
                let mut reported_at = self.reported_at.lock();
                let is_due = reported_at.is_none_or(|at| at.elapsed() >= limits::PROGRESS_INTERVAL);
                if !is_due && done != total {
                    return;
                }
                *reported_at = Some(Instant::now());
            }
        }
        match &self.audience {
            // A caller that has gone is about to have its job cancelled.
            Audience::Caller(sender) => _ = sender.send(event).await,
            Audience::Followers(journal) => journal.tell(&event),
        }
    }
}

/// Passes a log on to an async job's followers, in whole lines unless one is very long.
pub fn log_sink(journal: Arc<Journal>) -> LogSink {
    let mut lines = Lines { journal, unsent: Vec::new() };
    Box::new(move |bytes| lines.add(bytes))
}

struct Lines {
    journal: Arc<Journal>,
    unsent: Vec<u8>,
}

impl Lines {
    fn add(&mut self, bytes: &[u8]) {
        self.unsent.extend_from_slice(bytes);
        match bytes.iter().rev().position(|&byte| byte == b'\n') {
            Some(rest) => self.send(self.unsent.len() - rest),
            None if self.unsent.len() >= limits::sandbox::LOG_BYTES => self.send(self.unsent.len()),
            None => {}
        }
    }

    fn send(&mut self, bytes: usize) {
        let text = String::from_utf8_lossy(self.unsent.drain(..bytes).as_slice()).into_owned();
        self.journal.tell(&Event::Log(text));
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        if !self.unsent.is_empty() {
            self.send(self.unsent.len());
        }
    }
}
