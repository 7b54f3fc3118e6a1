//! What ONNX's tests leave open: Wavegate's own operators, and the edges of the others.

use serde_json::{Value as Json, json};

use super::{ints, of, one_node, run, tensor, zeros};
use crate::Scalar;

#[track_caller]
fn gives(op: &str, inputs: &[Json], attrs: Json, expected: Json) {
    assert_eq!(run(&one_node(op, inputs, attrs)).unwrap(), [tensor(&expected)]);
}

fn draws(count: i64, seed: i64, offset: i64, attrs: Json) -> Vec<f64> {
    let job = one_node("Random", &[count, seed, offset].map(|value| ints(&[value])), attrs);
    run(&job).unwrap()[0].scalars().map(Scalar::to_f64).collect()
}

#[test]
fn random_is_one_stream_for_each_seed() {
    let first_of_splitmix64 = (0xe220_a839_7b1d_cdaf_u64 >> 11) as f64 / (1u64 << 53) as f64;
    assert_eq!(draws(1, 0, 0, json!({"dtype": "f64"})), [first_of_splitmix64]);
    for distribution in ["uniform", "normal"] {
        let attrs = || json!({"distribution": distribution});
        assert_eq!(draws(8, 7, 0, attrs())[3..], draws(5, 7, 3, attrs()));
        assert!(
            draws(64, 7, 0, attrs()).iter().all(|draw| !draws(4, 8, 0, attrs()).contains(draw))
        );
    }
}

#[test]
fn random_has_the_moments_of_its_distribution() {
    const COUNT: i64 = 8000;
    let uniform = [(1, 1.0 / 2.0, 0.29), (2, 1.0 / 3.0, 0.3)];
    let normal = [(1, 0.0, 1.0), (2, 1.0, 1.42), (4, 3.0, 9.8)];
    for (distribution, moments) in [("uniform", &uniform[..]), ("normal", &normal)] {
        let draws = draws(COUNT, 1, 0, json!({"distribution": distribution, "dtype": "bf16"}));
        assert!(distribution == "normal" || draws.iter().all(|draw| (0.0..1.0).contains(draw)));
        for &(power, expected, deviation) in moments {
            let moment = draws.iter().map(|draw| draw.powi(power)).sum::<f64>() / COUNT as f64;
            let error = (moment - expected) / (deviation / (COUNT as f64).sqrt());
            assert!(error.abs() < 4.0, "moment {power} of {distribution} is {moment}");
        }
    }
}

#[test]
fn a_loop_stops_at_its_flag_or_its_limit() {
    let body = json!({
        "inputs": ["turn", "sum"],
        "nodes": [
            {"op": "Add", "in": ["sum", "turn"], "out": ["next"]},
            {"op": "Less", "in": ["next", "bound"], "out": ["more"]},
        ],
        "outputs": ["more", "next"],
    });
    let scalar = |value: i64| of("i64", value.into());
    for (max_turns, sum, turns) in [(100, 10, 5), (3, 3, 3), (0, 0, 0), (-1, 0, 0)] {
        let node = json!({
            "op": "Repeat", "in": ["max", "zero"], "out": ["sum", "turns"], "attrs": {"body": body},
        });
        let inputs = json!({"max": scalar(max_turns), "zero": scalar(0), "bound": scalar(7)});
        let job = json!({"wave": {"nodes": [node], "outputs": ["sum", "turns"]}, "inputs": inputs});
        assert_eq!(run(&job).unwrap(), [sum, turns].map(|value| tensor(&scalar(value))));
    }
}

#[test]
fn each_call_binds_its_own_symbols() {
    let call = |x, y| json!({"op": "Call", "in": [x], "out": [y], "attrs": {"wave": "negate"}});
    let negate = json!({
        "inputs": {"x": {"dtype": "i64", "shape": ["n"]}},
        "nodes": [{"op": "Neg", "in": ["x"], "out": ["y"]}],
        "outputs": ["y"],
    });
    let wave = json!({"nodes": [call("a", "c"), call("b", "d")], "outputs": ["c", "d"]});
    let inputs = json!({"a": ints(&[1]), "b": ints(&[2, 3])});
    let job = json!({"wave": wave, "inputs": inputs, "stored": {"negate": negate}});
    assert_eq!(run(&job).unwrap(), [tensor(&ints(&[-1])), tensor(&ints(&[-2, -3]))]);
}

