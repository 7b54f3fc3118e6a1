//! `wavegate tensors`, `waves` and `modules`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use serde_json::Value;
use ureq::http::Method;

use crate::client::{Client, escape, query};
use crate::model::is_model;
use crate::output::{self, Output, cell, table};
use crate::place::Placed;

pub const NPY: &str = "application/x-npy";
pub const SAFETENSORS: &str = "application/x-safetensors";
pub const WASM: &str = "application/wasm";

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Tensors,
    Waves,
    Modules,
}

pub type Arguments = Placed<Action>;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Store a file: a tensor as .npy or JSON, a wave as .onnx or JSON, a module as a component.
    ///
    /// Each tensor of a .safetensors file is stored as NAME/KEY.
    Put {
        name: String,
        file: PathBuf,
        /// Let a model's inputs be padded with zeros along this dimension, so that lengths batch.
        #[arg(long, value_name = "SYMBOL[:MULTIPLE]")]
        pad: Option<String>,
        /// Whether a model may use TF32 and approximate functions.
        #[arg(long, value_parser = ["exact", "fast"])]
        math: Option<String>,
    },
    /// Fetch one, to a file or to standard output. It is JSON unless the file is a .npy or an .onnx.
    ///
    /// A .safetensors file gets all the tensors under NAME/.
    Get { name: String, file: Option<PathBuf> },
    /// List them, in order of name.
    List {
        /// Only names that start with this. The operator's are under shared/.
        #[arg(default_value = "", hide_default_value = true)]
        prefix: String,
    },
    /// Delete some.
    Delete {
        #[arg(required = true)]
        names: Vec<String>,
    },
}

pub type TensorArguments = Placed<TensorAction>;

#[derive(clap::Subcommand)]
pub enum TensorAction {
    #[command(flatten)]
    Any(Action),
    /// Add the rows of a .npy or JSON file to the end of one.
    Append {
        name: String,
        file: PathBuf,
        /// Only if this is still its ETag, so that a second try cannot add them twice.
        #[arg(long, value_name = "ETAG")]
        if_match: Option<String>,
    },
}

pub fn manage_tensors(arguments: TensorArguments, output: Output) -> anyhow::Result<()> {
    let TensorArguments { action, place } = arguments;
    let kind = Kind::Tensors;
    match action {
        TensorAction::Any(action) => manage(kind, Arguments { action, place }, output),
        TensorAction::Append { name, file, if_match } => place.enter_lasting(move |client| {
            let mut request = client.request(Method::POST, &(kind.path(&name) + "/rows"));
            if let Some(tag) = if_match {
                request = request.header("If-Match", format!("\"{}\"", tag.trim_matches('"')));
            }
            let longer = client.send_file(request, kind.media_type(&file), &file)?;
            Ok(output.print(&longer, |it| format!("{name} has {} rows", it["shape"][0]))?)
        }),
    }
}

pub fn manage(kind: Kind, arguments: Arguments, output: Output) -> anyhow::Result<()> {
    let Arguments { action, place } = arguments;
    let place = place.adding(matches!(action, Action::Put { .. }));
    place.enter_lasting(move |client| match action {
        Action::Put { name, file, pad, math } => {
            let query = query([("pad", &pad), ("math", &math)]);
            ensure!(query.is_empty() || is_model(&file), "--pad and --math are for ONNX models");
            let path = format!("{}?{query}", kind.path(&name));
            let stored =
                client.put_file(path.trim_end_matches('?'), kind.media_type(&file), &file)?;
            let say = |it: &Value| match it["tensors"].as_array() {
                Some(all) => format!("stored {} tensors under {name}/", all.len()),
                None => format!("stored {name} ({})", cell("bytes", &it["bytes"])),
            };
            Ok(output.print(&stored, say)?)
        }
        Action::Get { name, file } => get(client, kind, &name, file.as_deref()),
        Action::List { prefix } => {
            let fields: &[_] = match kind {
                Kind::Tensors => &["name", "dtype", "shape", "bytes", "kept"],
                Kind::Waves | Kind::Modules => &["name", "bytes"],
            };
            let query = format!("prefix={}", escape(&prefix));
            let all = client.list(&format!("/v1/{kind}"), &query, &kind.to_string())?;
            Ok(output.print(&all, |all| table(all, fields))?)
        }
        Action::Delete { names } => {
            names.iter().try_for_each(|name| client.delete(&kind.path(name)))?;
            Ok(output.deleted(&names)?)
        }
    })
}

impl Kind {
    pub fn path(self, name: &str) -> String {
        format!("/v1/{self}/{}", Vec::from_iter(name.split('/').map(escape)).join("/"))
    }

    fn media_type(self, file: &Path) -> &'static str {
        match self {
            Self::Modules => WASM,
            Self::Tensors if let Some(binary) = tensor_format(file) => binary,
            Self::Waves if is_model(file) => wavegate_onnx::MEDIA_TYPE,
            Self::Tensors | Self::Waves => "application/json",
        }
    }
}

/// The media type of a file of tensors, going by its extension.
pub fn tensor_format(file: &Path) -> Option<&'static str> {
    match &*file.extension()?.to_string_lossy().to_lowercase() {
        "npy" => Some(NPY),
        "safetensors" => Some(SAFETENSORS),
        _ => None,
    }
}

fn get(client: &Client, kind: Kind, name: &str, file: Option<&Path>) -> anyhow::Result<()> {
    let is_shown = file.is_none() && io::stdout().is_terminal();
    ensure!(!(is_shown && kind == Kind::Modules), "a module is not text: name a file for it");
    let media_type = kind.media_type(file.unwrap_or(Path::new("")));
    let request = client.request(Method::GET, &kind.path(name)).header("Accept", media_type);
    let body = client.send(request, ())?;
    let is_misnamed =
        media_type == wavegate_onnx::MEDIA_TYPE && body.mime_type() != Some(media_type);
    ensure!(!is_misnamed, "{name} is not an ONNX model: name a .json file for it");
    let Some(file) = file else {
        return Ok(output::relay(body, if is_shown { "\n" } else { "" })?);
    };
    output::save(body, name, file)
}
