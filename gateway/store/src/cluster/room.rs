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

impl Account {
    /// What streams with so many replicas can still be given, if there is a limit.
    fn room_bytes(&self, replicas: u64) -> Option<u64> {
        let (used, limit) = self.use_and_limit(replicas);
        limit.map(|limit| (limit - limit / PARTS).saturating_sub(used) / replicas)
    }

    fn use_and_limit(&self, replicas: u64) -> (u64, Option<u64>) {
        let Some(tier) = self.tiers.get(&format!("R{replicas}")) else {
            return (self.storage, self.limit());
        };
        // A tier's limit is for one copy, though its use is of all.
        (tier.storage, tier.limit().map(|limit| limit.saturating_mul(replicas)))
    }

    fn limit(&self) -> Option<u64> {
        self.limits.max_storage.try_into().ok()
    }
}

impl Link {
    /// Says whether the account has a limit.
    pub async fn measure_room(&self) -> Result<bool> {
        let account: Account = self.context.request("INFO", &()).await.map_err(unavailable)?;
        let room = account.room_bytes(self.blobs.cached_info().config.num_replicas.max(1) as u64);
        self.room_bytes.store(room.unwrap_or(u64::MAX), Relaxed);
        Ok(room.is_some())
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
        let Err(room) = taken else { return Ok(()) };
        let refusal = format!("the NATS account has room for only {room} more bytes");
        Err(io::Error::new(io::ErrorKind::StorageFull, refusal).into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_accounts_limit_is_for_all_copies_and_a_tiers_for_one() {
        let room = |account| Account::deserialize(account).unwrap().room_bytes(3);
        let limited = |most: i64| json!({"storage": 600, "limits": {"max_storage": most}});
        assert_eq!([-1, 1000, 100].map(limited).map(room), [None, Some(100), Some(0)]);
        let mut tiered = limited(0);
        tiered["tiers"] = json!({"R1": limited(5), "R3": limited(1000)});
        assert_eq!(room(tiered), Some(700));
    }
}
