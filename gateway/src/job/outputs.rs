//! What becomes of a job's outputs: each is returned, stored or kept.

use std::sync::Arc;

use bytes::Bytes;
use wavegate_wave::{Code, Error, Result, TensorType, limits};

use super::descriptor::{Job, Write};
use super::host::Handle;
use crate::blocking;
use crate::broker::Tensor;
use crate::tenants::{Change, Kind, Precondition, Thing, check_keep};

pub struct Output {
    pub name: String,
    pub ty: TensorType,
    pub fate: Fate,
}

pub enum Fate {
    Returned(Bytes),
    /// The name that it is stored or kept under.
    Written(String),
}

impl Job {
    fn write_of(&self, output: &str) -> Option<&Write> {
        self.writes.iter().find(|write| write.output == output)
    }

    /// Refuses outputs that could not be delivered.
    pub fn check_outputs<'a>(
        &self,
        outputs: impl Iterator<Item = (&'a str, &'a TensorType)>,
    ) -> Result<()> {
        let (mut returned_bytes, mut added_bytes, mut freed_bytes) = (0, 0, 0);
        for (name, ty) in outputs {
            match self.write_of(name) {
                None => returned_bytes += ty.bytes(),
                Some(write) => {
                    let old = self.view.find(Kind::Tensor, &write.name);
                    check_keep(&write.name, write.is_saved, old)?;
                    added_bytes += ty.bytes() as u64;
                    freed_bytes += old.map_or(0, |old| old.bytes);
                }
            }
        }
        if returned_bytes > limits::REPLY_TENSOR_BYTES {
            let limit = limits::REPLY_TENSOR_BYTES;
            let detail = format!(
                "the outputs have {returned_bytes} bytes, and a reply holds {limit}: `store` them, and fetch them as .npy"
            );
            return Err(Error::new(Code::MemoryLimit, detail).within("outputs").within("wave"));
        } else if added_bytes > freed_bytes {
            self.tenant.check_stored_bytes(self.view.stored_bytes() + added_bytes - freed_bytes)?;
        }
        Ok(())
    }

    /// Nothing can fail after the commit, so a job that fails has written nothing.
    pub async fn deliver(&self, handles: &[(String, Handle)]) -> Result<Vec<Output>> {
        self.check_outputs(handles.iter().map(|(name, handle)| (&**name, handle.tensor.ty())))?;
        let mut outputs = Vec::with_capacity(handles.len());
        for (name, Handle { tensor, .. }) in handles {
            let fate = match self.write_of(name) {
                Some(write) => Fate::Written(write.name.clone()),
                None => Fate::Returned(tensor.bytes().await?),
            };
            outputs.push(Output { name: name.clone(), ty: tensor.ty().clone(), fate });
        }
        if !self.writes.is_empty() {
            Box::pin(self.commit(handles)).await?;
        }
        Ok(outputs)
    }

    async fn commit(&self, handles: &[(String, Handle)]) -> Result<()> {
        let mut changes = Vec::new();
        for write in &self.writes {
            let tensor =
                &handles[write.position(handles.iter().map(|(name, _)| &**name))?].1.tensor;
            let tensor =
                if write.is_saved { self.save(tensor).await? } else { tensor.unsaved().await? };
            let thing = Some(Thing::of_tensor(tensor));
            changes.push(Change {
                kind: Kind::Tensor,
                name: write.name.clone(),
                thing,
                precondition: Precondition::default(),
            });
        }
        self.worker.service.tenants.commit(&self.tenant, changes).await.map(drop)
    }

    async fn save(&self, tensor: &Arc<Tensor>) -> Result<Arc<Tensor>> {
        let (store, bytes) = (self.worker.service.tenants.store.clone(), tensor.bytes().await?);
        let blob =
            blocking::run(move || store.save_blob(&bytes)).await.map_err(blocking::failed)?;
        Ok(Arc::new(Tensor::stored(tensor.ty().clone(), blob)))
    }
}
