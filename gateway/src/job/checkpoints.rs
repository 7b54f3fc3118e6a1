//! A guest's calls for its checkpoint, which only an async job keeps.

use std::collections::HashSet;

use wavegate_sandbox::Checkpoint;
use wavegate_wave::{Code, Error, Result, limits};

use super::compute::Purpose;
use super::descriptor::{check_count, check_port_name};
use super::host::JobHost;

impl JobHost {
    pub(super) async fn save(&mut self, checkpoint: Checkpoint) -> Result<()> {
        check(&checkpoint)?;
        let Some(journal) = self.journal().cloned() else { return Ok(()) };
        let (names, handles): (Vec<_>, Vec<_>) = checkpoint.tensors.into_iter().unzip();
        let values = Vec::from_iter(handles.into_iter().map(|at| self.value(at).clone()));
        self.compute(&values, Purpose::LaterWaves).await?;
        let tensors = values.iter().map(|value| value.handle().expect("it is computed").tensor);
        journal.save(checkpoint.state, names.into_iter().zip(tensors).collect()).await
    }

    pub(super) async fn load(&mut self) -> Result<Option<Checkpoint>> {
        let Some(journal) = self.journal().cloned() else { return Ok(None) };
        let Some((state, tensors)) = journal.load().await? else { return Ok(None) };
        self.make_room_for_tensors(tensors.len())?;
        let tensors = tensors.into_iter().map(|(name, tensor)| (name, self.add_tensor(tensor)));
        Ok(Some(Checkpoint { state, tensors: tensors.collect() }))
    }
}

fn check(Checkpoint { state, tensors }: &Checkpoint) -> Result<()> {
    let (bytes, limit) = (state.len(), limits::CHECKPOINT_STATE_BYTES);
    if bytes > limit {
        let detail = format!("a checkpoint's state has {bytes} bytes, but the limit is {limit}");
        return Err(Error::new(Code::LimitExceeded, detail));
    }
    check_count("tensors", tensors.len()).map_err(|error| Error { pointer: None, ..error })?;
    let mut names = HashSet::new();
    for (name, _) in tensors {
        check_port_name(name)?;
        if !names.insert(name) {
            let detail = format!("a checkpoint has two tensors named {name:?}");
            return Err(Error::new(Code::DuplicateName, detail));
        }
    }
    Ok(())
}
