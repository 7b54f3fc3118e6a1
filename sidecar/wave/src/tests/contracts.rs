//! Each way to break a contract has its code, its pointer and its cause.

use serde_json::{Value as Json, json};

use super::{ints, link, of, one_node, run, tensor, validate, zeros};
use crate::Code::{self, *};
use crate::{LinkedWave, limits};

#[track_caller]
fn refused(job: Json, code: Code, pointer: &str, cause: &str) {
    let error = run(&job).expect_err("the job ran");
    assert_eq!((error.code, error.pointer.as_deref()), (code, Some(pointer)), "{error}");
    assert!(error.detail.contains(cause), "{error}");
}

/// `pointer` is relative to the node.
#[track_caller]
fn node_refused(op: &str, inputs: &[Json], attrs: Json, code: Code, pointer: &str, cause: &str) {
    refused(one_node(op, inputs, attrs), code, &format!("/wave/nodes/0{pointer}"), cause);
}

fn node(op: &str, inputs: &[&str], output: &str) -> Json {
    json!({"op": op, "in": inputs, "out": [output]})
}

fn with_nodes(nodes: &[Json]) -> Json {
    json!({"wave": {"nodes": nodes, "outputs": ["y"]}, "inputs": {"x": zeros(&[2])}})
}

fn declaring(x: Json, y: Json, inputs: Json) -> Json {
    let declared = json!({"x": {"dtype": "f32", "shape": x}, "y": {"dtype": "f32", "shape": y}});
    json!({"wave": {"inputs": declared, "outputs": ["x"]}, "inputs": inputs})
}

#[test]
fn names_must_be_defined_once_and_without_a_cycle() {
    refused(
        with_nodes(&[node("Add", &["x", "z"], "y")]),
        UndefinedName,
        "/wave/nodes/0/in/1",
        "\"z\"",
    );
    refused(with_nodes(&[node("Neg", &["x"], "z")]), UndefinedName, "/wave/outputs/0", "\"y\"");
    let negate = node("Neg", &["x"], "y");
    refused(with_nodes(&[negate.clone(), negate]), DuplicateName, "/wave/nodes/1/out/0", "twice");
    let shadows = [node("Constant", &[], "x"), node("Neg", &["x"], "y")];
    let mut shadows = with_nodes(&shadows);
    shadows["wave"]["nodes"][0]["attrs"] = json!({"value_int": 1});
    refused(shadows, DuplicateName, "/wave/nodes/0/out/0", "also an input");
    refused(
        with_nodes(&[node("Neg", &["z"], "y"), node("Neg", &["y"], "z")]),
        Cycle,
        "/wave/nodes/0",
        "own",
    );
    refused(with_nodes(&[node("Add", &["x", "y"], "y")]), Cycle, "/wave/nodes/0", "own");
    assert!(run(&with_nodes(&[node("Neg", &["z"], "y"), node("Neg", &["x"], "z")])).is_ok());
}

#[test]
fn a_suggestion_compares_few_long_names() {
    let (name, mut compared) = ("n".repeat(limits::NAME_BYTES), 0);
    let known = std::iter::repeat_n(name.as_str(), limits::WAVE_PORTS).inspect(|_| compared += 1);
    let error = crate::Error::unknown(UnknownInput, "input", &"m".repeat(name.len()), known);
    assert!(error.detail.contains(&name) && compared < 10, "{compared}");
}

#[test]
fn operators_and_attributes_are_strict() {
    let x = [zeros(&[2])];
    node_refused("softmax", &x, json!({}), UnknownOperator, "/op", "\"Softmax\"");
    node_refused("Softmax", &x, json!({"axes": 0}), UnknownAttribute, "/attrs/axes", "\"axis\"");
    node_refused("Softmax", &x, json!({"axis": 0.5}), InvalidAttribute, "/attrs/axis", "0.5");
    node_refused("Softmax", &x, json!({"axis": 1}), InvalidAttribute, "/attrs/axis", "rank 1");
    node_refused("Cast", &x, json!({}), InvalidAttribute, "/attrs", "\"to\"");
    node_refused("Cast", &x, json!({"to": "f31"}), InvalidAttribute, "/attrs/to", "f31");
    node_refused(
        "Gelu",
        &x,
        json!({"approximate": "tan"}),
        InvalidAttribute,
        "/attrs/approximate",
        "\"tanh\"",
    );
    node_refused("ArgMax", &x, json!({"keepdims": 2}), InvalidAttribute, "/attrs/keepdims", "0, 1");
    node_refused(
        "Einsum",
        &x,
        json!({"equation": "i->j"}),
        InvalidAttribute,
        "/attrs/equation",
        "'j'",
    );
    node_refused("Add", &x, json!({}), WrongArity, "/in", "2 inputs, not 1");
    node_refused("Add", &[zeros(&[2]), Json::Null], json!({}), WrongArity, "/in/1", "skip");
}

