use prost::Message;
use serde_json::{Value, json};
use wavegate_wave::{Code, Contract, Dtype, Input, Library, Result, TensorType, Wave};

use crate::proto::{
    self, Attribute, Entry, Function, Graph, Held, Model, Node, Opset, Port, Tensor,
};
use crate::{Imported, Settings, attachment_head, external_files, import};

/// `output Operator inputs..`
fn node(text: &str, attributes: Vec<Attribute>) -> Node {
    let mut words = text.split(' ').map(str::to_owned);
    let (outputs, operator) = (vec![words.next().unwrap()], words.next().unwrap());
    Node { outputs, operator, inputs: words.collect(), attributes, ..Node::default() }
}

fn int(name: &str, int: i64) -> Attribute {
    Attribute { name: name.into(), int, held: Held::Int.into(), ..Attribute::default() }
}

/// `f32`, with these symbols.
fn port(name: &str, symbols: &[&str]) -> Port {
    let dimension = |&symbol: &&str| proto::Dimension { extent: None, symbol: symbol.into() };
    let shape = Some(proto::Shape { dimensions: symbols.iter().map(dimension).collect() });
    let ty = Some(proto::Type { tensor: Some(proto::TensorType { dtype: 1, shape }) });
    Port { name: name.into(), ty }
}

/// From `x` to `y`.
fn model(nodes: Vec<Node>, initializers: Vec<Tensor>) -> Model {
    let (inputs, outputs) = (vec![port("x", &["n", "width"])], vec![port("y", &[])]);
    let graph = Some(Graph { nodes, initializers, inputs, outputs, ..Graph::default() });
    Model { graph, opsets: vec![Opset { domain: String::new(), version: 11 }], ..Model::default() }
}

fn external(name: &str, offset: usize) -> Tensor {
    let entry = |key: &str, value: String| Entry { key: key.into(), value };
    let external = vec![entry("location", "data".into()), entry("offset", offset.to_string())];
    Tensor {
        name: name.into(),
        dtype: 1,
        shape: vec![2000],
        external,
        is_external: true,
        ..Tensor::default()
    }
}

fn with_data(model: &Model, bytes: usize) -> Vec<u8> {
    let data = (0..bytes).map(|at| at as u8).collect();
    [model.encode_to_vec(), attachment_head("data", bytes as u64), data].concat()
}

fn wave(file: Vec<u8>) -> Value {
    import(file.into(), "w").unwrap().wave.parse().unwrap()
}

#[track_caller]
fn refusal(file: Vec<u8>, code: Code) -> String {
    let error = import(file.into(), "w").err().unwrap();
    assert_eq!(error.code, code, "{error}");
    error.detail
}

impl Library for Imported {
    fn tensor(&mut self, name: &str) -> Result<Input> {
        Ok(Input { ty: self.weights[name[1..].parse::<usize>().unwrap()].0.clone(), value: None })
    }

    fn wave(&mut self, name: &str) -> Result<std::sync::Arc<Wave>> {
        panic!("a model has called the stored wave {name}")
    }
}

fn outputs(file: Vec<u8>) -> Option<Vec<TensorType>> {
    let mut imported = import(file.into(), "w").ok()?;
    let (linked, _) = Wave::parse(&imported.wave).ok()?.link(&mut imported).ok()?;
    let x = Input { ty: TensorType::new(Dtype::F32, &[3, 2000]).unwrap(), value: None };
    Some(Contract::validate(&linked, &[x]).ok()?.outputs().to_vec())
}

/// It has a function with a passed attribute, a loop, old forms and external data.
fn varied() -> Vec<u8> {
    let ports = |names: &[&str]| names.iter().map(|name| port(name, &[])).collect();
    let (inputs, outputs) = (ports(&["turn", "go", "now"]), ports(&["go", "next"]));
    let graph =
        Graph { nodes: vec![node("next Add now w", vec![])], inputs, outputs, ..Graph::default() };
    let body = Attribute { graph: Some(graph.into()), held: Held::Graph.into(), ..int("body", 0) };
    let turns =
        Tensor { name: "turns".into(), dtype: 7, int64s: vec![3].into(), ..Tensor::default() };
    let nodes = vec![
        node("a Loop turns  x", vec![body]),
        node("b Softmax a", vec![]),
        node("y Twice b", vec![int("along", 0)]),
    ];
    let function = Function {
        name: "Twice".into(),
        inputs: vec!["y".into()],
        outputs: vec!["x".into()],
        nodes: vec![node(
            "x Concat y y",
            vec![Attribute { reference: "along".into(), ..int("axis", 1) }],
        )],
        ..Function::default()
    };
    with_data(
        &Model { functions: vec![function], ..model(nodes, vec![turns, external("w", 0)]) },
        8000,
    )
}

