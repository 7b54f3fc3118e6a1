//! Convolutions that are large enough for Winograd's transform.

use fastrand::Rng;
use serde_json::json;
use wavegate_compiler::schedule::Command;
use wavegate_conformance::workloads::node_with;
use wavegate_conformance::{Case, compiles_slowly, devices, skip, whole};
use wavegate_wave::Dtype;

use crate::{check_everywhere, gpu_schedule};

#[test]
fn winograds_transform_is_exact_on_whole_numbers() {
    let rng = &mut Rng::with_seed(0);
    let shapes = [("x", [16, 64, 7, 9]), ("w", [65, 64, 3, 3])];
    let inputs = shapes.map(|(name, shape)| (name, whole(rng, Dtype::F32, &shape)));
    let convolve = node_with("y Conv x w", json!({"pads": [1, 0, 1, 0]}));
    let case = Case::new(json!({"nodes": [convolve], "outputs": ["y"]}), &inputs).unwrap();
    let commands = gpu_schedule(&case).commands;
    assert!(
        matches!(&commands[..], [.., Command::Launch(last)] if last.label == "winograd output")
    );
    if devices().any(compiles_slowly) {
        return skip("running Winograd's transform, which only a GPU's route has");
    }
    check_everywhere([case]);
}
