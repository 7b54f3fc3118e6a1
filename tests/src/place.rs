//! Where the things under test are.

use std::env;
use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The repository, or a packed copy of what the tests read from it.
pub fn root() -> PathBuf {
    let repository = || Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    env::var_os("WAVEGATE_TEST_ROOT").map_or_else(repository, PathBuf::from)
}

fn binary() -> PathBuf {
    let beside_tests = || {
        let tests = env::current_exe().unwrap();
        // Cargo puts test executables one folder below binaries.
        let mut places = tests.ancestors().skip(1).take(2).map(|folder| folder.join("wavegate"));
        places.find(|path| path.is_file()).expect("no `wavegate` binary: run `cargo build` first")
    };
    env::var_os("WAVEGATE_TEST_BINARY").map_or_else(beside_tests, PathBuf::from)
}

/// The binary, as [`isolated`] starts it.
pub fn wavegate() -> Command {
    isolated(binary())
}

/// A program with none of the developer's own settings, and a cache that all tests share.
pub fn isolated(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy().to_uppercase();
        if text.starts_with("WAVEGATE_") && !text.starts_with("WAVEGATE_JAIL")
            || text.ends_with("_PROXY")
        {
            command.env_remove(name);
        }
    }
    command.env("WAVEGATE_CACHE", binary().with_file_name("test-cache")).stdin(Stdio::null());
    command
}

/// Says that something is not tested. Unlike `eprintln!`, this shows when a test passes.
pub fn skip(reason: impl Display) {
    _ = writeln!(io::stderr(), "skipped: {reason}");
}
