// The host interface in the component model's canonical ABI, and what the SDK's files share.
#ifndef WAVEGATE_HOST_H
#define WAVEGATE_HOST_H

#include "wavegate.h"

typedef struct {
  void *items;
  size_t count;
} host_list;

typedef struct {
  uint8_t is_some;
  host_list text;
} host_option;

typedef struct {
  host_list code, detail;
  host_option pointer;
} host_error;

typedef struct {
  uint8_t is_some;
  host_list state, tensors;
} host_checkpoint;

typedef struct {
  uint8_t is_error;
  union {
    int32_t handle;
    host_list list;
    host_option option;
    host_checkpoint checkpoint;
    host_error error;
  };
} host_result;

typedef struct {
  host_list name;
  int32_t handle;
} host_named;

// A wg_tensor is laid out as an `argument`.
typedef struct {
  host_list name;
  wg_tensor value;
} host_attribute;

typedef struct {
  host_list id, name;
  uint64_t memory_bytes;
  host_list candidates;
} host_device;

#define IMPORT(interface, name) \
  __attribute__((import_module("wavegate:host/" interface "@0.1.0"), import_name(name)))

IMPORT("tensors", "[static]tensor.create")
void host_create(int32_t dtype, const uint64_t *, size_t, const void *, size_t, host_result *);
IMPORT("tensors", "[static]tensor.stored") void host_stored(const char *, size_t, host_result *);
IMPORT("tensors", "[method]tensor.dtype") int32_t host_dtype(int32_t);
IMPORT("tensors", "[method]tensor.shape") void host_shape(int32_t, host_list *);
IMPORT("tensors", "[method]tensor.read") void host_read(int32_t, host_result *);
IMPORT("tensors", "[resource-drop]tensor") void host_drop_tensor(int32_t);

IMPORT("operators", "apply")
void host_apply(const char *, size_t, const wg_tensor *, size_t, const host_attribute *, size_t,
                size_t outputs, host_result *);
IMPORT("operators", "evaluate") void host_evaluate(const int32_t *, size_t, host_result *);

IMPORT("waves", "[static]wave.parse") void host_parse(const char *, size_t, host_result *);
IMPORT("waves", "[static]wave.stored") void host_stored_wave(const char *, size_t, host_result *);
IMPORT("waves", "[method]wave.submit")
void host_submit(int32_t, const host_named *, size_t, host_result *);
IMPORT("waves", "[static]completion.wait") void host_wait(int32_t, host_result *);
IMPORT("waves", "[resource-drop]wave") void host_drop_wave(int32_t);

IMPORT("job", "args") void host_args(host_list *);
IMPORT("job", "arg") void host_arg(const char *, size_t, host_option *);
IMPORT("job", "inputs") void host_inputs(host_result *);
IMPORT("job", "output") void host_output(const char *, size_t, int32_t, host_result *);
IMPORT("job", "log") void host_log(const char *, size_t);
IMPORT("job", "devices") void host_devices(host_list *);
IMPORT("job", "progress") void host_progress(uint64_t, uint64_t);
IMPORT("job", "emit") void host_emit(const char *, size_t, host_result *);

IMPORT("checkpoints", "save")
void host_save(const void *, size_t, const host_named *, size_t, host_result *);
IMPORT("checkpoints", "load") void host_load(host_result *);

// Whether the host agreed. If not, its error becomes wg_error().
bool wg_accept_(const host_result *result);
// Whether there is no error, and this is a tensor of the host's.
bool wg_usable_(wg_tensor tensor);
// Takes a new handle into the current scope.
wg_tensor wg_adopt_(int32_t handle);
// Takes in and frees a list of host_named, and fills `tensors` unless there is an error.
bool wg_adopt_all_(host_list named, wg_tensor *tensors);
// Whether all of these are usable, and so have been written to `named`.
bool wg_name_handles_(const wg_named *tensors, size_t count, host_named *named);
// As realloc, but it traps when memory runs out, and ends the block with a zero byte.
void *wg_allocate_(void *block, size_t old_bytes, size_t alignment, size_t bytes);

#endif
