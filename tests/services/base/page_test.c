#include "services/base/page.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/check.h"

static const metric steps = {"steps_total", "Steps."};
static const metric loss = {"loss", "The loss."};

#define STEPS_HEAD "# HELP weighpoint_steps_total Steps.\n# TYPE weighpoint_steps_total counter\n"
#define LOSS_HEAD "# HELP weighpoint_loss The loss.\n# TYPE weighpoint_loss gauge\n"

static void assert_page(page *written, const char *expected) {
  char *text = page_finish(written);
  assert_string_equal(text, expected);
  free(text);
}

static void a_metric_has_its_lines_together_and_any_label_stays_text(void **state) {
  (void)state;
  page *all = page_create();
  page_add(all, loss, PAGE_LABELS("task", "a\"\\\n\xff\xc3"), NAN);
  page_add(all, steps, NULL, 1e12);
  page_add(all, loss, PAGE_LABELS("task", "größe", "part", ""), -INFINITY);
  assert_page(all, LOSS_HEAD
              "weighpoint_loss{task=\"a\\\"\\\\\\n\\\\xff\\\\xc3\"} NaN\n"
              "weighpoint_loss{task=\"größe\",part=\"\"} -Inf\n" STEPS_HEAD
              "weighpoint_steps_total 1000000000000\n");
}

static void a_histogram_counts_up_to_and_with_each_bound(void **state) {
  (void)state;
  meter durations = {0};
  meter_add(&durations, 0.5);
  meter_add(&durations, 1000);
  page *all = page_create();
  page_add_histogram(all, (metric){"seconds", "Time."}, NULL, &durations);
  char *text = page_finish(all);
  assert_non_null(strstr(text, "{le=\"0.25\"} 0\nweighpoint_seconds_bucket{le=\"0.5\"} 1\n"));
  assert_non_null(
      strstr(text, "{le=\"+Inf\"} 2\nweighpoint_seconds_sum 1000.5\nweighpoint_seconds_count 2\n"));
  free(text);
}

static void merging_adds_labels_and_drops_a_line_that_is_cut_short(void **state) {
  (void)state;
  page *all = page_create();
  page_add(all, steps, NULL, 1);
  page_merge(all,
             LOSS_HEAD "weighpoint_loss{task=\"a b\"} 3\n" STEPS_HEAD
                       "weighpoint_steps_total 2\nweighpoint_steps_total{ta",
             PAGE_LABELS("process", "child"));
  assert_page(all, STEPS_HEAD
              "weighpoint_steps_total 1\nweighpoint_steps_total{process=\"child\"} 2\n" LOSS_HEAD
              "weighpoint_loss{process=\"child\",task=\"a b\"} 3\n");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_metric_has_its_lines_together_and_any_label_stays_text),
      cmocka_unit_test(a_histogram_counts_up_to_and_with_each_bound),
      cmocka_unit_test(merging_adds_labels_and_drops_a_line_that_is_cut_short),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
