//! A tensor, wherever its bytes are, and its copies on devices.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use wavegate_protocol::{Arena, DeviceKind, Duty, Frozen, Lease, Region, Request, TensorId};
use wavegate_store::{Blob, Pieces, Store};
use wavegate_wave::{Code, Error, HostTensor, Result, TensorType, limits};

use super::annex::Annex;
use super::fresh_id;
use super::growth::{self, Extent};
use super::per_sidecar::PerSidecar;
use super::sidecar::Sidecar;
use crate::blocking;
use crate::tenants::Afar;

pub struct Tensor {
    ty: TensorType,
    home: Home,
}

enum Home {
    /// In the arena of the worker whose job made it, and used by that job alone.
    Staged(Lease),
    Loadable {
        source: Source,
        /// Shared by all the versions of a tensor that grows.
        copies: Arc<PerSidecar<Resident>>,
        uses: AtomicU64,
    },
}

#[derive(Clone)]
enum Source {
    Heap(Bytes),
    Stored(Pieces),
    Device(Arc<Resident>),
    Afar(Arc<Afar>),
}

/// A tensor in a sidecar, which frees it when this is dropped.
pub struct Resident {
    pub id: TensorId,
    pub(super) sidecar: Arc<Sidecar>,
    pub(super) extent: Extent,
    /// Keeps an extra sidecar running for a tensor that was computed there.
    _annex: Option<Arc<Annex>>,
    /// The worker whose wave computed it.
    worker: Option<usize>,
}

impl Resident {
    fn new(sidecar: Arc<Sidecar>, annex: Option<Arc<Annex>>, worker: Option<usize>) -> Arc<Self> {
        Arc::new(Self {
            id: TensorId(fresh_id()),
            sidecar,
            extent: Extent::default(),
            _annex: annex,
            worker,
        })
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        if !self.worker.is_some_and(|worker| self.sidecar.links[worker].try_release(self.id)) {
            self.sidecar.tell(Request::ReleaseTensor(self.id));
        }
    }
}

impl Tensor {
    /// A job's own tensor. `fill` must write every byte.
    pub fn fill(
        ty: TensorType,
        arena: &Arc<Arena>,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        if let Some(mut lease) = Self::lease(&ty, arena) {
            fill(lease.bytes_mut())?;
            return Ok(Self::staged(ty, lease));
        }
        let mut bytes = vec![0; ty.bytes()];
        fill(&mut bytes)?;
        Ok(Self::on_heap(ty, bytes.into()))
    }

    pub fn on_heap(ty: TensorType, bytes: Bytes) -> Self {
        Self::loadable(ty, Source::Heap(bytes))
    }

    pub fn stored(ty: TensorType, blob: Arc<Blob>) -> Self {
        let pieces = Pieces::whole(blob, ty.bytes());
        Self::of_pieces(ty, pieces)
    }

    pub fn of_pieces(ty: TensorType, pieces: Pieces) -> Self {
        Self::loadable(ty, Source::Stored(pieces))
    }

    pub fn afar(ty: TensorType, afar: Afar) -> Self {
        Self::loadable(ty, Source::Afar(afar.into()))
    }

    /// Whether another node keeps it.
    pub fn is_afar(&self) -> bool {
        matches!(self.home, Home::Loadable { source: Source::Afar(_), .. })
    }

    /// The next version of a stored tensor, with the stored `rows` at its end. This blocks.
    pub fn followed_by(&self, store: &Store, rows: &Self, ty: TensorType) -> Result<Self> {
        let (pieces, rows) = self.pieces().zip(rows.pieces()).expect("both are stored");
        let longer = rows.joined(store).and_then(|blob| pieces.append(store, blob, rows.bytes()));
        Ok(self.grown_to(ty, longer.map_err(blocking::failed)?))
    }

    /// `pieces` begin with this stored tensor's bytes. Only one such may ever be used, since it
    /// shares this one's copies.
    pub fn grown_to(&self, ty: TensorType, pieces: Pieces) -> Self {
        let Home::Loadable { copies, uses, .. } = &self.home else { unreachable!("it is stored") };
        let (source, copies, uses) =
            (Source::Stored(pieces), copies.clone(), uses.load(Relaxed).into());
        Self { ty, home: Home::Loadable { source, copies, uses } }
    }

