#include "services/worker/models/sampling.h"

#include <math.h>

#include "tests/support/check.h"

enum { COUNT = 6, DRAWS = 1000 };

// The logits are those of 10, 40, 5, 25, 20 and almost 0 in a hundred.
static void check_shares(sampling choice, const double odds[COUNT]) {
  const float logits[COUNT] = {logf(10), logf(40), logf(5), logf(25), logf(20), -1e30F};
  int drawn[COUNT] = {0};
  for (int i = 0; i < DRAWS; i++) {
    int32_t token;
    assert_ok(sampling_draw(&choice, logits, COUNT, (double)i / DRAWS, &token, &error));
    drawn[token]++;
  }
  double total = 0;
  for (int i = 0; i < COUNT; i++) total += odds[i];
  for (int i = 0; i < COUNT; i++) {
    assert_true(fabs(drawn[i] - DRAWS * odds[i] / total) <= (odds[i] ? 1.5 : 0));
  }
}

static void tokens_are_drawn_by_their_odds(void **state) {
  (void)state;
  check_shares((sampling){1, 0, 1}, (double[]){10, 40, 5, 25, 20, 0});
  check_shares((sampling){1, 99, 1}, (double[]){10, 40, 5, 25, 20, 0});
  check_shares((sampling){0.5, 0, 1}, (double[]){100, 1600, 25, 625, 400, 0});
  check_shares((sampling){0, 0, 1}, (double[]){0, 1, 0, 0, 0, 0});
  check_shares((sampling){1e-300, 0, 1}, (double[]){0, 1, 0, 0, 0, 0});
}

static void top_p_counts_what_top_k_has_left(void **state) {
  (void)state;
  check_shares((sampling){1, 3, 1}, (double[]){0, 40, 0, 25, 20, 0});
  check_shares((sampling){1, 0, 0.7}, (double[]){0, 40, 0, 25, 20, 0});
  check_shares((sampling){1, 3, 0.7}, (double[]){0, 40, 0, 25, 0, 0});
  check_shares((sampling){1, 0, 1e-9}, (double[]){0, 1, 0, 0, 0, 0});
}

static void logits_must_be_finite(void **state) {
  (void)state;
  assert_refused(STATUS_INVALID, "not finite",
                 sampling_draw(&(sampling){0}, (float[]){1, NAN}, 2, 0, &(int32_t){0}, &error));
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(tokens_are_drawn_by_their_odds),
                                     cmocka_unit_test(top_p_counts_what_top_k_has_left),
                                     cmocka_unit_test(logits_must_be_finite)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
