//! ONNX's own node tests, and seeded cases and real models that ONNX Runtime and NumPy have
//! answered, on every device. `export.py FOLDER` and `models.py FOLDER` in `tests/onnx` write them.
//!
//! | variable | meaning |
//! | --- | --- |
//! | `WAVEGATE_ONNX_CASES` | The first folder, if it is not `.tools/onnx-cases`. |
//! | `WAVEGATE_ONNX_MODELS` | The second, if it is not `.tools/models`. |
//! | `WAVEGATE_ONNX_FILTER` | Runs only the cases whose names hold this. |
//! | `WAVEGATE_ONNX_CANDIDATE` | Pins a candidate, for the devices and cases that it can serve. |

use std::num::NonZero;
use std::path::PathBuf;
use std::{env, fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use half::{bf16, f16};
use serde_json::{Value, json};
use wavegate_tests::{
    Client, Device, MODEL_TIMEOUT_MS, Reply, Server, devices, models, root, skip, wavegate,
};

/// The node tests in onnx 1.22.0 that are not refused as unsupported.
const NODE_TESTS: usize = 1232;

/// The cases that get a wider absolute tolerance than ONNX's 1e-7.
const EXCEPTIONS: &[(&str, f64)] = &[
    // Where the true value is 0, these expect NumPy's own rounding error of 1.9e-7.
    ("test_dft_inverse", 1e-6),
    ("test_dft_inverse_opset19", 1e-6),
];

#[test]
fn node_tests_pass() {
    let Some(cases) = load(exported(), "node.jsonl") else { return };
    let supported = run(cases);
    assert!(supported == NODE_TESTS || !filter().is_empty(), "{supported} are supported");
}

#[test]
fn seeded_cases_agree_with_onnx_runtime_and_numpy() {
    let Some(cases) = load(exported(), "seeded.jsonl") else { return };
    assert_eq!(cases.len(), run(cases));
}

#[test]
fn real_models_agree_with_onnx_runtime() {
    let Some(mut cases) = load(models(), "cases.jsonl") else { return };
    cases
        .iter_mut()
        .for_each(|case| case["job"]["limits"] = json!({"timeout_ms": MODEL_TIMEOUT_MS}));
    assert_eq!(cases.len(), run(cases));
}

fn filter() -> String {
    env::var("WAVEGATE_ONNX_FILTER").unwrap_or_default()
}

fn exported() -> Option<PathBuf> {
    let usual = root().join(".tools/onnx-cases");
    let named = env::var_os("WAVEGATE_ONNX_CASES").map(PathBuf::from);
    let folder = named.or(usual.exists().then_some(usual));
    if folder.is_none() {
        skip("ONNX's cases, since scripts/setup has not exported them");
    }
    folder
}

fn load(folder: Option<PathBuf>, file: &str) -> Option<Vec<Value>> {
    let text = fs::read_to_string(folder?.join(file)).unwrap();
    assert!(!text.is_empty());
    let cases = text.lines().map(|line| serde_json::from_str(line).unwrap());
    Some(cases.filter(|case| name(case).contains(&filter())).collect())
}

/// Stores a case's model, if it has one. False if that is refused as unsupported.
fn store(client: &Client, case: &Value) -> Result<bool, String> {
    if let Some(file) = case["file"].as_str() {
        let mut put = wavegate();
        put.args(["waves", "put", name(case)]).arg(models().unwrap().join(file));
        let put = put.args(["--url", Server::shared().url(), "--token", client.token()]);
        let output = put.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    let Some(model) = case["model"].as_str() else { return Ok(true) };
    let request = client.request("PUT", &format!("/v1/waves/{}", name(case)));
    match request.body("application/onnx", BASE64_STANDARD.decode(model).unwrap()) {
        reply if reply.status == 201 => Ok(true),
        reply if reply.json()["code"] == "unknown-operator" => Ok(false),
        reply => Err(format!("{}: {reply}", name(case))),
    }
}

/// Gives the number of cases that are supported.
fn run(mut cases: Vec<Value>) -> usize {
    let (client, mut failures) = (Server::shared().tenant(), Vec::new());
    cases.retain(|case| store(&client, case).map_err(|fault| failures.push(fault)) == Ok(true));
    let mut devices: Vec<_> = devices().iter().collect();
    if let Ok(candidate) = env::var("WAVEGATE_ONNX_CANDIDATE") {
        devices.retain(|device| device.candidates.contains(&candidate));
        assert!(!devices.is_empty(), "no device has {candidate}");
        cases.iter_mut().for_each(|case| case["job"]["candidate"] = candidate.as_str().into());
    }
    for device in devices {
        let verdicts = verdicts(&client, device, &cases);
        let passed = verdicts.iter().filter(|verdict| verdict.is_ok()).count();
        println!("{}: {passed} of {} cases pass", device.id, verdicts.len());
        failures.extend(verdicts.into_iter().filter_map(Result::err));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    cases.len()
}

/// One for each case, except those that a pinned candidate cannot serve.
fn verdicts(client: &Client, device: &Device, cases: &[Value]) -> Vec<Result<(), String>> {
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    let share = |first: usize| {
        let verdict = |case: &Value| {
            let reply = client.job(&device.pin(&case["job"]));
            let is_unserved =
                reply.status == 422 && reply.json()["code"] == "candidate-unavailable";
            let locate = |fault| format!("{} on {}: {fault}", name(case), device.id);
            (!is_unserved).then(|| check(&reply, case).map_err(locate))
        };
        cases.iter().skip(first).step_by(threads).filter_map(verdict).collect::<Vec<_>>()
    };
    thread::scope(|scope| {
        let shares: Vec<_> = (0..threads).map(|first| scope.spawn(move || share(first))).collect();
        shares.into_iter().flat_map(|share| share.join().unwrap()).collect()
    })
}

fn name(case: &Value) -> &str {
    case["name"].as_str().unwrap()
}

fn check(reply: &Reply, case: &Value) -> Result<(), String> {
    if reply.status != 200 {
        return Err(reply.to_string());
    }
    let exception = EXCEPTIONS.iter().find(|(excepted, _)| *excepted == name(case));
    let absolute = exception.map_or(case["absolute"].as_f64().unwrap(), |exception| exception.1);
    let (result, relative) = (reply.json(), case["relative"].as_f64().unwrap());
    for (output, expected) in case["outputs"].as_object().unwrap() {
        compare(&result["outputs"][output], expected, |size| absolute + relative * size)
            .map_err(|fault| format!("{output}: {fault}"))?;
    }
    Ok(())
}

fn compare(got: &Value, expected: &Value, tolerance: impl Fn(f64) -> f64) -> Result<(), String> {
    let ty = |tensor: &Value| {
        let count = tensor["data"].as_array().map(Vec::len);
        format!("{} {} with {count:?} elements", tensor["dtype"], tensor["shape"])
    };
    if ty(got) != ty(expected) {
        return Err(format!("it is {}, not {}", ty(got), ty(expected)));
    }
    let dtype = expected["dtype"].as_str().unwrap();
    let pairs = got["data"].as_array().unwrap().iter().zip(expected["data"].as_array().unwrap());
    for (at, (got, expected)) in pairs.enumerate() {
        let agree = match (finite_float(dtype, got), finite_float(dtype, expected)) {
            (Some(got), Some(expected)) => (got - expected).abs() <= tolerance(expected.abs()),
            _ => got == expected,
        };
        if !agree {
            return Err(format!("element {at} is {got}, not {expected}"));
        }
    }
    Ok(())
}

/// The float that some digits stand for.
fn finite_float(dtype: &str, element: &Value) -> Option<f64> {
    let written = element.as_f64()?;
    match dtype {
        "f16" => Some(f16::from_f64(written).into()),
        "bf16" => Some(bf16::from_f64(written).into()),
        "f32" => Some((written as f32).into()),
        "f64" => Some(written),
        _ => None,
    }
}
