//! The commands that manage what a service or a data folder holds.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};
use wavegate_tests::{Server, Setup, eventually, wavegate};

use crate::cli::{assert_fails, printed, result};
use crate::descriptor::{declared, endless, ints, stored, unary};
use crate::modules::component;
use crate::npy;
use crate::wire::LONG_MS;

/// A user at a shell, in a folder of their own.
struct User {
    folder: TempDir,
    env: Vec<(&'static str, String)>,
}

impl User {
    fn of(server: &Server, token: &str) -> Self {
        let env = vec![("WAVEGATE_URL", server.url().into()), ("WAVEGATE_TOKEN", token.into())];
        Self { folder: tempdir().unwrap(), env }
    }

    fn alone() -> Self {
        Self { folder: tempdir().unwrap(), env: Setup::without_drivers().env }
    }

    fn types(&self, line: &str) -> Command {
        let mut command = wavegate();
        command.args(line.split(' ')).current_dir(&self.folder).envs(self.env.clone());
        command
    }

    fn saves(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.folder.path().join(name), bytes).unwrap();
    }

    fn reads(&self, name: &str) -> Vec<u8> {
        fs::read(self.folder.path().join(name)).unwrap()
    }
}

#[test]
fn a_fetch_follows_links_fills_pipes_and_is_quiet_when_unread() {
    let user = User::of(Server::shared(), Server::shared().tenant().token());
    user.saves("x.json", ints(&[1, 2]).to_string());
    printed(&mut user.types("tensors put x x.json"));
    let link = |name, to| symlink(to, user.folder.path().join(name)).unwrap();

    user.saves("old.json", "old");
    link("link.json", "old.json");
    printed(&mut user.types("tensors get x link.json"));
    assert_eq!(serde_json::from_slice::<Value>(&user.reads("old.json")).unwrap(), ints(&[1, 2]));

    link("pipe.npy", "/proc/self/fd/1");
    let piped = user.types("tensors get x pipe.npy").output().unwrap();
    assert!(piped.stdout.starts_with(b"\x93NUMPY"), "{piped:?}");

    let (_, writer) = std::io::pipe().unwrap();
    let unread = user.types("tensors get x").stdout(writer).output().unwrap();
    assert_eq!((unread.status.code(), &*unread.stderr), (Some(1), &b""[..]));
}

#[test]
fn a_fetch_leaves_a_private_file_private() {
    let user = User::of(Server::shared(), Server::shared().tenant().token());
    let file = user.folder.path().join("x.json");
    user.saves("x.json", ints(&[1, 2]).to_string());
    fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
    printed(&mut user.types("tensors put x x.json"));
    printed(&mut user.types("tensors get x x.json"));
    assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o600);
}

#[test]
fn a_run_that_is_stopped_deletes_the_files_that_it_sent() {
    let tenant = Server::shared().tenant();
    let (user, mut job) = (User::of(Server::shared(), tenant.token()), endless(LONG_MS));
    job["inputs"]["x"] = json!({"file": "x.npy"});
    job["device"] = "cpu".into();
    user.saves("x.npy", npy::file("<f4", "()", &[0; 4]));
    user.saves("job.json", job.to_string());
    for signal in [Signal::INT, Signal::TERM] {
        let run = user.types("run job.json").stderr(Stdio::piped()).spawn().unwrap();
        eventually("the job runs", || tenant.usage("running_jobs") == 1);
        kill_process(Pid::from_child(&run), signal).unwrap();
        let said = run.wait_with_output().unwrap().stderr;
        assert_eq!(tenant.get("/v1/tensors").json()["tensors"], json!([]));
        assert_eq!(String::from_utf8_lossy(&said), "error: interrupted\n");
        eventually("the job ends", || tenant.usage("running_jobs") == 0);
    }
}

