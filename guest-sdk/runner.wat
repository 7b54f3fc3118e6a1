;; The built-in guest: runs the job's wave on the job's inputs.
;;
;; Every job that names a wave pays for an instance of it. A compiler's component would have a third
;; core module, a table and a call to free the result, which together cost more than its work.
(component
  (import "wavegate:host/errors@0.1.0" (instance $errors
    (type $record (record (field "code" string) (field "detail" string) (field "pointer" (option string))))
    (export "error" (type (eq $record)))))
  (alias export $errors "error" (type $error))
  (import "wavegate:host/tensors@0.1.0" (instance $tensors (export "tensor" (type (sub resource)))))
  (alias export $tensors "tensor" (type $tensor))
  (import "wavegate:host/waves@0.1.0" (instance $waves
    (export "error" (type $e (eq $error)))
    (export "tensor" (type $t (eq $tensor)))
    (export "wave" (type $w (sub resource)))
    (export "completion" (type $c (sub resource)))
    (export "[method]wave.submit" (func
      (param "self" (borrow $w)) (param "inputs" (list (tuple string (borrow $t))))
      (result (result (own $c) (error $e)))))
    (export "[static]completion.wait" (func
      (param "this" (own $c)) (result (result (list (tuple string (own $t))) (error $e)))))))
  (alias export $waves "wave" (type $wave))
  (import "wavegate:host/job@0.1.0" (instance $job
    (export "error" (type $e (eq $error)))
    (export "tensor" (type $t (eq $tensor)))
    (export "wave" (type $w (eq $wave)))
    (export "given-wave" (func (result (result (own $w) (error $e)))))
    (export "inputs" (func (result (result (list (tuple string (own $t))) (error $e)))))
    (export "output" (func (param "name" string) (param "value" (borrow $t)) (result (result (error $e)))))))

  ;; It never frees. A small job fits in one of the host's pages, which is cleared with no system call.
  (core module $Heap
    (memory (export "memory") 4096 (pagesize 1))
    (global $top (mut i32) (i32.const 64))
    (func (export "realloc") (param i32 i32 i32) (param $bytes i32) (result i32)
      (local $missing i32)
      (global.get $top)
      (global.set $top
        (i32.and (i32.add (i32.add (global.get $top) (local.get $bytes)) (i32.const 7)) (i32.const -8)))
      (local.set $missing (i32.sub (global.get $top) (memory.size)))
      (if (i32.gt_s (local.get $missing) (i32.const 0))
        (then (drop (memory.grow (i32.add (local.get $missing) (i32.const 65536))))))))
  (core instance $heap (instantiate $Heap))
  (alias core export $heap "memory" (core memory $memory))
  (alias core export $heap "realloc" (core func $realloc))
  (core func $wave (canon lower (func $job "given-wave") (memory $memory) (realloc $realloc)))
  (core func $inputs (canon lower (func $job "inputs") (memory $memory) (realloc $realloc)))
  (core func $submit (canon lower (func $waves "[method]wave.submit") (memory $memory) (realloc $realloc)))
  (core func $wait (canon lower (func $waves "[static]completion.wait") (memory $memory) (realloc $realloc)))
  (core func $output (canon lower (func $job "output") (memory $memory) (realloc $realloc)))

  ;; Each call writes its result at address 0: a byte that is 1 for an error, and a payload at 4.
  ;; `run`'s own result has that layout too, so a refusal is returned as it lies. No handle is given
  ;; up, since the host releases them all at the end.
  (core module $Main
    (import "host" "memory" (memory 4096 (pagesize 1)))
    (import "host" "wave" (func $wave (param i32)))
    (import "host" "inputs" (func $inputs (param i32)))
    (import "host" "submit" (func $submit (param i32 i32 i32 i32)))
    (import "host" "wait" (func $wait (param i32 i32)))
    (import "host" "output" (func $output (param i32 i32 i32 i32)))
    (func $failed (result i32) (i32.load8_u (i32.const 0)))
    ;; A handle, or a list's address.
    (func $payload (result i32) (i32.load (i32.const 4)))
    (func $length (result i32) (i32.load (i32.const 8)))
    (func (export "run") (result i32)
      (local $handle i32) (local $item i32) (local $end i32)
      (block $refused
        (call $wave (i32.const 0))
        (br_if $refused (call $failed))
        (local.set $handle (call $payload))
        (call $inputs (i32.const 0))
        (br_if $refused (call $failed))
        (call $submit (local.get $handle) (call $payload) (call $length) (i32.const 0))
        (br_if $refused (call $failed))
        (call $wait (call $payload) (i32.const 0))
        (br_if $refused (call $failed))
        ;; An output is three words: its name's address and length, and its handle.
        (local.set $item (call $payload))
        (local.set $end (i32.add (local.get $item) (i32.mul (call $length) (i32.const 12))))
        (loop $outputs
          (if (i32.lt_u (local.get $item) (local.get $end)) (then
            (call $output
              (i32.load (local.get $item)) (i32.load offset=4 (local.get $item))
              (i32.load offset=8 (local.get $item)) (i32.const 0))
            (br_if $refused (call $failed))
            (local.set $item (i32.add (local.get $item) (i32.const 12)))
            (br $outputs))))
        ;; The result is ok(none).
        (i32.store8 (i32.const 4) (i32.const 0)))
      (i32.const 0)))
  (core instance $main (instantiate $Main (with "host" (instance
    (export "memory" (memory $memory))
    (export "wave" (func $wave))
    (export "inputs" (func $inputs))
    (export "submit" (func $submit))
    (export "wait" (func $wait))
    (export "output" (func $output))))))

  (func (export "run") (result (result (option string) (error $error)))
    (canon lift (core func $main "run") (memory $memory))))
