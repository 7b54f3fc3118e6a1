//! Each language's SDK and guide. The projects in `tests/guests` all do the same things.

use std::fs;

use serde_json::{Value, json};
use tempfile::tempdir;
use wavegate_tests::{Client, Server, Setup, devices, root, wavegate};

use crate::cli::{assert_fails, printed, result};
use crate::descriptor::{assert_unharmed, declared, ints, tensor, with};
use crate::events::{events, follow};
use crate::model::assert_close;
use crate::projects::{publish, with_tools, workplace};
use crate::queue::submit;

macro_rules! for_each_language {
    ($($language:ident: $source:literal),*) => {$(
        mod $language {
            #[test]
            fn the_guide_can_be_followed() {
                super::follow_guide(stringify!($language), $source);
            }

            #[test]
            fn the_sdk_works_and_its_misdeeds_fail_alone() {
                super::exercise(stringify!($language));
            }
        }
    )*};
}

for_each_language!(rust: "src/lib.rs", python: "guest.py", js: "guest.js", c: "guest.c");

/// Runs the guide's commands, but for those that install its toolchain.
fn follow_guide(language: &str, source: &str) {
    let Some(mut shell) = with_tools(language, "sh") else { return };
    let guide = fs::read_to_string(root().join(format!("docs/guests/{language}.md"))).unwrap();
    let mut blocks = guide.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let commands = blocks.find(|block| block.starts_with("wavegate new")).unwrap();
    let (binary, folder) = (wavegate().get_program().to_owned(), workplace(language));
    shell.args(["-ec", &format!("wavegate() {{ \"$0\" \"$@\"; }}\n{commands}")]).arg(binary);
    let result = result(shell.current_dir(&folder).envs(Setup::without_drivers().env));

    let sigmoid = |logit: f64| 1.0 / (1.0 + (-logit).exp());
    assert_close(&result["outputs"]["y"], &[0.75, -0.75, -0.5, 0.5].map(sigmoid));
    assert!((result["result"]["largest"].as_f64().unwrap() - sigmoid(0.75)).abs() < 1e-6);
    let written = fs::read_to_string(folder.join("hello").join(source)).unwrap();
    assert!(guide.contains(&written), "the guide does not show what `new` writes");
}

fn exercise(language: &str) {
    let path = format!("tests/guests/{language}");
    let Some(_) = publish(language, &path) else { return };
    let job = |action: &str| json!({"module": format!("shared/{path}"), "args": {"do": action}});
    let tenant = Server::shared().tenant();
    tour(&tenant, &job("tour"));
    let saving = with(&job("checkpoint"), json!({"inputs": {"x": ints(&[3])}}));
    assert!(tenant.run(&saving)["result"].is_null());
    let resumed = events(tenant.get(&(submit(&tenant, &saving) + "/events"))).pop().unwrap().1;
    assert_eq!((&resumed["result"], &resumed["outputs"]["y"]), (&json!([true, 7]), &ints(&[-3])));

    // It answers with a random number, where the language has them, which must not repeat.
    let [first, second] = [(); 2].map(|()| tenant.run(&job("check"))["result"].take());
    assert!(first != second || language == "rust", "{first} twice");
    // Where tensors are given up by hand, this makes more than a guest can hold at once.
    let chain = with(&job(""), json!({"args": {"do": "chain", "turns": 4200}, "device": "cpu"}));
    assert_eq!(tenant.run(&chain)["result"].as_f64(), Some(8_817_900.0));

    let refusal = tenant.job(&job("refuse")).refused(422, "shape-mismatch").naming("MatMul");
    let failure = tenant.job(&job("fail")).refused(422, "guest-failed").naming("told to fail");
    if matches!(language, "python" | "js") {
        let has_trace = |log: &Value| log.as_str().is_some_and(|log| log.contains("main"));
        assert!(
            has_trace(&refusal.json()["log"]) && has_trace(&failure.json()["log"]),
            "{failure}"
        );
    }
    // Python and JavaScript may notice the deep stack themselves.
    let overflow = tenant.job(&job("recurse")).expect(422);
    let detail = overflow.json()["detail"].as_str().unwrap().to_owned();
    assert!(detail.contains("backtrace") || detail.contains("recursion"), "{overflow}");
    tenant.job(&job("allocate")).refused(422, "guest-memory").naming("backtrace");
    tenant.job(&job("leak")).refused(422, "limit-exceeded");
    let spin = with(&job("spin"), json!({"limits": {"timeout_ms": 100}}));
    tenant.job(&spin).refused(422, "deadline-exceeded");
    assert_unharmed(&tenant, &devices()[0]);
}

