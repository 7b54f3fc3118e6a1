//! What a sidecar hands over before it ends itself, to stop a kernel that nothing else can stop.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::Mutex;
use wavegate_protocol::TensorId;
use wavegate_wave::limits;

/// A tenant's number, and until when all its waves count as long work.
type Exile = (u64, Instant);

#[derive(Default)]
pub struct Estate {
    bequests: Mutex<Bequests>,
    /// Those whose kernels have ended earlier sidecars.
    exiles: OnceLock<Vec<Exile>>,
}

#[derive(Default)]
struct Bequests {
    /// By inode, since many tensors share a file.
    files: HashMap<u64, Arc<File>>,
    tensors: HashMap<TensorId, (Arc<File>, u64)>,
    culprits: Vec<Exile>,
}

impl Estate {
    pub fn add_tensor(&self, tensor: TensorId, file: File, offset: u64) -> io::Result<()> {
        let mut bequests = self.bequests.lock();
        let file = bequests.files.entry(file.metadata()?.ino()).or_insert(file.into()).clone();
        bequests.tensors.insert(tensor, (file, offset));
        Ok(())
    }

    /// A file that has the tensor, and where in that it starts.
    pub fn tensor(&self, tensor: TensorId) -> Option<(Arc<File>, u64)> {
        self.bequests.lock().tensors.get(&tensor).cloned()
    }

    pub fn add_culprit(&self, tenant: u64) {
        self.bequests.lock().culprits.push((tenant, Instant::now() + limits::QUARANTINE_TIME));
    }

    /// Takes over the exiles of the sidecar that this one replaces.
    pub fn succeed(&self, earlier: &Self) {
        let mut exiles = earlier.bequests.lock().culprits.clone();
        exiles.extend(earlier.exiles.get().into_iter().flatten());
        exiles.retain(|&(_, until)| Instant::now() < until);
        self.exiles.get_or_init(|| exiles);
    }

    pub fn is_exiled(&self, tenant: u64) -> bool {
        let mut exiles = self.exiles.get().into_iter().flatten();
        exiles.any(|&(exile, until)| exile == tenant && Instant::now() < until)
    }
}
