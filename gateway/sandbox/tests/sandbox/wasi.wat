;; A guest written with no SDK. It takes a random number and prints "hello" through WASI.
(component
  (import "wavegate:host/errors@0.1.0" (instance $errors
    (type $record (record (field "code" string) (field "detail" string) (field "pointer" (option string))))
    (export "error" (type (eq $record)))))
  (alias export $errors "error" (type $error))
  (import "wasi:random/random@0.2.0" (instance $random (export "get-random-u64" (func (result u64)))))
  (import "wasi:io/error@0.2.0" (instance $io-errors (export "error" (type (sub resource)))))
  (alias export $io-errors "error" (type $io-error))
  (import "wasi:io/streams@0.2.0" (instance $streams
    (export "output-stream" (type $stream (sub resource)))
    (export "error" (type $cause (eq $io-error)))
    (type $variant (variant (case "last-operation-failed" (own $cause)) (case "closed")))
    (export "stream-error" (type $failure (eq $variant)))
    (export "[method]output-stream.blocking-write-and-flush"
      (func (param "self" (borrow $stream)) (param "contents" (list u8)) (result (result (error $failure)))))))
  (alias export $streams "output-stream" (type $output-stream))
  (import "wasi:cli/stdout@0.2.0" (instance $stdout
    (export "output-stream" (type $stream (eq $output-stream)))
    (export "get-stdout" (func (result (own $stream))))))

  (core module $Data (memory (export "memory") 1) (data (i32.const 64) "hello\n"))
  (core instance $data (instantiate $Data))
  (alias core export $data "memory" (core memory $memory))
  (core func $random (canon lower (func $random "get-random-u64")))
  (core func $stdout (canon lower (func $stdout "get-stdout")))
  (core func $write
    (canon lower (func $streams "[method]output-stream.blocking-write-and-flush") (memory $memory)))

  (core module $Main
    (import "host" "memory" (memory 1))
    (import "host" "random" (func $random (result i64)))
    (import "host" "stdout" (func $stdout (result i32)))
    (import "host" "write" (func $write (param i32 i32 i32 i32)))
    (func (export "run") (result i32)
      (drop (call $random))
      (call $write (call $stdout) (i32.const 64) (i32.const 6) (i32.const 32))
      ;; A later instance must not see this.
      (i32.store8 (i32.const 64) (i32.const 106))
      ;; Zeros lie at this address, and they read as ok(none).
      (i32.const 0)))
  (core instance $main (instantiate $Main (with "host" (instance
    (export "memory" (memory $memory))
    (export "random" (func $random))
    (export "stdout" (func $stdout))
    (export "write" (func $write))))))

  (func (export "run") (result (result (option string) (error $error)))
    (canon lift (core func $main "run") (memory $memory))))
