// Adds `1 + turn * growth` to the job's input `x`, in a wave for each turn. It may read each sum.
#include <stdlib.h>
#include <wavegate.h>

void wg_main(void) {
  size_t scope = wg_scope();
  wg_tensor x = wg_input("x");
  char *rest;
  long turns = strtol(wg_args() + 1, &rest, 10), reads = strtol(rest + 1, &rest, 10);
  long growth = strtol(rest + 1, NULL, 10);
  for (long turn = 0; turn < turns; turn++) {
    x = wg_add(x, wg_integer(1 + turn * growth));
    wg_release(scope, x);
    float sum;
    if (reads) {
      wg_read(x, &sum, sizeof sum);
    } else {
      wg_evaluate(x);
    }
  }
  wg_output("y", x);
}
