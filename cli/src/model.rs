//! An ONNX file as a request's body. The service opens no path, so the files of the model's
//! external data follow it there.

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::{Component, Path};

use anyhow::{Context, ensure};
use bytes::Bytes;
use wavegate_protocol::Frozen;

pub fn is_model(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

/// The body, and its length.
pub fn body(file: &Path) -> anyhow::Result<(Box<dyn Read>, u64)> {
    let unread = |file: &Path| format!("cannot read {}", file.display());
    let model = File::open(file).and_then(Frozen::open).with_context(|| unread(file))?;
    let model = Bytes::from_owner(model);
    // What is wrong with the model is for the service to say.
    let locations = wavegate_onnx::external_files(model.clone()).unwrap_or_default();
    let (mut length, mut parts) = (model.len() as u64, Vec::new());
    for location in locations {
        let mut steps = Path::new(&location).components();
        ensure!(
            steps.all(|step| matches!(step, Component::Normal(_) | Component::CurDir)),
            "{} names the file {location:?}, which is outside its folder",
            file.display()
        );
        let path = file.with_file_name(&location);
        let bytes = path.metadata().with_context(|| unread(&path))?.len();
        let head = wavegate_onnx::attachment_head(&location, bytes);
        length += head.len() as u64 + bytes;
        parts.push((head, path, bytes));
    }
    let files = Attachments { parts: parts.into_iter(), current: Box::new(Cursor::new(model)) };
    Ok((Box::new(files), length))
}

/// Opens one file at a time, since a model may have one for each tensor.
struct Attachments {
    parts: std::vec::IntoIter<(Vec<u8>, std::path::PathBuf, u64)>,
    current: Box<dyn Read>,
}

impl Read for Attachments {
    fn read(&mut self, into: &mut [u8]) -> std::io::Result<usize> {
        loop {
            let count = self.current.read(into)?;
            let is_done = count == 0 && !into.is_empty();
            let Some((head, path, bytes)) = is_done.then(|| self.parts.next()).flatten() else {
                return Ok(count);
            };
            self.current = Box::new(Cursor::new(head).chain(File::open(path)?.take(bytes)));
        }
    }
}
