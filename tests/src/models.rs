use std::env;
use std::path::PathBuf;

use crate::{root, skip};

/// A real model is slow in a build for tests, and so is compiling its kernels for PoCL.
pub const MODEL_TIMEOUT_MS: u64 = 115_000;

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
