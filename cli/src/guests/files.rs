//! The SDKs and the projects' templates, which travel inside the binary.

use super::{Language, bindings};

/// A path, and its text.
pub type File = (&'static str, String);

macro_rules! embed {
    ($folder:literal: $($path:literal)*) => {
        vec![$(($path, include_str!(concat!("../../../guest-sdk/", $folder, $path)).to_owned())),*]
    };
}

pub const WIT: &str = include_str!("../../../wit/host.wit");

impl Language {
    pub fn sdk(self) -> Vec<File> {
        let (mut files, operators) = match self {
            Self::Rust => (
                embed!("rust/": "Cargo.toml" "src/arithmetic.rs" "src/checkpoint.rs" "src/entry.rs"
                    "src/error.rs" "src/job.rs" "src/lib.rs" "src/operand.rs" "src/tensor.rs"
                    "src/wave.rs"),
                ("src/ops.rs", bindings::rust::write()),
            ),
            Self::Python => (
                embed!("python/": "wavegate_entry.py" "wavegate/__init__.py" "wavegate/_forms.py"
                    "wavegate/_host.py"
                    "wavegate/checkpoints.py" "wavegate/job.py" "wavegate/waves.py"
                    "wavegate/array/__init__.py"
                    "wavegate/array/backend.py" "wavegate/array/creation.py"
                    "wavegate/array/elements.py" "wavegate/array/tensors.py"),
                ("wavegate/array/ops.py", bindings::python::write()),
            ),
            Self::Js => (
                embed!("js/": "build/bindings.mjs" "checkpoints.ts" "elements.ts" "entry.ts"
                    "errors.ts" "forms.ts" "handles.ts" "host.d.ts" "index.ts" "job.ts" "tensors.ts"
                    "waves.ts"),
                ("ops.ts", bindings::js::write()),
            ),
            Self::C => (
                embed!("c/": "checkpoints.c" "host.h" "job.c" "tensors.c" "wavegate.h" "waves.c"),
                ("wavegate_ops.h", bindings::c::write()),
            ),
        };
        files.push(operators);
        files
    }

    pub fn template(self) -> Vec<File> {
        let (mut files, ignored) = match self {
            // The manifest's suffix keeps cargo from taking the template for a package.
            Self::Rust => (embed!("templates/rust/": "Cargo.toml.in" "src/lib.rs"), "/target/\n"),
            Self::Python => (embed!("templates/python/": "guest.py"), "/.venv/\n__pycache__/\n"),
            Self::Js => (
                embed!("templates/js/": "guest.js" "package.json" "tsconfig.json"),
                "/node_modules/\n",
            ),
            Self::C => (embed!("templates/c/": "guest.c"), ""),
        };
        files.iter_mut().for_each(|(path, _)| *path = path.trim_end_matches(".in"));
        files.extend(embed!("templates/": "job.json"));
        files.push((".gitignore", format!("/.wavegate/\n/guest.wasm\n{ignored}")));
        files
    }
}