#[test]
fn functions_and_loops_are_imported() {
    assert_eq!(outputs(varied()).unwrap()[0].shape(), [6, 2000]);
}

#[test]
fn a_graph_that_is_passed_to_a_function_keeps_its_callers_names() {
    let nodes = vec![node("z Concat x x", vec![int("axis", 0)])];
    let graph = Some(Graph { nodes, outputs: vec![port("z", &[])], ..Graph::default() }.into());
    let branch = |name| Attribute { reference: "branch".into(), ..int(name, 0) };
    let function = Function {
        name: "Either".into(),
        inputs: vec!["x".into()],
        outputs: vec!["y".into()],
        nodes: vec![node("y If x", vec![branch("then_branch"), branch("else_branch")])],
        ..Function::default()
    };
    let passed = Attribute { graph, held: Held::Graph.into(), ..int("branch", 0) };
    let yes = Tensor { name: "yes".into(), dtype: 9, raw: vec![1].into(), ..Tensor::default() };
    let caller = model(vec![node("y Either yes", vec![passed])], vec![yes]);
    let file = Model { functions: vec![function], ..caller }.encode_to_vec();
    assert_eq!(outputs(file).unwrap()[0].shape(), [6, 2000]);
}

#[test]
fn a_dropout_loads_unless_it_trains() {
    let file = |trains: u8| {
        let mode =
            Tensor { name: "mode".into(), dtype: 9, raw: vec![trains].into(), ..Tensor::default() };
        model(vec![node("y Dropout x  mode", vec![])], vec![mode]).encode_to_vec()
    };
    assert_eq!(wave(file(0))["nodes"][0]["op"], "Identity");
    assert!(refusal(file(1), Code::UnknownOperator).contains("Dropout"));
}

#[test]
fn a_damaged_file_is_refused_or_read() {
    let (file, mut random, mut read) = (varied(), fastrand::Rng::with_seed(0), 0);
    for _ in 0..3000 {
        let mut damaged = file.clone();
        for _ in 0..random.u8(1..4) {
            damaged[random.usize(..file.len() - 8000)] = random.u8(..) >> random.u8(..8);
        }
        read += usize::from(outputs(damaged).is_some());
    }
    assert!((1..1500).contains(&read), "{read}");
    for length in 0..file.len() - 7990 {
        assert!(outputs(file[..length].to_vec()).is_none());
    }
}

#[test]
fn all_that_is_unsupported_is_named_at_once() {
    let foreign = Node { domain: "com.microsoft".into(), ..node("c Gelu b", vec![]) };
    let nodes = vec![
        node("a NonZero x", vec![]),
        node("b Call a", vec![]),
        foreign,
        node("d Relu c", vec![int("leak", 1)]),
        node("y Cast d", vec![int("to", 8)]),
    ];
    let detail = refusal(model(nodes, vec![]).encode_to_vec(), Code::UnknownOperator);
    assert!(
        detail.ends_with(": Call, NonZero, Relu with leak, com.microsoft.Gelu, tensors of strings")
    );
}

#[test]
fn a_small_file_cannot_take_much_memory() {
    let empty_nodes = [0x0a, 0].repeat(1 << 20);
    let mut file = vec![0x3a];
    prost::encode_length_delimiter(empty_nodes.len(), &mut file).unwrap();
    refusal([file, empty_nodes].concat(), Code::LimitExceeded);

    let calling = |depth: usize, next: usize| Function {
        name: format!("F{depth}"),
        nodes: vec![node(&format!("y F{next}"), vec![]); 4],
        ..Function::default()
    };
    let file = |functions| {
        Model { functions, ..model(vec![node("y F0", vec![])], vec![]) }.encode_to_vec()
    };
    refusal(file(vec![calling(0, 0)]), Code::InvalidModel);
    refusal(file((0..20).map(|depth| calling(depth, depth + 1)).collect()), Code::LimitExceeded);
}

