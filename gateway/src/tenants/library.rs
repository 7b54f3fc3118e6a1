//! Links a wave against what its tenant has stored.

use std::sync::Arc;

use bytes::Bytes;
use wavegate_wave::kernel::{Source, Translation};
use wavegate_wave::{Code, Error, HostTensor, Input, Library, Resident, Result, Wave, limits};

use super::model::{Model, OpenModel};
use super::{Content, Kind, SHARED, Thing, View};
use crate::broker::Tensor;
use crate::{blocking, translator};

/// What a wave was linked against.
#[derive(Default)]
pub(super) struct Sources {
    /// Stored things, and their versions.
    things: Vec<(Kind, String, u128)>,
    /// Those of them that are models, whose weights other waves may share while this lasts.
    models: Vec<Arc<OpenModel>>,
    /// Its JSON, that of the waves it calls, and its kernels' code.
    pub text_bytes: usize,
}

impl Sources {
    pub fn are_shown_by(&self, view: &View) -> bool {
        self.things.iter().all(|(kind, name, version)| {
            view.find(*kind, name).is_some_and(|thing| thing.version == *version)
        })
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
        let mut library = Stored { storing: Some(name), ..Stored::new(self, native_kernels) };
        library.parse(json)?.link(&mut library)?.0.check()
    }

    /// Checks a model that is to be stored. This blocks.
    pub fn check_model(&self, model: &Model) -> Result<()> {
        let (mut library, open) = (Stored::new(self, false), model.open()?);
        let linked = library.import(open.clone()).and_then(|wave| wave.link(&mut library));
        linked.and_then(|(wave, _)| wave.check()).map_err(|error| open.imported.locate(error))
    }
}

/// A view as a wave's library. Its calls block.
pub(super) struct Stored<'a> {
    view: &'a View,
    /// The name that the wave being linked is about to get.
    storing: Option<&'a str>,
    /// Whether the tenant has the grant for them.
    native_kernels: bool,
    pub sources: Sources,
}

impl<'a> Stored<'a> {
    pub fn new(view: &'a View, native_kernels: bool) -> Self {
        Self { view, storing: None, native_kernels, sources: Sources::default() }
    }

    /// A tensor that the linked wave is to hold.
    pub fn constant(&self, resident: Resident) -> Result<Arc<Tensor>> {
        match resident {
            Resident::Stored(name) => {
                self.weight(&name).map_or_else(|| self.view.tensor(&name), Ok)
            }
            Resident::Inline(tensor) => {
                let ty = tensor.ty().clone();
                Ok(Arc::new(Tensor::on_heap(ty, Bytes::from_owner(Owner(tensor)))))
            }
        }
    }

    pub fn parse(&mut self, json: &str) -> Result<Arc<Wave>> {
        self.sources.text_bytes += json.len();
        if self.sources.text_bytes > limits::CACHED_WAVE_BYTES {
            let detail = format!(
                "a wave and those that it calls have at most {} bytes of JSON",
                limits::CACHED_WAVE_BYTES
            );
            return Err(Error::new(Code::LimitExceeded, detail));
        }
        Wave::parse_granting(json, self.native_kernels).map(Arc::new)
    }

    fn import(&mut self, model: Arc<OpenModel>) -> Result<Arc<Wave>> {
        self.sources.models.push(model.clone());
        self.parse(&model.imported.wave)
    }

    fn weight(&self, name: &str) -> Option<Arc<Tensor>> {
        self.sources.models.iter().rev().find_map(|model| model.weight(name)).cloned()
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
        self.sources.things.push((kind, name.to_owned(), thing.version));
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
        translator::translate(source).inspect(|kernel| self.sources.text_bytes += kernel.code.len())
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
