//! Links a tenant's waves against what it has stored, and remembers the results.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use arc_swap::{ArcSwapOption, Guard};
use bytes::Bytes;
use hashlink::LinkedHashMap;
use parking_lot::{Mutex, MutexGuard};
use wavegate_wave::json::NameOr;
use wavegate_wave::kernel::{Source, Translation};
use wavegate_wave::{Code, Error, HostTensor, Input, Library, Resident, Result, Wave, limits};

use super::model::{Model, OpenModel};
use super::thing::{Content, Kind, Thing};
use super::{SHARED, Tenant, View};
use crate::broker::{FINDS_FOR_CHANGE, ReadyWave, Tensor};
use crate::near::Near;
use crate::{blocking, translator};

#[derive(Default)]
#[repr(align(128))]
pub struct WaveCache {
    /// The least recently used first.
    entries: Mutex<Entries>,
    /// Workers find this one of them without writing to anything. It is changed under their lock.
    usual: ArcSwapOption<Usual>,
    other_finds: AtomicU32,
    /// The last small inline wave to have been the usual one.
    usual_inline: ArcSwapOption<Inline>,
    /// Jobs that arrive together wait for one linking.
    linking: Arc<tokio::sync::Mutex<()>>,
}

type Entries = LinkedHashMap<Key, Entry, foldhash::fast::RandomState>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Stored { version: u128 },
    Inline(blake3::Hash),
}

struct Usual {
    key: Key,
    wave: Arc<ReadyWave>,
    checked_at: (u64, u64),
}

/// Comparing a text with this is much quicker than parsing and hashing it.
pub struct Inline {
    pub json: Box<str>,
    hash: blake3::Hash,
}

struct Entry {
    wave: Arc<ReadyWave>,
    /// The stored things that it was linked against, and their versions.
    uses: Vec<(Kind, String, u128)>,
    /// Those of them that are models, whose weights other waves may share while this lasts.
    _models: Vec<Arc<OpenModel>>,
    /// The generations of a view that is known to show those.
    checked_at: (u64, u64),
    /// Since the cache was last swept.
    is_used: bool,
    /// Its JSON, that of the waves it calls, and its kernels' code.
    text_bytes: usize,
}

impl Entry {
    fn fits(&mut self, view: &View) -> bool {
        let is_shown = |(kind, name, version): &(Kind, String, u128)| {
            view.find(*kind, name).is_some_and(|thing| thing.version == *version)
        };
        let is_known = view.scope.is_whole() && self.checked_at == view.generations();
        let fits = is_known || self.uses.iter().all(is_shown);
        if fits {
            self.checked_at = view.generations();
        }
        fits
    }
}

impl WaveCache {
    fn key_of(&self, json: &str) -> Key {
        let usual = self.usual_inline.load();
        let same = usual.as_ref().filter(|usual| *usual.json == *json);
        Key::Inline(same.map_or_else(|| blake3::hash(json.as_bytes()), |usual| usual.hash))
    }

    fn get(&self, key: Key, wave: &NameOr<'_>, view: &View) -> Option<Near<ReadyWave>> {
        if let Some(usual) = &*self.usual.load()
            && (usual.key, usual.checked_at) == (key, view.generations())
            && view.scope.is_whole()
        {
            return Some(Near::to(&usual.wave));
        }
        let mut entries = self.entries.lock();
        let entry = entries.to_back(&key)?;
        entry.is_used = true;
        entry.fits(view).then_some(())?;
        if self.other_finds.fetch_add(1, Relaxed) % FINDS_FOR_CHANGE == FINDS_FOR_CHANGE - 1 {
            if let (Key::Inline(hash), &NameOr::Inline(json)) = (key, wave)
                && json.len() <= limits::INLINE_WORK_BYTES
                && self.usual_inline.load().as_ref().is_none_or(|usual| usual.hash != hash)
            {
                self.usual_inline.store(Some(Arc::new(Inline { json: json.into(), hash })));
            }
            let (wave, checked_at) = (entry.wave.clone(), entry.checked_at);
            self.usual.store(Some(Arc::new(Usual { key, wave, checked_at })));
        }
        Some(Near::to(&entry.wave))
    }

