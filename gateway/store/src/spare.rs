//! Room that is set aside on the disk. Deleting a record takes room before it frees any, so
//! without this nobody could make room on a full disk.

use std::fs;
use std::path::PathBuf;

const SPARE_BYTES: usize = 1 << 20;

pub struct Spare {
    path: PathBuf,
    is_whole: bool,
}

impl Spare {
    pub fn new(path: PathBuf) -> Self {
        let is_whole = fs::metadata(&path).is_ok_and(|file| file.len() == SPARE_BYTES as u64);
        Self { path, is_whole }
    }

    /// Sets the room aside, if it is not and there is enough.
    pub fn renew(&mut self) {
        if !self.is_whole && fs::write(&self.path, vec![0xff; SPARE_BYTES]).is_err() {
            self.give_up();
        } else {
            self.is_whole = true;
        }
    }

    pub fn give_up(&mut self) {
        self.is_whole = false;
        _ = fs::remove_file(&self.path);
    }
}
