//! Many tensors as one safetensors file. The file's `KEY` is the stored `FOLDER/KEY`.

use std::sync::Arc;

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use wavegate_store::Store;
use wavegate_wave::{Code, Error, Result, TensorType, limits};

use super::things::{Described, Named};
use super::{Caller, Reply, body, download, json};
use crate::broker::Tensor;
use crate::tenants::{Action, Change, Kind, Tenant, Thing, View};
use crate::{blocking, elements, safetensors};

#[derive(Serialize, JsonSchema)]
pub struct StoredFile {
    tensors: Vec<Described>,
}

/// All of the file's tensors are stored, or none.
pub async fn write(caller: Caller, named: Named, body: Body) -> Reply {
    let (tenant, view) = (caller.tenant.clone(), caller.view());
    let (store, file) = (caller.tenants().store.clone(), body::Stream::new(&caller, body));
    let receive = async {
        let turn = tenant.admit_upload().await;
        blocking::run(move || (receive(&store, &tenant, &view, &named, file), turn)).await.0
    };
    let changes = caller.unless_dismissed(Box::pin(receive)).await?;
    let stored = changes.iter().filter_map(|it| Some(Described::new(&it.name, it.thing.as_ref()?)));
    let reply = json(StoredFile { tensors: stored.collect() });
    let replaced = caller.tenants().commit(&caller.tenant, changes).await?;
    Ok((if replaced { StatusCode::OK } else { StatusCode::CREATED }, reply).into_response())
}

/// This blocks.
fn receive(
    store: &Store,
    tenant: &Tenant,
    view: &View,
    named: &Named,
    mut file: body::Stream,
) -> Result<Vec<Change>> {
    let mut tensors = safetensors::read_header(&mut file)?.tensors;
    tensors.iter_mut().for_each(|(key, _)| *key = format!("{}/{key}", named.name));
    check(tenant, view, named, &tensors)?;
    let mut changes = Vec::new();
    for (name, ty) in tensors {
        let mut blob = store.create_blob().map_err(blocking::failed)?;
        elements::copy(&ty, &mut file, &mut blob)
            .map_err(|error| Error { detail: format!("{name}: {}", error.detail), ..error })?;
        let tensor = Tensor::stored(ty, blob.finish().map_err(blocking::failed)?);
        let (thing, precondition) =
            (Some(Thing::of_tensor(Arc::new(tensor))), named.precondition.clone());
        changes.push(Change { kind: Kind::Tensor, name, thing, precondition });
    }
    match elements::has_ended(&mut file)? {
        true => Ok(changes),
        false => Err(Error::new(Code::DataLength, "the file goes on after its last tensor")),
    }
}

/// The commit checks the room and the preconditions again. Here they spare the disk.
fn check(
    tenant: &Tenant,
    view: &View,
    named: &Named,
    tensors: &[(String, TensorType)],
) -> Result<()> {
    let (mut added_bytes, mut freed_bytes) = (0, 0);
    for (name, ty) in tensors {
        tenant.check_writable(&view.scope, Action::Write, name)?;
        let old = view.find(Kind::Tensor, name);
        named.precondition.check(old)?;
        added_bytes += ty.bytes() as u64;
        freed_bytes += old.map_or(0, |old| old.bytes);
    }
    tenant.check_room(view.stored_bytes(), added_bytes, freed_bytes)
}

/// The tensors under a folder, or else the one that has its name.
pub async fn read(caller: Caller, folder: &str) -> Result<Response> {
    let (view, prefix) = (caller.view(), format!("{folder}/"));
    let listed = view.list(Kind::Tensor, &prefix, "").take(limits::FILE_TENSORS + 1);
    let mut found = Vec::from_iter(
        listed.filter_map(|(name, thing)| Some((&name[prefix.len()..], thing.tensor()?.clone()))),
    );
    if found.is_empty() {
        found.push((folder.rsplit('/').next().unwrap_or(folder), view.tensor(folder)?));
    }
    let typed = found.into_iter().map(|(key, it)| (key.to_owned(), it.ty().clone(), it));
    let tensors = Vec::from_iter(typed);
    let bytes = tensors.len() * limits::NAME_BYTES;
    let (header, tensors) =
        blocking::run_sized(bytes, || safetensors::arrange(tensors, None)).await?;
    download::tensors(caller, safetensors::MEDIA_TYPE, header, &tensors).await
}
