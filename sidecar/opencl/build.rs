//! `ocl` asks the linker for `libOpenCL`, and a binary linked to the real one cannot start without
//! it. So the linker gets an empty archive, and `src/loader.rs` defines the functions.

fn main() -> std::io::Result<()> {
    let folder = std::env::var("OUT_DIR").expect("cargo sets it");
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-search=native={folder}");
    std::fs::write(format!("{folder}/libOpenCL.a"), "!<arch>\n")
}
