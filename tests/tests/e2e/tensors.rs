//! Tensors in each JSON form and dtype.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fastrand::Rng;
use half::{bf16, f16};
use serde_json::{Value, json};
use wavegate_tests::{Server, devices};

use crate::descriptor::{binary, ints, stored, tensor, unary, y};

const INTEGERS: [(&str, i128, i128); 8] = [
    ("i8", i8::MIN as i128, i8::MAX as i128),
    ("i16", i16::MIN as i128, i16::MAX as i128),
    ("i32", i32::MIN as i128, i32::MAX as i128),
    ("i64", i64::MIN as i128, i64::MAX as i128),
    ("u8", 0, u8::MAX as i128),
    ("u16", 0, u16::MAX as i128),
    ("u32", 0, u32::MAX as i128),
    ("u64", 0, u64::MAX as i128),
];
const FLOATS: [&str; 4] = ["f16", "bf16", "f32", "f64"];

/// Random elements as bytes and as JSON, each made without the other's codec.
pub struct Sample {
    pub dtype: &'static str,
    pub bytes: Vec<u8>,
    pub data: Vec<Value>,
}

impl Sample {
    /// One of each dtype, with elements from its whole range.
    pub fn of_each_dtype(seed: u64, count: usize) -> Vec<Self> {
        let mut rng = Rng::with_seed(seed);
        let dtypes = INTEGERS.map(|(dtype, ..)| dtype).into_iter().chain(FLOATS).chain(["bool"]);
        let sample = |dtype| {
            let (bytes, data): (Vec<_>, _) = (0..count).map(|_| element(&mut rng, dtype)).unzip();
            Self { dtype, bytes: bytes.concat(), data }
        };
        dtypes.map(sample).collect()
    }

    /// Numbers may print with any digits that round to the right value.
    #[track_caller]
    pub fn assert_is(&self, tensor: &Value) {
        assert_eq!(tensor["dtype"], self.dtype);
        let rounded = |value: &Value| match (self.dtype, value.as_f64()) {
            ("f16", Some(number)) => json!(f16::from_f64(number).to_f64()),
            ("bf16", Some(number)) => json!(bf16::from_f64(number).to_f64()),
            ("f32", Some(number)) => json!(f64::from(number as f32)),
            ("f64", Some(number)) => json!(number),
            _ => value.clone(),
        };
        let data: Vec<_> = tensor["data"].as_array().unwrap().iter().map(rounded).collect();
        assert_eq!(data, self.data, "in {}", self.dtype);
    }
}

fn element(rng: &mut Rng, dtype: &str) -> (Vec<u8>, Value) {
    let bits = rng.u64(..);
    let (bytes, value) = match dtype {
        "bool" => return (vec![(bits & 1) as u8], json!(bits & 1 == 1)),
        "f16" => (2, json!(f16::from_bits(bits as u16).to_f64())),
        "bf16" => (2, json!(bf16::from_bits(bits as u16).to_f64())),
        "f32" => (4, json!(f64::from(f32::from_bits(bits as u32)))),
        "f64" => (8, json!(f64::from_bits(bits))),
        _ => {
            let width: usize = dtype[1..].parse().unwrap();
            let (high, unused) = (bits << (64 - width), 64 - width);
            let signed = dtype.starts_with('i');
            (width / 8, if signed { json!(high as i64 >> unused) } else { json!(high >> unused) })
        }
    };
    // JSON has no number for a NaN or an infinity.
    if value.is_null() { element(rng, dtype) } else { (bits.to_le_bytes()[..bytes].into(), value) }
}

#[test]
fn every_dtype_goes_through_each_device_exactly() {
    let tenant = Server::shared().tenant();
    for sample in Sample::of_each_dtype(1, 300) {
        let base64 = STANDARD.encode(&sample.bytes);
        let head = tensor(sample.dtype, &[300], json!(sample.data));
        let tail = json!({"dtype": sample.dtype, "shape": [300], "base64": base64});
        let mut job = binary("Concat", head, tail);
        job["wave"]["nodes"][0]["attrs"] = json!({"axis": 0});
        let twice = Sample { data: [&sample.data[..], &sample.data].concat(), ..sample };
        for device in devices() {
            twice.assert_is(&y(&tenant, &device.pin(&job)));
        }
    }
}

#[test]
fn what_is_printed_reads_back_the_same() {
    let tenant = Server::shared().tenant();
    for sample in Sample::of_each_dtype(2, 2000) {
        let first =
            y(&tenant, &unary("Identity", tensor(sample.dtype, &[2000], json!(sample.data))));
        sample.assert_is(&y(&tenant, &unary("Identity", first)));
    }
}

