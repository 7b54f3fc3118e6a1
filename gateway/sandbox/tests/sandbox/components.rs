//! What `compile` and `load` accept and refuse.

use std::time::Duration;

use wavegate_sandbox::{Limits, Outcome, Sandbox, compile, engine_version};
use wavegate_wave::{Code, Result};

use crate::mock::Mock;
use crate::{ample, brief, load};

const WASI: &str = include_str!("wasi.wat");
const MEMORY: &str = r#"(memory (export "memory") 1)"#;

fn compile_text(text: &str) -> Result<Vec<u8>> {
    compile(&wat::parse_str(text).unwrap())
}

/// The WASI guest, with more in the module that has its memory.
fn with_fields(fields: &str) -> String {
    WASI.replace(MEMORY, &format!("{MEMORY} {fields}"))
}

#[tokio::test]
async fn wasi_output_reaches_the_log_from_a_fresh_instance_each_time() {
    let sandbox = Sandbox::new(1).unwrap();
    let guest = load(&sandbox, &compile_text(WASI).unwrap());
    for _ in 0..3 {
        let Outcome { result, log, .. } = sandbox.run(&guest, Mock::default(), ample()).await;
        assert_eq!((result, log.as_str()), (Ok(None), "hello\n"));
    }
}

#[tokio::test]
async fn an_instance_that_was_made_ahead_is_fresh_and_within_its_jobs_limit() {
    let sandbox = Sandbox::new(1).unwrap();
    let guest = load(&sandbox, &compile_text(WASI).unwrap());
    for turn in 0..40 {
        let memory_bytes = if turn % 10 == 9 { 1000 } else { 1 << 20 };
        let limits = Limits { memory_bytes, ..ample() };
        let Outcome { result, log, .. } = sandbox.run(&guest, Mock::default(), limits).await;
        match memory_bytes {
            1000 => assert_eq!(result.unwrap_err().code, Code::GuestMemory),
            _ => assert_eq!((result, log.as_str()), (Ok(None), "hello\n")),
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

#[tokio::test]
async fn a_start_that_calls_out_runs_within_its_job() {
    let sandbox = Sandbox::new(1).unwrap();
    let run = r#"(func (export "run") (result i32)"#;
    let start =
        "(func $start (call $write (call $stdout) (i32.const 64) (i32.const 1) (i32.const 32)))
        (start $start)";
    let guest =
        load(&sandbox, &compile_text(&WASI.replace(run, &format!("{start} {run}"))).unwrap());
    for _ in 0..10 {
        let Outcome { result, log, .. } = sandbox.run(&guest, Mock::default(), ample()).await;
        assert_eq!((result, log.as_str()), (Ok(None), "hhello\n"));
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

#[tokio::test]
async fn a_guest_of_several_memories_takes_several_slots() {
    let sandbox = Sandbox::new(4).unwrap();
    // The large memory makes it yield while it holds them all.
    let guest = load(&sandbox, &compile_text(&with_fields("(memory 1) (memory 512)")).unwrap());
    let run = || sandbox.run(&guest, Mock::default(), ample());
    let (first, second) = tokio::join!(run(), run());
    assert_eq!((first.result, second.result), (Ok(None), Ok(None)));
}

#[tokio::test]
async fn the_limits_hold_during_instantiation() {
    let sandbox = Sandbox::new(1).unwrap();
    for (fields, limits, code) in [
        ("(memory 600) (memory 600)", ample as fn() -> _, Code::GuestMemory),
        ("(func $spin (loop (br 0))) (start $spin)", brief, Code::DeadlineExceeded),
    ] {
        let guest = load(&sandbox, &compile_text(&with_fields(fields)).unwrap());
        let error = sandbox.run(&guest, Mock::default(), limits()).await.result.unwrap_err();
        assert_eq!(error.code, code, "{error}");
    }
}

#[test]
fn what_is_not_a_guest_is_refused_with_the_cause() {
    let wrong_result = WASI.replace("(result (option string) (error", "(result string (error");
    let cases = [
        (compile(b""), "not WebAssembly"),
        (compile(&wat::parse_str(WASI).unwrap()[..200]), "end-of-file"),
        (compile_text("(module)"), "core WebAssembly module"),
        (compile_text("(component)"), "`run`"),
        (compile_text(r#"(component (import "mystery" (func)))"#), "`mystery`"),
        (compile_text(&wrong_result), "does not fit the world"),
        (compile_text(&with_fields("(table 10000000 funcref)")), "table"),
        (compile_text(&with_fields(&"(memory 1)".repeat(4))), "memories"),
    ];
    for (result, cause) in cases {
        let error = result.map(drop).expect_err(cause);
        assert!(error.code == Code::InvalidModule && error.detail.contains(cause), "{error}");
    }
}

#[test]
fn a_missing_artifact_is_the_services_fault() {
    let folder = tempfile::tempdir().unwrap();
    let error = Sandbox::new(1).unwrap().load(&folder.path().join(engine_version())).err().unwrap();
    assert_eq!(error.code, Code::StorageFailed);
}

#[test]
fn only_the_runner_has_small_pages() {
    let error = compile_text(&with_fields("(memory 4096 (pagesize 1))")).unwrap_err();
    assert!(error.code == Code::InvalidModule && error.detail.contains("page size"), "{error}");
}
