//! Keeps work that may take long off the threads that serve connections.

use std::fmt::Display;

use wavegate_wave::{Code, Error, limits};

/// The work goes on to its end even if the future is dropped.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(failure) => std::panic::resume_unwind(failure.into_panic()),
    }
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
pub fn failed(cause: impl Display) -> Error {
    tracing::error!(%cause, "storage failed");
    Error::new(
        Code::StorageFailed,
        "the service could not read or write its storage; its log has the cause",
    )
}