#[test]
fn operands_must_fit_their_operator() {
    let (x, none) = (|| zeros(&[2, 3]), || json!({}));
    node_refused("Add", &[x(), ints(&[1])], none(), DtypeMismatch, "/in/1", "must be f32");
    node_refused("Exp", &[ints(&[1])], none(), DtypeMismatch, "/in/0", "a float");
    node_refused("Add", &[x(), zeros(&[2])], none(), ShapeMismatch, "", "f32[2, 3], f32[2]");
    node_refused("MatMul", &[x(), x()], none(), ShapeMismatch, "", "3 and 2");
    node_refused("Gemm", &[x(), zeros(&[3])], none(), RankMismatch, "/in/1", "B must have rank 2");
    node_refused("Reshape", &[x(), ints(&[4, -1])], none(), ShapeMismatch, "", "6 elements");
    node_refused("Reshape", &[x(), ints(&[-2, -3])], none(), InvalidValue, "/in/1", "-2");
    node_refused("TopK", &[x(), ints(&[4])], none(), ShapeMismatch, "/in/1", "K is 4");
    node_refused(
        "Conv",
        &[zeros(&[1, 2, 3]), zeros(&[1, 3, 1])],
        none(),
        ShapeMismatch,
        "/in/1",
        "3 channels",
    );
}

#[test]
fn sizes_cannot_overflow() {
    let (x, none) = (|| zeros(&[1]), || json!({}));
    node_refused("Expand", &[x(), ints(&[1 << 16; 4])], none(), SizeOverflow, "", "too large");
    node_refused("Tile", &[x(), ints(&[i64::MAX])], none(), SizeOverflow, "/in/1", "too large");
    node_refused(
        "Pad",
        &[x(), ints(&[i64::MAX, i64::MAX])],
        none(),
        SizeOverflow,
        "/in/1",
        "too large",
    );
    node_refused(
        "Range",
        &[i64::MIN, i64::MAX, 1].map(|v| ints(&[v])),
        none(),
        SizeOverflow,
        "",
        "too large",
    );
    node_refused("Reshape", &[x(), ints(&[1; 9])], none(), RankMismatch, "", "rank 9");
}

#[test]
fn inputs_must_match_their_declarations() {
    let job = |x, y| declaring(json!(["n", 2]), json!(["ceil(n/2)+1"]), json!({"x": x, "y": y}));
    assert!(run(&job(zeros(&[3, 2]), zeros(&[3]))).is_ok());
    refused(job(zeros(&[3, 2]), zeros(&[2])), ShapeMismatch, "/inputs/y/shape", "which is 3");
    refused(job(zeros(&[3, 1]), zeros(&[3])), ShapeMismatch, "/inputs/x/shape", "must be 2");
    refused(job(zeros(&[6]), zeros(&[3])), RankMismatch, "/inputs/x/shape", "rank 2");
    refused(job(zeros(&[3, 2]), ints(&[0; 3])), DtypeMismatch, "/inputs/y/dtype", "f32");
    let scalars = |inputs| declaring(json!([]), json!([]), inputs);
    refused(scalars(json!({"x": zeros(&[])})), MissingInput, "/inputs", "\"y\"");
    refused(scalars(json!({"xx": zeros(&[])})), UnknownInput, "/inputs/xx", "\"x\"");
    for bad in [json!(-1), json!("n+"), json!("max(n)"), json!("(".repeat(100_000))] {
        refused(
            declaring(json!([bad]), json!([]), json!({})),
            InvalidField,
            "/wave/inputs/x/shape/0",
            "dimension",
        );
    }
}

#[test]
fn a_symbol_is_solved_from_an_expression() {
    let job = |y| {
        declaring(json!(["past+1"]), json!(["2*past"]), json!({"x": zeros(&[4]), "y": zeros(&[y])}))
    };
    assert!(run(&job(6)).is_ok());
    refused(job(8), ShapeMismatch, "/inputs/y/shape", "which is 6");
}

#[test]
fn what_decides_a_shape_must_be_known_on_the_host() {
    let mut job = with_nodes(&[node("MatMul", &["k", "k"], "s"), node("Expand", &["x", "s"], "y")]);
    job["inputs"]["k"] = ints(&[1]);
    refused(job, NotKnownOnHost, "/wave/nodes/1/in/1", "matrix product");
    let large = ints(&[1; limits::HOST_VALUE_BYTES / 8 + 1]);
    node_refused("Expand", &[zeros(&[]), large], json!({}), NotKnownOnHost, "/in/1", "as large as");
}

#[test]
fn an_index_out_of_range_fails_whether_it_is_data_or_constant() {
    let (x, none) = (|| zeros(&[3]), || json!({}));
    for index in [ints(&[3]), ints(&[-4]), ints(&[i64::MIN]), of("u64", json!([u64::MAX]))] {
        for op in ["Gather", "GatherElements", "GatherND"] {
            node_refused(op, &[x(), index.clone()], none(), IndexOutOfRange, "/in/1", "extent 3");
        }
        node_refused(
            "ScatterElements",
            &[x(), index.clone(), zeros(&[1])],
            none(),
            IndexOutOfRange,
            "/in/1",
            "extent 3",
        );
        let mut job = with_nodes(&[node("Gather", &["x", "i"], "y")]);
        job["wave"]["constants"] = json!({"i": index});
        refused(job, IndexOutOfRange, "/wave/nodes/0/in/1", "extent 2");
    }
    node_refused(
        "Gather",
        &[zeros(&[0]), ints(&[0])],
        none(),
        IndexOutOfRange,
        "/in/1",
        "extent 0",
    );
    let update = [zeros(&[1, 3, 1]), zeros(&[1, 2, 1]), ints(&[2])];
    node_refused("TensorScatter", &update, none(), IndexOutOfRange, "/in/2", "0..=1");
}

