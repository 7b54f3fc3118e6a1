//! Waves whose rows must be proved independent, and waves whose rows must not.

use fastrand::Rng;
use serde_json::{Value as Json, json};

use super::{evaluate, ints, link, of, tensor, validate};
use crate::{Dtype, HostTensor, LinkedWave, Rows, Scalar, TensorType};

const COUNTS: [usize; 3] = [1, 2, 4];
const ROWS: &str = r#"Shape x {"end": 1}"#;
const COUNT: &str = "Range zero 0 one";

/// A wave from `x`, which is `f32[n, 4]`, to `y`. Each step is `Op inputs.. [attributes]`, and its
/// output is named by its position.
fn wave(steps: &[&str]) -> LinkedWave {
    let node = |(at, step): (usize, &&str)| {
        let (words, attrs) = step.split_at(step.find('{').unwrap_or(step.len()));
        let words: Vec<_> = words.split_whitespace().collect();
        let output = if at + 1 == steps.len() { "y".to_owned() } else { at.to_string() };
        let attrs = if attrs.is_empty() { json!({}) } else { attrs.parse().unwrap() };
        json!({"op": words[0], "in": words[1..], "out": [output], "attrs": attrs})
    };
    let constants = json!({
        "w": {"dtype": "f32", "shape": [4, 4], "data": Vec::from_iter(0..16)},
        "filter": of("f32", json!([[[1, 2]], [[3, 4]]])),
        "gates": of("f32", json!([[[0.5], [-0.25], [1]]])),
        "row": of("f32", json!([1, 2, 3, 4])),
        "zero": ints(&[0]), "one": ints(&[1]), "two": ints(&[2]), "back": ints(&[-1]),
        "four": ints(&[4]),
        "least": ints(&[i64::MIN]), "twos": ints(&[2, 2]), "pairs": ints(&[-1, 2]),
        "fours": ints(&[-1, 4]), "tall": ints(&[4, -1]), "twice": ints(&[2, 1]),
    });
    let nodes = Vec::from_iter(steps.iter().enumerate().map(node));
    let inputs = json!({"x": {"dtype": "f32", "shape": ["n", 4]}});
    link(
        &json!({"inputs": inputs, "constants": constants, "nodes": nodes, "outputs": ["y"]}),
        &Json::Null,
    )
    .unwrap()
}

fn rows(count: usize) -> HostTensor {
    let mut rng = Rng::with_seed(count as u64);
    let elements = (0..count * 4).map(|_| Scalar::from_f64(Dtype::F32, rng.f64() * 4.0));
    HostTensor::from_scalars(TensorType::new(Dtype::F32, &[count, 4]).unwrap(), elements).unwrap()
}

/// The proof for a job, and its outputs. `None` if it fails.
fn attempt(
    wave: &LinkedWave,
    tensors: &[HostTensor],
) -> Option<(Result<Rows, String>, Vec<HostTensor>)> {
    let (contract, inputs) = validate(wave, tensors).ok()?;
    Some((Rows::prove(wave, &inputs, &contract), evaluate::outputs(&contract, tensors).ok()?))
}

/// If a batch and its rows alone all have proofs, checks that they agree, and returns true.
pub fn check_against_single_rows(wave: &LinkedWave, tensors: &[HostTensor]) -> bool {
    let Some((Ok(proof), together)) = attempt(wave, tensors) else { return false };
    let part = |whole: &HostTensor, row| {
        let length = whole.bytes().len() / proof.count();
        whole.bytes()[row * length..][..length].to_vec()
    };
    (0..proof.count()).all(|row| {
        let single = |(at, input): (usize, crate::Input)| match proof.is_batched(at) {
            true => HostTensor::new(input.ty, part(&tensors[at], row)).unwrap(),
            false => tensors[at].clone(),
        };
        let tensors: Vec<_> = proof.inputs_at(1).into_iter().enumerate().map(single).collect();
        let Some((Ok(_), alone)) = attempt(wave, &tensors) else { return false };
        for (alone, together) in alone.iter().zip(&together) {
            assert_eq!(alone.bytes(), part(together, row), "row {row} of {wave:?}");
        }
        true
    })
}

