//! What a guest tells a caller who follows its job.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use wavegate_wave::{Code, Error, Result, limits};

use crate::blocking;

pub enum Event {
    /// Valid JSON.
    Emit(String),
    Progress {
        done: u64,
        total: u64,
    },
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
    sender: mpsc::Sender<Event>,
    has_emitted: AtomicBool,
    reported_at: Mutex<Option<Instant>>,
}

impl Listener {
    pub fn new() -> (Arc<Self>, mpsc::Receiver<Event>) {
        let (sender, receiver) = mpsc::channel(limits::QUEUED_EVENTS);
        (Arc::new(Self { sender, has_emitted: false.into(), reported_at: None.into() }), receiver)
    }

    pub fn has_emitted(&self) -> bool {
        self.has_emitted.load(Relaxed)
    }

    /// Waits while the caller is behind. Progress that comes too soon after the last is dropped.
    pub async fn tell(&self, event: Event) {
        match event {
            Event::Emit(_) => self.has_emitted.store(true, Relaxed),
            Event::Progress { done, total } => {
                let mut reported_at = self.reported_at.lock();
                let is_due = reported_at.is_none_or(|at| at.elapsed() >= limits::PROGRESS_INTERVAL);
                if !is_due && done != total {
                    return;
                }
                *reported_at = Some(Instant::now());
            }
        }
        // A caller that has gone is about to have its job cancelled.
        _ = self.sender.send(event).await;
    }
}
