//! Deletes messages from the cluster's streams.

use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::{DeleteStatus, RawMessageErrorKind, Stream};
use futures_util::TryStreamExt;
use serde_json::json;

use super::link::{LOG, Link, unavailable};
use crate::Result;

impl Link {
    /// The subjects that match, of the messages that a stream has.
    pub async fn subjects(stream: &Stream, filter: String) -> Result<Vec<String>> {
        let subjects = stream.info_with_subjects(filter).await.map_err(unavailable)?;
        subjects.map_ok(|(subject, _)| subject).try_collect().await.map_err(unavailable)
    }

    pub async fn purge_blob(&self, subject: String) -> Result<()> {
        match self.can_purge() {
            true => self.blobs.purge().filter(subject).await.map(drop).map_err(unavailable),
            false => self.delete_each(&self.blobs, subject, u64::MAX).await,
        }
    }

    pub async fn purge_log_before(&self, position: u64) -> Result<()> {
        match self.can_purge() {
            // Some servers take a purge up to the first message for one of everything.
            true if position > 1 => {
                self.log.purge().sequence(position).await.map(drop).map_err(unavailable)
            }
            _ => self.delete_each(&self.log, format!("{LOG}.>"), position).await,
        }
    }

    /// A replica of 2.9 that restarts takes each recent purge to have been of its whole stream.
    /// Nor does 2.9 count what is purged by subject as free.
    fn can_purge(&self) -> bool {
        self.client.is_server_compatible(2, 10, 0)
    }

    async fn delete_each(&self, stream: &Stream, filter: String, end: u64) -> Result<()> {
        let (subject, mut next) =
            (format!("STREAM.MSG.DELETE.{}", stream.cached_info().config.name), 1);
        loop {
            next = match stream.get_first_raw_message_by_subject(&filter, next).await {
                Ok(message) if message.sequence < end => message.sequence,
                Err(error) if error.kind() != RawMessageErrorKind::NoMessageFound => {
                    return Err(unavailable(error));
                }
                _ => return Ok(()),
            };
            // It is refused if another node has deleted it first.
            let request = json!({"seq": next, "no_erase": true});
            let _: Response<DeleteStatus> =
                self.context.request(subject.clone(), &request).await.map_err(unavailable)?;
            next += 1;
        }
    }
}
