;; A guest with no SDK, in WebAssembly's text format. It gives the square root of the job's first
;; input as the output `y`. It imports only what it calls, with the types that wit/host.wit gives.
(component
  (import "wavegate:host/errors@0.1.0" (instance $errors
    (type $record (record (field "code" string) (field "detail" string) (field "pointer" (option string))))
    (export "error" (type (eq $record)))))
  (alias export $errors "error" (type $error))
  (import "wavegate:host/tensors@0.1.0" (instance $tensors (export "tensor" (type (sub resource)))))
  (alias export $tensors "tensor" (type $tensor))
  (import "wavegate:host/operators@0.1.0" (instance $operators
    (export "error" (type $e (eq $error)))
    (export "tensor" (type $t (eq $tensor)))
    (type $variant (variant
      (case "absent") (case "tensor" (borrow $t)) (case "integer" s64) (case "number" f64)
      (case "integers" (list s64)) (case "numbers" (list f64)) (case "text" string) (case "json" string)))
    (export "argument" (type $a (eq $variant)))
    (export "apply" (func
      (param "operator" string) (param "inputs" (list $a)) (param "attributes" (list (tuple string $a)))
      (param "outputs" u32) (result (result (list (own $t)) (error $e)))))))
  (import "wavegate:host/job@0.1.0" (instance $job
    (export "error" (type $e (eq $error)))
    (export "tensor" (type $t (eq $tensor)))
    (export "inputs" (func (result (result (list (tuple string (own $t))) (error $e)))))
    (export "output" (func (param "name" string) (param "value" (borrow $t)) (result (result (error $e)))))))

  ;; The memory, and the allocator that the host puts its lists and strings in it with.
  (core module $Heap
    (memory (export "memory") 8)
    (data (i32.const 64) "Sqrt" "y")
    (global $top (mut i32) (i32.const 256))
    (func (export "realloc") (param i32 i32 i32) (param $bytes i32) (result i32)
      (global.get $top)
      (global.set $top
        (i32.and (i32.add (i32.add (global.get $top) (local.get $bytes)) (i32.const 7)) (i32.const -8)))))
  (core instance $heap (instantiate $Heap))
  (alias core export $heap "memory" (core memory $memory))
  (alias core export $heap "realloc" (core func $realloc))
  (core func $inputs (canon lower (func $job "inputs") (memory $memory) (realloc $realloc)))
  (core func $apply (canon lower (func $operators "apply") (memory $memory) (realloc $realloc)))
  (core func $output (canon lower (func $job "output") (memory $memory) (realloc $realloc)))

  ;; Each call writes its result at address 0: a byte that is 1 for an error, and a payload at 4.
  ;; `run`'s own result has that layout too, so a refusal is returned as it lies.
  (core module $Main
    (import "host" "memory" (memory 1))
    (import "host" "inputs" (func $inputs (param i32)))
    (import "host" "apply" (func $apply (param i32 i32 i32 i32 i32 i32 i32 i32)))
    (import "host" "output" (func $output (param i32 i32 i32 i32)))
    (func $failed (result i32) (i32.load8_u (i32.const 0)))
    (func $list (result i32) (i32.load (i32.const 4)))
    (func (export "run") (result i32)
      (block $refused
        (call $inputs (i32.const 0))
        (br_if $refused (call $failed))
        ;; One argument, at address 80: the case `tensor` if there is an input, and its handle.
        (i32.store8 (i32.const 80) (i32.ne (i32.load (i32.const 8)) (i32.const 0)))
        (i32.store (i32.const 88) (i32.load offset=8 (call $list)))
        (call $apply
          (i32.const 64) (i32.const 4) (i32.const 80) (i32.const 1) (i32.const 0) (i32.const 0)
          (i32.const 1) (i32.const 0))
        (br_if $refused (call $failed))
        (call $output (i32.const 68) (i32.const 1) (i32.load (call $list)) (i32.const 0))
        (br_if $refused (call $failed))
        ;; The result is ok(none).
        (i32.store8 (i32.const 4) (i32.const 0)))
      (i32.const 0)))
  (core instance $main (instantiate $Main (with "host" (instance
    (export "memory" (memory $memory))
    (export "inputs" (func $inputs))
    (export "apply" (func $apply))
    (export "output" (func $output))))))

  (func (export "run") (result (result (option string) (error $error)))
    (canon lift (core func $main "run") (memory $memory))))