fn tour(tenant: &Client, job: &Value) {
    tenant.put("/v1/waves/negate", &declared("Neg")).ok();
    tenant.put("/v1/tensors/w", &ints(&[5])).ok();
    let square = |dtype, data| tensor(dtype, &[2, 2], data);
    let job = with(job, json!({"inputs": {"x": square("f32", json!([1, -2, 3, 4]))}}));
    for device in devices() {
        let [emitted, progress, (_, result)] = &events(follow(tenant, &device.pin(&job)))[..]
        else {
            panic!("there are not three events");
        };
        assert_eq!(emitted.1["sum"].as_f64(), Some(6.0));
        assert_eq!(progress.1, json!({"done": 1, "total": 1}));
        assert_eq!(result["result"], json!({"shape": [2, 2], "device": device.id}));
        assert_eq!(result["log"], "toured\n");
        let outputs = json!({
            "smallest": tensor("f32", &[2, 1], json!([-2.0, 3.0])),
            "places": tensor("i64", &[2, 1], json!([1, 0])),
            "swapped": square("f32", json!([-2.0, 1.0, 4.0, 3.0])),
            "clipped": square("f16", json!([1.0, -1.0, 2.0, 2.0])),
            "stored": ints(&[-5]),
            "squares": square("f32", json!([2.0, 5.0, 10.0, 17.0])),
            "difference": square("f32", json!([1.0, -2.0, 3.0, 4.0])),
        });
        assert_eq!(result["outputs"], outputs);
    }
}

#[test]
fn a_missing_toolchain_is_named() {
    let advice =
        [("rust", "rustup"), ("python", "pip install"), ("js", "Node.js"), ("c", "wasi-libc")];
    for (language, advice) in advice {
        let folder = tempdir().unwrap();
        assert_fails(wavegate().arg("build").arg(folder.path()), "not a guest's project");
        printed(wavegate().args(["new", language]).arg(folder.path()));
        assert_fails(wavegate().args(["new", language]).arg(folder.path()), "not empty");
        assert_fails(wavegate().arg("build").current_dir(&folder).env("PATH", ""), advice);
    }
}

#[test]
fn a_project_that_has_not_been_built_says_so() {
    let folder = tempdir().unwrap();
    let types = |line: &str| {
        let mut command = wavegate();
        command.args(line.split(' ')).current_dir(&folder).envs(Setup::without_drivers().env);
        command
    };
    assert_eq!(result(&mut types("new c hello --json")), json!({"job": "hello/job.json"}));
    assert_fails(&mut types("run hello"), "run `wavegate build hello`");
    assert_fails(&mut types("modules put m hello --data data"), "hello is a folder");
    assert_fails(&mut types("new c hello/guest.c"), "is a file");
}

#[test]
fn a_tensor_in_top_level_code_is_explained() {
    let source = "import * as wg from 'wavegate'; export default wg.tensor(1);";
    let Some(mut build) = with_tools("js", wavegate().get_program()) else { return };
    let folder = workplace("top-level");
    fs::write(folder.join("guest.js"), source).unwrap();
    assert_fails(build.arg("build").arg(&folder), "do this within main");

    let Some(mut build) = with_tools("python", wavegate().get_program()) else { return };
    fs::write(folder.join("guest.py"), "import wavegate as wg\nW = wg.tensor(1)").unwrap();
    assert_fails(build.arg("build").arg(&folder), "do this within main");
}

#[test]
fn a_failed_build_shows_why_and_leaves_no_component() {
    let Some(mut build) = with_tools("c", wavegate().get_program()) else { return };
    let folder = tempdir().unwrap();
    printed(wavegate().args(["new", "c"]).arg(folder.path()));
    fs::write(folder.path().join("guest.wasm"), "stale").unwrap();
    fs::write(folder.path().join("more.c"), "int broken = ;").unwrap();
    assert_fails(build.arg("build").arg(folder.path()), "more.c:1:");
    assert!(!folder.path().join("guest.wasm").exists());
}
