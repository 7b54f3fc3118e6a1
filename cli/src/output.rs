//! What a command prints: for people, or with `--json` for programs.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Context;
use serde_json::{Value, json};
use ureq::Body;

use crate::client::Problem;
use crate::progress::{self, Bytes};
use crate::whole_file;

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// Print JSON, errors too.
    #[arg(long, global = true)]
    pub json: bool,
}

impl Output {
    /// Prints `value`, or else the lines that `describe` makes of it.
    pub fn print(self, value: &Value, describe: impl FnOnce(&Value) -> String) -> io::Result<()> {
        match if self.json { format!("{value:#}") } else { describe(value) } {
            text if text.is_empty() => Ok(()),
            text => writeln!(io::stdout(), "{text}"),
        }
    }

    pub fn deleted(self, names: &[String]) -> io::Result<()> {
        self.print(&json!({"deleted": names}), |_| String::new())
    }

    pub fn fail(self, error: &anyhow::Error) {
        // Standard output's reader, such as `head`, has all that it wants. Other pipes' errors
        // come with a context.
        let is_unread = |it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe;
        if error.source().is_none() && error.downcast_ref().is_some_and(is_unread) {
            return;
        }
        if self.json {
            let own = || json!({"code": "command-failed", "detail": format!("{error:#}")});
            let problem = error.downcast_ref::<Problem>().map_or_else(own, |it| json!(it));
            _ = writeln!(io::stdout(), "{problem}");
        } else {
            eprintln!("error: {}", harmless(&format!("{error:#}")));
        }
    }
}

/// A guest's text must not be able to steer the terminal.
pub fn harmless(text: &str) -> String {
    text.replace(|it: char| it.is_control() && !matches!(it, '\n' | '\t'), "\u{fffd}")
}

/// Copies a reply to standard output, as it is.
pub fn relay(body: Body, ending: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    io::copy(&mut body.into_reader(), &mut out)?;
    out.write_all(ending.as_bytes())?;
    out.flush()
}

/// Copies a reply to a file.
pub fn save(body: Body, name: &str, file: &Path) -> anyhow::Result<()> {
    let bar = progress::transfer(&format!("fetching {name}"), body.content_length().unwrap_or(0));
    let mut body = bar.wrap_read(body.into_reader());
    whole_file::write(file, 0o666, |into| Ok(io::copy(&mut body, into).map(drop)?))
        .with_context(|| format!("cannot write {}", file.display()))
}

/// A field's value as people read it.
pub fn cell(field: &str, value: &Value) -> String {
    match (value, value.as_u64()) {
        (_, Some(bytes)) if field.ends_with("bytes") => Bytes(bytes).to_string(),
        (Value::String(text), _) => text.clone(),
        (_, None) if let Some(number) = value.as_f64().filter(|_| value.is_f64()) => {
            format!("{number:.3}")
        }
        (Value::Null, _) => "-".to_owned(),
        _ => value.to_string(),
    }
}

/// A row for each item of an array, under a heading. Nothing, if there are none. A field can be
/// a path, such as `usage/jobs`.
pub fn table(items: &Value, fields: &[&str]) -> String {
    let Some(items) = items.as_array().filter(|items| !items.is_empty()) else { return "".into() };
    let title = |field: &&str| field.rsplit('/').next().unwrap_or(field).to_uppercase();
    let value = |item: &Value, field: &str| field.split('/').fold(item, |it, key| &it[key]).clone();
    let heading = fields.iter().map(title).collect();
    let row = |item: &Value| fields.iter().map(|field| cell(field, &value(item, field))).collect();
    align([heading].into_iter().chain(items.iter().map(row)).collect())
}

/// A row for each field of an object, and of the objects in it.
pub fn fields(object: &Value) -> String {
    fn rows(prefix: &str, object: &Value) -> Vec<Vec<String>> {
        let row = |(field, value): (&String, &Value)| match value.is_object() {
            true => rows(&format!("{prefix}{field}."), value),
            false => vec![vec![format!("{prefix}{field}"), cell(field, value)]],
        };
        object.as_object().into_iter().flatten().flat_map(row).collect()
    }
    align(rows("", object))
}

fn align(rows: Vec<Vec<String>>) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
