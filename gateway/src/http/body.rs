//! Request bodies, with limits on their size and on their senders' silence.

use std::io;

use axum::body::{Body, HttpBody};
use bytes::{Buf, Bytes};
use http_body_util::BodyExt;
use wavegate_wave::{Code, Error, Result, limits};

use crate::blocking;

/// A whole body of at most [`limits::BODY_BYTES`].
pub async fn read(mut body: Body) -> Result<Bytes> {
    check_size(body.size_hint().lower())?;
    let first = next(&mut body).await?.unwrap_or_default();
    if body.is_end_stream() {
        return Ok(first);
    }
    let mut bytes = Vec::from(first);
    while let Some(chunk) = next(&mut body).await? {
        check_size((bytes.len() + chunk.len()) as u64)?;
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes.into())
}

fn check_size(bytes: u64) -> Result<()> {
    if bytes <= limits::BODY_BYTES as u64 {
        return Ok(());
    }
    let detail = format!(
        "a body has at most {} bytes; store a larger tensor as application/x-npy",
        limits::BODY_BYTES
    );
    Err(Error::new(Code::BodyTooLarge, detail))
}

async fn next(body: &mut Body) -> Result<Option<Bytes>> {
    let broken =
        |cause: String| Error::new(Code::BadRequest, format!("the body was cut short: {cause}"));
    loop {
        match tokio::time::timeout(limits::CLIENT_SILENCE, body.frame()).await {
            Err(_) => return Err(broken(format!("nothing came for {:?}", limits::CLIENT_SILENCE))),
            Ok(None) => return Ok(None),
            Ok(Some(frame)) => {
                if let Ok(chunk) = frame.map_err(|error| broken(error.to_string()))?.into_data() {
                    return Ok(Some(chunk));
                }
            }
        }
    }
}

/// A body of any size, for a blocking thread to read as it arrives.
pub struct Stream {
    body: Body,
    chunk: Bytes,
}

impl Stream {
    pub fn new(body: Body) -> Self {
        Self { body, chunk: Bytes::new() }
    }
}

impl io::Read for Stream {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            match blocking::wait(next(&mut self.body))
                .map_err(|error| io::Error::other(error.detail))?
            {
                Some(chunk) => self.chunk = chunk,
                None => return Ok(0),
            }
        }
        (&mut self.chunk).reader().read(into)
    }
}
