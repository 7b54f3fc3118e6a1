//! Scatters whose updates meet, both sorted and tallied.

use fastrand::Rng;
use serde_json::json;
use wavegate_conformance::workloads::node_with;
use wavegate_conformance::{Case, noise, whole};
use wavegate_wave::Dtype::{F32, F64, I8, I32, I64};
use wavegate_wave::{HostTensor, Scalar, TensorType};

use crate::check_everywhere;
use crate::schedules::cases;

fn scatter(reduction: &str, [a, at, b]: [HostTensor; 3]) -> Case {
    let scatter = node_with("y ScatterElements a at b", json!({"reduction": reduction}));
    let wave = json!({"nodes": [scatter], "outputs": ["y"]});
    Case::new(wave, &[("a", a), ("at", at), ("b", b)]).unwrap()
}

#[test]
fn scatters_combine_any_number_of_updates_at_one_position() {
    let few = vec![(I32, "max", 9000), (F32, "add", 9000)];
    let more = vec![
        (F32, "add", 63),
        (F64, "max", 64),
        (F64, "add", 8192),
        (I64, "add", 8192),
        (I8, "add", 2048),
        (F32, "none", 300),
        (I8, "none", 3000),
    ];
    check_everywhere(cases(few, more).map(|(dtype, reduction, count)| {
        let rng = &mut Rng::with_seed(0);
        // Most go to the last of eight places, and few to the first.
        let places = noise(rng, I64, &[count], 1.0, 2000.0);
        let skewed =
            places.scalars().map(|at| Scalar::from_i128(I64, at.to_i128().ilog2().min(7).into()));
        let at = HostTensor::from_scalars(places.ty().clone(), skewed).unwrap();
        scatter(reduction, [whole(rng, dtype, &[8]), at, whole(rng, dtype, &[count])])
    }));
}

#[test]
fn tallies_reach_beyond_a_workgroups_window() {
    check_everywhere(cases(vec![], vec!["add", "none"]).map(|reduction| {
        let rng = &mut Rng::with_seed(0);
        let at = noise(rng, I64, &[140_001], -9000.0, 9000.0);
        scatter(reduction, [whole(rng, F32, &[9000]), at, whole(rng, F32, &[140_001])])
    }));
}

/// Each position has its own scale, from subnormal to huge, at which its sum is exact.
#[test]
fn tallies_keep_every_scale_and_what_is_not_finite() {
    check_everywhere(cases(vec!["add"], vec!["max", "min"]).map(|reduction| {
        let rng = &mut Rng::with_seed(0);
        let at = noise(rng, I64, &[3000], 0.0, 1000.0);
        let special =
            [f64::NAN, f64::INFINITY, f64::INFINITY, f64::NEG_INFINITY, f64::NEG_INFINITY];
        let mut number = |position: i128| {
            let plain = f64::from(rng.i16(..)) * 2f64.powi(position as i32 % 256 - 149);
            Scalar::from_f64(F32, *special.get(rng.usize(..50)).unwrap_or(&plain))
        };
        let mut tensor = |positions: Vec<i128>| {
            let ty = TensorType::new(F32, &[positions.len()]).unwrap();
            HostTensor::from_scalars(ty, positions.into_iter().map(&mut number)).unwrap()
        };
        let (a, b) =
            (tensor((0..1000).collect()), tensor(at.scalars().map(Scalar::to_i128).collect()));
        scatter(reduction, [a, at, b])
    }));
}
