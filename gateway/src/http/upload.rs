//! From the body of a request to a thing that has been checked and is on disk.

use std::io::{Read, Write};
use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use wavegate_onnx::Settings;
use wavegate_store::Store;
use wavegate_wave::json::{self, TensorJson, TensorSource};
use wavegate_wave::{Code, Error, Result, TensorType};

use super::things::Named;
use super::{Caller, body, page};
use crate::broker::Tensor;
use crate::compiler::Compiler;
use crate::tenants::{Content, Kind, Model, Module, Tenant, Thing, View, joined_type};
use crate::{blocking, decode_text, npy};

/// A model is written, and held against the quota, this much at a time.
const MODEL_CHUNK_BYTES: u64 = 1 << 20;

pub async fn receive(kind: Kind, caller: &Caller, named: &Named, body: Body) -> Result<Arc<Thing>> {
    caller.unless_dismissed(Box::pin(accept(kind, None, caller, named, body))).await
}

/// Rows that fit the end of the named tensor, as a stored tensor of their own.
pub async fn receive_rows(caller: &Caller, named: &Named, body: Body) -> Result<Arc<Tensor>> {
    let extended = caller.view().tensor(&named.name)?;
    let rows = Box::pin(accept(Kind::Tensor, Some(extended), caller, named, body));
    let rows = caller.unless_dismissed(rows).await?;
    Ok(rows.tensor().expect("it was read as one").clone())
}

async fn accept(
    kind: Kind,
    extended: Option<Arc<Tensor>>,
    caller: &Caller,
    named: &Named,
    body: Body,
) -> Result<Arc<Thing>> {
    let turn = caller.tenant.admit_upload().await;
    let (store, tenant) = (caller.tenants().store.clone(), caller.tenant.clone());
    let (compiler, name) = (caller.tenants().compiler.clone(), named.name.clone());
    let upload = Upload { store, compiler, tenant, view: caller.view(), kind, name, extended };
    let read: fn(Upload, Bytes) -> _ = match (kind, &*named.media_type) {
        (Kind::Tensor, npy::MEDIA_TYPE) => {
            let body = body::Stream::new(caller, body);
            return blocking::run(move || (upload.npy(body), turn)).await.0;
        }
        (Kind::Wave, wavegate_onnx::MEDIA_TYPE) => {
            let (settings, body) = (page::query(&named.uri)?, body::Stream::new(caller, body));
            return blocking::run(move || (upload.model(body, settings), turn)).await.0;
        }
        (Kind::Module, _) => Upload::module,
        // Many clients label a body as a form or as text unless they are told otherwise.
        (_, "application/json" | "application/x-www-form-urlencoded" | "text/plain" | "") => {
            if kind == Kind::Tensor { Upload::tensor } else { Upload::wave }
        }
        (_, other) => {
            let known = if kind == Kind::Tensor {
                "application/json, application/x-npy or, with PUT, application/x-safetensors"
            } else {
                "application/json or application/onnx"
            };
            let detail = format!("a {kind} is sent as {known}, not {:?}", Error::excerpt(other));
            return Err(Error::new(Code::UnsupportedMediaType, detail));
        }
    };
    let bytes = body::read(caller, body).await?;
    blocking::run(move || (read(upload, bytes), turn)).await.0
}

/// Its methods block.
struct Upload {
    store: Arc<Store>,
    compiler: Arc<Compiler>,
    tenant: Arc<Tenant>,
    view: View,
    kind: Kind,
    name: String,
    /// The tensor that the body is to follow, rather than replace.
    extended: Option<Arc<Tensor>>,
}

impl Upload {
    /// The commit checks this again. Here it spares the disk and the compiler.
    fn check_room(&self, bytes: usize) -> Result<()> {
        let replaced = self.view.find(self.kind, &self.name).filter(|_| self.extended.is_none());
        let freed_bytes = replaced.map_or(0, |old| old.stored_bytes());
        self.tenant.check_room(self.view.stored_bytes(), bytes as u64, freed_bytes)
    }

    fn check_tensor(&self, ty: &TensorType) -> Result<()> {
        if let Some(extended) = &self.extended {
            joined_type(&self.name, extended, ty)?;
        }
        self.check_room(ty.bytes())
    }

    fn save(&self, bytes: &[u8]) -> Result<Arc<wavegate_store::Blob>> {
        self.check_room(bytes.len())?;
        self.store.save_blob(bytes).map_err(blocking::failed)
    }

    fn npy(self, body: body::Stream) -> Result<Arc<Thing>> {
        let file = npy::Reader::new(body)?;
        let ty = file.ty.clone();
        self.check_tensor(&ty)?;
        let mut held = None;
        self.tenant.hold_memory(&mut held, file.held_bytes(), "a file in Fortran order")?;
        let mut blob = self.store.create_blob().map_err(blocking::failed)?;
        file.copy_to(&mut blob)?;
        Ok(Thing::of_tensor(Arc::new(Tensor::stored(ty, blob.finish().map_err(blocking::failed)?))))
    }

    fn tensor(self, body: Bytes) -> Result<Arc<Thing>> {
        let text = decode_text(&body)?;
        let dtype = self.extended.as_ref().map(|tensor| tensor.ty().dtype());
        let tensor = match json::parse::<TensorJson>(&text)?.source(dtype)? {
            TensorSource::Given(elements) => {
                self.check_tensor(elements.ty())?;
                let blob = self.save(elements.to_host()?.bytes())?;
                Arc::new(Tensor::stored(elements.ty().clone(), blob))
            }
            TensorSource::Stored(name) => {
                let tensor =
                    self.view.disclosed().tensor(name).map_err(|error| error.within("ref"))?;
                self.check_tensor(tensor.ty())?;
                blocking::wait(tensor.saved(&self.store))?
            }
        };
        Ok(Thing::of_tensor(tensor))
    }

    fn wave(self, body: Bytes) -> Result<Arc<Thing>> {
        let json = decode_text(&body)?;
        let native_kernels = self.tenant.terms().native_kernels;
        self.tenant.compile(|| self.view.check_wave(&self.name, &json, native_kernels))?;
        Ok(Thing::new(Content::Wave(self.save(json.as_bytes())?), json.len()))
    }

    fn model(self, body: body::Stream, settings: Settings) -> Result<Arc<Thing>> {
        self.check_room(body.announced_bytes())?;
        let trailer = settings.trailer();
        let mut file = body.chain(&*trailer);
        let mut blob = self.store.create_blob().map_err(blocking::failed)?;
        let (mut chunk, mut bytes) = (Vec::new(), 0);
        loop {
            chunk.clear();
            let read = file.by_ref().take(MODEL_CHUNK_BYTES).read_to_end(&mut chunk);
            if read.map_err(|error| Error::new(Code::BadRequest, error.to_string()))? == 0 {
                break;
            }
            bytes += chunk.len();
            self.check_room(bytes)?;
            blob.write_all(&chunk).map_err(blocking::failed)?;
        }
        let model = Model::new(blob.finish().map_err(blocking::failed)?);
        self.tenant.compile(|| self.view.check_model(&model))?;
        Ok(Thing::new(Content::Model(model), bytes))
    }

    fn module(self, body: Bytes) -> Result<Arc<Thing>> {
        let component = self.save(&body)?;
        let code = blocking::wait(self.compiler.compile(self.tenant.clone(), component.clone()))?;
        let code_bytes =
            code.open().and_then(|file| file.metadata()).map_err(blocking::failed)?.len();
        let module = Module { component, code: code.into(), code_bytes };
        Ok(Thing::new(Content::Module(module), body.len()))
    }
}
