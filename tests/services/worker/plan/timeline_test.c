#include "services/worker/plan/timeline.h"

#include <stdlib.h>

#include "tests/support/check.h"

enum { STAGES = 4, STEP_EVERY = 8 };

// Of the first device, where every forward takes 1 and every backward 2.
static double busy_share(schedule_kind kind, int64_t lag, double step_seconds, int devices) {
  timeline_stage stages[STAGES];
  model_component models[STAGES];
  timeline_component components[STAGES];
  timeline_problem problem = {
      .plan = {.kind = kind, .stages = STAGES, .step_every = STEP_EVERY, .lag = lag, .stash = true},
      .stages = stages,
      .components = components,
      .component_count = STAGES};
  for (int i = 0; i < STAGES; i++) {
    stages[i] = (timeline_stage){i % devices, 1, 2};
    models[i] = (model_component){.users = {i}, .user_count = 1};
    components[i] =
        (timeline_component){&models[i], schedule_delay(&problem.plan, i), step_seconds};
  }
  timeline run = timeline_simulate(&problem);
  double share = timeline_busy(&run, &problem, 0);
  free(run.events);
  return share;
}

// The bubble of a flushed pipeline: Huang et al., 2019.
static void a_flush_idles_as_its_formula_says(void **state) {
  (void)state;
  double expected = (double)STEP_EVERY / (STEP_EVERY + STAGES - 1);
  assert_double_equal(busy_share(SCHEDULE_SYNC, 0, 0, STAGES), expected, 1e-9);
  assert_double_equal(busy_share(SCHEDULE_GPIPE, 0, 0, STAGES), expected, 1e-9);
  assert_double_equal(busy_share(SCHEDULE_SEQ, 0, 0, STAGES), 1.0 / STAGES, 1e-9);
  assert_double_equal(busy_share(SCHEDULE_SYNC, 0, 7, STAGES), 24.0 / (33 + 7), 1e-9);
}

static void a_lag_hides_a_step_that_is_short_enough(void **state) {
  (void)state;
  assert_double_equal(busy_share(SCHEDULE_ASYNC, 0, 0, STAGES), 1, 1e-9);
  assert_true(busy_share(SCHEDULE_ASYNC, 0, 3, STAGES) < 0.9);
  assert_double_equal(busy_share(SCHEDULE_ASYNC, 1, 3, STAGES), 1, 1e-9);
  assert_true(busy_share(SCHEDULE_ASYNC, 1, 6, STAGES) < 0.9);
}

static void stages_on_one_device_take_turns(void **state) {
  (void)state;
  assert_double_equal(busy_share(SCHEDULE_SEQ, 0, 0, 1), 1, 1e-9);
  assert_double_equal(busy_share(SCHEDULE_SEQ, 0, 0, 2), 0.5, 1e-9);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_flush_idles_as_its_formula_says),
      cmocka_unit_test(a_lag_hides_a_step_that_is_short_enough),
      cmocka_unit_test(stages_on_one_device_take_turns),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
