//! The interface `numbered`, from a guest that makes its numbers up. The SDKs' tests use it well.

use serde_json::json;
use wavegate_tests::{Server, devices};

use crate::descriptor::assert_unharmed;
use crate::modules::upload;

const GUEST: &str = r#"(component
  (import "wavegate:host/numbered@0.1.0" (instance $host
    (export "release" (func (param "tensor" u32)))
    (export "item" (func (param "tensor" u32) (result f64)))
    (export "evaluate" (func (param "first" u32) (param "second" u32) (result bool)))
    (export "apply" (func (param "form" u32) (param "first" f64) (param "second" f64) (result u32)))))
  (core func $release (canon lower (func $host "release")))
  (core func $item (canon lower (func $host "item")))
  (core func $evaluate (canon lower (func $host "evaluate")))
  (core func $apply (canon lower (func $host "apply")))
  (core module $main
    (import "" "release" (func $release (param i32)))
    (import "" "item" (func $item (param i32) (result f64)))
    (import "" "evaluate" (func $evaluate (param i32 i32) (result i32)))
    (import "" "apply" (func $apply (param i32 f64 f64) (result i32)))
    (memory (export "memory") 1)
    (func (export "run") (result i32) CALL (i32.const 0)))
  (core instance $main (instantiate $main (with "" (instance
    (export "release" (func $release)) (export "item" (func $item))
    (export "evaluate" (func $evaluate)) (export "apply" (func $apply))))))
  (type $fields (record (field "code" string) (field "detail" string) (field "pointer" (option string))))
  (export $error "error" (type $fields))
  (func (export "run") (result (result (option string) (error $error)))
    (canon lift (core func $main "run") (memory (core memory $main "memory")))))"#;

#[test]
fn a_number_that_the_guest_does_not_hold_traps() {
    let tenant = Server::shared().tenant();
    let run = |call: &str| {
        upload(&tenant, "forger", &wat::parse_str(GUEST.replace("CALL", call)).unwrap()).ok();
        tenant.job(&json!({"module": "forger"}))
    };
    run("(drop (call $evaluate (i32.const 0) (i32.const 0)))").ok();
    for (call, cause) in [
        ("(call $release (i32.const 0))", "no tensor numbered 0"),
        ("(drop (call $item (i32.const -1)))", "no tensor numbered 4294967295"),
        ("(drop (call $evaluate (i32.const 0) (i32.const 1)))", "no tensor numbered 1"),
        ("(drop (call $apply (i32.const 0) (f64.const 0) (f64.const 0)))", "no form 0"),
    ] {
        run(call).refused(422, "guest-trap").naming(cause);
    }
    assert_unharmed(&tenant, &devices()[0]);
}