    /// For removing some. The usual one is then like any other that has just been used.
    fn edit(&self) -> MutexGuard<'_, Entries> {
        let mut entries = self.entries.lock();
        if let Some(usual) = &*self.usual.load() {
            entries.to_back(&usual.key);
            self.usual.store(None);
        }
        entries
    }

    fn insert(&self, key: Key, entry: Entry) {
        let mut entries = self.edit();
        entries.insert(key, entry);
        let mut text_bytes: usize = entries.values().map(|entry| entry.text_bytes).sum();
        while entries.len() > limits::CACHED_WAVES || text_bytes > limits::CACHED_WAVE_BYTES {
            text_bytes -= entries.pop_front().map_or(0, |(_, entry)| entry.text_bytes);
        }
    }

    pub fn clear(&self) {
        self.edit().clear();
    }

    /// Lets go of the waves that hold tensors which have been replaced or deleted.
    pub fn forget_stale(&self, view: &View) {
        self.edit().retain(|_, entry| entry.fits(view));
    }
}

impl Tenant {
    /// Frees the plans and inline constants of the waves that no job has used since the last call.
    pub fn forget_idle_waves(&self) {
        if self.usual_inline_wave().is_some() {
            self.waves.usual_inline.store(None);
        }
        self.waves.edit().retain(|_, entry| std::mem::take(&mut entry.is_used));
    }

    pub fn usual_inline_wave(&self) -> Guard<Option<Arc<Inline>>> {
        self.waves.usual_inline.load()
    }

    /// Pointers in errors are relative to the wave.
    pub async fn wave(self: &Arc<Self>, view: &View, wave: &NameOr<'_>) -> Result<Near<ReadyWave>> {
        let key = match wave {
            NameOr::Name(name) => Key::Stored { version: view.get(Kind::Wave, name)?.version },
            NameOr::Inline(json) => self.waves.key_of(json),
        };
        match self.waves.get(key, wave, view) {
            Some(wave) => Ok(wave),
            None => Box::pin(self.link(key, view.clone(), wave)).await,
        }
    }

    async fn link(
        self: &Arc<Self>,
        key: Key,
        view: View,
        wave: &NameOr<'_>,
    ) -> Result<Near<ReadyWave>> {
        let turn = self.waves.linking.clone().lock_owned().await;
        if let Some(wave) = self.waves.get(key, wave, &view) {
            return Ok(wave);
        }
        let tenant = self.clone();
        let text = match wave {
            NameOr::Name(name) => name.to_string(),
            NameOr::Inline(json) => json.to_string(),
        };
        blocking::run(move || {
            let (_turn, mut library) = (turn, Stored::new(&view));
            library.native_kernels = tenant.terms().native_kernels;
            let (linked, residents) = tenant.compile(|| {
                let wave = match key {
                    Key::Stored { .. } => library.wave(&text)?,
                    Key::Inline(_) => library.parse(&text)?,
                };
                wave.link(&mut library)
            })?;
            let constant = |resident| match resident {
                Resident::Stored(name) => {
                    library.weight(&name).map_or_else(|| view.tensor(&name), Ok)
                }
                Resident::Inline(tensor) => Ok(Arc::new(Tensor::on_heap(
                    tensor.ty().clone(),
                    Bytes::from_owner(Owner(tensor)),
                ))),
            };
            let wave = Arc::new(ReadyWave::new(
                linked,
                residents.into_iter().map(constant).collect::<Result<_>>()?,
            ));
            let Stored { uses, models, text_bytes, .. } = library;
            tenant.waves.insert(
                key,
                Entry {
                    wave: wave.clone(),
                    uses,
                    _models: models,
                    checked_at: view.generations(),
                    is_used: true,
                    text_bytes,
                },
            );
            Ok(Near::to(&wave))
        })
        .await
    }
}

