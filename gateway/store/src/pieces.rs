//! Bytes that grow at their end, as a row of blobs. Short pieces are joined as they pile up, so
//! there are few of them, and a byte is copied only a few times before its piece is left for good.

use std::io::{self, Write};
use std::sync::Arc;

use imbl::Vector;

use crate::{Blob, Result, Store};

/// A piece of this size is never copied again.
const SETTLED_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct Piece {
    pub start: usize,
    pub end: usize,
    pub blob: Arc<Blob>,
}

impl Piece {
    pub fn bytes(&self) -> usize {
        self.end - self.start
    }
}

/// There is at least one. A clone shares the list, so a longer version costs what it changes.
#[derive(Clone)]
pub struct Pieces(Vector<Piece>);

impl Pieces {
    pub fn whole(blob: Arc<Blob>, bytes: usize) -> Self {
        Self(Vector::unit(Piece { start: 0, end: bytes, blob }))
    }

    /// From each piece's start, in order. `None` unless they begin at 0 and lie within `bytes`.
    pub fn from_starts(starts: Vec<(usize, Arc<Blob>)>, bytes: usize) -> Option<Self> {
        let ends: Vec<_> = starts.iter().skip(1).map(|(start, _)| *start).chain([bytes]).collect();
        let piece = |((start, blob), end)| (start <= end).then_some(Piece { start, end, blob });
        let pieces: Vector<_> = starts.into_iter().zip(ends).map(piece).collect::<Option<_>>()?;
        (pieces.front()?.start == 0).then_some(Self(pieces))
    }

    pub fn first(&self) -> &Piece {
        &self.0[0]
    }

    pub fn bytes(&self) -> usize {
        self.0[self.0.len() - 1].end
    }

    /// The only piece, if there are no others.
    pub fn single(&self) -> Option<&Arc<Blob>> {
        (self.0.len() == 1).then(|| &self.first().blob)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Piece> {
        self.0.iter()
    }

    /// The pieces that have bytes at or after `start`.
    pub fn after(&self, start: usize) -> impl Iterator<Item = &Piece> {
        let count = self.iter().rev().take_while(|piece| piece.end > start).count();
        (self.0.len() - count..self.0.len()).map(|at| &self.0[at])
    }

    pub fn copy_to(&self, into: &mut impl Write) -> io::Result<()> {
        self.iter().try_for_each(|piece| io::copy(&mut piece.blob.open()?, into).map(drop))
    }

    /// These bytes, and then those of `more`.
    pub fn append(&self, store: &Store, more: Arc<Blob>, bytes: usize) -> Result<Self> {
        let (mut kept, end) = (self.0.clone(), self.bytes() + bytes);
        let mut tail = Vector::unit(Piece { start: self.bytes(), end, blob: more });
        // Each piece that is joined grows by half at least, and those left halve in size.
        while let Some(last) = kept.back()
            && last.bytes().max(bytes) < SETTLED_BYTES
            && last.bytes() < 2 * (end - last.end)
        {
            tail.push_front(last.clone());
            kept.pop_back();
        }
        let start = tail[0].start;
        kept.push_back(Piece { start, end, blob: Self(tail).joined(store)? });
        Ok(Self(kept))
    }

    /// All of the bytes as one blob.
    pub fn joined(&self, store: &Store) -> Result<Arc<Blob>> {
        if let Some(blob) = self.single() {
            return Ok(blob.clone());
        }
        let mut blob = store.create_blob()?;
        self.copy_to(&mut blob)?;
        blob.finish()
    }
}