#[test]
fn errors_point_into_a_loop() {
    let looping = |body: Json| {
        let constants = json!({"yes": of("bool", true.into())});
        let body = json!({
            "inputs": ["i", "v"], "constants": constants, "nodes": [body], "outputs": ["yes", "w"],
        });
        let mut job = one_node("Repeat", &[ints(&[3]), zeros(&[])], json!({"body": body}));
        job["inputs"]["x"] = zeros(&[2]);
        job
    };
    let body = "/wave/nodes/0/attrs/body";
    refused(
        looping(node("Gather", &["x", "i"], "w")),
        IndexOutOfRange,
        &format!("{body}/nodes/0/in/1"),
        "extent 2",
    );
    refused(
        looping(node("Add", &["x", "v"], "w")),
        ShapeMismatch,
        &format!("{body}/outputs/1"),
        "f32[2]",
    );
    refused(
        looping(node("Expand", &["v", "i"], "w")),
        NotKnownOnHost,
        &format!("{body}/nodes/0/in/1"),
        "loop",
    );
}

#[test]
fn calls_cannot_recurse_or_multiply_without_bound() {
    let call = |wave: &str, out: &str| {
        let attrs = json!({"wave": wave});
        json!({"op": "Call", "in": ["x"], "out": [out], "attrs": attrs})
    };
    let calling = |stored: Json| {
        let mut job = with_nodes(&[call("0", "y")]);
        job["stored"] = stored;
        job
    };
    let level = |next: usize, width: usize| {
        let nodes = (0..width).map(|at| call(&next.to_string(), &format!("y{at}")));
        json!({"inputs": ["x"], "nodes": Vec::from_iter(nodes), "outputs": ["x"]})
    };
    let tower =
        |height, width| {
            Json::from_iter((0..=height).map(|at: usize| {
                (at.to_string(), level(at + 1, if at < height { width } else { 0 }))
            }))
        };
    let pointer = "/wave/nodes/0/attrs/wave";
    assert!(run(&calling(tower(4, 3))).is_ok());
    refused(calling(json!({})), NotFound, pointer, "0");
    refused(calling(json!({"0": level(0, 1)})), Cycle, pointer, "calls itself");
    refused(calling(tower(limits::WAVE_NESTING + 1, 1)), LimitExceeded, pointer, "levels");
    refused(calling(tower(4, 30)), LimitExceeded, pointer, "nodes");
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    let name = |at: usize| format!("v{at}");
    let nodes = (0..20_000).rev().map(|at| node("Abs", &[&name(at)], &name(at + 1)));
    let nodes: Vec<_> = nodes.chain([node("ConstantOfShape", &[&name(20_000)], "y")]).collect();
    let job = json!({"wave": {"nodes": nodes, "outputs": ["y"]}, "inputs": {"v0": ints(&[-2])}});
    assert_eq!(run(&job).unwrap(), [tensor(&zeros(&[2]))]);
}

#[test]
fn a_stored_wave_is_refused_only_if_no_job_could_run_it() {
    let check = |shape: Json, op| {
        let (inputs, constants) =
            (json!({"x": {"dtype": "f32", "shape": shape}}), json!({"w": zeros(&[5, 3])}));
        let nodes = [node(op, &["x", "w"], "y")];
        let wave =
            json!({"inputs": inputs, "constants": constants, "nodes": nodes, "outputs": ["y"]});
        link(&wave, &Json::Null)
            .unwrap()
            .check()
            .map_err(|error| (error.code, error.pointer.unwrap()))
    };
    assert_eq!(check(json!(["n", 5]), "MatMul"), Ok(()));
    assert_eq!(check(json!(["n", "k"]), "MatMul"), Ok(()));
    assert_eq!(check(json!(["n", 4]), "MatMul"), Err((ShapeMismatch, "/nodes/0".into())));
    assert_eq!(check(json!(["n", 3]), "And"), Err((DtypeMismatch, "/nodes/0/in/0".into())));
}

#[test]
fn a_linked_wave_survives_the_trip_to_a_sidecar() {
    let job = one_node("ConstantOfShape", &[ints(&[2])], json!({"value": of("i8", json!([7]))}));
    let wave = link(&job["wave"], &Json::Null).unwrap();
    let sent: LinkedWave = postcard::from_bytes(&postcard::to_stdvec(&wave).unwrap()).unwrap();
    let program = |wave| validate(wave, &[tensor(&ints(&[2]))]).unwrap().0.program().clone();
    assert_eq!(program(&wave), program(&sent));
}
