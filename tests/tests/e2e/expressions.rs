//! Waves that a guest builds an operator at a time.

use serde_json::{Value, json};
use wavegate_tests::{Client, devices};

use crate::descriptor::{assert_unharmed, tensor, with};
use crate::model::numbers;
use crate::modules::{probe, tenant};

fn step(op: &str, inputs: Value, output: &str) -> Value {
    json!({"op": op, "in": inputs, "out": [output]})
}

fn read(name: &str) -> Value {
    json!({"read": name})
}

/// A job that takes the steps `turns` times, with `x` as `[1, 2]` at first.
fn express(steps: &[Value], turns: u32) -> Value {
    let job = probe(json!({"do": "express", "steps": steps, "turns": turns}));
    let inputs = json!({"x": tensor("f32", &[2], json!([1, 2]))});
    with(&job, json!({"inputs": inputs, "explain": true, "device": "cpu"}))
}

fn waves(result: &Value) -> &Vec<Value> {
    result["trace"]["waves"].as_array().unwrap()
}

#[test]
fn an_expression_is_one_wave_and_runs_only_if_needed() {
    let Some(tenant) = tenant() else { return };
    let steps = [
        step("Mul", json!(["x", 3]), "a"),
        step("Gather", json!(["a", 99]), "never"),
        step("Sub", json!([0.5, "a"]), "b"),
        step("Reshape", json!(["b", [2, 1]]), "y"),
    ];
    for device in devices() {
        let result = tenant.run(&device.pin(&express(&steps, 1)));
        assert_eq!(result["outputs"]["y"], tensor("f32", &[2, 1], json!([-2.5, -5.5])));
        assert!(waves(&result).len() == 1 && waves(&result)[0]["device"] == device.id);
        let devices = tenant.run(&device.pin(&probe(json!({"do": "devices"}))));
        assert_eq!(devices["result"], json!([device.id]));
    }
}

/// A plan is measured only by running, so one that has been is one that was found again.
fn assert_plans_are_reused(tenant: &Client, job: &Value) {
    let result = tenant.run(job);
    let mut considered = waves(&result).last().unwrap()["considered"].as_array().unwrap().iter();
    assert!(considered.any(|candidate| candidate["measured"] == true), "{considered:?}");
}

#[test]
fn a_loop_runs_the_same_wave_though_its_numbers_change() {
    let Some(tenant) = tenant() else { return };
    let (add, sum) = (step("Add", json!(["x", "turn"]), "x"), step("ReduceSum", json!(["x"]), "s"));
    let together = [add.clone(), sum.clone(), json!({"evaluate": ["x", "s"]}), read("s")];
    let (after, before) = ([add.clone(), sum.clone(), read("s")], [sum, add, read("s")]);
    for (steps, added) in [(&together[..], 200), (&after, 200), (&before, 199)] {
        // Each candidate reserves a different amount, and the planner tries several.
        let job = with(&express(steps, 200), json!({"candidate": "vectorized-native-cpu"}));
        let result = tenant.run(&job);
        assert_eq!(result["result"][199], json!([f64::from(3 + added * (added - 1))]));
        assert_eq!(waves(&result).len(), 200);
        let reserved = |turn: usize| &waves(&result)[turn]["reserved_bytes"];
        assert_eq!(reserved(9), reserved(199), "the wave grows");
        assert_plans_are_reused(&tenant, &job);
    }
}

#[test]
fn a_loop_that_reads_nothing_is_cut_into_waves() {
    let Some(tenant) = tenant() else { return };
    let steps = [step("Add", json!(["x", 1]), "x"), step("Identity", json!(["x"]), "y")];
    let result = tenant.run(&express(&steps, 1000));
    assert_eq!(numbers(&result["outputs"]["y"]), [1001.0, 1002.0]);
    assert_eq!(waves(&result).len(), 8);
}