#[test]
fn integers_hold_their_extremes_and_nothing_beyond() {
    let tenant = Server::shared().tenant();
    for (dtype, least, greatest) in INTEGERS {
        let post = |value: i128| {
            let job = unary("Identity", tensor(dtype, &[1], json!(["VALUE"]))).to_string();
            let job = job.replace("\"VALUE\"", &value.to_string());
            tenant.request("POST", "/v1/jobs").body("application/json", job)
        };
        for value in [least, greatest] {
            let result = post(value).expect(200).json();
            assert_eq!(result["outputs"]["y"]["data"].to_string(), format!("[{value}]"));
        }
        for value in [least - 1, greatest + 1] {
            post(value).refused(422, "invalid-value").at("/inputs/x/data/0").naming(dtype);
        }
    }
}

#[test]
fn named_values_and_negative_zero_go_both_ways() {
    let tenant = Server::shared().tenant();
    for device in devices() {
        for dtype in FLOATS {
            let x = tensor(dtype, &[4], json!(["NaN", "Infinity", "-Infinity", 0]));
            let negated = y(&tenant, &device.pin(&unary("Neg", x)));
            assert_eq!(negated["data"].to_string(), r#"["NaN","-Infinity","Infinity",-0.0]"#);
        }
    }
}

#[test]
fn floats_round_to_their_dtype() {
    let tenant = Server::shared().tenant();
    // Each lies halfway between two values, and goes to the even one.
    for (dtype, odd) in [("bf16", 257), ("f16", 2049), ("f32", 16_777_217)] {
        let rounded = y(&tenant, &unary("Identity", tensor(dtype, &[1], json!([odd]))));
        assert_eq!(rounded["data"][0].as_f64(), Some(f64::from(odd - 1)));
    }
}

#[test]
fn an_element_of_the_wrong_kind_is_refused() {
    let tenant = Server::shared().tenant();
    let cases = [
        ("i32", json!(1.5)),
        ("i32", json!("NaN")),
        ("i32", json!(true)),
        ("bool", json!(2)),
        ("f32", json!(null)),
        ("f32", json!("1")),
        ("f32", json!({"a": 1})),
    ];
    for (dtype, element) in cases {
        let job = unary("Identity", tensor(dtype, &[2], json!([0, element])));
        tenant.job(&job).refused(422, "invalid-value").at("/inputs/x/data/1");
    }
}

#[test]
fn every_form_gives_the_same_tensor() {
    let tenant = Server::shared().tenant();
    let flat = tensor("u8", &[2, 3], json!([1, 2, 3, 4, 5, 6]));
    tenant.put("/v1/tensors/six", &flat).ok();
    let forms = [
        flat.clone(),
        tensor("u8", &[2, 3], json!([[1, 2, 3], [4, 5, 6]])),
        json!({"dtype": "u8", "shape": [2, 3], "base64": "AQIDBAUG"}),
        stored("six"),
        json!([[1, 2, 3], [4, 5, 6]]),
    ];
    for form in forms {
        let mut job = unary("Identity", form);
        job["wave"]["inputs"] = json!({"x": {"dtype": "u8", "shape": ["rows", 3]}});
        for device in devices() {
            assert_eq!(y(&tenant, &device.pin(&job)), flat);
        }
    }
}

#[test]
fn a_bare_number_needs_a_contract_to_give_its_dtype() {
    let tenant = Server::shared().tenant();
    let mut job = unary("Neg", json!(7));
    tenant.job(&job).refused(422, "missing-field").at("/inputs/x").naming("dtype");
    job["wave"]["inputs"] = json!({"x": {"dtype": "i16", "shape": []}});
    assert_eq!(y(&tenant, &job), tensor("i16", &[], json!([-7])));
}

#[test]
fn a_malformed_tensor_is_refused() {
    let tenant = Server::shared().tenant();
    let base64 = |dtype: &str, text: &str| json!({"dtype": dtype, "shape": [3], "base64": text});
    let cases = [
        (base64("u8", "AQI="), "data-length", "/inputs/x/base64"),
        (base64("u8", "AQ!D"), "invalid-value", "/inputs/x/base64"),
        (base64("bool", "AQID"), "invalid-value", "/inputs/x/base64"),
        (tensor("float32", &[1], json!([1])), "invalid-field", "/inputs/x/dtype"),
        (json!({"dtype": "u8", "shape": [1]}), "invalid-field", "/inputs/x"),
        (json!({"ref": "a", "data": [1]}), "invalid-field", "/inputs/x"),
    ];
    for (x, code, pointer) in cases {
        tenant.job(&unary("Identity", x)).refused(422, code).at(pointer);
    }
}

#[test]
fn a_tensor_of_several_megabytes_goes_through_each_device() {
    let tenant = Server::shared().tenant();
    let values: Vec<i32> = (0..300_000).collect();
    let negated = ints(&values.iter().map(|value| -value).collect::<Vec<_>>());
    let job = unary("Neg", ints(&values));
    for device in devices() {
        assert!(y(&tenant, &device.pin(&job)) == negated, "on {}", device.id);
    }
}