/// Each call reads the text again, though it keeps none of it.
#[test]
fn a_function_pays_for_its_long_texts_at_each_call() {
    let long = "0".repeat(1 << 20);
    let mut tensor = external("w", 0);
    tensor.external[1].value = long.clone();
    let value =
        Attribute { tensor: Some(tensor.into()), held: Held::Tensor.into(), ..int("value", 0) };
    let weights = vec![Tensor { name: long[..1 << 14].into(), ..external("", 0) }];
    let inputs = vec![port(&weights[0].name, &[]); 64];
    let graph = Some(Graph { initializers: weights, inputs, ..Graph::default() }.into());
    let branch = Attribute { graph, held: Held::Graph.into(), ..int("then_branch", 0) };
    for costly in [node("y Constant", vec![value]), node("y If x", vec![branch])] {
        let function = Function { name: "F".into(), nodes: vec![costly], ..Function::default() };
        let calls = model(vec![node("y F", vec![]); 300], vec![]);
        refusal(
            with_data(&Model { functions: vec![function], ..calls }, 8000),
            Code::LimitExceeded,
        );
    }
}

#[test]
fn external_data_comes_only_from_the_request() {
    let model = |offsets: [usize; 2]| {
        let weights = vec![external("a", offsets[0]), external("b", offsets[1])];
        model(vec![node("y Sum x a b", vec![])], weights)
    };
    let bare = model([0, 0]).encode_to_vec();
    assert_eq!(Vec::from_iter(external_files(bare.clone().into()).unwrap()), ["data"]);
    assert!(refusal(bare, Code::InvalidModel).contains(r#"the file "data""#));

    let whole = with_data(&model([4, 4]), 8004);
    assert!(external_files(whole.clone().into()).unwrap().is_empty());
    let [(_, shared)] = &import(whole.into(), "w").unwrap().weights[..] else { panic!() };
    assert_eq!(shared[..2], [4, 5]);
    assert!(refusal(with_data(&model([0, 8]), 8004), Code::InvalidModel).contains("outside"));
    assert!(refusal(with_data(&model([0, 4]), 8004), Code::InvalidModel).contains("overlaps"));
}

#[test]
fn open_dimensions_become_plain_symbols_and_settings_follow_the_file() {
    let mut model = model(vec![node("y Relu x", vec![])], vec![]);
    model.graph.as_mut().unwrap().inputs = vec![port("x", &["n", "n + 1", "", "n + 1", ""])];
    let settings = Settings { pad: Some("n,_open1:8".into()), math: Some("fast".into()) };
    let wave = wave([model.encode_to_vec(), settings.trailer()].concat());
    assert_eq!(wave["inputs"]["x"]["shape"], json!(["n", "_open1", "_open2", "_open1", "_open4"]));
    assert_eq!((&wave["pad"], &wave["math"]), (&json!({"n": 32, "_open1": 8}), &json!("fast")));
}

#[test]
fn dimensions_that_are_called_none_are_not_one_symbol() {
    let mut model = model(vec![node("y Relu x", vec![])], vec![]);
    model.graph.as_mut().unwrap().inputs = vec![port("x", &["None", "None"])];
    assert_eq!(wave(model.encode_to_vec())["inputs"]["x"]["shape"], json!(["_open1", "_open2"]));
}

#[test]
fn a_file_that_is_often_taken_for_a_model_is_named() {
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 9\n";
    assert!(refusal(pointer.to_vec(), Code::InvalidModel).contains("git lfs pull"));
    assert!(refusal(b"PK\x03\x04\0\0".to_vec(), Code::InvalidModel).contains("zip archive"));
}

#[test]
fn a_branch_on_a_large_input_is_refused_before_any_job() {
    let check = |width: i64| {
        let branch = |name: &str| {
            let (nodes, outputs) = (vec![node("z Neg x", vec![])], vec![port("z", &[])]);
            let graph = Some(Box::new(Graph { nodes, outputs, ..Graph::default() }));
            Attribute { name: name.into(), graph, held: Held::Graph.into(), ..Attribute::default() }
        };
        let nodes = vec![
            node("most ReduceMax x", vec![]),
            node("c Cast most", vec![int("to", 9)]),
            node("y If c", vec![branch("then_branch"), branch("else_branch")]),
        ];
        let mut model = model(nodes, vec![]);
        let x = model.graph.as_mut().unwrap().inputs[0].ty.as_mut().unwrap().tensor.as_mut();
        x.unwrap().shape.as_mut().unwrap().dimensions[1].extent = Some(width);
        let mut imported = import(model.encode_to_vec().into(), "w").unwrap();
        Wave::parse(&imported.wave).unwrap().link(&mut imported).unwrap().0.check()
    };
    assert_eq!(check(4), Ok(()));
    assert_eq!(check(150_528).unwrap_err().code, Code::NotKnownOnHost);
}
