use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use parking_lot::Mutex;
use wavegate_protocol::{Answer, Envelope, socket};
use wavegate_wave::Result;

/// The gateway's socket, for writing.
#[derive(Clone)]
pub struct Replies(Arc<Mutex<UnixStream>>);

impl Replies {
    pub fn new(socket: UnixStream) -> Self {
        Self(Arc::new(Mutex::new(socket)))
    }

    pub fn answer(&self, serial: u64, body: Result<Answer>) {
        self.send(serial, body, &[]);
    }

    /// Sends what the gateway has not asked for.
    pub fn tell(&self, news: Answer, files: &[OwnedFd]) {
        self.send(0, Ok(news), files);
    }

    fn send(&self, serial: u64, body: Result<Answer>, files: &[OwnedFd]) {
        // If the gateway has gone, the thread that reads its requests sees that too.
        _ = socket::send(&self.0.lock(), &Envelope { serial, body }, files);
    }
}
