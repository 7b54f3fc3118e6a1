//! How each language's project becomes a component. `project` is an absolute path.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use serde_json::Value;

use super::tool::{ask, find, need, run};
use super::{COMPONENT, Language, WIT_FILE};
use crate::progress;

const COMPONENT_LINKER: &str = "wasm-component-ld";

pub fn build(language: Language, project: &Path) -> anyhow::Result<()> {
    match language {
        Language::Rust => rust(project),
        Language::Python => python(project),
        Language::Js => js(project),
        Language::C => c(project),
    }
}

fn rust(project: &Path) -> anyhow::Result<()> {
    let get_target = "run `rustup target add wasm32-wasip2`";
    let advice = format!("Install Rust with rustup, then {get_target}");
    let (cargo, rustc) = (need("cargo", &[], &advice)?, need("rustc", &[], &advice)?);
    let is_installed = |target: &&str| {
        let libraries = ask(&rustc, &["--print", "target-libdir", "--target", target], project);
        libraries.is_some_and(|folder| folder.is_dir())
    };
    // The second has no WASI, so no clocks or standard output.
    let target = ["wasm32-wasip2", "wasm32-unknown-unknown"].into_iter().find(is_installed);
    let target = target.with_context(|| format!("Rust has no WebAssembly target: {get_target}"))?;
    let mut command = Command::new(cargo);
    command.args(["rustc", "--lib", "--release", "--message-format=json-render-diagnostics"]);
    command.args(["--target", target, "--config"]);
    command.arg(format!("target.{target}.linker = '{COMPONENT_LINKER}'"));
    // Untouched memory is free, while each `memory.grow` is a system call.
    command.args(["--", "-Clink-arg=--initial-heap=8388608"]);
    let messages = run(&mut command, project)?;
    let component_in = |line: &str| {
        let message: Value = serde_json::from_str(line).ok()?;
        let mut files = message["filenames"].as_array()?.iter().filter_map(Value::as_str);
        files.find(|file| file.ends_with(".wasm")).map(PathBuf::from)
    };
    let built = messages.lines().rev().find_map(component_in);
    let built = built.context(r#"cargo made no component: [lib] needs crate-type = ["cdylib"]"#)?;
    Ok(fs::copy(built, project.join(COMPONENT)).map(drop)?)
}

fn python(project: &Path) -> anyhow::Result<()> {
    let (venv, advice) = (project.join(".venv"), "Run `pip install 'componentize-py==0.25.*'`");
    let mut command = Command::new(need("componentize-py", &[venv.join("bin")], advice)?);
    if venv.is_dir() {
        command.env("VIRTUAL_ENV", venv);
    }
    command.args(["--quiet", "--wit-path", WIT_FILE, "--world", "guest", "componentize"]);
    command.args(["--python-path", &Language::Python.sdk_folder(), "--python-path", "."]);
    command.args(["--output", COMPONENT, "wavegate_entry"]);
    let _spinner = progress::spinner("building");
    run(&mut command, project).map(drop)
}

fn js(project: &Path) -> anyhow::Result<()> {
    let folders: Vec<_> = project.ancestors().map(|each| each.join("node_modules/.bin")).collect();
    let tools = ["esbuild", "componentize-js"];
    let get_node = "Install Node.js 20 or later, with npm";
    need("node", &[], get_node)?;
    let lacks_tools = tools.iter().any(|tool| find(tool, &folders).is_none());
    if lacks_tools && project.join("package.json").is_file() {
        let mut command = Command::new(need("npm", &[], get_node)?);
        eprintln!("running `npm install`");
        run(command.args(["install", "--include=dev"]), project)?;
    }
    // componentize-js uses the shim without declaring it, and later ones let it read no files.
    let advice = "Run `npm install --save-dev esbuild @bytecodealliance/componentize-js@0.23 \
                  @bytecodealliance/preview2-shim@0.17`";
    let [bundler, componentizer] = tools.map(|tool| need(tool, &folders, advice).map(Command::new));
    let (mut bundler, mut componentizer) = (bundler?, componentizer?);
    let (sdk, bundle) = (Language::Js.sdk_folder(), ".wavegate/bundle.js");
    bundler.args(["--bundle", "--format=esm", "--external:wavegate:*", "--log-level=warning"]);
    bundler.arg(format!("--alias:wavegate=./{sdk}/index.ts"));
    run(bundler.args([format!("--outfile={bundle}"), format!("{sdk}/entry.ts")]), project)?;
    componentizer.env("NODE_OPTIONS", format!("--import ./{sdk}/build/bindings.mjs"));
    componentizer.args([bundle, "--wit", WIT_FILE, "--world-name", "guest", "--out", COMPONENT]);
    let _spinner = progress::spinner("building");
    run(componentizer.args(["--disable", "http", "fetch-event"]), project).map(drop)
}

fn c(project: &Path) -> anyhow::Result<()> {
    let advice = "Put wasi-sdk's bin folder on the PATH, or install Rust and Debian's clang, lld, \
                  wasi-libc and libclang-rt-dev-wasm32";
    let clang = need("clang", &[], advice)?;
    let has_library = |target: &&str| {
        ask(&clang, &[target, "-print-file-name=libc.a"], project)
            .is_some_and(|at| at.is_absolute())
    };
    let target = ["--target=wasm32-wasip1", "--target=wasm32-wasi"].into_iter().find(has_library);
    let target = target.with_context(|| format!("clang has no C library for WASI. {advice}"))?;
    // Rust's toolchain has the linker, beside its own libraries.
    let rusts = ask(Path::new("rustc"), &["--print", "target-libdir"], project);
    let rusts = rusts.map(|libraries| libraries.with_file_name("bin"));
    let linker = find(COMPONENT_LINKER, &[]);
    let linker = linker.map_or_else(|| need(COMPONENT_LINKER, rusts.as_slice(), advice), Ok)?;
    let wasm_ld = ask(&clang, &["-print-prog-name=wasm-ld"], project).filter(|at| at.is_absolute());
    let wasm_ld = wasm_ld.map_or_else(|| need("wasm-ld", &[], advice), Ok)?;

    let sdk = Language::C.sdk_folder();
    let mut command = Command::new(clang);
    command.args([target, "-mexec-model=reactor", "-Wall", "-I", &sdk, "-o", COMPONENT]);
    // A plain -O2 has clang run any wasm-opt that it finds, which cannot read components.
    command.args(["-Xclang", "-O2"]);
    for folder in [".", &sdk] {
        let names = fs::read_dir(project.join(folder))?.flatten().map(|entry| entry.file_name());
        let mut files: Vec<_> = names.map(|name| Path::new(folder).join(name)).collect();
        files.retain(|file| file.extension().is_some_and(|extension| extension == "c"));
        files.sort();
        command.args(files);
    }
    // Without it, even `snprintf` refers to stderr, and so to WASI, which slows each job's start.
    command.arg("-lc-printscan-long-double");
    command.arg(format!("-fuse-ld={}", linker.display()));
    command.args(["-Xlinker", "--wasm-ld-path", "-Xlinker"]).arg(wasm_ld);
    command.arg(format!("-Wl,--component-type,{WIT_FILE},--wasi-adapter,reactor,--strip-debug"));
    // With the stack first, overflowing it traps. The rest of the memory is the heap's, up front.
    command.arg("-Wl,--stack-first,-z,stack-size=1048576,--initial-memory=12582912");
    run(&mut command, project).map(drop)
}
