//! What shaders become in CUDA, which can be compiled with no GPU.

use std::path::Path;
use std::{env, fs};

use wavegate_compiler::shader::Shader;
use wavegate_compiler::write::{Dialect, source};
use wavegate_cuda::Nvrtc;
use wavegate_wave::kernel::Source;
use wavegate_wave::{Dtype, Scalar};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const ARCHITECTURE: u32 = 90;

/// Each of a shader's kernels. What it launches and must be told is guessed from its text.
fn cuda(text: &str) -> Vec<String> {
    let named = |names: [&str; 2], prefix: &str| -> Vec<_> {
        names
            .into_iter()
            .filter(|name| text.contains(&format!("{prefix}{name}")))
            .map(str::to_owned)
            .collect()
    };
    let overrides = named(["WIDTH", "RADIUS"], "override ").into_iter();
    let translation = wavegate_wgsl::translate(&Source {
        text: text.to_owned(),
        entry: None,
        overrides: overrides.map(|name| (name, Scalar::from_f64(Dtype::F64, 64.0))).collect(),
        children: named(["main", "refine"], "enqueue_"),
    });
    let Shader { first, family, .. } = Shader::from_bytes(&translation.unwrap().code);
    let others =
        family.into_iter().flat_map(|family| family.children.into_iter().chain([family.advance]));
    others.chain([first]).map(|entry| source(&entry.kernel, Dialect::Cuda)).collect()
}

fn shaders(folder: &str) -> impl Iterator<Item = String> {
    let paths =
        fs::read_dir(Path::new(ROOT).join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|has| has == "wgsl"));
    paths.map(|path| fs::read_to_string(path).unwrap())
}

#[test]
fn every_shader_in_the_repository_compiles_with_nvrtc() {
    let nvrtc = match Nvrtc::new(ARCHITECTURE) {
        Ok(nvrtc) => nvrtc,
        Err(reason) if env::var_os("WAVEGATE_TEST_NVRTC").is_some() => panic!("{reason}"),
        Err(reason) => return eprintln!("skipped: compiling CUDA kernels: {reason}"),
    };
    let frame = shaders("tests/wgsl").next().unwrap();
    let framed = shaders("tests/wgsl/shaders").map(|text| text + &frame);
    for text in framed.chain(shaders("examples/kernels")).chain(shaders("bench/kernels")) {
        for kernel in cuda(&text) {
            nvrtc.compile(&kernel).unwrap_or_else(|log| panic!("{log}\nfrom\n{text}"));
        }
    }
}

#[test]
fn no_name_or_comment_reaches_the_source() {
    let text = "// NAME
        struct NAME_type { NAME_member: array<u32> }
        @group(0) @binding(0) var<storage, read_write> NAME_buffer: NAME_type;
        var<workgroup> NAME_shared: u32;
        fn NAME_function(NAME_argument: u32) -> u32 { var NAME_local = NAME_argument; return NAME_local; }
        @compute @workgroup_size(2) fn NAME_entry() {
            let NAME_value = NAME_function(NAME_shared);
            NAME_buffer.NAME_member[0] = NAME_value;
        }";
    assert_eq!(cuda(&text.replace("NAME", "one")), cuda(&text.replace("NAME", "other")));
}
