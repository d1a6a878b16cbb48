#include "services/base/log.h"

#include <stdlib.h>
#include <unistd.h>

#include "tests/support/check.h"

// What log_line writes for `text`; valid until the next call.
static const char *logged(const char *text) {
  static char line[16 << 10];
  int ends[2] = {-1, -1};
  assert_int_equal(pipe(ends), 0);
  int usual = dup(STDERR_FILENO);
  if (usual < 0) abort();
  dup2(ends[1], STDERR_FILENO);
  log_line("%s", text);
  dup2(usual, STDERR_FILENO);
  close(usual);
  close(ends[1]);
  memset(line, 0, sizeof line);
  assert_true(read(ends[0], line, sizeof line - 1) > 0);
  close(ends[0]);
  return line;
}

static void a_line_names_its_source_and_escapes_controls(void **state) {
  (void)state;
  assert_string_equal(logged("größe 100%"), "weighpoint: größe 100%\n");
  log_set_source("stage %d", 1);
  assert_string_equal(logged("a\nb\033[2J\177"), "stage 1: a\\x0ab\\x1b[2J\\x7f\n");
}

static void a_long_line_is_cut_and_still_ends(void **state) {
  (void)state;
  char text[5000] = "";
  memset(text, '\n', sizeof text - 1);
  const char *line = logged(text);
  assert_uint_in_range(strlen(line), 4000, 9000);
  assert_string_equal(strchr(line, '\n') - 4, "\\x0a\n");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_line_names_its_source_and_escapes_controls),
      cmocka_unit_test(a_long_line_is_cut_and_still_ends),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
