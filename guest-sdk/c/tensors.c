// Tensors, their scopes, and operators.
#include <stdlib.h>
#include <string.h>

#include "host.h"

// Every handle that a scope can give up, the oldest first.
static int32_t *held;
static size_t held_count, held_capacity;

wg_tensor wg_adopt_(int32_t handle) {
  if (held_count == held_capacity) {
    held_capacity = 2 * held_capacity + 64;
    held = wg_allocate_(held, held_count * sizeof *held, 4, held_capacity * sizeof *held);
  }
  held[held_count++] = handle;
  return (wg_tensor){WG_IS_TENSOR, {handle}};
}

size_t wg_scope(void) { return held_count; }

static bool contains(wg_list tensors, int32_t handle) {
  for (size_t i = 0; i < tensors.count; i++) {
    if (tensors.items[i].form == WG_IS_TENSOR && tensors.items[i].handle == handle) return true;
  }
  return false;
}

void wg_release_list(size_t scope, wg_list kept) {
  size_t end = held_count;
  if (scope < end) held_count = scope;
  for (size_t i = scope; i < end; i++) {
    if (contains(kept, held[i])) {
      held[held_count++] = held[i];
    } else {
      host_drop_tensor(held[i]);
    }
  }
}

bool wg_usable_(wg_tensor tensor) {
  if (tensor.form != WG_IS_TENSOR) wg_fail("a tensor is needed: numbers are only for operators");
  return !wg_error();
}

static wg_tensor adopt_result(const host_result *result) {
  return wg_accept_(result) ? wg_adopt_(result->handle) : (wg_tensor){0};
}

wg_tensor wg_create(wg_dtype dtype, wg_dims shape, const void *elements, size_t bytes) {
  if (wg_error()) return (wg_tensor){0};
  host_result result;
  host_create(dtype, shape.dims, shape.rank, elements, bytes, &result);
  return adopt_result(&result);
}

wg_tensor wg_stored(const char *name) {
  if (wg_error()) return (wg_tensor){0};
  host_result result;
  host_stored(name, strlen(name), &result);
  return adopt_result(&result);
}

wg_dtype wg_dtype_of(wg_tensor tensor) {
  return wg_usable_(tensor) ? host_dtype(tensor.handle) : 0;
}

wg_dims wg_shape_of(wg_tensor tensor) {
  wg_dims shape = {0};
  if (!wg_usable_(tensor)) return shape;
  host_list dims;
  host_shape(tensor.handle, &dims);
  shape.rank = dims.count;
  memcpy(shape.dims, dims.items, dims.count * sizeof *shape.dims);
  free(dims.items);
  return shape;
}

bool wg_read(wg_tensor tensor, void *into, size_t bytes) {
  memset(into, 0, bytes);
  if (!wg_usable_(tensor)) return false;
  host_result result;
  host_read(tensor.handle, &result);
  if (!wg_accept_(&result)) return false;
  if (result.list.count == bytes) {
    memcpy(into, result.list.items, bytes);
  } else {
    wg_fail("a tensor of %zu bytes was read into %zu", result.list.count, bytes);
  }
  free(result.list.items);
  return !wg_error();
}

double wg_item(wg_tensor tensor) {
#define READ_AS(dtype, type)                   \
  case dtype: {                                \
    type element;                              \
    wg_read(tensor, &element, sizeof element); \
    return (double)element;                    \
  }
  switch (wg_dtype_of(tensor)) {
    READ_AS(WG_BOOL, bool)
    READ_AS(WG_I32, int32_t)
    READ_AS(WG_I64, int64_t)
    READ_AS(WG_F32, float)
    READ_AS(WG_F64, double)
    default: {
      size_t scope = wg_scope();
      double element = wg_item(wg_cast(tensor, WG_F64));
      wg_release_list(scope, (wg_list){0});
      return element;
    }
  }
}

void wg_evaluate_list(wg_list tensors) {
  int32_t handles[tensors.count + 1];
  for (size_t i = 0; i < tensors.count; i++) {
    if (!wg_usable_(tensors.items[i])) return;
    handles[i] = tensors.items[i].handle;
  }
  if (wg_error()) return;
  host_result result;
  host_evaluate(handles, tensors.count, &result);
  wg_accept_(&result);
}

void wg_apply(const char *operator_name, wg_list inputs, wg_list more_inputs,
              const wg_named *attributes, size_t attribute_count, wg_tensor *outputs,
              size_t count) {
  wg_tensor all[inputs.count + more_inputs.count + 1];
  for (size_t i = 0; i < inputs.count; i++) all[i] = inputs.items[i];
  for (size_t i = 0; i < more_inputs.count; i++) all[inputs.count + i] = more_inputs.items[i];
  host_attribute named[attribute_count + 1];
  for (size_t i = 0; i < attribute_count; i++) {
    const char *name = attributes[i].name;
    named[i] = (host_attribute){{(void *)name, strlen(name)}, attributes[i].value};
  }
  memset(outputs, 0, count * sizeof *outputs);
  if (wg_error()) return;
  host_result result;
  host_apply(operator_name, strlen(operator_name), all, inputs.count + more_inputs.count, named,
             attribute_count, count, &result);
  if (!wg_accept_(&result)) return;
  for (size_t i = 0; i < count; i++) outputs[i] = wg_adopt_(((int32_t *)result.list.items)[i]);
  free(result.list.items);
}

static wg_tensor text_as(wg_form form, const char *text) {
  return text ? (wg_tensor){form, .list = {text, strlen(text)}} : (wg_tensor){0};
}

wg_tensor wg_text(const char *text) { return text_as(WG_IS_TEXT, text); }

wg_tensor wg_json(const char *json) { return text_as(WG_IS_JSON, json); }

wg_tensor wg_dtype_name(int64_t dtype) {
  static const char *const names[] = {"bool", "i8",  "i16", "i32",  "i64", "u8", "u16",
                                      "u32",  "u64", "f16", "bf16", "f32", "f64"};
  return wg_text(dtype >= WG_BOOL && dtype <= WG_F64 ? names[dtype] : NULL);
}
