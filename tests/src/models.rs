use std::env;
use std::path::PathBuf;

use crate::{root, skip};

/// The real models and their answers. Says so, if they are not there.
pub fn models() -> Option<PathBuf> {
    let usual = || root().join(".tools/models");
    let folder = env::var_os("WAVEGATE_ONNX_MODELS").map_or_else(usual, PathBuf::from);
    if !folder.join("cases.jsonl").exists() {
        skip("real models, since scripts/setup has not exported them");
        return None;
    }
    Some(folder)
}
