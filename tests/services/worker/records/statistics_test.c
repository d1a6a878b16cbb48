#include "services/worker/records/statistics.h"

#include <math.h>

#include "services/worker/records/step_file.h"
#include "tests/support/check.h"

static bool is_member(const void *context, status *error) {
  (void)context, (void)error;
  return true;
}

static statistics *open_run(const drafts *out, int64_t start_step) {
  statistics *opened;
  assert_ok(opened = statistics_open(&(statistics_options){out, 2, 3, start_step}, &error));
  return opened;
}

// Step s has the loss s over s examples, the gap 4 if it is even, and stage 0 skips step 5.
static bool report(statistics *run, uint32_t stage, int64_t step, status *error) {
  PbStageReport made = PB_STAGE_REPORT__INIT;
  made.stage = stage;
  made.step = step;
  made.loss = made.count = (double)step;
  made.skipped = stage == 0 && step == 5;
  made.squared_norm = made.skipped ? NAN : 9 + 7.0 * stage;
  made.gap = step % 2 ? NAN : 4;
  made.idle_seconds = 0.5;
  return statistics_add(run, &made, error);
}

static bool keep_line(void *context, const json_t *line) {
  return json_array_insert_new(context, 0, json_deep_copy(line)) == 0;
}

static json_t *read_lines(const drafts *out, const char *name) {
  step_file file = {0};
  int64_t last;
  json_t *lines = json_array();
  assert_ok(step_file_open(&file, out, name, INT64_MAX, &last, &error));
  assert_ok(step_file_read_back(&file, keep_line, lines, &error));
  step_file_close(&file);
  return lines;
}

static double figure(const json_t *line, const char *name) {
  return json_number_value(json_object_get(line, name));
}

static void an_epoch_sums_its_steps_across_a_resume(void **state) {
  (void)state;
  drafts *out = &(drafts){0};
  assert_ok(drafts_open(out, check_scratch_path("run"), is_member, NULL, &error));
  for (int64_t start = 0; start <= 4; start += 4) {
    statistics *run = open_run(out, start);
    for (int64_t step = start + 1; step <= 8; step++) assert_ok(report(run, 1, step, &error));
    assert_refused(STATUS_CONFLICT, "step 7", report(run, 0, 7, &error));
    assert_refused(STATUS_CONFLICT, "stage 2", report(run, 2, 1, &error));
    for (int64_t step = start + 1; step <= 7; step++) assert_ok(report(run, 0, step, &error));
    statistics_close(run);
  }

  json_t *steps = read_lines(out, STATISTICS_FILE);
  json_t *epochs = read_lines(out, EPOCHS_FILE);
  assert_true(json_array_size(steps) == 7 && json_array_size(epochs) == 2);
  assert_true(figure(json_array_get(steps, 6), "epoch") == 3);
  const json_t *second = json_array_get(epochs, 1);
  assert_true(figure(second, "step") == 6 && figure(second, "epoch") == 2);
  assert_true(figure(second, "loss") == 77.0 / 15 && figure(second, "grad_norm") == 5);
  assert_true(figure(second, "gap") == 8 && figure(second, "skipped") == 1);
  const json_t *last_stage = json_array_get(json_object_get(second, "stages"), 1);
  assert_true(figure(last_stage, "idle_seconds") == 1.5 && figure(last_stage, "skipped") == 0);
  json_decref(steps);
  json_decref(epochs);
  drafts_close(out);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(an_epoch_sums_its_steps_across_a_resume)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