    /// A stored tensor with the same elements, which grows apart from this one.
    pub async fn saved(&self, store: &Arc<Store>) -> Result<Arc<Self>> {
        let pieces = match self.pieces() {
            Some(pieces) => pieces.clone(),
            None => {
                Pieces::whole(blocking::save(store, self.bytes().await?).await?, self.ty.bytes())
            }
        };
        Ok(Arc::new(Self::of_pieces(self.ty.clone(), pieces)))
    }

    /// Room in the arena, if the tensor is small and there is some.
    pub(super) fn lease(ty: &TensorType, arena: &Arc<Arena>) -> Option<Lease> {
        (ty.bytes() <= limits::STAGED_TENSOR_BYTES).then(|| arena.lease(ty.bytes()))?
    }

    pub(super) fn staged(ty: TensorType, lease: Lease) -> Self {
        Self { ty, home: Home::Staged(lease) }
    }

    /// An output that a sidecar is to write and hold, and the number that it will have there.
    pub(super) fn on_device(
        ty: TensorType,
        sidecar: Arc<Sidecar>,
        annex: Option<Arc<Annex>>,
        worker: Option<usize>,
    ) -> (Self, TensorId) {
        let resident = Resident::new(sidecar, annex, worker);
        let id = resident.id;
        (Self::loadable(ty, Source::Device(resident)), id)
    }

    fn loadable(ty: TensorType, source: Source) -> Self {
        Self {
            ty,
            home: Home::Loadable { source, copies: Arc::default(), uses: AtomicU64::new(0) },
        }
    }

    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    pub fn is_saved(&self) -> bool {
        self.pieces().is_some()
    }

    pub fn pieces(&self) -> Option<&Pieces> {
        match &self.home {
            Home::Loadable { source: Source::Stored(pieces), .. } => Some(pieces),
            _ => None,
        }
    }

    /// The sidecar that computed it and holds it, if any.
    pub fn birthplace(&self) -> Option<&Arc<Sidecar>> {
        match &self.home {
            Home::Loadable { source: Source::Device(resident), .. } => Some(&resident.sidecar),
            _ => None,
        }
    }

    pub fn staged_bytes(&self) -> Option<&[u8]> {
        let Home::Staged(lease) = &self.home else { return None };
        Some(lease.bytes())
    }

    pub(super) fn arena_offset(&self) -> Option<usize> {
        match &self.home {
            Home::Staged(lease) => Some(lease.offset()),
            Home::Loadable { .. } => None,
        }
    }

    /// The same tensor as `keep` leaves it: for later jobs on any worker, and with no blob.
    pub async fn unsaved(self: &Arc<Self>) -> Result<Arc<Self>> {
        // An extra sidecar is ended when it is idle, or to stop a kernel.
        let is_safe = self.birthplace().is_none_or(|sidecar| sidecar.duty == Duty::Main);
        if self.arena_offset().is_none() && !self.is_saved() && !self.is_afar() && is_safe {
            return Ok(self.clone());
        }
        Ok(Arc::new(Self::on_heap(self.ty.clone(), self.bytes().await?)))
    }

    pub async fn bytes(&self) -> Result<Bytes> {
        match &self.home {
            Home::Staged(lease) => Ok(Bytes::copy_from_slice(lease.bytes())),
            Home::Loadable { source: Source::Heap(bytes), .. } => Ok(bytes.clone()),
            Home::Loadable { source, .. } => {
                let file = Box::pin(source.clone().into_file(self.ty.bytes())).await?;
                blocking::run(move || Frozen::open(&file))
                    .await
                    .map(Bytes::from_owner)
                    .map_err(blocking::failed)
            }
        }
    }

    /// The value of a tensor that is small enough to decide a shape.
    pub async fn value(&self) -> Result<Option<HostTensor>> {
        if self.ty.bytes() > limits::HOST_VALUE_BYTES {
            return Ok(None);
        }
        HostTensor::new(self.ty.clone(), &*self.bytes().await?).map(Some)
    }

    /// Its copy in a sidecar, made if need be.
    pub(super) async fn resident(&self, sidecar: &Arc<Sidecar>) -> Result<Arc<Resident>> {
        let Home::Loadable { source, copies, .. } = &self.home else {
            unreachable!("a staged tensor is passed by its offset")
        };
        match source {
            Source::Device(resident) if resident.sidecar.serial == sidecar.serial => {
                Ok(resident.clone())
            }
            _ => {
                let load = || source.clone().load(self.ty.bytes(), sidecar.clone());
                let resident = copies.get_or_make(sidecar, load).await?;
                if let Some(pieces) =
                    self.pieces().filter(|_| resident.extent.bytes() < self.ty.bytes())
                {
                    Box::pin(growth::extend(resident.clone(), pieces.clone())).await?;
                }
                Ok(resident)
            }
        }
    }