#[test]
fn things_can_be_put_listed_fetched_and_deleted() {
    let user = User::of(Server::shared(), Server::shared().tenant().token());
    let elements = [1, 0, 0, 0, 2, 0, 0, 0];
    user.saves("x.npy", npy::file("<i4", "(2,)", &elements));
    user.saves("wave.json", declared("Neg").to_string());
    assert_eq!(printed(&mut user.types("tensors put a/x x.npy")), "stored a/x (8 B)\n");
    assert_eq!(result(&mut user.types("tensors get a/x")), ints(&[1, 2]));
    printed(&mut user.types("tensors get a/x x.json"));
    assert_eq!(result(&mut user.types("tensors put b x.json --json"))["shape"], json!([2]));
    printed(&mut user.types("tensors get b back.npy"));
    assert!(user.reads("back.npy").starts_with(b"\x93NUMPY"));
    assert!(user.reads("back.npy").ends_with(&elements));
    let table = "NAME  DTYPE  SHAPE  BYTES  KEPT\na/x   i32    [2]    8 B    false\n";
    assert_eq!(printed(&mut user.types("tensors list a/")), table);
    assert!(printed(&mut user.types("usage")).contains("16 B"));

    printed(&mut user.types("waves put negate wave.json"));
    assert_eq!(result(&mut user.types("waves get negate")), declared("Neg"));
    assert_fails(&mut user.types("waves get negate negate.onnx"), "not an ONNX model");
    user.saves("job.json", r#"{"wave": "wave.json"}"#);
    assert_fails(&mut user.types("run job.json"), r#"for the file, write "./wave.json""#);
    assert_eq!(result(&mut user.types("--json waves list"))[0]["name"], "negate");
    printed(&mut user.types("tensors delete a/x b"));
    assert_eq!(result(&mut user.types("tensors list --json")), json!([]));

    assert_fails(&mut user.types("tensors get b back.npy"), "error: not-found");
    assert!(user.reads("back.npy").ends_with(&elements));
    assert_fails(&mut user.types("tensors put a?b x.npy"), "invalid-name");
    assert_fails(&mut user.types("modules put m x.npy --json"), r#"{"code":"invalid-module""#);
    assert_fails(&mut user.types("waves put w absent.json"), "cannot read absent.json");
    assert_fails(&mut user.types("usage --url 127.0.0.1"), "http://");
}

#[test]
fn a_list_has_every_page() {
    let (tenant, names) = (Server::shared().tenant(), (0..1001).map(|at| format!("t{at:04}")));
    let copy = |name| json!({"op": "Neg", "in": ["x"], "out": [name]});
    let wave = json!({"nodes": Value::from_iter(names.clone().map(copy)), "outputs": Value::from_iter(names.clone())});
    let keep = Value::from_iter(names.clone().map(|name| (name.clone(), name)));
    tenant.run(&json!({"wave": wave, "inputs": {"x": ints(&[1])}, "keep": keep, "device": "cpu"}));
    let listed =
        result(&mut User::of(Server::shared(), tenant.token()).types("tensors list --json"));
    assert!(listed.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).eq(names));
}

#[test]
fn the_operator_manages_tenants() {
    let (server, create) = (Server::shared(), "tenants create typed --quota concurrent_jobs=3");
    let mut operator = User::of(server, server.tenant().token());
    assert_fails(&mut operator.types(create), "forbidden");
    operator.env.push(("WAVEGATE_ADMIN_TOKEN", server.admin().token().into()));
    let user = User::of(server, &printed(&mut operator.types(create)));
    assert_eq!(result(&mut user.types("devices --json"))["devices"][0]["ready"], true);

    printed(&mut operator.types("tenants set typed --quota stored_bytes=2_048"));
    let quota = result(&mut user.types("usage --json"))["quota"].take();
    assert_eq!((&quota["concurrent_jobs"], &quota["stored_bytes"]), (&json!(3), &json!(2048)));
    assert!(printed(&mut operator.types("tenants get typed")).contains("2.00 KiB"));
    printed(&mut operator.types("tenants suspend typed"));
    assert_fails(&mut user.types("usage"), "suspended");
    let table = printed(&mut operator.types("tenants list"));
    let row = ["typed", "true", "0", "0", "0", "B"];
    assert!(table.lines().any(|line| line.split_whitespace().eq(row)), "{table}");
    printed(&mut operator.types("tenants resume typed"));
    assert_fails(&mut operator.types("tenants delete typed/tokens/main"), "not-found");

    let renewed = User::of(server, &printed(&mut operator.types("tenants new-token typed")));
    assert_fails(&mut user.types("usage"), "unauthorized");
    printed(&mut renewed.types("usage"));
    printed(&mut operator.types("tenants delete typed"));
    assert_fails(&mut renewed.types("usage"), "unauthorized");
}

#[test]
fn an_async_job_can_be_submitted_with_its_files_and_followed() {
    let Some(component) = component() else { return };
    let user = User::of(Server::shared(), Server::shared().tenant().token());
    let args = json!({"do": "emit", "json": "5", "count": 1, "then": {"do": "echo", "value": 7}});
    user.saves("guest.wasm", component);
    user.saves("job.json", json!({"module": "./guest.wasm", "args": args}).to_string());
    let [id, again] = [(); 2].map(|()| printed(&mut user.types("jobs submit job.json --key k")));
    let job = |action: &str| user.types(&format!("jobs {action} {}", id.trim()));
    assert_eq!(id, again);
    assert_eq!(result(&mut job("follow"))["result"], 7);
    assert_eq!(result(&mut job("get"))["result"], 7);
    assert_eq!(result(&mut user.types("modules list --json")).as_array().unwrap().len(), 1);
    let table = printed(&mut user.types("jobs list"));
    assert!(table.contains(&format!("{}  succeeded", id.trim())), "{table}");
    printed(&mut job("delete"));
    assert_fails(&mut job("get"), "not-found");
}

#[test]
fn following_a_cancelled_job_fails() {
    let user = User::of(Server::shared(), Server::shared().tenant().token());
    user.saves("job.json", endless(LONG_MS).to_string());
    let id = printed(&mut user.types("jobs submit job.json"));
    let job = |action: &str| user.types(&format!("jobs {action} {}", id.trim()));
    assert_eq!(printed(&mut job("cancel")), "cancelled\n");
    assert_fails(&mut job("follow"), "the job is cancelled");
    assert_fails(&mut User::alone().types("jobs list"), "need a service");
}

#[test]
fn a_data_folder_serves_with_no_service() {
    let user = User::alone();
    user.saves("x.json", ints(&[4]).to_string());
    user.saves(
        "job.json",
        json!({"wave": declared("Neg"), "inputs": {"x": stored("x")}}).to_string(),
    );
    assert_fails(&mut user.types("tensors put x x.json"), "--data");
    assert_fails(&mut user.types("tensors list --data data"), "there is no data folder data");
    printed(&mut user.types("tensors put x x.json --data data"));
    assert_eq!(result(&mut user.types("run job.json --data data"))["outputs"]["y"], ints(&[-4]));
}

#[test]
fn run_compiles_an_unchanged_component_once() {
    let (Some(component), user) = (component(), User::alone()) else { return };
    user.saves("guest.wasm", component);
    user.saves("job.json", r#"{"module": "./guest.wasm", "args": {"do": "echo", "value": 1}}"#);
    let entries = [(); 2].map(|()| {
        assert_eq!(result(&mut user.types("run job.json --cache cache"))["result"], 1);
        let entries = fs::read_dir(user.folder.path().join("cache/components")).unwrap();
        entries.map(|entry| entry.unwrap().metadata().unwrap().ino()).collect::<Vec<_>>()
    });
    assert!(entries[0].len() == 1 && entries[0] == entries[1], "{entries:?}");
}

#[test]
fn completions_work_in_bash_and_hide_the_roles() {
    let script = printed(wavegate().args(["completions", "bash"]));
    let complete =
        r#"COMP_WORDS=(wavegate s); COMP_CWORD=1; _wavegate wavegate s; echo "${COMPREPLY[@]}""#;
    let user = User::alone();
    user.saves("script", format!("{script}\n{complete}"));
    assert_eq!(
        printed(Command::new("bash").arg("script").current_dir(&user.folder)),
        "serve schema\n"
    );
}

#[test]
fn rows_can_be_appended() {
    let user = User::of(Server::shared(), Server::shared().tenant().token());
    user.saves("a.npy", npy::file("<i4", "(1,)", &[7, 0, 0, 0]));
    user.saves("b.json", "[8, 9]");
    let stored = result(&mut user.types("tensors put t a.npy --json"));
    let guarded =
        format!("tensors append t b.json --if-match {}", stored["etag"].as_str().unwrap());
    assert_eq!(printed(&mut user.types(&guarded)), "t has 3 rows\n");
    assert_fails(&mut user.types(&guarded), "precondition-failed");
    printed(&mut user.types("tensors append t a.npy"));
    assert_eq!(result(&mut user.types("tensors get t")), ints(&[7, 8, 9, 7]));
}

#[test]
fn the_operator_manages_tokens_and_reads_the_books() {
    let server = Server::start(Setup::without_drivers());
    let operator = User::of(&server, server.admin().token());
    printed(&mut operator.types("tenants create acme"));
    let line = "tokens create acme --label ci --actions read,run --prefix a/ --expires 30d";
    let client = server.client(Some(printed(&mut operator.types(line)).trim()));
    client.run(&unary("Neg", ints(&[1])));
    client.get("/v1/tensors/b").refused(403, "forbidden");
    let listed = result(&mut operator.types("tokens list acme --json"))[1].take();
    assert!(listed["actions"] == json!(["read", "run"]) && listed["expires"].is_string());
    printed(&mut operator.types(&format!("tokens revoke acme {}", listed["id"].as_str().unwrap())));
    client.get("/v1/tensors/b").refused(401, "unauthorized");
    assert_fails(&mut operator.types("tokens create acme --expires never"), "not a time");

    assert_eq!(
        result(&mut operator.types("tenants usage acme --from 2020-01-01 --json"))["jobs"],
        1
    );
    assert!(printed(&mut operator.types("tenants usage")).contains("acme"));
    assert_eq!(printed(&mut operator.types("tenants audit acme")).lines().count(), 4);
    assert_eq!(printed(&mut operator.types("tenants audit --after 2999-01-01")), "");
}