#[test]
fn independent_rows_are_proved() {
    let waves: &[&[&str]] = &[
        &["MatMul x w", "Add 0 row", "Relu 1", "Softmax 2"],
        &[r#"Gemm x w row {"transB": 1}"#, "TopK 0 two"],
        &["Transpose x", "MatMul w 0", "Transpose 1"],
        &["LayerNormalization x row row", "CumSum 0 one", r#"ArgMax 1 {"axis": 1}"#],
        &["Reshape x pairs", "ReduceSum 0 one"],
        &["Shape x", "Gather 0 zero", r#"Concat 1 twos {"axis": 0}"#, "Reshape x 2", "MatMul 3 3"],
        &[r#"Cast x {"to": "i64"}"#, "Gather w 0"],
        &[r#"Concat x x {"axis": 1}"#, "Slice 0 back least one back"],
        &[
            "Unsqueeze x one",
            r#"Conv 0 filter {"pads": [1, 1]}"#,
            r#"MaxPool 1 {"kernel_shape": [2]}"#,
        ],
        &["Unsqueeze x one", r#"Attention 0 0 0 {"q_num_heads": 2, "kv_num_heads": 2}"#],
        &[r#"Einsum x w x {"equation": "ni,ij,nj->n"}"#],
        &["Unsqueeze x two", "DFT 0"],
        &[
            "Unsqueeze x two",
            r#"Transpose 0 {"perm": [1, 0, 2]}"#,
            "GRU 1 gates gates",
            r#"Transpose 2 {"perm": [2, 0, 1, 3]}"#,
        ],
        &["Shape x", "Slice 0 one two", "CastLike 1 x", "Sqrt 2", "Div x 3"],
        // How exporters write `x[arange(n)]`, flat and by coordinates.
        &[
            ROWS,
            COUNT,
            "Unsqueeze 1 one",
            "Mul 2 four",
            "Add 3 zero",
            "Reshape x back",
            "Gather 5 4",
        ],
        &[
            ROWS,
            COUNT,
            "Unsqueeze 1 one",
            "Mul 2 zero",
            r#"Concat 2 3 {"axis": 1}"#,
            "GatherND x 4",
        ],
    ];
    for steps in waves {
        for count in COUNTS {
            let (proof, _) = attempt(&wave(steps), &[rows(count)]).unwrap();
            assert_eq!(proof.map(|proof| proof.count()), Ok(count), "{steps:?}");
            assert!(check_against_single_rows(&wave(steps), &[rows(count)]));
        }
    }
}

#[test]
fn rows_that_meet_or_are_counted_are_not_proved() {
    let waves: &[&[&str]] = &[
        &[r#"Softmax x {"axis": 0}"#],
        &["ReduceMax x", "Div x 0"],
        &["ReduceMean x zero", "Sub x 0"],
        &["CumSum x zero"],
        &[r#"Sort x {"axis": 0}"#],
        &["Slice x back least zero back"],
        &["Transpose x"],
        &["Transpose x", "Reshape 0 fours"],
        &["Reshape x tall", "Transpose 0"],
        &["Transpose x", "MatMul x 0", "MatMul 1 x"],
        &["Transpose x", "MatMul 0 x", "MatMul x 1"],
        &["Tile x twice"],
        &[r#"Concat x x {"axis": 0}"#],
        &["Trilu x"],
        &["Sub x x", r#"Cast 0 {"to": "i64"}"#, "GatherElements x 1"],
        &["Sub x x", r#"Cast 0 {"to": "i64"}"#, "ScatterElements x 1 x"],
        &["Size x", "CastLike 0 x", "Mul x 1"],
        &["Shape x", "Random 0 one", "Add x 1"],
        &[r#"BatchNormalization x row row row row {"training_mode": 1}"#],
        &["Unsqueeze x one", r#"Conv 0 filter"#, r#"Flatten 1 {"axis": 0}"#, "Softmax 2"],
        &["Identity row"],
        &["DynamicQuantizeLinear x"],
        &[ROWS, COUNT, "Reshape x back", "Gather 2 1"],
        &[ROWS, COUNT, "Sub 0 1", "Sub 2 one", "Gather x 3"],
    ];
    for steps in waves {
        for count in COUNTS {
            let (proof, _) = attempt(&wave(steps), &[rows(count)]).unwrap();
            assert!(proof.is_err(), "{steps:?} at {count} rows");
        }
    }
    let (proof, _) = attempt(&wave(waves[1]), &[rows(1)]).unwrap();
    assert_eq!(proof.unwrap_err(), "node 1 (Div) mixes rows");
}

#[test]
fn a_wave_that_mixes_at_one_count_is_not_proved_there() {
    let branch =
        |op| json!({"nodes": [{"op": op, "in": ["x", "zero"], "out": ["z"]}], "outputs": ["z"]});
    let branches = json!({"then_branch": branch("CumSum"), "else_branch": branch("Pow")});
    let wave = wave(&[r#"Shape x {"end": 1}"#, "Equal 0 two", &format!("If 1 {branches}")]);
    let proved = COUNTS.map(|count| attempt(&wave, &[rows(count)]).unwrap().0.is_ok());
    assert_eq!(proved, [true, false, true]);
}

#[test]
fn a_loop_is_proved_unless_rows_meet_in_it_or_decide_its_end() {
    let node =
        |op: &str, inputs: &[&str], output: &str| json!({"op": op, "in": inputs, "out": [output]});
    let proof = |step: &str, tested: &str| {
        let nodes = [
            node(step, &["v", "zero"], "w2"),
            node("ReduceMax", &[tested], "most"),
            node("LessOrEqual", &["most", "most"], "on"),
        ];
        let body = json!({"inputs": ["turn", "v"], "nodes": nodes, "outputs": ["on", "w2"]});
        let wave = wave(&[&format!("Repeat two x {}", json!({"body": body}))]);
        let proof = attempt(&wave, &[rows(2)]).unwrap().0.map(drop);
        assert_eq!(check_against_single_rows(&wave, &[rows(2)]), proof.is_ok());
        proof
    };
    assert_eq!(proof("Pow", "row"), Ok(()));
    assert_eq!(proof("CumSum", "row").unwrap_err(), "node 0 (Repeat) mixes rows");
    assert!(proof("Pow", "v").is_err());
}

#[test]
fn only_inputs_that_lead_with_the_symbol_are_batched() {
    let proof = |b: Json, given: Json| {
        let inputs = json!({"a": {"shape": ["n", 4]}, "b": {"shape": b}});
        let nodes = json!([{"op": "Add", "in": ["a", "b"], "out": ["y"]}]);
        let wave = link(&json!({"inputs": inputs, "nodes": nodes, "outputs": ["y"]}), &Json::Null)
            .unwrap();
        attempt(&wave, &[rows(1), tensor(&of("f32", given))])
            .unwrap()
            .0
            .map(|rows| rows.is_batched(1))
    };
    assert_eq!(proof(json!(["n", 1]), json!([[1]])), Ok(true));
    assert_eq!(proof(json!([1, 1]), json!([[1]])), Ok(false));
    assert!(proof(json!([1, "n"]), json!([[1]])).is_err());
    assert!(proof(json!(["n"]), json!([1])).is_err());
}

#[test]
fn every_proof_of_a_random_chain_is_true() {
    let steps = [
        "Transpose _",
        "Reshape _ pairs",
        "Reshape _ fours",
        "Reshape _ tall",
        "Reshape _ back",
        "Unsqueeze _ zero",
        "Unsqueeze _ one",
        "Squeeze _",
        "Flatten _",
        "Softmax _",
        "Trilu _",
        "CumSum _ zero",
        "CumSum _ back",
        "ReduceMax _ zero",
        "ReduceSum _ back",
        "Sort _",
        "Slice _ back least zero back",
        "Slice _ back least back back",
        "Slice _ zero one back",
        "Tile _ twice",
        "Expand _ twice",
        "MatMul _ w",
        "MatMul w _",
        "MatMul _ _",
        "Mul _ _",
        "Sub _ x",
        r#"Concat _ _ {"axis": -1}"#,
        r#"Einsum _ {"equation": "...ii->...i"}"#,
    ];
    let (mut rng, mut proved) = (Rng::with_seed(1), 0);
    for _ in 0..1500 {
        let step = |at: usize| {
            let source = at.checked_sub(1).map_or(" x".to_owned(), |at| format!(" {at}"));
            steps[rng.usize(..steps.len())].replace(" _", &source)
        };
        let chain: Vec<_> = (0..4).map(step).collect();
        let wave = wave(&Vec::from_iter(chain.iter().map(String::as_str)));
        proved += usize::from(check_against_single_rows(&wave, &[rows(rng.usize(2..=4))]));
    }
    assert!(proved > 30, "only {proved} chains were proved");
}
