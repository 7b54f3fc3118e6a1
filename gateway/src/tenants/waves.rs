//! Remembers the waves that have been linked for a tenant.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use arc_swap::{ArcSwapOption, Guard};
use hashlink::LinkedHashMap;
use parking_lot::{Mutex, MutexGuard};
use wavegate_wave::json::NameOr;
use wavegate_wave::{Library, Result, limits};

use super::library::{Sources, Stored};
use super::{Kind, Tenant, View};
use crate::blocking;
use crate::broker::{FINDS_FOR_CHANGE, ReadyWave};
use crate::near::Near;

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
    sources: Sources,
    /// Its texts and its small constants.
    bytes: usize,
    /// The generations of a view that is known to show those.
    checked_at: (u64, u64),
    /// Since the cache was last swept.
    is_used: bool,
}

impl Entry {
    fn fits(&mut self, view: &View) -> bool {
        let is_known = view.scope.is_whole() && self.checked_at == view.generations();
        let fits = is_known || self.sources.are_shown_by(view);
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
        let mut bytes: usize = entries.values().map(|entry| entry.bytes).sum();
        while entries.len() > limits::CACHED_WAVES || bytes > limits::CACHED_WAVE_BYTES {
            bytes -= entries.pop_front().map_or(0, |(_, entry)| entry.bytes);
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
            let (_turn, mut library) = (turn, Stored::new(&view, tenant.terms().native_kernels));
            let (linked, residents) = tenant.compile(|| {
                let wave = match key {
                    Key::Stored { .. } => library.wave(&text)?,
                    Key::Inline(_) => library.parse(&text)?,
                };
                wave.link(&mut library)
            })?;
            let constants = residents.into_iter().map(|resident| library.constant(resident));
            let wave = Arc::new(ReadyWave::new(linked, constants.collect::<Result<_>>()?));
            let (sources, checked_at) = (library.sources, view.generations());
            let bytes = sources.text_bytes + wave.linked.literal_bytes();
            let entry = Entry { wave: wave.clone(), sources, bytes, checked_at, is_used: true };
            tenant.waves.insert(key, entry);
            Ok(Near::to(&wave))
        })
        .await
    }
}
