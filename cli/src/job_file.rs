//! A job file's references to the files beside it. The service opens no path, so each file is
//! stored under a passing name, which takes its place in the descriptor. A kernel's text takes
//! its place itself.
//!
//! The rest of the text goes as it was written, so that the service judges the user's own JSON.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use wavegate_wave::json::Entries;
use wavegate_wave::{Code, Error};

use crate::client::Client;
use crate::guests;
use crate::model::{self, is_model};
use crate::settings::read_text;
use crate::things::{Kind, NPY, SAFETENSORS, WASM, tensor_format};

/// Deeper than a wave's nested graphs can go.
const SEARCH_DEPTH: usize = 64;

/// The files that have been stored for one job.
pub struct Uploads<'a> {
    client: &'a Client,
    is_lasting: bool,
    /// For each safetensors file that has been sent, a `ref` by each of its keys.
    sent: HashMap<PathBuf, Map<String, Value>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reference {
    file: String,
    /// A key of a safetensors file.
    tensor: Option<String>,
}

/// A job's text, and the folder of the files that it names. A folder stands for its `job.json`.
pub fn read(job: &Path) -> anyhow::Result<(String, PathBuf)> {
    let file = if job.is_dir() { job.join("job.json") } else { job.to_owned() };
    Ok((read_text(&file)?, file.with_file_name("")))
}

/// The job's `device`. If that cannot be read, the service will say why.
pub fn device(text: &str) -> String {
    #[derive(Deserialize)]
    struct Job {
        device: String,
    }
    serde_json::from_str(text).map_or_else(|_| "auto".to_owned(), |Job { device }| device)
}

impl<'a> Uploads<'a> {
    /// For a job that ends with the command. The client deletes them then.
    pub fn passing(client: &'a Client) -> Self {
        Self { client, is_lasting: false, sent: HashMap::new() }
    }

    /// For a job that outlives the command. Files are named by content, so that they do not pile up.
    pub fn lasting(client: &'a Client) -> Self {
        Self { client, is_lasting: true, sent: HashMap::new() }
    }

    /// The descriptor to send for a job file.
    pub fn descriptor(&mut self, text: &str, folder: &Path) -> anyhow::Result<String> {
        // What is wrong with the JSON is for the service to say.
        let Ok(Entries::<&RawValue>(fields)) = serde_json::from_str(text) else {
            return Ok(text.to_owned());
        };
        let mut edits = Vec::new();
        for (field, value) in fields {
            let replacement = match (&*field, named_file(&field, value, folder)) {
                ("inputs", Some(file)) => self.all_tensors(&file)?,
                ("module", Some(file)) => {
                    guests::check_built(&file)?;
                    self.store(Kind::Modules, WASM, &file)?
                }
                ("wave", Some(file)) if is_model(&file) => {
                    self.store(Kind::Waves, wavegate_onnx::MEDIA_TYPE, &file)?
                }
                ("wave", Some(file)) => self.wave(&file)?,
                ("wave" | "inputs", None) => {
                    self.find_tensors(value, folder, SEARCH_DEPTH, &mut edits)?;
                    continue;
                }
                _ => continue,
            };
            edits.push((value.get(), replacement));
        }
        Ok(apply(text, edits))
    }

    fn wave(&mut self, file: &Path) -> anyhow::Result<String> {
        let text = read_text(file)?;
        let wave = serde_json::from_str(&text)
            .with_context(|| format!("{} is not JSON", file.display()))?;
        let mut edits = Vec::new();
        self.find_tensors(wave, file.parent().unwrap_or(file), SEARCH_DEPTH, &mut edits)?;
        Ok(apply(&text, edits))
    }

