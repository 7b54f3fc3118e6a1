//! Brings a device's copy of a stored tensor up to a longer version, by the rows that it lacks.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use tokio::sync::Mutex;
use wavegate_protocol::{Extension, Request};
use wavegate_store::Pieces;
use wavegate_wave::Result;

use super::tensor::Resident;
use crate::blocking;

/// How much of a tensor a copy has.
#[derive(Default)]
pub struct Extent {
    bytes: AtomicUsize,
    growing: Mutex<()>,
}

impl Extent {
    pub fn bytes(&self) -> usize {
        self.bytes.load(Acquire)
    }

    pub fn set(&self, bytes: usize) {
        self.bytes.store(bytes, Release);
    }
}

/// It goes on if the future is dropped, since a second request must not reach the sidecar while
/// that still works on the first.
pub async fn extend(resident: Arc<Resident>, pieces: Pieces) -> Result<()> {
    let extending = async move {
        let Resident { id, sidecar, extent, .. } = &*resident;
        let _alone = extent.growing.lock().await;
        for piece in pieces.after(extent.bytes()) {
            let blob = piece.blob.clone();
            let file = blocking::run(move || blob.open()).await.map_err(blocking::failed)?;
            let request = Request::Extend(Extension {
                tensor: *id,
                held_bytes: extent.bytes(),
                file_start: piece.start,
                total_bytes: pieces.bytes(),
            });
            sidecar.ask(request, Some(file.into()), resident.clone()).await?;
            extent.set(piece.end);
        }
        Ok(())
    };
    blocking::joined(tokio::spawn(extending).await)
}
