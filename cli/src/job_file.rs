//! A job file's references to the files beside it. The service opens no path, so each file is
//! stored under a passing name, which takes its place in the descriptor. A kernel's text takes
//! its place itself.
//!
//! The rest of the text goes as it was written, so that the service judges the user's own JSON.

use std::fs::File;
use std::path::Path;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::value::RawValue;
use wavegate_wave::json::Entries;

use crate::client::Client;
use crate::model::{self, is_model};
use crate::settings::read_text;

/// Deeper than a wave's nested graphs can go.
const SEARCH_DEPTH: usize = 64;

/// The files that have been stored for one job. Dropping this deletes them.
pub struct Uploads<'a> {
    client: &'a Client,
    /// `None` if they are to stay.
    paths: Option<Vec<String>>,
}

impl<'a> Uploads<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, paths: Some(Vec::new()) }
    }

    /// For a job that outlives the command. Files are named by content, so that they do not pile up.
    pub fn lasting(client: &'a Client) -> Self {
        Self { client, paths: None }
    }

    /// The descriptor to send for a job file.
    pub fn descriptor(&mut self, text: &str, folder: &Path) -> anyhow::Result<String> {
        // What is wrong with the JSON is for the service to say.
        let Ok(Entries::<&RawValue>(fields)) = serde_json::from_str(text) else {
            return Ok(text.to_owned());
        };
        let mut edits = Vec::new();
        for (field, value) in fields {
            let file = serde_json::from_str::<String>(value.get())
                .ok()
                .filter(|name| is_path(name))
                .map(|name| folder.join(name));
            match (&*field, file) {
                ("module", Some(file)) => {
                    edits.push((value.get(), self.store("modules", "application/wasm", &file)?))
                }
                ("wave", Some(file)) if is_model(&file) => edits
                    .push((value.get(), self.store("waves", wavegate_onnx::MEDIA_TYPE, &file)?)),
                ("wave", Some(file)) => edits.push((value.get(), self.wave(&file)?)),
                ("wave" | "inputs", None) => {
                    self.find_tensors(value, folder, SEARCH_DEPTH, &mut edits)?
                }
                _ => {}
            }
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
        if depth == 0 || !text.contains(r#""file""#) {
            return Ok(());
        }
        let children: Vec<&RawValue> = match serde_json::from_str::<Entries<&RawValue>>(text) {
            Ok(Entries(fields)) => {
                if let [(key, name)] = &fields[..]
                    && key == "file"
                    && let Ok(name) = serde_json::from_str::<String>(name.get())
                    // At the top, "file" is the name of an input.
                    && depth < SEARCH_DEPTH
                {
                    if let Some(source) = kernel_source(&folder.join(&name))? {
                        edits.push((text, serde_json::to_string(&source)?));
                        return Ok(());
                    }
                    let name = self.store("tensors", "application/x-npy", &folder.join(name))?;
                    edits.push((text, format!(r#"{{"ref": {name}}}"#)));
                    return Ok(());
                }
                fields.into_iter().map(|(_, child)| child).collect()
            }
            Err(_) => serde_json::from_str(text).unwrap_or_default(),
        };
        children
            .into_iter()
            .try_for_each(|child| self.find_tensors(child, folder, depth - 1, edits))
    }

    /// Gives the stored name, as JSON.
    fn store(&mut self, collection: &str, media_type: &str, file: &Path) -> anyhow::Result<String> {
        let name = match self.paths {
            Some(_) => format!("run-{:016x}", fastrand::u64(..)),
            None => format!("file-{}", &digest(file)?.to_hex()[..32]),
        };
        let path = format!("/v1/{collection}/{name}");
        self.client.put_file(&path, media_type, file)?;
        match &mut self.paths {
            Some(paths) => paths.push(path),
            None => eprintln!("{} stays among the {collection}, as {name}", file.display()),
        }
        Ok(format!("{name:?}"))
    }
}

impl Drop for Uploads<'_> {
    fn drop(&mut self) {
        for path in self.paths.iter().flatten() {
            if let Err(error) = self.client.delete(path) {
                eprintln!("warning: {path} is still stored: {error:#}");
            }
        }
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

/// No stored name starts in one of these ways.
fn is_path(name: &str) -> bool {
    ["./", "../", "/"].iter().any(|start| name.starts_with(start))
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
