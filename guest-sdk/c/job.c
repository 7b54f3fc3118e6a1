// The component's exports, errors, and the job.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host.h"

static wg_failure failure;
static host_list result_json;

// The host's strings come through here, which makes C strings of them.
__attribute__((export_name("cabi_realloc"))) void *wg_allocate_(void *block, size_t old_bytes,
                                                                size_t alignment, size_t bytes) {
  (void)alignment;
  char *grown = realloc(old_bytes ? block : NULL, bytes + 1);
  if (!grown) abort();
  grown[bytes] = 0;
  return grown;
}

static host_list text_of(const char *text) { return (host_list){(void *)text, strlen(text)}; }

// Weak, so that a guest which prints nothing does not bring in WASI, and starts sooner.
__attribute__((weak)) void __stdio_exit(void);

__attribute__((export_name("run"))) host_result *wg_run_(void) {
  static host_result result;
  wg_main();
  if (__stdio_exit) __stdio_exit();
  result.is_error = failure.code != NULL;
  if (result.is_error) {
    host_option pointer = {failure.pointer != NULL,
                           text_of(failure.pointer ? failure.pointer : "")};
    result.error = (host_error){text_of(failure.code), text_of(failure.detail), pointer};
  } else {
    result.option = (host_option){result_json.items != NULL, result_json};
  }
  return &result;
}

static host_list print(const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  int length = vsnprintf(NULL, 0, format, again);
  va_end(again);
  if (length < 0) abort();
  host_list text = {wg_allocate_(NULL, 0, 1, length), length};
  vsnprintf(text.items, text.count + 1, format, arguments);
  return text;
}

// Declares `text`, which is the caller's `format` with its arguments filled in.
#define PRINT(text)                          \
  va_list arguments;                         \
  va_start(arguments, format);               \
  host_list text = print(format, arguments); \
  va_end(arguments)

const wg_failure *wg_error(void) { return failure.code ? &failure : NULL; }

void wg_clear_error(void) {
  free((void *)failure.code), free((void *)failure.detail), free((void *)failure.pointer);
  failure = (wg_failure){0};
}

void wg_fail(const char *format, ...) {
  if (wg_error()) return;
  PRINT(detail);
  failure = (wg_failure){strdup("guest-failed"), detail.items, NULL};
}

bool wg_accept_(const host_result *result) {
  if (!result->is_error) return true;
  const host_error *error = &result->error;
  const char *pointer = error->pointer.is_some ? error->pointer.text.items : NULL;
  failure = (wg_failure){error->code.items, error->detail.items, pointer};
  return false;
}

const char *wg_args(void) {
  static host_list json;
  if (!json.items) host_args(&json);
  return json.items;
}

const char *wg_arg(const char *name) {
  host_option json;
  host_arg(name, strlen(name), &json);
  return json.is_some ? json.text.items : NULL;
}

double wg_arg_number(const char *name, double otherwise) {
  char *json = (char *)wg_arg(name), *end;
  if (!json) return otherwise;
  double number = strtod(json, &end);
  if (*end) wg_fail("the arg \"%s\" is not a number", name);
  free(json);
  return number;
}

wg_tensor wg_input(const char *name) {
  // These handles are in no scope, since any input may be asked for again.
  static host_result inputs = {.is_error = true};
  if (wg_error()) return (wg_tensor){0};
  if (inputs.is_error) host_inputs(&inputs);
  if (!wg_accept_(&inputs)) return (wg_tensor){0};
  const host_named *named = inputs.list.items;
  for (size_t i = 0; i < inputs.list.count; i++) {
    if (!strcmp(named[i].name.items, name)) return (wg_tensor){WG_IS_TENSOR, {named[i].handle}};
  }
  wg_fail("the job has no input \"%s\"", name);
  return (wg_tensor){0};
}

void wg_output(const char *name, wg_tensor tensor) {
  if (!wg_usable_(tensor)) return;
  host_result result;
  host_output(name, strlen(name), tensor.handle, &result);
  wg_accept_(&result);
}

void wg_result(const char *format, ...) {
  PRINT(json);
  free(result_json.items);
  result_json = json;
}

void wg_emit(const char *format, ...) {
  if (wg_error()) return;
  PRINT(json);
  host_result result;
  host_emit(json.items, json.count, &result);
  wg_accept_(&result);
  free(json.items);
}

void wg_print(const char *format, ...) {
  PRINT(line);
  host_log(line.items, line.count);
  free(line.items);
}

void wg_progress(uint64_t done, uint64_t total) { host_progress(done, total); }

bool wg_device_at(size_t index, wg_device *device) {
  static host_list devices;
  if (!devices.items) host_devices(&devices);
  if (index >= devices.count) return false;
  const host_device *found = (const host_device *)devices.items + index;
  *device = (wg_device){found->id.items, found->name.items, found->memory_bytes};
  return true;
}
