//! Replies that are sent from stored files, for as long as their token is good.

use std::sync::Arc;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use wavegate_protocol::Frozen;
use wavegate_store::Blob;
use wavegate_wave::{Error, Result};

use super::{Caller, typed};
use crate::blocking;
use crate::broker::Tensor;
use crate::tenants::Held;

/// The token is looked at again after this much.
const CHUNK_BYTES: usize = 1 << 20;

pub enum Part {
    /// With its size.
    File(Arc<Blob>, u64),
    Copy(Bytes),
}

/// A mapping keeps its file on the disk, so it keeps the file counted too.
struct Pages(Frozen, #[expect(dead_code, reason = "it is only dropped")] Arc<[Arc<Held>]>);

impl AsRef<[u8]> for Pages {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// A header, and then the tensors' bytes.
pub async fn tensors(
    caller: Caller,
    media_type: &'static str,
    header: Vec<u8>,
    tensors: &[Arc<Tensor>],
) -> Result<Response> {
    let mut parts = vec![Part::Copy(Held::attach(caller.tenant.hold_reply(header.len())?, header))];
    for tensor in tensors {
        // A stored tensor is sent from its files' pages, and a kept one from a copy.
        match tensor.pieces() {
            Some(pieces) => {
                parts
                    .extend(pieces.iter().map(|it| Part::File(it.blob.clone(), it.bytes() as u64)));
            }
            None => {
                let held = caller.tenant.hold_reply(tensor.ty().bytes())?;
                parts.push(Part::Copy(Held::attach(held, tensor.bytes().await?)));
            }
        }
    }
    reply(caller, media_type, parts)
}

pub fn reply(caller: Caller, media_type: &'static str, parts: Vec<Part>) -> Result<Response> {
    let files = parts.iter().filter_map(|part| match part {
        Part::File(blob, bytes) => Some((&**blob, *bytes)),
        Part::Copy(_) => None,
    });
    let pins = caller.tenants().pin(&caller.tenant, files)?;
    let length: u64 = parts.iter().map(Part::bytes).sum();
    let chunks = stream::iter(parts).then(move |part| part.open(pins.clone())).map_ok(|bytes| {
        let starts = (0..bytes.len()).step_by(CHUNK_BYTES);
        let chunk = move |at| Ok::<_, Error>(bytes.slice(at..bytes.len().min(at + CHUNK_BYTES)));
        stream::iter(starts.map(chunk))
    });
    // A body that is shorter than its length closes the connection.
    let chunks = chunks.try_flatten().take_until(async move { caller.dismissal().await });
    let body = typed(media_type, Body::from_stream(chunks));
    Ok(([(header::CONTENT_LENGTH, length)], body).into_response())
}

impl Part {
    fn bytes(&self) -> u64 {
        match self {
            Self::File(_, bytes) => *bytes,
            Self::Copy(bytes) => bytes.len() as u64,
        }
    }

    async fn open(self, pins: Arc<[Arc<Held>]>) -> Result<Bytes> {
        match self {
            Self::File(blob, _) => {
                let mapped = blocking::run(move || Frozen::open(blob.open()?)).await;
                Ok(Bytes::from_owner(Pages(mapped.map_err(blocking::failed)?, pins)))
            }
            Self::Copy(bytes) => Ok(bytes),
        }
    }
}
