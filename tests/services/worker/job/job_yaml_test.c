#include <stdlib.h>

#include "services/base/memory.h"
#include "services/worker/job/yaml_reader.h"
#include "tests/support/check.h"

static json_t *parse(const char *yaml, status *error) {
  static const key table[] = {{"run.out", KEY_TEXT}, {"steps", KEY_INTEGER}, {NULL}};
  return yaml_read(&(yaml_source){yaml, strlen(yaml), "job.yaml", table}, error);
}

static void assert_reads(const char *yaml, const char *json) {
  json_t *found;
  assert_ok(found = parse(yaml, &error));
  json_t *expected = json_loads(json, JSON_DECODE_ANY, NULL);
  if (!json_equal(found, expected))
    fail_msg("%s gave %s", yaml, json_dumps(found, JSON_ENCODE_ANY));
  json_decref(found);
  json_decref(expected);
}

static void scalars_follow_the_core_schema(void **state) {
  (void)state;
  assert_reads("[1e-3, 1.E3, .5, -2., +3, 010, 0o17, 0x1F, 99999999999999999999]",
               "[0.001, 1000.0, 0.5, -2.0, 3, 10, 15, 31, 1e20]");
  assert_reads("[true, FALSE, ~, Null, no, '1', !!float '2.5', 1_000, .inf, 1e999, 1e, 1:30]",
               "[true, false, null, null, \"no\", \"1\", 2.5, \"1_000\", \".inf\", \"1e999\", "
               "\"1e\", \"1:30\"]");
  assert_reads("# nothing\n", "null");
}

static void text_keys_keep_what_was_written(void **state) {
  (void)state;
  assert_reads("steps: &n 007\nrun: {out: *n}", "{\"steps\": 7, \"run\": {\"out\": \"007\"}}");
  assert_reads("run:\n  out: 1e3", "{\"run\": {\"out\": \"1e3\"}}");
  assert_reads("run:\n  <<: {out: true}", "{\"run\": {\"out\": \"true\"}}");
}

static void files_from_other_editors_read_the_same(void **state) {
  (void)state;
  assert_reads("\xEF\xBB\xBF---\r\nsteps: 3  # few\r\nb:\r\n  - x\r\n---\r\n",
               "{\"steps\": 3, \"b\": [\"x\"]}");
}

static void own_keys_win_over_merged_ones_and_earlier_over_later(void **state) {
  (void)state;
  assert_reads("- &a {x: 1, y: 1}\n- {x: 2, <<: [*a, {y: 3, z: 3}]}",
               "[{\"x\": 1, \"y\": 1}, {\"x\": 2, \"y\": 1, \"z\": 3}]");
}

static void mistakes_are_refused_with_their_line(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"a:\n  b: 1\n  b: 2\n", "job.yaml, line 3: 'a.b' is given twice"},
      {"a:\n\tb: 1\n", "job.yaml, line 2: YAML is indented with spaces, not tabs"},
      {"a: 1\nb: [1, 2\nc: 3\n", "flow sequence on line 2"},
      {"a: 1\nb: *c\n", "job.yaml, line 2: found undefined alias"},
      {"a: 1\nb: caf\xE9\nc: 1\n", "line 2: not UTF-8"},
      {"a: 1\n---\nb: 2\n", "line 2: a second document"},
      {"a: !include b\n", "unknown tag '!include'"},
      {"a: \"b\\0c\"\n", "NUL"},
      {"[a]: 1\n", "a key must be a plain word"},
      {"<<: 1\n", "'<<' needs a mapping"},
      {"a: &a [*a]\n", "nested too deeply"},
      {"[&a [1,1,1,1,1,1,1,1], &b [*a,*a,*a,*a,*a,*a,*a,*a], &c [*b,*b,*b,*b,*b,*b,*b,*b],"
       " &d [*c,*c,*c,*c,*c,*c,*c,*c], [*d,*d,*d,*d,*d,*d,*d,*d]]",
       "too many values"},
  };
  for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
    assert_refused(STATUS_INVALID, cases[i][1], parse(cases[i][0], &error));
  }
  char *large = memory_format("%70000s", "");
  assert_refused(STATUS_INVALID, "has 70000 bytes", parse(large, &error));
  free(large);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(scalars_follow_the_core_schema),
      cmocka_unit_test(text_keys_keep_what_was_written),
      cmocka_unit_test(files_from_other_editors_read_the_same),
      cmocka_unit_test(own_keys_win_over_merged_ones_and_earlier_over_later),
      cmocka_unit_test(mistakes_are_refused_with_their_line),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
