//! A tenant's guest on the Rust SDK: `guest-sdk/probe`.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde_json::{Value, json};
use wavegate_sandbox::{Guest, Limits, Outcome, Sandbox, compile};
use wavegate_wave::{Code, Error};

use crate::mock::{Mock, vector};
use crate::{MEMORY_BYTES, ample, brief, load};

static ARTIFACT: LazyLock<Option<Vec<u8>>> = LazyLock::new(|| {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../.tools/guests/probe.wasm");
    Some(compile(&std::fs::read(path).ok()?).unwrap())
});

struct Probe {
    sandbox: Sandbox,
    guest: Guest,
}

impl Probe {
    fn new() -> Option<Self> {
        let Some(artifact) = &*ARTIFACT else {
            eprintln!("skipped: guest-sdk/build.sh has not built the test guest");
            return None;
        };
        let sandbox = Sandbox::new(4).unwrap();
        Some(Self { guest: load(&sandbox, artifact), sandbox })
    }

    async fn run_with(&self, args: Value, host: Mock, limits: Limits) -> Outcome<Mock> {
        self.sandbox.run(&self.guest, Mock { args: args.to_string(), ..host }, limits).await
    }

    async fn run(&self, args: Value) -> Outcome<Mock> {
        let host = Mock { inputs: vec![("x".into(), vector(&[1.0, 2.0]))], ..Mock::default() };
        self.run_with(args, host, ample()).await
    }

    async fn answer(&self, args: Value) -> Value {
        serde_json::from_str(&self.run(args).await.result.unwrap().unwrap()).unwrap()
    }

    async fn error(&self, args: Value) -> Error {
        self.run(args).await.result.unwrap_err()
    }
}

#[tokio::test]
async fn arguments_results_and_tensors_cross_over() {
    let Some(probe) = Probe::new() else { return };
    let value = json!({"a": [1, "é", null]});
    assert_eq!(probe.answer(json!({"do": "echo", "value": value})).await, value);
    assert_eq!(probe.run(json!({"do": "echo", "value": null})).await.result, Ok(None));
    assert_eq!(probe.answer(json!({"do": "copy-inputs"})).await, json!({"x": [2]}));
    assert_eq!(probe.answer(json!({"do": "read-stored", "name": "x"})).await, json!([1.0, 2.0]));
    let created = probe.run(json!({"do": "create", "shape": [2], "values": [3, 4]})).await;
    assert_eq!(created.host.outputs, [("y".into(), vector(&[3.0, 4.0]))]);
}

#[tokio::test]
async fn several_waves_fly_at_once_and_every_handle_comes_back() {
    let Some(probe) = Probe::new() else { return };
    let Outcome { host, result, .. } =
        probe.run(json!({"do": "negate", "values": [0.5], "times": 3})).await;
    assert_eq!(result.unwrap().unwrap(), "[[0.5],[0.5],[0.5]]");
    assert!(host.tensors.is_empty() && host.waves.is_empty() && host.completions.is_empty());
}

#[tokio::test]
async fn only_the_hosts_own_errors_keep_their_codes() {
    let Some(probe) = Probe::new() else { return };
    let passed_on = probe.error(json!({"do": "run", "wave": "gone"})).await;
    assert_eq!(passed_on, Error::new(Code::NotFound, "no wave gone"));

    let forged = probe.error(json!({"do": "fail", "code": "device-failed"})).await;
    let expected = Error::new(Code::GuestFailed, "device-failed: made up");
    assert_eq!(forged, expected.within("code").within("args"));
}

#[tokio::test]
async fn each_misdeed_fails_its_own_job_with_its_cause() {
    let Some(probe) = Probe::new() else { return };
    let create = |shape: &[u32]| json!({"do": "create", "shape": shape, "values": [1]});
    let cases = [
        (json!({"do": "panic"}), Code::GuestTrap, "the probe was told to panic"),
        (json!({"do": "recurse"}), Code::GuestTrap, "probe::recurse"),
        (json!({"do": "trap-in-flight"}), Code::GuestTrap, "unreachable"),
        (json!({"do": "allocate"}), Code::GuestMemory, "limit is 67108864"),
        (json!({"do": "leak-handles"}), Code::LimitExceeded, "too many handles"),
        (json!({"do": "bad-json"}), Code::GuestFailed, "not JSON"),
        (json!({"do": "dance"}), Code::GuestFailed, "unknown variant `dance`"),
        (create(&[2]), Code::DataLength, "takes 8 bytes"),
        (create(&[1; 9]), Code::RankMismatch, "rank 9"),
        (create(&[u32::MAX; 3]), Code::SizeOverflow, "too large"),
    ];
    for (args, code, cause) in cases {
        let error = probe.error(args).await;
        assert!(error.code == code && error.detail.contains(cause), "{error}");
        assert_eq!(probe.answer(json!({"do": "echo", "value": 1})).await, json!(1));
    }
}

#[tokio::test]
async fn a_tensor_that_cannot_fit_is_not_fetched() {
    let Some(probe) = Probe::new() else { return };
    let inputs = vec![("x".into(), vector(&vec![0.0; MEMORY_BYTES / 16 + 1]))];
    let limits = Limits { memory_bytes: MEMORY_BYTES / 4, ..ample() };
    let args = json!({"do": "read-stored", "name": "x"});
    let outcome = probe.run_with(args, Mock { inputs, ..Mock::default() }, limits).await;
    let error = outcome.result.unwrap_err();
    assert!(error.code == Code::GuestMemory && error.detail.contains("reading f32["), "{error}");
}

#[tokio::test]
async fn the_log_keeps_its_end() {
    let Some(probe) = Probe::new() else { return };
    assert_eq!(probe.run(json!({"do": "log", "lines": 2})).await.log, "line 0\nline 1\n");
    let log = probe.run(json!({"do": "log", "lines": 20_000})).await.log;
    assert!(log.len() < 70_000 && log.ends_with("line 19999\n"));
    assert!(log.lines().next().unwrap().ends_with("earlier bytes were dropped]"));
}

#[tokio::test]
async fn a_loop_stops_at_its_deadline() {
    let Some(probe) = Probe::new() else { return };
    let outcome = probe.run_with(json!({"do": "loop"}), Mock::default(), brief()).await;
    assert_eq!(outcome.result.unwrap_err().code, Code::DeadlineExceeded);
}

#[tokio::test]
async fn long_work_leaves_the_worker_and_finishes() {
    let Some(probe) = Probe::new() else { return };
    let turns = 50_000_000u64;
    let outcome = probe.run(json!({"do": "count", "turns": turns})).await;
    assert_eq!(outcome.result.unwrap().unwrap(), (turns * (turns - 1) / 2).to_string());
    assert_ne!(outcome.host.output_thread.unwrap(), std::thread::current().id());
}

#[tokio::test]
async fn a_loop_lets_other_jobs_by_and_ends_when_dropped() {
    let Some(probe) = Probe::new() else { return };
    let alive = Arc::new(());
    let host = Mock { _alive: Some(alive.clone()), ..Mock::default() };
    let others = async {
        for _ in 0..20 {
            tokio::time::sleep(Duration::from_millis(1)).await;
            assert_eq!(probe.answer(json!({"do": "echo", "value": 1})).await, json!(1));
        }
    };
    tokio::select! {
        _ = probe.run_with(json!({"do": "loop"}), host, ample()) => panic!("the loop ended first"),
        () = others => {}
    }
    let dropped = async {
        while Arc::strong_count(&alive) > 1 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), dropped).await.unwrap();
}
