#include <wavegate.h>

void wg_main(void) {
  wg_tensor x = wg_input("x"), w = wg_input("w"), b = wg_input("b");
  wg_tensor temperature = wg_number(wg_arg_number("temperature", 1));
  wg_tensor y = wg_softmax(wg_div(wg_add(wg_matmul(x, w), b), temperature));
  wg_output("y", y);
  wg_result("{\"largest\": %.9g}", wg_item(wg_reduce_max(y)));
}
