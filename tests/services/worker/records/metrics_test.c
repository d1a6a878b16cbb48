#include "services/worker/records/metrics.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/check.h"

static bool validate(metrics *run, double loss, status *error) {
  json_t *figures = json_pack("{so}", "loss", metrics_number(loss));
  bool ok = metrics_validate(run, figures, error);
  json_decref(figures);
  return ok;
}

static const char *out;
static char path[512];

static int new_folder(void **state) {
  (void)state;
  out = check_scratch_path("run");
  snprintf(path, sizeof path, "%s/metrics.jsonl", out);
  return 0;
}

static bool is_member(const void *context, status *error) {
  (void)context, (void)error;
  return true;
}

// The checkpoint passes through text, as it does in a commit.
static metrics *open_run(const json_t *checkpoint) {
  char *stored = json_dumps(checkpoint, 0);
  json_t *loaded = stored ? json_loads(stored, 0, NULL) : NULL;
  metrics *opened;
  drafts fence;
  assert_ok(drafts_open(&fence, out, is_member, NULL, &error));
  assert_ok(opened = metrics_open(&(metrics_options){out, &fence, 100, 50, false, loaded}, &error));
  drafts_close(&fence);
  json_decref(loaded);
  free(stored);
  return opened;
}

static void record(metrics *run, int64_t first, int64_t last, bool awaits) {
  for (int64_t step = first; step <= last; step++) {
    assert_ok(metrics_record(run, &(metrics_step){step, 1.0 / (double)step, 0.25, awaits}, &error));
  }
}

static json_t *read_lines(void) {
  FILE *file = fopen(path, "r");
  if (!file) abort();
  json_t *lines = json_array();
  for (char line[512]; fgets(line, sizeof line, file);) {
    assert_non_null(strchr(line, '\n'));
    assert_int_equal(json_array_append_new(lines, json_loads(line, 0, NULL)), 0);
  }
  fclose(file);
  return lines;
}

// `expected` lists the file's steps, each with its val_loss after a colon.
static void assert_steps(const char *expected) {
  json_t *lines = read_lines();
  char found[256] = "";
  for (size_t i = 0, used = 0; i < json_array_size(lines); i++, used = strlen(found)) {
    json_t *line = json_array_get(lines, i);
    json_t *val_loss = json_object_get(line, "val_loss");
    assert_int_equal(json_object_size(line), val_loss ? 5 : 4);
    snprintf(found + used, sizeof found - used, val_loss ? "%g:%g " : "%g ",
             json_number_value(json_object_get(line, "step")), json_number_value(val_loss));
  }
  json_decref(lines);
  assert_string_equal(found, expected);
}

static void numbers_round_trip_or_become_null(void **state) {
  (void)state;
  metrics *run = open_run(NULL);
  assert_ok(metrics_record(run, &(metrics_step){1, 0.1 + 0.2, 0.25}, &error));
  assert_ok(metrics_record(run, &(metrics_step){2, NAN, 0, true}, &error));
  assert_ok(validate(run, INFINITY, &error));
  metrics_close(run);
  json_t *expected = json_loads(
      "[{\"step\": 1, \"loss\": 0.30000000000000004, \"seconds\": 0.25, \"tokens_per_second\": "
      "2e2},"
      " {\"step\": 2, \"loss\": null, \"seconds\": 0.0, \"tokens_per_second\": null,"
      "  \"val_loss\": null}]",
      0, NULL);
  json_t *lines = read_lines();
  assert_true(json_equal(lines, expected));
  json_decref(lines);
  json_decref(expected);
}

static void lines_wait_in_order_for_their_validation(void **state) {
  (void)state;
  metrics *run = open_run(NULL);
  for (int64_t step = 1; step <= 5; step++) record(run, step, step, step % 2 == 0);
  assert_steps("1 ");
  assert_int_equal(metrics_awaited_step(run), 2);
  assert_ok(validate(run, 7, &error));
  assert_steps("1 2:7 3 ");
  assert_int_equal(metrics_awaited_step(run), 4);
  assert_ok(validate(run, 8, &error));
  assert_steps("1 2:7 3 4:8 5 ");
  assert_int_equal(metrics_awaited_step(run), 0);
  assert_refused(STATUS_INTERNAL, "no step awaits", validate(run, 9, &error));
  metrics_close(run);
}

// Steps 1 and 2 are in the file at the checkpoint, and 3 and 4 wait. The run then reaches step 6.
static json_t *run_past_a_checkpoint(void) {
  metrics *run = open_run(NULL);
  for (int64_t step = 1; step <= 4; step++) record(run, step, step, step == 3);
  json_t *checkpoint;
  assert_ok(checkpoint = metrics_checkpoint(run, &error));
  assert_ok(validate(run, 7, &error));
  record(run, 5, 6, false);
  metrics_close(run);
  return checkpoint;
}

static void resume(const json_t *checkpoint) {
  metrics *run = open_run(checkpoint);
  assert_int_equal(metrics_awaited_step(run), 3);
  assert_ok(validate(run, 8, &error));
  record(run, 5, 5, false);
  metrics_close(run);
}

static void a_resume_gives_each_step_one_line(void **state) {
  (void)state;
  json_t *checkpoint = run_past_a_checkpoint();
  resume(checkpoint);
  assert_steps("1 2 3:8 4 5 ");
  metrics_close(open_run(NULL));
  assert_steps("");
  json_decref(checkpoint);
}

static void a_cut_or_missing_file_does_not_block_a_resume(void **state) {
  (void)state;
  json_t *checkpoint = run_past_a_checkpoint();
  assert_int_equal(truncate(path, 100), 0);  // within the second line
  resume(checkpoint);
  assert_steps("1 3:8 4 5 ");
  assert_int_equal(unlink(path), 0);
  resume(checkpoint);
  resume(checkpoint);
  assert_steps("3:8 4 5 ");
  json_decref(checkpoint);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup(numbers_round_trip_or_become_null, new_folder),
      cmocka_unit_test_setup(lines_wait_in_order_for_their_validation, new_folder),
      cmocka_unit_test_setup(a_resume_gives_each_step_one_line, new_folder),
      cmocka_unit_test_setup(a_cut_or_missing_file_does_not_block_a_resume, new_folder),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
