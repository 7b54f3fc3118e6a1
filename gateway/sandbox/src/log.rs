//! A job's log. It keeps the end of what the guest wrote, which is where a failure is explained.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

use crate::LogSink;
use crate::bounds::LOG_BYTES;

#[derive(Clone)]
pub struct Log(Arc<Mutex<Tail>>);

#[derive(Default)]
struct Tail {
    bytes: VecDeque<u8>,
    dropped_bytes: usize,
    sink: Option<LogSink>,
}

impl Log {
    pub fn new(sink: Option<LogSink>) -> Self {
        Self(Arc::new(Mutex::new(Tail { sink, ..Tail::default() })))
    }

    pub fn append(&self, bytes: &[u8]) {
        let mut tail = self.0.lock();
        let (skipped, kept) = bytes.split_at(bytes.len().saturating_sub(LOG_BYTES));
        tail.sink.iter_mut().for_each(|sink| sink(kept));
        let evicted = (tail.bytes.len() + kept.len()).saturating_sub(LOG_BYTES);
        tail.bytes.drain(..evicted);
        tail.bytes.extend(kept);
        tail.dropped_bytes += skipped.len() + evicted;
    }

    /// Ends the log.
    pub fn text(&self) -> String {
        let tail = &mut *self.0.lock();
        tail.sink = None;
        let text = String::from_utf8_lossy(tail.bytes.make_contiguous());
        match tail.dropped_bytes {
            0 => text.into_owned(),
            dropped => format!("[{dropped} earlier bytes were dropped]\n{text}"),
        }
    }
}

impl IsTerminal for Log {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Log {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    // The default would spawn a task for each stream.
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

impl OutputStream for Log {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.append(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(LOG_BYTES)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Log {
    async fn ready(&mut self) {}
}

impl AsyncWrite for Log {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.append(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
