//! What lasts from one run of an async job to the next: its events, and its checkpoint.

use std::sync::Arc;

use wavegate_wave::{Dtype, Result, TensorType};

use super::replacement;
use super::unended::Entry;
use crate::broker::Tensor;
use crate::job::Event;
use crate::tenants::{Change, Kind, Tenant, Thing, View};
use crate::worker::Worker;

type Named = Vec<(String, Arc<Tensor>)>;

pub struct Journal {
    pub(super) worker: Arc<Worker>,
    pub(super) tenant: Arc<Tenant>,
    pub(super) job: Arc<Entry>,
}

impl Journal {
    pub fn tell(&self, event: &Event) {
        self.job.feed.send_modify(|feed| feed.push(event));
    }

    /// A checkpoint is tensors named `ID/PLACE/NAME`. The first holds the guest's state, and after
    /// that the number of values that it had emitted.
    pub async fn save(&self, mut state: Vec<u8>, tensors: Named) -> Result<()> {
        let tenants = &self.worker.service.tenants;
        state.extend(self.job.feed.borrow().emitted.to_le_bytes());
        let state = Tensor::on_heap(TensorType::new(Dtype::U8, &[state.len()])?, state.into());
        let parts = Vec::from_iter([(String::new(), Arc::new(state))].into_iter().chain(tensors));

        // The commit checks this again. Here it spares the disk.
        let view = tenants.view(&self.tenant);
        let added_bytes = parts.iter().map(|(_, tensor)| tensor.ty().bytes() as u64).sum();
        let freed_bytes = checkpoint(&view, &self.job.id).iter().map(|(_, old)| old.bytes).sum();
        self.tenant.check_room(view.stored_bytes(), added_bytes, freed_bytes)?;
        drop(view);

        let mut changes = Vec::new();
        for (place, (name, tensor)) in parts.iter().enumerate() {
            let thing = Thing::of_tensor(tensor.saved(&tenants.store).await?);
            let name = format!("{}/{place:08}/{name}", self.job.id);
            changes.push(Change::new(Kind::Checkpoint, name, Some(thing)));
        }
        let decide = |view| async move {
            let mut all = replacement(&view, &self.job, self.job.queued.clone());
            all.extend(changes);
            Ok(all)
        };
        tenants.commit_with(&self.tenant, decide).await?;
        self.job.feed.send_modify(|feed| feed.losses = 0);
        Ok(())
    }

    pub async fn load(&self) -> Result<Option<(Vec<u8>, Named)>> {
        let parts = checkpoint(&self.worker.service.tenants.view(&self.tenant), &self.job.id);
        let mut parts = parts.into_iter().filter_map(|(name, thing)| {
            Some((name.splitn(3, '/').nth(2)?.to_owned(), thing.tensor()?.clone()))
        });
        let Some((_, state)) = parts.next() else { return Ok(None) };
        let state = state.bytes().await?;
        let (state, emitted) = state.split_last_chunk().expect("`save` put a number there");
        self.job.feed.send_modify(|feed| feed.resume(u64::from_le_bytes(*emitted)));
        Ok(Some((state.to_vec(), parts.collect())))
    }
}

/// The parts of a job's checkpoint, in order.
pub(super) fn checkpoint(view: &View, id: &str) -> Vec<(String, Arc<Thing>)> {
    let prefix = format!("{id}/");
    let parts = view.list(Kind::Checkpoint, &prefix, "");
    parts.map(|(name, thing)| (name.clone(), thing.clone())).collect()
}