struct Owner(HostTensor);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl View {
    /// Checks a wave that is to be stored as `name`. This blocks.
    pub fn check_wave(&self, name: &str, json: &str, native_kernels: bool) -> Result<()> {
        let mut library = Stored { storing: Some(name), native_kernels, ..Stored::new(self) };
        library.parse(json)?.link(&mut library)?.0.check()
    }

    /// Checks a model that is to be stored. This blocks.
    pub fn check_model(&self, model: &Model) -> Result<()> {
        let (mut library, open) = (Stored::new(self), model.open()?);
        let linked = library.import(open.clone()).and_then(|wave| wave.link(&mut library));
        linked.and_then(|(wave, _)| wave.check()).map_err(|error| open.imported.locate(error))
    }
}

/// A view as a wave's library. Its calls block.
struct Stored<'a> {
    view: &'a View,
    /// The name that the wave being linked is about to get.
    storing: Option<&'a str>,
    /// Whether the tenant has the grant for them.
    native_kernels: bool,
    uses: Vec<(Kind, String, u128)>,
    models: Vec<Arc<OpenModel>>,
    text_bytes: usize,
}

impl<'a> Stored<'a> {
    fn new(view: &'a View) -> Self {
        Self {
            view,
            storing: None,
            native_kernels: false,
            uses: Vec::new(),
            models: Vec::new(),
            text_bytes: 0,
        }
    }

    fn parse(&mut self, json: &str) -> Result<Arc<Wave>> {
        self.text_bytes += json.len();
        if self.text_bytes > limits::CACHED_WAVE_BYTES {
            let detail = format!(
                "a wave and those that it calls have at most {} bytes of JSON",
                limits::CACHED_WAVE_BYTES
            );
            return Err(Error::new(Code::LimitExceeded, detail));
        }
        Wave::parse_granting(json, self.native_kernels).map(Arc::new)
    }

    fn import(&mut self, model: Arc<OpenModel>) -> Result<Arc<Wave>> {
        self.models.push(model.clone());
        self.parse(&model.imported.wave)
    }

    fn weight(&self, name: &str) -> Option<Arc<Tensor>> {
        self.models.iter().rev().find_map(|model| model.weight(name)).cloned()
    }

    fn get(&mut self, kind: Kind, name: &str) -> Result<&'a Thing> {
        if self.storing.is_some_and(|wave| wave.starts_with(SHARED)) && !name.starts_with(SHARED) {
            let detail = format!(
                "tenants cannot read {:?}, so a shared wave cannot use it",
                Error::excerpt(name)
            );
            return Err(Error::new(Code::InvalidName, detail));
        } else if kind == Kind::Wave && self.storing == Some(name) {
            return Err(Error::new(Code::Cycle, format!("{name:?} calls itself")));
        }
        let thing = self.view.get(kind, name)?;
        self.uses.push((kind, name.to_owned(), thing.version));
        Ok(thing)
    }
}

impl Library for Stored<'_> {
    fn tensor(&mut self, name: &str) -> Result<Input> {
        if let Some(weight) = self.weight(name) {
            return Ok(Input { ty: weight.ty().clone(), value: None });
        }
        self.get(Kind::Tensor, name)?;
        let tensor = self.view.tensor(name)?;
        Ok(Input { ty: tensor.ty().clone(), value: blocking::wait(tensor.value())? })
    }

    fn translate(&mut self, source: &Source) -> Result<Translation> {
        translator::translate(source).inspect(|kernel| self.text_bytes += kernel.code.len())
    }

    fn wave(&mut self, name: &str) -> Result<Arc<Wave>> {
        let thing = self.get(Kind::Wave, name)?;
        if let Content::Model(model) = &thing.content {
            return self.import(model.open()?);
        }
        let blob = thing.blob().expect("a wave is always saved");
        let json = blob.read().map_err(blocking::failed)?;
        self.parse(&crate::decode_text(&json)?)
    }
}
