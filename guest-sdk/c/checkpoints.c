// Lets a long async job go on after a crash, instead of starting over.
#include <stdlib.h>
#include <string.h>

#include "host.h"

void wg_save_checkpoint_list(const void *state, size_t bytes, const wg_named *tensors,
                             size_t count) {
  host_named named[count + 1];
  if (!wg_name_handles_(tensors, count, named)) return;
  host_result result;
  host_save(state, bytes, named, count, &result);
  wg_accept_(&result);
}

bool wg_load_checkpoint(void *state, size_t bytes, wg_tensor *tensors, size_t count) {
  if (wg_error()) return false;
  host_result result;
  host_load(&result);
  if (!wg_accept_(&result) || !result.checkpoint.is_some) return false;
  host_list saved = result.checkpoint.state, handles = result.checkpoint.tensors;
  if (saved.count != bytes || handles.count != count) {
    wg_fail("the checkpoint has %zu bytes and %zu tensors, not %zu and %zu", saved.count,
            handles.count, bytes, count);
  } else if (bytes) {
    memcpy(state, saved.items, bytes);
  }
  free(saved.items);
  return wg_adopt_all_(handles, tensors);
}
