// Write Wavegate guests in C. A guest defines wg_main.
//
// The first call that fails sets wg_error(). Later calls then do nothing and give zeros, so an
// expression needs no checks, and the job fails with that error unless it is cleared.
#ifndef WAVEGATE_H
#define WAVEGATE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WG_PRINTF __attribute__((format(printf, 1, 2)))
// A list's address and length, from its items.
#define WG_ITEMS(type, ...) \
  (const type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type)

void wg_main(void);

// Errors.

typedef struct {
  const char *code, *detail;
  const char *pointer;  // NULL if there is none.
} wg_failure;

const wg_failure *wg_error(void);  // NULL if nothing has failed.
void wg_clear_error(void);
WG_PRINTF void wg_fail(const char *format, ...);

// Tensors.

// clang-format off
typedef enum {
  WG_BOOL, WG_I8, WG_I16, WG_I32, WG_I64, WG_U8, WG_U16, WG_U32, WG_U64,
  WG_F16, WG_BF16, WG_F32, WG_F64
} wg_dtype;

typedef enum {
  WG_IS_ABSENT, WG_IS_TENSOR, WG_IS_INTEGER, WG_IS_NUMBER, WG_IS_INTEGERS, WG_IS_NUMBERS,
  WG_IS_TEXT, WG_IS_JSON
} wg_form;
// clang-format on

// An immutable array, or numbers that stand for one as an operator's input. All zeros is "absent".
typedef struct {
  uint8_t form;
  union {
    int32_t handle;
    int64_t integer;
    double number;
    struct {
      const void *items;
      size_t count;
    } list;
  };
} wg_tensor;

typedef struct {
  size_t rank;
  uint64_t dims[8];
} wg_dims;

typedef struct {
  const wg_tensor *items;
  size_t count;
} wg_list;

typedef struct {
  wg_tensor values, indices;
} wg_pair;

// Numbers take the dtype that the operator wants in their place, or else f32 or i64.
#define wg_number(value) ((wg_tensor){WG_IS_NUMBER, .number = (value)})
#define wg_integer(value) ((wg_tensor){WG_IS_INTEGER, .integer = (value)})
#define WG_NUMBERS(...) ((wg_tensor){WG_IS_NUMBERS, .list = {WG_ITEMS(double, __VA_ARGS__)}})
#define WG_INTS(...) ((wg_tensor){WG_IS_INTEGERS, .list = {WG_ITEMS(int64_t, __VA_ARGS__)}})
#define WG_LIST(...) ((wg_list){WG_ITEMS(wg_tensor, __VA_ARGS__)})
#define WG_DIMS(...) ((wg_dims){sizeof((uint64_t[]){__VA_ARGS__}) / 8, {__VA_ARGS__}})

// Copies `bytes` of elements, in row-major order. `(wg_dims){0}` is rank 0.
wg_tensor wg_create(wg_dtype dtype, wg_dims shape, const void *elements, size_t bytes);
wg_tensor wg_stored(const char *name);
wg_dtype wg_dtype_of(wg_tensor tensor);
wg_dims wg_shape_of(wg_tensor tensor);
// Computes a tensor, and copies its elements, which must fill exactly `bytes`.
bool wg_read(wg_tensor tensor, void *into, size_t bytes);
// Computes a tensor of one element.
double wg_item(wg_tensor tensor);
// Computes several tensors now, in one wave, so that they share its work.
#define wg_evaluate(...) wg_evaluate_list(WG_LIST(__VA_ARGS__))
void wg_evaluate_list(wg_list tensors);

// Tensors last until the job ends. In a loop, wg_release(scope, a, b) gives up those that have been
// made since wg_scope(), except a and b.
size_t wg_scope(void);
#define wg_release(scope, ...) wg_release_list(scope, WG_LIST({0}, __VA_ARGS__))
void wg_release_list(size_t scope, wg_list kept);

// Operators. Each has a macro in wavegate_ops.h, which comes down to this.

typedef struct {
  const char *name;
  wg_tensor value;
} wg_named;

// Checks a node now. It runs when one of its first `count` outputs is needed.
void wg_apply(const char *operator_name, wg_list inputs, wg_list more_inputs,
              const wg_named *attributes, size_t attribute_count, wg_tensor *outputs, size_t count);
wg_tensor wg_text(const char *text);  // Absent if it is NULL.
wg_tensor wg_json(const char *json);
wg_tensor wg_dtype_name(int64_t dtype);

// Whole waves, which are checked once and can be run many times.

typedef struct {
  int32_t handle;
} wg_wave;

typedef struct {
  int32_t handle;
} wg_completion;

wg_wave wg_parse_wave(const char *json);
wg_wave wg_stored_wave(const char *name);
void wg_drop_wave(wg_wave wave);
// Queues a wave without waiting for it: wg_submit(wave, {"x", x}, {"w", w}).
#define wg_submit(wave, ...) wg_submit_list(wave, WG_ITEMS(wg_named, __VA_ARGS__))
wg_completion wg_submit_list(wg_wave wave, const wg_named *inputs, size_t count);
// Waits, once, for all `count` outputs in their declared order.
bool wg_wait(wg_completion completion, wg_tensor *outputs, size_t count);

// The job. What it gives lasts until it ends.

const char *wg_args(void);             // The descriptor's `args`, as JSON.
const char *wg_arg(const char *name);  // One field of them, as JSON, or NULL.
double wg_arg_number(const char *name, double otherwise);
wg_tensor wg_input(const char *name);
void wg_output(const char *name, wg_tensor tensor);
WG_PRINTF void wg_result(const char *format, ...);  // Must print JSON.
WG_PRINTF void wg_emit(const char *format, ...);    // Must print JSON.
WG_PRINTF void wg_print(const char *format, ...);   // Adds a line to the log.
void wg_progress(uint64_t done, uint64_t total);

typedef struct {
  const char *id, *name;
  uint64_t memory_bytes;
} wg_device;

// Describes one of the devices that the job's waves may run on. False past the last.
bool wg_device_at(size_t index, wg_device *device);

// Checkpoints, from which an async job goes on after a crash.

// Replaces the job's checkpoint, and syncs it: wg_save_checkpoint(&turn, sizeof turn, {"x", x}).
#define wg_save_checkpoint(state, bytes, ...) \
  wg_save_checkpoint_list(state, bytes, WG_ITEMS(wg_named, __VA_ARGS__))
void wg_save_checkpoint_list(const void *state, size_t bytes, const wg_named *tensors,
                             size_t count);
// Fills in the state, and the tensors in their saved order. False, with both untouched, if the job
// has saved nothing.
bool wg_load_checkpoint(void *state, size_t bytes, wg_tensor *tensors, size_t count);

#include "wavegate_ops.h"

#endif