#[test]
fn an_expression_with_more_ports_than_a_wave_has_is_cut_into_waves() {
    const TERMS: usize = 520;
    let Some(tenant) = tenant() else { return };
    let names = Vec::from_iter((0..TERMS).map(|at| format!("t{at}")));
    let run = |steps: &[Value]| {
        tenant.run(&with(&express(steps, 1), json!({"candidate": "shared-runtime"})))
    };

    // Each number is an input.
    let clip = |(at, name): (usize, &String)| step("Clip", json!(["x", at, at]), name);
    let mut steps = Vec::from_iter(names.iter().enumerate().map(clip));
    steps.push(json!({"op": "Concat", "in": names, "attrs": {"axis": 0}, "out": ["y"]}));
    let result = run(&steps);
    let expected = Vec::from_iter((0..2 * TERMS).map(|at| (at / 2) as f64));
    assert_eq!((numbers(&result["outputs"]["y"]), waves(&result).len()), (expected, 2));

    // Each node has two outputs.
    let largest = |name| json!({"op": "TopK", "in": ["x", [1]], "out": [name, "place"]});
    let mut steps = Vec::from_iter(names.iter().map(largest));
    steps.extend([json!({"evaluate": names}), read(&names[0]), read(&names[TERMS - 1])]);
    let result = run(&steps);
    assert_eq!((&result["result"], waves(&result).len()), (&json!([[2.0], [2.0]]), 2));
}

#[test]
fn evaluating_waits_for_a_wave_that_its_values_can_fail() {
    let Some(tenant) = tenant() else { return };
    let steps = [
        json!({"op": "Cast", "in": ["x"], "attrs": {"to": "i64"}, "out": ["places"]}),
        step("Gather", json!(["x", "places"]), "unused"),
        json!({"evaluate": ["unused"]}),
    ];
    tenant.job(&express(&steps, 1)).refused(422, "index-out-of-range");
}

#[test]
fn waves_that_run_ahead_are_all_run_and_counted() {
    let Some(tenant) = tenant() else { return };
    let steps = [step("Add", json!(["x", "turn"]), "x"), json!({"evaluate": ["x"]})];
    for device in devices() {
        assert_eq!(waves(&tenant.run(&device.pin(&express(&steps, 50)))).len(), 50);
        let steps = [&steps[..], &[json!({"copy": "x", "to": "y"})]].concat();
        let result = tenant.run(&device.pin(&express(&steps, 50)));
        assert_eq!(numbers(&result["outputs"]["y"]), [1226.0, 1227.0]);
    }
}

#[test]
fn a_habit_of_reading_that_ends_costs_at_most_one_wave() {
    let Some(tenant) = tenant() else { return };
    let add = step("Add", json!(["x", 1]), "x");
    let mut steps = vec![[add.clone(), read("x")]; 60].concat();
    steps.extend(vec![add; 20].into_iter().chain([read("x")]));
    let result = tenant.run(&express(&steps, 1));
    let sums = (1..=60).chain([80]).map(|added| [1.0, 2.0].map(|x| x + f64::from(added)));
    assert_eq!(result["result"], json!(Vec::from_iter(sums)));
    assert!((61..=62).contains(&waves(&result).len()), "{} waves", waves(&result).len());
}

/// Runs of like turns, each long enough to be foreseen, that end in every way.
#[test]
fn a_foreseen_turn_is_used_only_if_it_is_the_one_asked_for() {
    let Some(tenant) = tenant() else { return };
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut steps = vec![json!({"copy": "x", "to": "a"})];
        let (mut values, mut expected) = ([[1.0, 2.0f64]; 2], Vec::new());
        for _ in 0..30 {
            let (names, to, number) = (["x", "a"], random.usize(..2), random.i32(-2..3));
            let (adds_other, reads) = (random.u8(..4) == 0, random.bool());
            let addend = if adds_other { json!(names[1 - to]) } else { json!(number) };
            for _ in 0..random.usize(1..9) {
                let added = if adds_other { values[1 - to] } else { [number.into(); 2] };
                values[to] = [0, 1].map(|at| f64::from((values[to][at] + added[at]) as f32));
                steps.push(step("Add", json!([names[to], addend]), names[to]));
                steps.push(if reads { read(names[to]) } else { json!({"evaluate": [names[to]]}) });
                expected.extend(reads.then_some(values[to].map(|value| value as f32)));
            }
        }
        for device in devices() {
            let job = with(&device.pin(&express(&steps, 1)), json!({"explain": false}));
            let read: Vec<[f32; 2]> =
                serde_json::from_value(tenant.run(&job)["result"].take()).unwrap();
            assert_eq!(read, expected, "seed {seed} on {}", device.id);
        }
    }
    assert_unharmed(&tenant, &devices()[0]);
}

