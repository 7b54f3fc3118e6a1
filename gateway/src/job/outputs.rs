//! What becomes of a job's outputs: each is returned, stored or kept.

use bytes::Bytes;
use wavegate_wave::json::text_bytes;
use wavegate_wave::{Code, Error, Result, TensorType, limits};

use super::descriptor::{Job, Write};
use super::form::{Encoding, Form};
use super::host::Handle;
use crate::tenants::{Change, Kind, Thing, check_keep};

pub struct Output {
    pub name: String,
    pub ty: TensorType,
    pub fate: Fate,
}

pub enum Fate {
    Returned(Bytes, Encoding),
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
        outputs: impl Iterator<Item = (&'a str, &'a TensorType)> + Clone,
    ) -> Result<()> {
        if let Form::Inference(wishes) = &self.form {
            wishes.check(outputs.clone().map(|(name, _)| name))?;
        }
        let (mut returned_bytes, mut added_bytes, mut freed_bytes) = (0, 0, 0);
        for (name, ty) in outputs {
            match self.write_of(name) {
                None if self.form.encoding(name) == Some(Encoding::Text) => {
                    returned_bytes += ty.bytes();
                }
                None => {}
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
                "the outputs have {returned_bytes} bytes, and JSON holds {limit}: ask for them in binary, or `store` them"
            );
            return Err(Error::new(Code::MemoryLimit, detail).within("outputs").within("wave"));
        }
        self.tenant.check_room(self.view.stored_bytes(), added_bytes, freed_bytes)
    }

    /// A bound on what the outputs take in the reply.
    pub fn reply_bytes(&self, handles: &[(String, Handle)]) -> usize {
        let returned = handles.iter().filter(|(name, _)| self.write_of(name).is_none());
        let bytes = |(name, handle): &(String, Handle)| match self.form.encoding(name) {
            Some(Encoding::Text) => text_bytes(handle.tensor.ty()),
            Some(Encoding::Binary) => handle.tensor.ty().bytes(),
            None => 0,
        };
        returned.map(bytes).sum()
    }

    /// Also gives the job's writes, which have no effect until they are committed.
    pub async fn deliver(
        &self,
        handles: &[(String, Handle)],
    ) -> Result<(Vec<Output>, Vec<Change>)> {
        self.check_outputs(handles.iter().map(|(name, handle)| (&**name, handle.tensor.ty())))?;
        let mut outputs = Vec::with_capacity(handles.len());
        for (name, Handle { tensor, .. }) in handles {
            let fate = match (self.write_of(name), self.form.encoding(name)) {
                (Some(write), _) => Fate::Written(write.name.clone()),
                (None, Some(encoding)) => Fate::Returned(tensor.bytes().await?, encoding),
                (None, None) => continue,
            };
            outputs.push(Output { name: name.clone(), ty: tensor.ty().clone(), fate });
        }
        let writes = if self.writes.is_empty() {
            Vec::new()
        } else {
            Box::pin(self.changes(handles)).await?
        };
        Ok((outputs, writes))
    }

    async fn changes(&self, handles: &[(String, Handle)]) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for write in &self.writes {
            let tensor =
                &handles[write.position(handles.iter().map(|(name, _)| &**name))?].1.tensor;
            let thing = if write.is_saved {
                Thing::of_tensor(tensor.saved(&self.worker.service.tenants.store).await?)
            } else {
                Thing::kept(tensor.unsaved().await?, &self.tenant)?
            };
            changes.push(Change::new(Kind::Tensor, write.name.clone(), Some(thing)));
        }
        Ok(changes)
    }
}
