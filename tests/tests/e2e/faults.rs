//! Kills sidecars and the gateway at random, under load. For a long run, set `WAVEGATE_TEST_KILLS`,
//! and perhaps `WAVEGATE_TEST_SEED`. It uses the CPU unless `WAVEGATE_TEST_DEVICES` is set.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, RwLock};
use std::time::Duration;
use std::{env, fs, thread};

use serde_json::{Value, json};
use wavegate_tests::{Client, Reply, Server, Setup, devices, eventually};

use crate::checkpoints::server_with_probe;
use crate::descriptor::{binary, node, stored, tensor, with};
use crate::modules::probe;

const KILLS: u64 = 12;
const LONGEST_CALM_MS: u64 = 60;
/// Each append adds so many consecutive numbers.
const ROWS: i64 = 100;

fn setting(name: &str, otherwise: u64) -> u64 {
    env::var(name).map_or(otherwise, |value| value.parse().unwrap())
}

fn longs(values: impl Iterator<Item = i64>) -> Value {
    let values = Vec::from_iter(values);
    tensor("i64", &[values.len()], json!(values))
}

/// What the clients share with the thread that kills.
#[derive(Default)]
struct Load {
    /// Two tenants, while a server is up. The first has one job at a time.
    clients: RwLock<Option<Arc<[Client; 2]>>>,
    devices: Vec<String>,
    is_over: AtomicBool,
    acknowledged_rows: AtomicI64,
    answers: AtomicI64,
}

impl Load {
    /// Asks again until a server answers.
    fn ask(&self, tenant: usize, request: impl Fn(&Client) -> Option<Reply>) -> Reply {
        let mut reply = None;
        eventually("a server answers", || {
            let clients = self.clients.read().unwrap().clone();
            reply = clients.and_then(|clients| request(&clients[tenant]));
            reply.is_some()
        });
        reply.unwrap()
    }

    fn get(&self, tenant: usize, path: &str) -> Value {
        self.ask(tenant, |client| client.request("GET", path).attempt(&Value::Null))
            .expect(200)
            .json()
    }

    fn turns(&self) -> impl Iterator<Item = i64> {
        (0..).take_while(|_| !self.is_over.load(SeqCst))
    }

    fn pin(&self, job: &Value, turn: i64) -> Value {
        with(job, json!({"device": self.devices[turn as usize % self.devices.len()]}))
    }

    /// Submits a few at once, and gives the results of those that succeed.
    fn run_async(&self, tenant: usize, job: &Value, turn: i64) -> Vec<Value> {
        let submit = |key: i64| {
            let reply = self.ask(tenant, |client| {
                let request = client.request("POST", "/v1/jobs").header("prefer", "respond-async");
                request.header("idempotency-key", &key.to_string()).attempt(&self.pin(job, turn))
            });
            reply.expect(202).header("location").to_owned()
        };
        let outcome = |path: String| {
            let is_open = |job: Value| job["status"] == "queued" || job["status"] == "running";
            eventually("an acknowledged job ends", || !is_open(self.get(tenant, &path)));
            // A wave that is there each time that a sidecar dies is taken for the cause.
            let ended = self.get(tenant, &path);
            assert!(
                ended["status"] == "succeeded" || ended["error"]["code"] == "quarantined",
                "{ended}"
            );
            Some(ended).filter(|ended| ended["status"] == "succeeded")
        };
        [0, 1, 2].map(|at| submit(3 * turn + at)).into_iter().filter_map(outcome).collect()
    }

    /// Each job that succeeds adds 1 to a stored count, exactly once.
    fn count(&self) -> usize {
        let add = binary("Add", stored("count"), longs(1..2));
        let (add, mut count) = (with(&add, json!({"store": {"y": "count"}})), 0);
        for turn in self.turns() {
            count += self.run_async(0, &add, turn).len();
            assert_eq!(self.get(0, "/v1/tensors/count")["data"][0], count);
        }
        count
    }

    /// Gives how many guests succeeded, and how many of those began at a checkpoint.
    fn resume(&self) -> (usize, usize) {
        let job = probe(json!({"do": "resume", "length": 1000, "steps": 5, "every": 1}));
        let results = Vec::from_iter(self.turns().flat_map(|turn| self.run_async(1, &job, turn)));
        results.iter().for_each(|it| assert_eq!(it["outputs"]["y"]["data"], json!([-1.0])));
        (results.len(), results.iter().filter(|result| result["result"] != 0).count())
    }

