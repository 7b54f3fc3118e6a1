//! Request bodies, with limits on their size, on the memory that they take and on their pace.

use std::io;
use std::time::{Duration, Instant};

use axum::body::{Body, HttpBody};
use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use http_body_util::BodyExt;
use wavegate_wave::{Code, Error, Result};

use super::Caller;
use crate::blocking;
use crate::tenants::Held;

/// A whole body, which counts against its tenant's `host_memory_bytes` until it is dropped.
pub async fn read(caller: &Caller, body: Body) -> Result<Bytes> {
    let (limit, mut held) = (caller.worker.service.limits.body_bytes, None);
    let mut make_room = |bytes: usize| {
        if bytes <= limit {
            return caller.tenant.hold_memory(&mut held, bytes, "the body");
        }
        let detail =
            format!("a body has at most {limit} bytes; store a larger tensor as application/x-npy");
        Err(Error::new(Code::BodyTooLarge, detail))
    };
    let mut stream = Stream::new(caller, body);
    let announced = stream.announced_bytes();
    make_room(announced)?;
    let first = stream.next().await?.unwrap_or_default();
    make_room(first.len())?;
    if stream.body.is_end_stream() {
        return Ok(Held::attach(held, first));
    }
    let mut bytes = Vec::with_capacity(announced);
    bytes.extend_from_slice(&first);
    while let Some(chunk) = stream.next().await? {
        make_room(bytes.len() + chunk.len())?;
        bytes.extend_from_slice(&chunk);
    }
    Ok(Held::attach(held, bytes))
}

/// A body of any size, which a blocking thread can read as it arrives.
pub struct Stream {
    body: Body,
    chunk: Bytes,
    /// How much longer its sender can keep the service waiting. Each byte earns a little back.
    patience: Duration,
    most_patience: Duration,
    bytes_per_second: usize,
}

impl Stream {
    pub fn new(caller: &Caller, body: Body) -> Self {
        let limits = &caller.worker.service.limits;
        let (patience, bytes_per_second) = (limits.client_timeout, limits.body_bytes_per_second);
        Self { body, chunk: Bytes::new(), patience, most_patience: patience, bytes_per_second }
    }

    /// What has yet to come, or 0 if the sender has not said.
    pub fn announced_bytes(&self) -> usize {
        self.body.size_hint().lower() as usize
    }

    async fn next(&mut self) -> Result<Option<Bytes>> {
        loop {
            let frame = match self.body.frame().now_or_never() {
                Some(frame) => frame,
                None => {
                    let since = Instant::now();
                    let frame = tokio::time::timeout(self.patience, self.body.frame()).await;
                    self.patience = self.patience.saturating_sub(since.elapsed());
                    frame.map_err(|_| self.too_slow())?
                }
            };
            let Some(frame) = frame else { return Ok(None) };
            if let Ok(chunk) = frame.map_err(cut_short)?.into_data() {
                let earned_us = chunk.len() * 1_000_000 / self.bytes_per_second;
                let patience = self.patience + Duration::from_micros(earned_us as u64);
                self.patience = patience.min(self.most_patience);
                return Ok(Some(chunk));
            }
        }
    }

    fn too_slow(&self) -> Error {
        let Self { most_patience, bytes_per_second, .. } = self;
        cut_short(format!("it fell {most_patience:?} behind {bytes_per_second} bytes a second"))
    }
}

fn cut_short(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::BadRequest, format!("the body was cut short: {cause}"))
}

impl io::BufRead for Stream {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.chunk.is_empty() {
            match blocking::wait(self.next()).map_err(|error| io::Error::other(error.detail))? {
                Some(chunk) => self.chunk = chunk,
                None => break,
            }
        }
        Ok(&self.chunk)
    }

    fn consume(&mut self, bytes: usize) {
        self.chunk.advance(bytes);
    }
}

impl io::Read for Stream {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        io::BufRead::fill_buf(self)?;
        (&mut self.chunk).reader().read(into)
    }
}
