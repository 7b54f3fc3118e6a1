//! The back end of one node. Commits that wait for the disk together share one sync.

use std::sync::mpsc;

use parking_lot::Mutex;

use crate::commit::{Commit, Edit};
use crate::folder::{Folder, Turn};
use crate::{Error, Result};

#[derive(Default)]
pub struct Single {
    waiting: Mutex<Vec<Waiting>>,
}

struct Waiting {
    edit: Edit,
    commit: Commit,
    outcome: mpsc::Sender<Result<()>>,
}

impl Single {
    pub fn commit(&self, folder: &Folder, commit: Commit) -> Result<()> {
        let (outcome, told) = mpsc::channel();
        self.waiting.lock().push(Waiting { edit: commit.edit(), commit, outcome });
        let mut turn = folder.turn.lock();
        if let Ok(outcome) = told.try_recv() {
            return outcome;
        }
        let group = std::mem::take(&mut *self.waiting.lock());
        settle(folder, &mut turn, group);
        told.recv().expect("whoever takes a commit answers it")
    }
}

fn settle(folder: &Folder, turn: &mut Turn, group: Vec<Waiting>) {
    let position = folder.position() + 1;
    let (admitted, refused): (Vec<_>, Vec<_>) =
        group.into_iter().partition(|it| turn.history.admit(&it.edit, position));
    let edits = Vec::from_iter(admitted.iter().map(|it| &it.edit));
    // On a full disk, some may fit by themselves.
    let is_written = edits.len() > 1 && folder.records.commit(&edits, false).is_ok();
    let mut outcomes =
        Vec::from_iter(refused.into_iter().map(|it| (it.outcome, Err(Error::Conflict))));
    for Waiting { edit, commit, outcome } in admitted {
        let written =
            if is_written { Ok(()) } else { folder.records.commit(&[&edit], commit.is_urgent) };
        outcomes.push((outcome, written.map(|()| turn.show(&edit, commit.then))));
    }
    folder.reach(position);
    outcomes.into_iter().for_each(|(writer, outcome)| _ = writer.send(outcome));
}
