use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::{AsFd, BorrowedFd};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, SealFlags};

/// Memory that two processes map: a sealed memfd, or a stored file that nobody writes.
#[derive(Debug)]
pub struct Region {
    map: MmapRaw,
}

impl Region {
    /// A new zeroed memfd of a fixed size, and its mapping.
    pub fn create(bytes: usize) -> io::Result<(Self, File)> {
        let file = Self::unmapped(bytes)?;
        Ok((Self::open(file.as_fd())?, file))
    }

    /// The memfd alone.
    pub fn unmapped(bytes: usize) -> io::Result<File> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(rustix::fs::memfd_create("wavegate", flags)?);
        file.set_len(bytes as u64)?;
        // A peer that could shrink the file could make this process fault.
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(file)
    }

    /// Maps a whole file for reading and writing.
    pub fn open(file: BorrowedFd) -> io::Result<Self> {
        Ok(Self { map: MmapOptions::new().map_raw(&file)? })
    }

    /// Maps a whole file for reading. Its start is page-aligned.
    pub fn open_read_only(file: BorrowedFd) -> io::Result<Self> {
        Ok(Self { map: MmapOptions::new().populate().map_raw_read_only(&file)? })
    }

    pub fn len(&self) -> usize {
        self.map.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.map.as_mut_ptr()
    }

    /// # Safety
    /// No process may write these bytes while the slice lives.
    ///
    /// # Panics
    /// If the range is not inside the region.
    pub unsafe fn slice(&self, offset: usize, bytes: usize) -> &[u8] {
        assert!(offset <= self.len() && bytes <= self.len() - offset);
        // SAFETY: the range is inside the mapping, and the caller rules out writers.
        unsafe { std::slice::from_raw_parts(self.as_ptr().add(offset), bytes) }
    }

    /// # Safety
    /// The region must be writable, and nothing else may use these bytes while the slice lives.
    ///
    /// # Panics
    /// If the range is not inside the region.
    #[expect(clippy::mut_from_ref, reason = "owners of disjoint ranges share one region")]
    pub unsafe fn slice_mut(&self, offset: usize, bytes: usize) -> &mut [u8] {
        assert!(offset <= self.len() && bytes <= self.len() - offset);
        // SAFETY: the range is inside the mapping, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.as_ptr().add(offset), bytes) }
    }
}

/// A mapped file that is never written again: a stored tensor, or a memfd that has been filled.
#[derive(Debug)]
pub struct Frozen(Region);

impl Frozen {
    pub fn open(file: impl AsFd) -> io::Result<Self> {
        Region::open_read_only(file.as_fd()).map(Self)
    }

    pub fn open_part(file: BorrowedFd, offset: u64, bytes: usize) -> io::Result<Self> {
        let map =
            MmapOptions::new().offset(offset).len(bytes).populate().map_raw_read_only(&file)?;
        Ok(Self(Region { map }))
    }

    /// Fills part of a file, which nothing else uses until this returns.
    pub fn fill_part<T>(
        file: BorrowedFd,
        offset: u64,
        bytes: usize,
        fill: impl FnOnce(&mut [u8]) -> T,
    ) -> io::Result<T> {
        let region = Region { map: MmapOptions::new().offset(offset).len(bytes).map_raw(&file)? };
        // SAFETY: nothing else uses these bytes.
        Ok(fill(unsafe { region.slice_mut(0, bytes) }))
    }

    /// A new memfd with what `write` gives it. Through a mapping, each page would cost a fault.
    pub fn write(
        bytes: usize,
        write: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<File> {
        let mut file = Region::unmapped(bytes)?;
        write(&mut file)?;
        file.rewind().map(|()| file)
    }

    /// Fills a memfd that the peer has made for the purpose, and does not read until told.
    pub fn fill_from_peer<T>(file: BorrowedFd, fill: impl FnOnce(&mut [u8]) -> T) -> io::Result<T> {
        let region = Region::open(file)?;
        // SAFETY: the peer leaves the file alone meanwhile.
        Ok(fill(unsafe { region.slice_mut(0, region.len()) }))
    }
}

impl std::ops::Deref for Frozen {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: nobody writes the file.
        unsafe { self.0.slice(0, self.0.len()) }
    }
}

impl AsRef<[u8]> for Frozen {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
