// Whole waves. No handle is 0, so that stands for one that could not be made.
#include <stdlib.h>
#include <string.h>

#include "host.h"

static wg_wave open_wave(void (*open)(const char *, size_t, host_result *), const char *text) {
  if (wg_error()) return (wg_wave){0};
  host_result result;
  open(text, strlen(text), &result);
  return (wg_wave){wg_accept_(&result) ? result.handle : 0};
}

wg_wave wg_parse_wave(const char *json) { return open_wave(host_parse, json); }

wg_wave wg_stored_wave(const char *name) { return open_wave(host_stored_wave, name); }

void wg_drop_wave(wg_wave wave) {
  if (wave.handle) host_drop_wave(wave.handle);
}

bool wg_name_handles_(const wg_named *tensors, size_t count, host_named *named) {
  for (size_t i = 0; i < count && wg_usable_(tensors[i].value); i++) {
    const char *name = tensors[i].name;
    named[i] = (host_named){{(void *)name, strlen(name)}, tensors[i].value.handle};
  }
  return !wg_error();
}

wg_completion wg_submit_list(wg_wave wave, const wg_named *inputs, size_t count) {
  host_named named[count + 1];
  if (!wg_name_handles_(inputs, count, named)) return (wg_completion){0};
  host_result result;
  host_submit(wave.handle, named, count, &result);
  return (wg_completion){wg_accept_(&result) ? result.handle : 0};
}

bool wg_wait(wg_completion completion, wg_tensor *outputs, size_t count) {
  memset(outputs, 0, count * sizeof *outputs);
  if (wg_error()) return false;
  host_result result;
  host_wait(completion.handle, &result);
  if (!wg_accept_(&result)) return false;
  if (result.list.count != count) {
    wg_fail("the wave has %zu outputs, not %zu", result.list.count, count);
  }
  return wg_adopt_all_(result.list, outputs);
}

bool wg_adopt_all_(host_list list, wg_tensor *tensors) {
  host_named *named = list.items;
  for (size_t i = 0; i < list.count; i++) {
    wg_tensor tensor = wg_adopt_(named[i].handle);
    if (!wg_error()) tensors[i] = tensor;
    free(named[i].name.items);
  }
  free(named);
  return !wg_error();
}
