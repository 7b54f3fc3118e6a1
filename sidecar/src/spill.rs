//! Where tensors' bytes are while they are not on the device.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::process::{Resource, getrlimit};
use wavegate_protocol::{Frozen, Region};

/// A spill file takes tensors until it is this long, and goes when the last of them does.
const FILE_BYTES: u64 = 1 << 30;

/// Makes nameless files, which vanish with the process however it ends.
pub struct Spill {
    folder: PathBuf,
    /// The newest file, and where its next tensor goes.
    newest: Mutex<Option<(Arc<File>, u64)>>,
    /// Each of the gateway's files that is open has a clone of this.
    descriptors: Arc<()>,
    most_descriptors: usize,
}

/// Some bytes of a tensor, in a file.
pub struct Extent {
    file: Arc<File>,
    offset: u64,
    pub bytes: usize,
    /// Whether it is a stored tensor's, and so worth having beside the device's copy. Other files
    /// take the host's memory, or would be left behind by an update in place.
    pub is_lasting: bool,
    /// `None` for a part of a spill file.
    descriptor: Option<Arc<()>>,
}

impl Spill {
    pub fn new(folder: PathBuf) -> Self {
        let most_descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) as usize / 2;
        Self { folder, newest: Mutex::default(), descriptors: Arc::default(), most_descriptors }
    }

    /// Takes over a file from the gateway, or copies it if descriptors are running short.
    pub fn adopt(&self, file: File, is_lasting: bool) -> io::Result<Extent> {
        let bytes = file.metadata()?.len() as usize;
        if Arc::strong_count(&self.descriptors) > self.most_descriptors {
            let source = Frozen::open(&file)?;
            let (mut copy, ()) = self.write(bytes, |into| into.copy_from_slice(&source))?;
            copy.is_lasting = is_lasting;
            return Ok(copy);
        }
        let descriptor = Some(self.descriptors.clone());
        Ok(Extent { file: Arc::new(file), offset: 0, bytes, is_lasting, descriptor })
    }

    /// Puts what `fill` writes on disk.
    pub fn write<T>(
        &self,
        bytes: usize,
        fill: impl FnOnce(&mut [u8]) -> T,
    ) -> io::Result<(Extent, T)> {
        let (file, offset) = self.place(bytes)?;
        let extent = Extent { file, offset, bytes, is_lasting: false, descriptor: None };
        // Otherwise a full disk would be a fault in the mapping, and not an error.
        fallocate(&extent.file, FallocateFlags::empty(), offset, footprint(bytes))?;
        let filled = Frozen::fill_part(extent.file.as_fd(), offset, bytes, fill)?;
        Ok((extent, filled))
    }

    fn place(&self, bytes: usize) -> io::Result<(Arc<File>, u64)> {
        let mut newest = self.newest.lock();
        let (file, offset) = match newest.take().filter(|&(_, end)| end < FILE_BYTES) {
            Some(roomy) => roomy,
            None => {
                std::fs::create_dir_all(&self.folder)?;
                (Arc::new(tempfile::tempfile_in(&self.folder)?), 0)
            }
        };
        *newest = Some((file.clone(), offset + footprint(bytes)));
        Ok((file, offset))
    }
}

/// Extents share no page.
fn footprint(bytes: usize) -> u64 {
    bytes.max(1).next_multiple_of(rustix::param::page_size()) as u64
}

impl Extent {
    pub fn open(&self) -> io::Result<Frozen> {
        Frozen::open_part(self.file.as_fd(), self.offset, self.bytes)
    }

    pub fn place(&self) -> (&File, u64) {
        (&self.file, self.offset)
    }

    /// A mapping that may outlive this, if the whole file is the extent's own.
    pub fn whole(&self) -> Option<io::Result<Region>> {
        self.descriptor.as_ref().map(|_| Region::open_read_only(self.file.as_fd()))
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        if self.descriptor.is_none() {
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            // A file system that cannot do this frees the space with the whole file.
            _ = fallocate(&self.file, punch, self.offset, footprint(self.bytes));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn files_beyond_the_descriptors_are_copied_and_freed_apart() {
        let folder = tempfile::tempdir().unwrap();
        let spill = Spill { most_descriptors: 1, ..Spill::new(folder.path().into()) };
        let adopt = |byte: u8| {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(&[byte; 5000]).unwrap();
            spill.adopt(file, true).unwrap()
        };
        let [own, first, second] = [1, 2, 3].map(adopt);
        assert!(own.whole().is_some() && first.whole().is_none());
        drop(first);
        assert_eq!(*own.open().unwrap(), [1; 5000]);
        assert_eq!(*second.open().unwrap(), [3; 5000]);
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