#[test]
fn a_computed_value_can_decide_a_shape() {
    let Some(tenant) = tenant() else { return };
    let steps = [
        json!({"op": "Cast", "in": ["x"], "attrs": {"to": "i64"}, "out": ["n"]}),
        step("Add", json!(["n", "turn"]), "shape"),
        step("Expand", json!([7, "shape"]), "sevens"),
        read("sevens"),
    ];
    assert_eq!(tenant.run(&express(&steps, 2))["result"], json!([vec![7; 2], vec![7; 6]]));
}

#[test]
fn random_programs_read_the_same_as_eager_arithmetic() {
    let Some(tenant) = tenant() else { return };
    for seed in 0..12 {
        let (mut random, names) = (fastrand::Rng::with_seed(seed), ["x", "a", "b", "c"]);
        let mut steps: Vec<_> = names[1..].iter().map(|to| step("Neg", json!(["x"]), to)).collect();
        let mut values = [[1.0, 2.0], [-1.0, -2.0], [-1.0, -2.0], [-1.0, -2.0f64]];
        let mut expected = Vec::new();
        for _ in 0..40 {
            let [a, b, to] = [(); 3].map(|()| random.usize(..4));
            let (op, function): (_, fn(f64, f64) -> f64) = match random.u8(..8) {
                0 | 1 => ("Add", |a, b| a + b),
                2 | 3 => ("Sub", |a, b| a - b),
                4 => ("Max", f64::max),
                5 => {
                    steps.push(json!({"evaluate": [names[a], names[b]]}));
                    steps.push(json!({"leak": names[to]}));
                    continue;
                }
                _ => {
                    steps.push(read(names[a]));
                    expected.push(values[a]);
                    continue;
                }
            };
            steps.push(step(op, json!([names[a], names[b]]), names[to]));
            values[to] = [0, 1].map(|at| function(values[a][at], values[b][at]));
        }
        let read: Vec<[f64; 2]> =
            serde_json::from_value(tenant.run(&express(&steps, 1))["result"].take()).unwrap();
        assert_eq!(read, expected, "seed {seed}");
    }
}

#[test]
fn a_bad_operator_is_refused_with_its_cause() {
    let Some(tenant) = tenant() else { return };
    let axis = |axis: Value| with(&step("Softmax", json!(["x"]), "y"), json!({"attrs": axis}));
    let refusals = [
        (step("Softmux", json!(["x"]), "y"), "unknown-operator", "Softmax"),
        (step("Constant", json!([1]), "y"), "wrong-arity", "Constant"),
        (step("Add", json!([null, "x"]), "y"), "wrong-arity", "skip"),
        (step("Add", json!(["x", [1, 2, 3]]), "y"), "shape-mismatch", "3"),
        (step("Add", json!(["x", {}]), "y"), "invalid-value", "tensor or numbers"),
        (step("Reshape", json!(["x", 0.5]), "y"), "invalid-value", "i64 cannot hold 0.5"),
        (step("Add", json!(["x", vec![0; 40_000]]), "y"), "limit-exceeded", "bytes"),
        (step("Gather", json!(["x", 2]), "y"), "index-out-of-range", "Gather"),
        (step("Expand", json!(["x", [1u64 << 36, 2]]), "y"), "memory-limit", "quota"),
        (axis(json!({"axes": 0})), "unknown-attribute", "axis"),
        (axis(json!({"axis": "\"}"})), "invalid-attribute", "expected a JSON number"),
    ];
    for (step, code, cause) in refusals {
        let reply = tenant.job(&express(&[step], 1)).refused(422, code).naming(cause);
        assert_eq!(reply.json().get("pointer"), None);
    }
    assert_unharmed(&tenant, &devices()[0]);
}

