//! Keeps work that may take long off the threads that serve connections.

use std::sync::Arc;

use bytes::Bytes;
use tokio::task::JoinError;
use wavegate_store::{Blob, Store};
use wavegate_wave::{Code, Error, Result, limits};

/// The work goes on to its end even if the future is dropped.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work).await)
}

/// A task's value, or its panic.
pub fn joined<T>(outcome: Result<T, JoinError>) -> T {
    outcome.unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic()))
}

pub async fn read(blob: Arc<Blob>) -> Result<Vec<u8>> {
    run(move || blob.read()).await.map_err(failed)
}

pub async fn save(store: &Arc<Store>, bytes: Bytes) -> Result<Arc<Blob>> {
    let store = store.clone();
    run(move || store.save_blob(&bytes)).await.map_err(failed)
}

/// For computing whose time follows from a number of bytes: a little is done in place.
pub async fn run_sized<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if bytes <= limits::INLINE_WORK_BYTES { work() } else { run(work).await }
}

/// Waits for a future from inside [`run`].
pub fn wait<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(future)
}

/// A failure of the service's own disk or memory.
pub fn failed(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    let cause = cause.into();
    tracing::error!(%cause, "storage failed");
    if wavegate_store::lacks_room(&*cause) {
        return Error::new(Code::StorageFull, "the service's disk is full, so nothing was written");
    }
    Error::new(
        Code::StorageFailed,
        "the service could not read or write its storage; its log has the cause",
    )
}
