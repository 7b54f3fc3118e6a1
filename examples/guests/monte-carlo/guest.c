// Prices a European call by Monte Carlo, a batch of paths at a time, until the standard error is
// small enough. The draws never leave the device: each batch is one wave, which gives two sums.
#include <math.h>
#include <wavegate.h>

void wg_main(void) {
  double spot = wg_arg_number("spot", 100), strike = wg_arg_number("strike", 100);
  double rate = wg_arg_number("rate", 0.05), volatility = wg_arg_number("volatility", 0.2);
  double years = wg_arg_number("years", 1), wanted = wg_arg_number("standard_error", 0.05);
  int64_t batch = wg_arg_number("batch", 1 << 16), seed = wg_arg_number("seed", 0);
  if (batch < 2 || !(wanted > 0 && years >= 0)) {
    wg_fail("batch must be 2 or more, standard_error above 0, and years not negative");
  }

  double drift = (rate - volatility * volatility / 2) * years, discount = exp(-rate * years);
  double sum = 0, squares = 0, price = 0, error = INFINITY;
  int64_t paths = 0;
  size_t scope = wg_scope();
  while (error > wanted && !wg_error()) {
    wg_tensor draws = wg_random(WG_INTS(batch), wg_integer(seed), .offset = wg_integer(paths),
                                .distribution = "normal");
    wg_tensor growth = wg_add(wg_mul(draws, wg_number(volatility * sqrt(years))), wg_number(drift));
    wg_tensor payoff = wg_relu(wg_sub(wg_mul(wg_exp(growth), wg_number(spot)), wg_number(strike)));
    wg_tensor batch_sum = wg_reduce_sum(payoff), batch_squares = wg_reduce_sum_square(payoff);
    wg_evaluate(batch_sum, batch_squares);
    sum += wg_item(batch_sum), squares += wg_item(batch_squares), paths += batch;
    wg_release(scope);

    price = discount * sum / paths;
    error = discount * sqrt(fmax(squares - sum * sum / paths, 0) / (paths - 1) / paths);
    wg_emit("{\"price\": %.6f, \"standard_error\": %.6f}", price, error);
  }
  wg_result("{\"price\": %.6f, \"standard_error\": %.6f, \"paths\": %lld}", price, error, paths);
}