#[test]
fn waiting_operators_are_bounded() {
    let Some(tenant) = tenant() else { return };
    let steps = [step("Reshape", json!(["x", [2]]), "a"), json!({"leak": "a"})];
    tenant.job(&express(&steps, 20_000)).refused(422, "limit-exceeded").naming("not computed");
    tenant.run(&express(&steps[..1], 20_000));
}

const ROWS: usize = 1 << 16;

/// Steps that make `cache`, which is large enough to stay on the device.
fn new_cache() -> Vec<Value> {
    vec![step("ConstantOfShape", json!([[ROWS]]), "cache"), json!({"evaluate": ["cache"]})]
}

/// Steps that add `x` to two rows of `cache`.
fn add_to_cache(rows: [usize; 2]) -> Vec<Value> {
    let scatter = step("ScatterElements", json!(["cache", rows, "x"]), "cache");
    vec![with(&scatter, json!({"attrs": {"reduction": "add"}}))]
}

fn read_sum(name: &str) -> Vec<Value> {
    vec![step("ReduceSum", json!([name]), "sum"), json!({"evaluate": [name, "sum"]}), read("sum")]
}

#[test]
fn a_tensor_is_updated_in_place_only_once_it_is_given_up() {
    let Some(tenant) = tenant() else { return };
    let turn = [add_to_cache([0, ROWS - 1]), read_sum("cache")].concat();
    let hold = vec![json!({"copy": "cache", "to": "old"})];
    let steps = [new_cache(), turn.clone(), hold, turn.clone(), turn, read_sum("old")].concat();
    for device in devices() {
        for candidate in
            [json!(null)].into_iter().chain(device.candidates.iter().map(|it| json!(it)))
        {
            if candidate.as_str().is_some_and(|name| name.contains("library")) {
                continue;
            }
            let job = with(&device.pin(&express(&steps, 1)), json!({"candidate": candidate}));
            let result = tenant.run(&job);
            assert_eq!(result["result"], json!([[3.0], [6.0], [9.0], [3.0]]), "{candidate}");
            let reserved = |at: usize| waves(&result)[at]["reserved_bytes"].as_u64().unwrap();
            let saved = [1, 3].map(|at| reserved(2) - reserved(at));
            assert!(saved.iter().all(|&bytes| bytes > 3 * ROWS as u64), "{candidate}: {saved:?}");
        }
    }
}

/// Steps that make `m`, a matrix of 0, 1, 2 and so on that stays on the device.
fn new_matrix() -> Vec<Value> {
    vec![
        step("Range", json!([0.0, ROWS, 1]), "m"),
        step("Reshape", json!(["m", [256, 256]]), "m"),
        step("Mul", json!(["m", 1]), "m"),
        json!({"evaluate": ["m"]}),
    ]
}

fn read_corner(name: &str) -> Vec<Value> {
    vec![step("Slice", json!([name, [0, 0], [2, 2]]), "corner"), read("corner")]
}

