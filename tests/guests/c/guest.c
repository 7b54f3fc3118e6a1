// Exercises the C SDK. Every language's guest here takes the same args.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wavegate.h>

#define NEGATE \
  "{\"nodes\": [{\"op\": \"Neg\", \"in\": [\"x\"], \"out\": [\"y\"]}], \"outputs\": [\"y\"]}"
#define CHECK(holds) ((holds) ? (void)0 : (wg_print("failed: %s", #holds), abort()))

static const char square[] =
    "@group(0) @binding(0) var<storage> x: vec4f;"
    "@group(0) @binding(1) var<storage, read_write> y: vec4f;"
    "@compute @workgroup_size(1) fn main() { y = x * x; }";

static wg_tensor wait_for_one(wg_completion completion) {
  wg_tensor output;
  wg_wait(completion, &output, 1);
  return output;
}

static void tour(void) {
  wg_tensor x = wg_input("x"), halves[2];
  wg_pair smallest = wg_topk(x, WG_INTS(1), .largest = false);
  wg_split(x, halves, 2, .axis = 1, .num_outputs = 2);
  wg_output("smallest", smallest.values);
  wg_output("places", smallest.indices);
  wg_output("swapped", wg_concat(WG_LIST(halves[1], halves[0]), 1));
  wg_output("clipped",
            wg_cast(wg_clip(wg_leaky_relu(x, .alpha = 0.5), .max = wg_number(2)), WG_F16));
  wg_output("stored", wait_for_one(wg_submit(wg_stored_wave("negate"), {"x", wg_stored("w")})));
  wg_wave wave = wg_parse_wave(NEGATE);
  wg_completion first = wg_submit(wave, {"x", wg_mul(x, wg_integer(2))});
  wg_completion second = wg_submit(wave, {"x", x});
  wg_drop_wave(wave);
  wg_output("difference", wg_sub(wait_for_one(second), wait_for_one(first)));
  const char *like_x = "[{\"dtype\": \"f32\", \"shape\": [2, 2]}]";
  wg_tensor squares;
  wg_kernel(WG_LIST(x), "wgsl", square, "[1, 1, 1]", like_x, &squares, 1);
  wg_output("squares", wg_add(squares, wg_number(1)));
  wg_emit("{\"sum\": %.1f}", wg_item(wg_reduce_sum(x)));
  wg_progress(1, 1);
  printf("tou");
  printf("red\n");
  wg_dims shape = wg_shape_of(wg_transpose(x));
  wg_device device;
  CHECK(wg_device_at(0, &device) && !wg_device_at(99, &device));
  wg_result("{\"shape\": [%llu, %llu], \"device\": \"%s\"}", shape.dims[0], shape.dims[1],
            device.id);
}

static bool failed_with(const char *code) {
  bool has_code = wg_error() && !strcmp(wg_error()->code, code);
  wg_clear_error();
  return has_code;
}

static void check(void) {
  int16_t elements[] = {1, 2, 3, 4}, read[2];
  wg_tensor m = wg_create(WG_I16, WG_DIMS(2, 2), elements, sizeof elements);
  CHECK(wg_read(wg_reduce_sum(m, WG_INTS(0)), read, sizeof read) && read[0] == 4 && read[1] == 6);
  CHECK(wg_dtype_of(m) == WG_I16 && wg_item(wg_reduce_max(m)) == 4);
  CHECK(wg_item(wg_reduce_sum(wg_mul(m, WG_NUMBERS(1, -1)))) == -2);
  CHECK(wg_item(wg_constant(.value = "{\"dtype\": \"u8\", \"data\": 7}")) == 7);
  CHECK(!wg_read(m, read, sizeof read) && failed_with("guest-failed"));
  CHECK(wg_item(wg_neg(wg_sqrt(m))) == 0 && failed_with("dtype-mismatch"));
  CHECK(wg_input("absent").form == WG_IS_ABSENT && failed_with("guest-failed"));
  CHECK(!wg_parse_wave("{").handle && failed_with("bad-json"));
  CHECK(!wg_arg("absent") && strstr(wg_args(), "check") && !fopen("/", "r"));
  uint32_t draw;
  CHECK(!getentropy(&draw, sizeof draw));
  wg_result("%u", draw);
}

static void chain(int turns) {
  size_t scope = wg_scope();
  wg_tensor x = wg_create(WG_F32, (wg_dims){0}, &(float){0}, sizeof(float));
  for (int turn = 0; turn < turns; turn++) {
    x = wg_neg(wg_neg(wg_abs(wg_add(x, wg_integer(turn)))));
    wg_release(scope, x);
    if (turn % 20 == 0) wg_item(x);
  }
  wg_result("%.1f", wg_item(x));
}

static void checkpoint(void) {
  int state = 0;
  wg_tensor x = wg_input("x"), saved[2];
  bool is_new = !wg_load_checkpoint(&state, sizeof state, saved, 2);
  wg_save_checkpoint(&(int){7}, sizeof(int), {"x", wg_neg(x)}, {"a", x});
  if (!wg_load_checkpoint(&state, sizeof state, saved, 2)) return;
  wg_output("y", saved[0]);
  wg_result("[%s, %d]", is_new ? "true" : "false", state);
}

static volatile bool go_on = true;

static int recurse(volatile int *outer) {
  volatile int depth = *outer + 1;
  return go_on ? recurse(&depth) + depth : 0;
}

void wg_main(void) {
#define IS(action) !strcmp(wg_arg("do"), "\"" action "\"")
  if (IS("tour")) {
    tour();
  } else if (IS("check")) {
    check();
  } else if (IS("chain")) {
    chain(wg_arg_number("turns", 0));
  } else if (IS("checkpoint")) {
    checkpoint();
  } else if (IS("refuse")) {
    wg_tensor zeros = wg_constant_of_shape(WG_INTS(2, 3));
    wg_output("y", wg_matmul(zeros, zeros));
  } else if (IS("fail")) {
    wg_fail("told to fail");
  } else if (IS("recurse")) {
    recurse(&(int){0});
  } else if (IS("allocate")) {
    for (void *volatile block; (block = malloc(1 << 20));) continue;
  } else if (IS("leak")) {
    while (!wg_error()) wg_create(WG_U8, (wg_dims){0}, "", 1);
  } else {
    while (go_on) continue;
  }
}