    /// An append whose reply was lost is sent again, and `If-Match` keeps it from counting twice.
    fn append(&self) {
        for turn in self.turns() {
            let (list, rows) = ("/v1/tensors?prefix=rows", (turn + 1) * ROWS);
            let listed = self.get(1, list)["tensors"][0].take();
            assert_eq!(listed["shape"][0], rows);
            let reply = self.ask(1, |client| {
                let request = client.request("POST", "/v1/tensors/rows/rows");
                let request = request.header("if-match", listed["etag"].as_str().unwrap());
                request.attempt(&longs(rows..rows + ROWS))
            });
            assert!(matches!(reply.status, 200 | 412), "{reply}");
            self.acknowledged_rows.store(rows + ROWS, SeqCst);
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// Jobs that are not async may fail, but see all that was acknowledged, and write all or nothing.
    fn read(&self) {
        let nodes = [
            node("ReduceSum", &["x"], "sum"),
            node("Size", &["x"], "size"),
            node("Add", &["a", "b"], "zero"),
            node("Max", &["sum", "a"], "next_a"),
            node("Neg", &["next_a"], "next_b"),
        ];
        let job = json!({
            "wave": {"nodes": nodes, "outputs": ["sum", "size", "zero", "next_a", "next_b"]},
            "inputs": {"x": stored("rows"), "a": stored("a"), "b": stored("b")},
            "store": {"next_a": "a", "next_b": "b"},
        });
        for turn in self.turns() {
            let (least, job) = (self.acknowledged_rows.load(SeqCst), self.pin(&job, turn));
            let reply = self.ask(1, |client| client.request("POST", "/v1/jobs").attempt(&job));
            let result = reply.json();
            if ["device-failed", "tensor-lost", "quarantined"]
                .iter()
                .all(|&it| result["code"] != it)
            {
                let output = |name: &str| result["outputs"][name]["data"][0].as_i64();
                let size = output("size").unwrap_or_else(|| panic!("{reply}"));
                assert!(size >= least && size % ROWS == 0, "{size} rows, of {least}");
                assert_eq!((output("sum"), output("zero")), (Some(size * (size - 1) / 2), Some(0)));
            }
            self.answers.fetch_add(1, SeqCst);
        }
    }
}

/// Ends the load even if the thread that kills fails.
struct Ending<'a>(&'a Load);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

/// Says whether it was the gateway.
fn kill_one(server: &mut Server, load: &Load, random: &mut fastrand::Rng) -> bool {
    if let Some(sidecar) = random.choice(server.process().children()).filter(|_| random.u8(..3) > 0)
    {
        sidecar.kill();
        eventually("the sidecar ends", || !sidecar.is_running());
        return false;
    }
    let (clients, sidecars) =
        (load.clients.write().unwrap().take().unwrap(), server.process().children());
    server.kill();
    eventually("no sidecar is left", || !sidecars.iter().any(|sidecar| sidecar.is_running()));
    server.restart();
    let clients = clients.each_ref().map(|client| server.client(Some(client.token())));
    *load.clients.write().unwrap() = Some(clients.into());
    true
}

fn assert_nothing_is_left(server: &Server, clients: &[Client; 2]) {
    for client in clients {
        eventually("nothing is reserved", || {
            client.usage("reserved_bytes") + client.usage("running_jobs") == 0
        });
        for (kind, field, query) in [("jobs", "id", "?forget=true"), ("tensors", "name", "")] {
            while let page = client.get(&format!("/v1/{kind}")).json()[kind].take()
                && page != json!([])
            {
                for name in page.as_array().unwrap().iter().filter_map(|it| it[field].as_str()) {
                    client.delete(&format!("/v1/{kind}/{name}{query}")).expect(204);
                }
            }
        }
        assert_eq!(client.usage("stored_bytes"), 0);
    }
    server.admin().delete("/v1/modules/shared/probe").expect(204);
    let blobs = server.data().join("blobs");
    eventually("no file is left", || fs::read_dir(&blobs).unwrap().next().is_none());
}

#[test]
fn nothing_is_lost_repeated_or_left_over_whatever_is_killed() {
    let (mut setup, mut load) = (Setup::without_drivers(), Load::default());
    load.devices = vec!["cpu".into()];
    if env::var_os("WAVEGATE_TEST_DEVICES").is_some() {
        (setup, load.devices) =
            (Setup::default(), devices().iter().map(|it| it.id.clone()).collect());
    }
    setup.args.push("--workers=2".into());
    let Some(mut server) = server_with_probe(setup) else { return };
    let clients = [server.tenant_with(json!({"concurrent_jobs": 1})), server.tenant()];
    clients[0].put("/v1/tensors/count", &longs(0..1)).ok();
    for (name, length) in [("rows", ROWS), ("a", 1), ("b", 1)] {
        clients[1].put(&format!("/v1/tensors/{name}"), &longs(0..length)).ok();
    }
    load.clients = Some(clients.into()).into();

    let kills = setting("WAVEGATE_TEST_KILLS", KILLS);
    let mut random = fastrand::Rng::with_seed(setting("WAVEGATE_TEST_SEED", 1));
    let (gateways, counted, (guests, resumed)) = thread::scope(|scope| {
        let (count, resume) = (scope.spawn(|| load.count()), scope.spawn(|| load.resume()));
        let others = [scope.spawn(|| load.append()), scope.spawn(|| load.read())];
        let ending = Ending(&load);
        let has_failed = || {
            count.is_finished() || resume.is_finished() || others.iter().any(|it| it.is_finished())
        };
        let kill = |_: &u64| {
            let answers = load.answers.load(SeqCst);
            eventually("jobs are answered", || {
                load.answers.load(SeqCst) > answers + 1 || has_failed()
            });
            thread::sleep(Duration::from_millis(random.u64(..LONGEST_CALM_MS)));
            kill_one(&mut server, &load, &mut random)
        };
        let gateways = (0..kills).take_while(|_| !has_failed()).filter(kill).count();
        drop(ending);
        (gateways, count.join().unwrap(), resume.join().unwrap())
    });
    let (rows, answers) = (load.acknowledged_rows.into_inner(), load.answers.into_inner());
    println!(
        "{kills} kills, {gateways} of the gateway: {counted} counted jobs, {guests} guests of which \
         {resumed} resumed, {rows} rows, {answers} other jobs"
    );
    assert!(counted > 0 && guests > 0 && rows > ROWS);
    let clients = load.clients.into_inner().unwrap().unwrap();
    assert_eq!(clients[1].get("/v1/tensors/rows").json(), longs(0..rows));
    assert_nothing_is_left(&server, &clients);
}