#[test]
fn an_elementwise_update_is_in_place_if_nothing_can_read_the_old_tensor() {
    let Some(tenant) = tenant() else { return };
    let forget = |name: &str| json!({"copy": "x", "to": name});
    let evaluate = json!({"evaluate": ["m"]});
    let affine = [step("Mul", json!(["m", 2]), "a"), step("Add", json!(["a", 1]), "m")];
    let symmetric = [step("Transpose", json!(["m"]), "a"), step("Add", json!(["m", "a"]), "m")];
    let summed = [step("Add", json!(["m", "m"]), "a"), step("ReduceMax", json!(["m"]), "most")];
    let both = [json!({"copy": "a", "to": "m"}), json!({"evaluate": ["m", "most"]}), read("most")];
    let steps = [
        new_matrix(),
        [&affine[..], &[forget("a"), evaluate.clone()], &read_corner("m")].concat(),
        // `a` is not stored, so it is computed again from the old `m`.
        [&affine[..], std::slice::from_ref(&evaluate), &read_corner("a")].concat(),
        [&symmetric[..], &[forget("a"), evaluate], &read_corner("m")].concat(),
        [&summed[..], &both, &read_corner("m")].concat(),
    ];
    let expected = json!([
        [1.0, 3.0, 513.0, 515.0],
        [2.0, 6.0, 1026.0, 1030.0],
        [6.0, 1034.0, 1034.0, 2062.0],
        [524_286.0],
        [12.0, 2068.0, 2068.0, 4124.0]
    ]);
    for device in devices() {
        for candidate in device.candidates.iter().filter(|name| !name.contains("library")) {
            let job = device.pin(&express(&steps.concat(), 1));
            let result = tenant.run(&with(&job, json!({"candidate": candidate})));
            assert_eq!(result["result"], expected, "{candidate}");
            let reserved = |at: usize| waves(&result)[at]["reserved_bytes"].as_u64().unwrap();
            assert!(reserved(3) > reserved(1) + 3 * ROWS as u64, "{candidate}");
        }
    }
}

/// Random steps over three matrices like `m`, and the corners that they read.
fn random_updates(random: &mut fastrand::Rng) -> (Vec<Value>, Vec<[f32; 4]>) {
    let names = ["m", "a", "b"];
    let (mut steps, mut corners) = (new_matrix(), Vec::new());
    steps.extend(names[1..].iter().map(|to| json!({"copy": "m", "to": to})));
    let mut values = [(); 3].map(|()| (0..ROWS).map(|at| at as f32).collect::<Vec<_>>());
    for _ in 0..30 {
        let [a, b, to] = [(); 3].map(|()| random.usize(..3));
        let (left, right) = (&values[a], &values[b]);
        let (op, element): (_, &dyn Fn(usize) -> f32) = match random.u8(..8) {
            0 | 1 => ("Add", &|at| left[at] + right[at]),
            2 | 3 => ("Sub", &|at| left[at] - right[at]),
            4 => ("Transpose", &|at| left[at % 256 * 256 + at / 256]),
            5 => {
                steps.extend(read_corner(names[a]));
                corners.push([0, 1, 256, 257].map(|at| left[at]));
                continue;
            }
            _ => {
                steps.push(json!({"evaluate": [names[a], names[b]]}));
                continue;
            }
        };
        let inputs = if op == "Transpose" { vec![names[a]] } else { vec![names[a], names[b]] };
        steps.push(step(op, json!(inputs), names[to]));
        values[to] = (0..ROWS).map(element).collect();
    }
    steps.extend(names.into_iter().flat_map(read_corner));
    corners.extend(values.map(|matrix| [0, 1, 256, 257].map(|at| matrix[at])));
    (steps, corners)
}

#[test]
fn random_updates_of_large_tensors_never_spoil_what_is_read() {
    let Some(tenant) = tenant() else { return };
    for seed in 0..10 {
        let (steps, expected) = random_updates(&mut fastrand::Rng::with_seed(seed));
        for device in devices() {
            let result = tenant.run(&device.pin(&express(&steps, 1)))["result"].take();
            let read: Vec<[f32; 4]> = serde_json::from_value(result).unwrap();
            assert_eq!(read, expected, "seed {seed} on {}", device.id);
        }
    }
}

#[test]
fn an_update_in_place_that_fails_is_not_applied_again() {
    let Some(tenant) = tenant() else { return };
    let attempt = |name: &str| vec![json!({"attempt": name})];
    let later = [json!({"op": "Add", "in": ["cache", 1], "out": ["later"]})];
    let sum =
        [step("ReduceSum", json!(["cache"]), "sum"), step("Gather", json!(["sum", 1]), "bad")];
    let steps = [
        new_cache(),
        add_to_cache([0, 1]),
        [&later[..], &sum].concat(),
        attempt("bad"),
        attempt("later"),
    ];
    let result = tenant.run(&express(&steps.concat(), 1));
    assert_eq!(result["result"], json!(["index-out-of-range", "index-out-of-range"]));
}
