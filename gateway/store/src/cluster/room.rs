//! Keeps NATS from filling up. A full one refuses deletions too, so what adds to it is refused first.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::Deserialize;

use super::link::{Link, unavailable};
use crate::Result;

const INTERVAL: Duration = Duration::from_secs(2);
/// One such part of the account's limit is kept for deletions, snapshots and metered use.
const PARTS: u64 = 10;

/// The client's own type needs fields that 2.9 lacks.
#[derive(Deserialize)]
struct Account {
    /// With each replica counted.
    storage: u64,
    limits: Limits,
    /// Limits for each number of replicas, which take the place of the account's.
    #[serde(default)]
    tiers: HashMap<String, Account>,
}

#[derive(Deserialize)]
struct Limits {
    /// Negative if there is none.
    max_storage: i64,
}

impl Link {
    /// Says whether the account has a limit.
    pub async fn measure_room(&self) -> Result<bool> {
        let account: Account = self.context.request("INFO", &()).await.map_err(unavailable)?;
        let replicas = self.blobs.cached_info().config.num_replicas.max(1) as u64;
        let Account { storage, limits, .. } =
            account.tiers.get(&format!("R{replicas}")).unwrap_or(&account);
        let limit = u64::try_from(limits.max_storage).ok();
        let room = |limit| u64::saturating_sub(limit - limit / PARTS, *storage) / replicas;
        self.room_bytes.store(limit.map_or(u64::MAX, room), Relaxed);
        Ok(limit.is_some())
    }

    pub async fn watch_room(self: Arc<Self>) {
        loop {
            tokio::time::sleep(INTERVAL).await;
            // Until NATS answers, the last figure stands.
            _ = self.measure_room().await;
        }
    }

    pub fn take_room(&self, bytes: u64) -> Result<()> {
        let taken = self.room_bytes.try_update(Relaxed, Relaxed, |room| room.checked_sub(bytes));
        let refusal = |room| format!("the NATS account has room for only {room} more bytes");
        Ok(taken
            .map(drop)
            .map_err(|room| io::Error::new(io::ErrorKind::StorageFull, refusal(room)))?)
    }
}
