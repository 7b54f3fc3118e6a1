//! What `compile` and `load` accept and refuse.

use wavegate_sandbox::{Outcome, Sandbox, compile, engine_version};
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
