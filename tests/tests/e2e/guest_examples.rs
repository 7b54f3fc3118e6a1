//! The examples of guests, each beside a plain computation of the same thing.

use std::fs;

use serde_json::json;
use wavegate_tests::{Server, devices, root};

use crate::descriptor::{tensor, with};
use crate::events::{events, follow};
use crate::model::{assert_close, numbers};
use crate::modules::upload;
use crate::projects::example;

fn draws(seed: u64, count: usize) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| f64::from(random.f32())).collect()
}

fn lloyd(points: &[[f64; 3]], k: usize, turns: usize) -> Vec<[f64; 3]> {
    let mut centres = points[..k].to_vec();
    for _ in 0..turns {
        let mut members = vec![Vec::new(); k];
        for point in points {
            let distance = |c: &usize| (0..3).map(|d| (point[d] - centres[*c][d]).powi(2)).sum();
            let nearest = (0..k).min_by(|a, b| f64::total_cmp(&distance(a), &distance(b)));
            members[nearest.unwrap()].push(point);
        }
        let mean =
            |all: &[&[f64; 3]], d: usize| all.iter().map(|p| p[d]).sum::<f64>() / all.len() as f64;
        centres = members.iter().map(|all| [0, 1, 2].map(|d| mean(all, d))).collect();
    }
    centres
}

#[test]
fn k_means_agrees_with_lloyds_algorithm() {
    let Some((tenant, job)) = example("rust", "k-means") else { return };
    let result = tenant.run(&job);
    assert_eq!(result["result"]["settled"], true);
    assert_close(&result["outputs"]["centres"], &[1.5, 1.5, 9.5, 1.5, 7.5, 8.5]);

    let flat = draws(1, 900);
    let args = json!({"k": 5, "max_turns": 6, "tolerance": 0});
    let inputs = json!({"points": tensor("f32", &[300, 3], json!(flat))});
    let job = with(&job, json!({"args": args, "inputs": inputs, "explain": true}));
    for device in devices() {
        let result = tenant.run(&device.pin(&job));
        assert_close(&result["outputs"]["centres"], lloyd(flat.as_chunks().0, 5, 6).as_flattened());
        assert_eq!(result["trace"]["waves"].as_array().unwrap().len(), 6);
    }
}

#[test]
fn logistic_regression_agrees_with_gradient_descent() {
    let Some((tenant, job)) = example("python", "logistic-regression") else { return };
    let bare = |name: &str| job["inputs"][name]["data"].clone();
    let x: Vec<[f64; 2]> = serde_json::from_value(bare("x")).unwrap();
    let y: Vec<f64> = serde_json::from_value(bare("y")).unwrap();
    let mut w = [0.0; 3];
    for _ in 0..300 {
        let was = w;
        for ([a, b], y) in x.iter().zip(&y) {
            let miss = 1.0 / (1.0 + (-(was[0] * a + was[1] * b + was[2])).exp()) - y;
            (0..3).for_each(|at| w[at] -= 0.5 * miss * [*a, *b, 1.0][at] / x.len() as f64);
        }
    }
    for device in devices() {
        let mut all = events(follow(&tenant, &device.pin(&job)));
        let (_, result) = all.pop().unwrap();
        assert_close(&result["outputs"]["w"], &w[..2]);
        assert_close(&result["outputs"]["b"], &w[2..]);
        let losses: Vec<_> = all.iter().filter_map(|(_, data)| data["loss"].as_f64()).collect();
        assert!(losses.len() == 3 && (losses[0] - 2f64.ln()).abs() < 1e-6, "{losses:?}");
        assert!(result["result"]["loss"].as_f64().unwrap() < losses[2]);
    }
}

const HEIGHT: usize = 13;
const WIDTH: usize = 17;

/// Correlates with a square of weights, repeating the border.
fn filter(image: &[f64], radius: isize, weight: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    let clamp = |at: usize, by, extent: usize| at.saturating_add_signed(by).min(extent - 1);
    let pixel = |at: usize| {
        let offsets = (-radius..=radius).flat_map(|y| (-radius..=radius).map(move |x| (y, x)));
        let near = |y, x| image[clamp(at / WIDTH, y, HEIGHT) * WIDTH + clamp(at % WIDTH, x, WIDTH)];
        offsets.map(|(y, x)| weight(y as f64, x as f64) * near(y, x)).sum()
    };
    (0..image.len()).map(pixel).collect()
}

#[test]
fn the_image_filter_agrees_with_a_direct_convolution() {
    let Some((tenant, job)) = example("js", "image-filter") else { return };
    assert_eq!(tenant.run(&job)["outputs"]["edges"]["shape"], json!([6, 8]));

    let image: Vec<_> =
        draws(2, HEIGHT * WIDTH).iter().map(|draw| (draw * 256.0).floor()).collect();
    let bell = |y: f64, x: f64| (-(y * y + x * x) / 0.5).exp();
    let total = filter(&[1.0; HEIGHT * WIDTH], 2, bell)[0];
    let blurred = filter(&image, 2, |y, x| bell(y, x) / total);
    let across = filter(&blurred, 1, |y, x| x * (2.0 - y.abs()));
    let down = filter(&blurred, 1, |y, x| y * (2.0 - x.abs()));
    let inputs = json!({"image": tensor("u8", &[HEIGHT, WIDTH], json!(image))});
    for device in devices() {
        let result = tenant.run(&device.pin(&with(&job, json!({"inputs": inputs}))));
        let edges = numbers(&result["outputs"]["edges"]);
        assert_eq!(edges.len(), image.len());
        for (at, edge) in edges.iter().enumerate() {
            assert!((edge - across[at].hypot(down[at]).min(255.0)).abs() < 0.51, "pixel {at}");
        }
    }
}

#[test]
fn monte_carlo_agrees_with_the_integral() {
    let Some((tenant, job)) = example("c", "monte-carlo") else { return };
    // The discounted payoff against the normal density, in steps of 0.001.
    let worth = |z: f64| (100.0 * (0.03 + 0.2 * z).exp() - 105.0).max(0.0) * (-z * z / 2.0).exp();
    let integral: f64 = (-8000..8000).map(|step| worth(f64::from(step) * 0.001) * 0.001).sum();
    let price = integral * (-0.05f64).exp() / std::f64::consts::TAU.sqrt();
    for device in devices() {
        let mut all = events(follow(&tenant, &device.pin(&job)));
        let result = all.pop().unwrap().1["result"].take();
        let figure = |name: &str| result[name].as_f64().unwrap();
        assert!((0.02..=0.025).contains(&figure("standard_error")), "{result}");
        assert!((figure("price") - price).abs() < 4.0 * figure("standard_error"), "{result}");
        assert_eq!(result["paths"], all.len() << 16);
    }
}

#[test]
fn a_guest_needs_no_sdk() {
    let (folder, tenant) = (root().join("examples/guests/text-format"), Server::shared().tenant());
    upload(&tenant, "roots", &wat::parse_file(folder.join("guest.wat")).unwrap()).ok();
    let job = serde_json::from_slice(&fs::read(folder.join("job.json")).unwrap()).unwrap();
    let job = with(&job, json!({"module": "roots"}));
    assert_close(&tenant.run(&job)["outputs"]["y"], &[2.0, 3.0]);
    tenant.job(&json!({"module": "roots"})).refused(422, "wrong-arity");
}
