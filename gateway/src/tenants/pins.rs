//! The files that a tenant is downloading. One stays on disk until its download ends, even if it
//! is deleted, and a client can make that last. Unbounded, that would get round `stored_bytes`.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use wavegate_store::Blob;
use wavegate_wave::{Code, Error, Result};

use super::{Held, Tenant, Tenants};

#[derive(Default)]
pub(super) struct Pins {
    bytes: Arc<AtomicU64>,
    /// By digest, since a file counts once however many read it.
    files: Mutex<HashMap<String, Weak<Held>>>,
}

impl Tenants {
    /// Counts files of these sizes, until what it gives is dropped. There is room for all that the
    /// tenant can name, and for a quota's worth that it has deleted.
    pub fn pin<'a>(
        &self,
        tenant: &Tenant,
        wanted: impl Iterator<Item = (&'a Blob, u64)>,
    ) -> Result<Arc<[Arc<Held>]>> {
        let named = tenant.catalog.load().stored_bytes + self.operator.catalog.load().stored_bytes;
        let limit = named.saturating_add(tenant.terms().quota.stored_bytes);
        let mut files = tenant.pins.files.lock();
        files.retain(|_, held| held.strong_count() > 0);
        let pin = |(blob, bytes): (&Blob, u64)| {
            let entry = files.entry(blob.digest().to_owned()).or_default();
            let held = entry
                .upgrade()
                .or_else(|| Held::take(&tenant.pins.bytes, bytes, limit).map(Arc::new));
            held.inspect(|held| *entry = Arc::downgrade(held))
        };
        wanted.map(pin).collect::<Option<_>>().ok_or_else(|| {
            let detail = "unfinished downloads of deleted things exceed the `stored_bytes` quota";
            Error::new(Code::QuotaExceeded, detail)
        })
    }
}
