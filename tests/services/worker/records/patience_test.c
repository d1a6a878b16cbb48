#include "services/worker/records/patience.h"

#include <math.h>

#include "services/worker/records/metrics.h"
#include "tests/support/check.h"

// Each evaluation passes through a commit. `misses` has the count after each of them.
static void assert_misses(patience_rule rule, const char *misses) {
  const double values[] = {NAN, 0.5, 0.75, 0.75, 0.8125, NAN, 0.25};
  patience_tally self = patience_restore(NULL);
  for (int i = 0; misses[i]; i++) {
    json_t *figures = json_pack("{so}", rule.metric + 4, metrics_number(values[i]));
    assert_ok(patience_count(&self, &rule, i + 1, figures, &error));
    json_t *saved = patience_save(&self);
    self = patience_restore(saved);
    assert_int_equal(self.misses, misses[i] - '0');
    json_decref(saved);
    json_decref(figures);
  }
}

static void only_a_better_figure_renews_the_patience(void **state) {
  (void)state;
  assert_misses((patience_rule){.metric = "val_perplexity"}, "1012340");
  assert_misses((patience_rule){.metric = "val_f1", .mode = PATIENCE_MIN}, "1012340");
  assert_misses((patience_rule){.metric = "val_f1"}, "1001012");
  assert_misses((patience_rule){.metric = "val_loss", .mode = PATIENCE_MAX, .min_delta = 0.1},
                "1001234");
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(only_a_better_figure_renews_the_patience)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