    /// Counts one more wave that is placed with this tensor in mind.
    pub(super) fn count_use(&self) {
        if let Home::Loadable { uses, .. } = &self.home {
            uses.fetch_add(1, Relaxed);
        }
    }

    /// What bringing it to a sidecar would add to one wave. A copy stays, so its cost is spread
    /// over as many waves to come as there have been.
    pub(super) fn transfer_ns(&self, sidecar: &Sidecar) -> u64 {
        let Home::Loadable { source, copies, uses } = &self.home else { return 0 };
        let fetch_ns = match source {
            Source::Device(resident) if resident.sidecar.serial == sidecar.serial => return 0,
            _ if copies.get(sidecar).is_some() => return 0,
            Source::Device(resident) => copy_ns(self.ty.bytes(), &resident.sidecar),
            Source::Heap(_) | Source::Stored(_) | Source::Afar(_) => 0,
        };
        (fetch_ns + copy_ns(self.ty.bytes(), sidecar)) / uses.load(Relaxed).max(1)
    }
}

/// A guess at one `Load` or `Read`.
pub fn copy_ns(bytes: usize, sidecar: &Sidecar) -> u64 {
    const REQUEST_NS: u64 = 100_000;
    let bytes_per_ns = if sidecar.device.kind == DeviceKind::Cpu { 10 } else { 3 };
    REQUEST_NS + bytes as u64 / bytes_per_ns
}

/// A new file with some of another's bytes.
pub fn copy_of_part(file: &File, offset: u64, bytes: usize) -> io::Result<File> {
    let copy = Region::unmapped(bytes)?;
    Frozen::fill_part(copy.as_fd(), 0, bytes, |into| file.read_exact_at(into, offset))??;
    Ok(copy)
}

impl Source {
    /// A file that holds the tensor's bytes, and that nobody writes again.
    async fn into_file(self, bytes: usize) -> Result<File> {
        match self {
            Self::Stored(pieces) => {
                let open = move || match pieces.single() {
                    Some(blob) => blob.open(),
                    None => Frozen::write(bytes, |into| pieces.copy_to(into)),
                };
                blocking::run(open).await.map_err(blocking::failed)
            }
            Self::Heap(source) => {
                let copy = move || Frozen::write(bytes, |into| into.write_all(&source));
                blocking::run_sized(bytes, copy).await.map_err(blocking::failed)
            }
            Self::Afar(afar) => {
                let file = Region::unmapped(bytes).map_err(blocking::failed)?;
                Box::pin(afar.fetch(&file, bytes)).await.map(|()| file)
            }
            Self::Device(resident) => {
                let sidecar = resident.sidecar.clone();
                if let Some((file, offset)) = sidecar.estate.tensor(resident.id) {
                    let read = move || copy_of_part(&file, offset, bytes);
                    return blocking::run(read).await.map_err(blocking::failed);
                } else if sidecar.has_exited() {
                    let detail = format!(
                        "a tensor that was kept on {} was lost when its sidecar ended",
                        sidecar.device
                    );
                    return Err(Error::new(Code::TensorLost, detail));
                }
                let file = Region::unmapped(bytes).map_err(blocking::failed)?;
                let shared = file.try_clone().map_err(blocking::failed)?;
                sidecar.ask(Request::Read(resident.id), Some(shared.into()), resident).await?;
                Ok(file)
            }
        }
    }

    async fn load(self, bytes: usize, sidecar: Arc<Sidecar>) -> Result<Arc<Resident>> {
        let resident = Resident::new(sidecar.clone(), None, None);
        if let Self::Stored(pieces) = &self
            && pieces.single().is_none()
        {
            growth::extend(resident.clone(), pieces.clone()).await?;
            return Ok(resident);
        }
        let request =
            Request::Load { tensor: resident.id, is_stored: matches!(self, Self::Stored(_)) };
        let file = self.into_file(bytes).await?;
        resident.extent.set(bytes);
        sidecar.ask(request, Some(file.into()), resident.clone()).await?;
        Ok(resident)
    }
}
