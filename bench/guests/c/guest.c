// Adds 1 to the job's input `x`, `turns` times, and reads each sum before it makes the next.
#include <stdlib.h>
#include <wavegate.h>

void wg_main(void) {
  size_t scope = wg_scope();
  wg_tensor x = wg_input("x");
  for (int turns = atoi(wg_args()); turns > 0; turns--) {
    x = wg_add(x, wg_integer(1));
    wg_release(scope, x);
    float sum;
    wg_read(x, &sum, sizeof sum);
  }
  wg_output("y", x);
}
