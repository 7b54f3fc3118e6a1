// Adds 1 to the job's input `x`, in a wave for each turn. Its args are [turns, reads each sum].
#include <stdlib.h>
#include <wavegate.h>

void wg_main(void) {
  size_t scope = wg_scope();
  wg_tensor x = wg_input("x");
  char *rest;
  long turns = strtol(wg_args() + 1, &rest, 10), reads = strtol(rest + 1, NULL, 10);
  for (; turns > 0; turns--) {
    x = wg_add(x, wg_integer(1));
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
