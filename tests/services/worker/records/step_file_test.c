#include "services/worker/records/step_file.h"

#include <stdio.h>
#include <stdlib.h>

#include "tests/support/check.h"

enum { LINES = 300 };

static bool count_down(void *context, const json_t *line) {
  int64_t *due = context;
  assert_int_equal(step_file_step(line), (*due)--);
  return true;
}

static void lines_of_any_length_are_read_back_once_each(void **state) {
  (void)state;
  step_file file = {.path = (char *)check_scratch_path("lines.jsonl")};
  FILE *stream = fopen(file.path, "w");
  if (!stream) abort();
  for (int step = 1; step <= LINES; step++) {
    fprintf(stream, "{\"step\": %*d}\n", step % 100 == 1 ? 70000 : step, step);
  }
  fprintf(stream, "{\"step\": %40000d}", LINES + 1);  // torn, as it has no end of line
  fclose(stream);
  int64_t due = LINES;
  assert_ok(step_file_read_back(&file, count_down, &due, &error));
  assert_int_equal(due, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(lines_of_any_length_are_read_back_once_each)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