    fn find_tensors<'t>(
        &mut self,
        value: &'t RawValue,
        folder: &Path,
        depth: usize,
        edits: &mut Vec<(&'t str, String)>,
    ) -> anyhow::Result<()> {
        let text = value.get();
        if depth == 0 || !(text.contains(r#""file""#) || text.contains(r#""constants""#)) {
            return Ok(());
        }
        let Ok(Entries::<&RawValue>(fields)) = serde_json::from_str(text) else {
            let mut items = serde_json::from_str::<Vec<_>>(text).unwrap_or_default().into_iter();
            return items.try_for_each(|item| self.find_tensors(item, folder, depth - 1, edits));
        };
        // At the top, "file" is the name of an input.
        if let Some(reference) = serde_json::from_str(text).ok().filter(|_| depth < SEARCH_DEPTH) {
            edits.push((text, self.resolve(reference, folder)?));
            return Ok(());
        }
        for (key, child) in fields {
            match (key == "constants").then(|| named_file(&key, child, folder)).flatten() {
                Some(file) => edits.push((child.get(), self.all_tensors(&file)?)),
                None => self.find_tensors(child, folder, depth - 1, edits)?,
            }
        }
        Ok(())
    }

    /// The JSON that takes a reference's place.
    fn resolve(
        &mut self,
        Reference { file, tensor }: Reference,
        folder: &Path,
    ) -> anyhow::Result<String> {
        let file = beside(folder, &file);
        if tensor.is_none() && tensor_format(&file) != Some(SAFETENSORS) {
            return Ok(match kernel_source(&file)? {
                Some(source) => serde_json::to_string(&source)?,
                None => format!(r#"{{"ref": {}}}"#, self.store(Kind::Tensors, NPY, &file)?),
            });
        }
        let (all, shown) = (self.tensors(&file)?, file.display());
        let found = match &tensor {
            Some(key) => all.get(key),
            None => all.values().next().filter(|_| all.len() == 1),
        };
        match (found, tensor) {
            (Some(found), _) => Ok(found.to_string()),
            (None, None) => bail!("{shown} has {} tensors: name one with \"tensor\"", all.len()),
            (None, Some(key)) => {
                let known = all.keys().map(String::as_str);
                bail!("{shown}: {}", Error::unknown(Code::NotFound, "tensor", &key, known).detail)
            }
        }
    }

    fn all_tensors(&mut self, file: &Path) -> anyhow::Result<String> {
        Ok(serde_json::to_string(self.tensors(file)?)?)
    }

    fn tensors(&mut self, file: &Path) -> anyhow::Result<&Map<String, Value>> {
        let is_one = tensor_format(file) == Some(SAFETENSORS);
        ensure!(
            is_one,
            "{} is not a .safetensors file, so it has no named tensors",
            file.display()
        );
        if !self.sent.contains_key(file) {
            let (folder, names) = self.send(Kind::Tensors, SAFETENSORS, file)?;
            let entry = |name: String| (name[folder.len() + 1..].to_owned(), json!({"ref": name}));
            self.sent.insert(file.to_owned(), names.into_iter().map(entry).collect());
        }
        Ok(&self.sent[file])
    }

    /// Gives the stored name, as JSON.
    fn store(&self, kind: Kind, media_type: &str, file: &Path) -> anyhow::Result<String> {
        self.send(kind, media_type, file).map(|(name, _)| format!("{name:?}"))
    }

    /// Gives the name that the file was sent to, and those of the things that it has become.
    fn send(
        &self,
        kind: Kind,
        media_type: &str,
        file: &Path,
    ) -> anyhow::Result<(String, Vec<String>)> {
        let name = match self.is_lasting {
            true => format!("file-{}", &digest(file)?.to_hex()[..32]),
            false => format!("run-{:016x}", fastrand::u64(..)),
        };
        let stored = self.client.put_file(&kind.path(&name), media_type, file)?;
        let things = stored["tensors"].as_array().map_or(std::slice::from_ref(&stored), |all| all);
        let names =
            Vec::from_iter(things.iter().filter_map(|it| Some(it["name"].as_str()?.to_owned())));
        match self.is_lasting {
            true => eprintln!("{} stays among the {kind}, as {name}", file.display()),
            false => self.client.delete_later(names.iter().map(|name| kind.path(name))),
        }
        Ok((name, names))
    }
}

/// What `source` is for a kernel's file, or `None` for a file of another kind.
fn kernel_source(file: &Path) -> anyhow::Result<Option<String>> {
    match file.extension().and_then(|extension| extension.to_str()) {
        Some("wgsl" | "cu" | "ptx" | "cl") => read_text(file).map(Some),
        Some("spv") => {
            let module =
                std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
            Ok(Some(BASE64_STANDARD.encode(module)))
        }
        _ => Ok(None),
    }
}

fn digest(file: &Path) -> anyhow::Result<blake3::Hash> {
    let digest = || {
        let opened =
            if is_model(file) { model::body(file)?.0 } else { Box::new(File::open(file)?) };
        anyhow::Ok(blake3::Hasher::new().update_reader(opened)?.finalize())
    };
    digest().with_context(|| format!("cannot read {}", file.display()))
}

/// The file that a field's value names, if it is a path. No stored name starts as one does.
fn named_file(field: &str, value: &RawValue, folder: &Path) -> Option<PathBuf> {
    let name = serde_json::from_str::<String>(value.get()).ok()?;
    let is_path = ["./", "../", "/", ".\\", "..\\"].iter().any(|start| name.starts_with(start));
    let file = beside(folder, &name);
    if is_path || matches!(field, "inputs" | "constants") {
        return Some(file);
    }
    if matches!(field, "wave" | "module") && name.contains('.') && file.is_file() {
        eprintln!("note: {name:?} names a stored {field}; for the file, write \"./{name}\"");
    }
    None
}

/// A job file that was written on Windows has backslashes.
fn beside(folder: &Path, name: &str) -> PathBuf {
    folder.join(name.replace('\\', "/")).components().collect()
}

/// Replaces parts of `text`, which are given in order.
fn apply(text: &str, edits: Vec<(&str, String)>) -> String {
    let (mut edited, mut copied) = (String::new(), 0);
    for (part, replacement) in edits {
        let start = part.as_ptr().addr() - text.as_ptr().addr();
        edited.extend([&text[copied..start], &replacement]);
        copied = start + part.len();
    }
    edited + &text[copied..]
}