#[test]
fn extreme_integers_are_exact() {
    let (x, none) = (|| ints(&[1, 2, 3]), || json!({}));
    let [least, most] = [i64::MIN, i64::MAX].map(|value| move || ints(&[value]));
    gives("Slice", &[x(), most(), least(), Json::Null, least()], none(), ints(&[3]));
    gives("Slice", &[x(), least(), most(), Json::Null, most()], none(), ints(&[1]));
    gives("Range", &[least(), most(), most()], none(), ints(&[i64::MIN, -1, i64::MAX - 1]));
    gives("Mod", &[ints(&[i64::MIN, 7, -7]), ints(&[-1, 0, 3])], none(), ints(&[0, 0, 2]));
    gives("Pow", &[ints(&[3]), ints(&[39])], none(), ints(&[3i64.pow(39)]));
    gives("ReduceMean", &[of("u8", json!([200, 250]))], none(), of("u8", json!([225])));
}

#[test]
fn empty_operands_give_identities() {
    let none = || json!({});
    gives("MatMul", &[zeros(&[2, 0]), zeros(&[0, 3])], none(), zeros(&[2, 3]));
    gives("ReduceMax", &[zeros(&[0])], none(), of("f32", json!(["-Infinity"])));
    gives("Concat", &[ints(&[]), ints(&[4]), ints(&[])], json!({"axis": 0}), ints(&[4]));
    gives("Pad", &[ints(&[]), ints(&[1, 1]), ints(&[9])], none(), ints(&[9, 9]));
    gives(
        "Slice",
        &[ints(&[]), ints(&[-1]), ints(&[-9]), Json::Null, ints(&[-1])],
        none(),
        ints(&[]),
    );
}

#[test]
fn an_index_with_no_coordinates_names_the_whole_tensor() {
    let (x, twice) = (ints(&[1, 2]), json!({"dtype": "i64", "shape": [2, 0], "data": []}));
    let (updates, adding) = (of("i64", json!([[10, 20], [100, 200]])), json!({"reduction": "add"}));
    gives("ScatterND", &[x.clone(), twice.clone(), updates], adding, ints(&[111, 222]));
    gives("GatherND", &[x, twice], json!({}), of("i64", json!([[1, 2], [1, 2]])));
}

#[test]
fn a_float_attribute_can_be_nan() {
    let x = of("f32", json!([-1, 2]));
    let job = one_node("LeakyRelu", &[x], json!({"alpha": "NaN"}));
    let y = run(&job).unwrap().remove(0);
    assert!(y.get(0).to_f64().is_nan() && y.get(1).to_f64() == 2.0);
}

#[test]
fn negative_pads_remove_elements_first() {
    gives(
        "Pad",
        &[ints(&[1, 2, 3]), ints(&[-1, 3])],
        json!({"mode": "wrap"}),
        ints(&[2, 3, 2, 3, 2]),
    );
}

#[test]
fn halves_accumulate_in_f32() {
    let ones = || of("f16", vec![1; 3000].into());
    gives("ReduceSum", &[ones()], json!({}), of("f16", json!([3000])));
    gives("MatMul", &[ones(), ones()], json!({}), of("f16", json!(3000)));
}

#[test]
fn the_loop_in_the_reference_runs() {
    let page = crate::operator_reference();
    let example = page.split("```json").last().unwrap().split("```").next().unwrap();
    let wave = json!({"nodes": [example.parse::<Json>().unwrap()], "outputs": ["small", "turns"]});
    let inputs =
        json!({"most": ints(&[9]), "x": of("f32", 6.into()), "bound": of("f32", 1.into())});
    let expected = [of("f32", 0.75.into()), of("i64", 3.into())];
    assert_eq!(
        run(&json!({"wave": wave, "inputs": inputs})).unwrap(),
        expected.map(|y| tensor(&y))
    );
}
