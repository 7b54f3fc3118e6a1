//! What the fuzz targets do with an input. Each may refuse it, and panics only at a fault.
//! `docs/security.md` says how to run them, and the test here replays `cases/`.
#![forbid(unsafe_code)]

mod contract;
mod descriptor;
mod mutation;
mod ring;
mod wgsl;

pub use contract::contract;
pub use descriptor::descriptor;
pub use mutation::{json, mutate, tokens};
pub use ring::ring;
pub use wgsl::wgsl;

#[test]
fn what_fuzzing_has_found_stays_fixed() {
    let targets: [fn(&[u8]); _] = [contract, descriptor, ring, wgsl];
    for (name, target) in ["contract", "descriptor", "ring", "wgsl"].into_iter().zip(targets) {
        let folder = format!("{}/cases/{name}", env!("CARGO_MANIFEST_DIR"));
        for case in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            eprintln!("{}", case.display());
            target(&std::fs::read(case).unwrap());
        }
    }
}
