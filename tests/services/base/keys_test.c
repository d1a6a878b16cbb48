#include "services/base/keys.h"

#include <math.h>

#include "tests/support/check.h"

typedef struct settings {
  int64_t stages;
  double rate;
  double betas[2];
  bool stash;
  const char *out;
  int device;
} settings;

static const char *const devices[] = {"auto", "cpu", NULL};
static const key table[] = {
    {"pipeline.stages", KEY_INTEGER, offsetof(settings, stages), "2", .range = "[1, 64]"},
    {"pipeline.stash", KEY_FLAG, offsetof(settings, stash), .fallback = "true"},
    {"rate", KEY_NUMBER, offsetof(settings, rate), .range = "(0, inf)"},
    {"betas", KEY_PAIR, offsetof(settings, betas), "[0.9, 0.99]", .range = "[0, 1)"},
    {"out", KEY_TEXT, offsetof(settings, out), .fallback = "runs"},
    {"device", KEY_CHOICE, offsetof(settings, device), "cpu", .choices = devices},
    {0},
};

static bool parse(const char *text, settings *result, status *error) {
  json_t *object = keys_parse(text, "the job", error);
  bool ok = object && keys_read(table, object, "", result, error);
  json_decref(object);
  return ok;
}

static void absent_keys_take_their_fallbacks(void **state) {
  (void)state;
  settings read = {0};
  assert_ok(parse("{\"out\": null}", &read, &error));
  assert_int_equal(read.stages, 2);
  assert_true(read.stash && isnan(read.rate) && read.betas[1] == 0.99);
  assert_string_equal(read.out, "runs");
  assert_int_equal(read.device, 1);
}

static void values_are_read(void **state) {
  (void)state;
  settings read = {0};
  assert_ok(
      parse("{\"pipeline\": {\"stages\": 1e1}, \"rate\": 2, \"betas\": [0, null]}", &read, &error));
  assert_int_equal(read.stages, 10);
  assert_true(read.rate == 2 && read.betas[0] == 0 && read.betas[1] == 0.99);
}

static void mistakes_are_named(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"{\"pipeline\": {\"stage\": 1}}", "did you mean 'pipeline.stages'"},
      {"{\"pipelin\": {}}", "did you mean 'pipeline'?"},
      {"{\"stages\": 1}", "did you mean 'pipeline.stages'"},
      {"{\"zzzzzzzz\": 1}", "the keys are pipeline.stages, "},
      {"{\"pipeline\": 3}", "pipeline must be a mapping"},
      {"{\"pipeline.stages\": 3}", "nested keys"},
      {"{\"pipeline\": {\"stages\": 1.5}}", "whole number in [1, 64], not 1.5"},
      {"{\"rate\": 0}", "rate must be a number in (0, inf)"},
      {"{\"betas\": [0.9, 1]}", "two numbers in [0, 1)"},
      {"{\"device\": \"tpu\"}", "one of auto, cpu, not \"tpu\""},
      {"{\"rate\": 1, \"rate\": 2}", "duplicate"},
  };
  settings read;
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    assert_refused(STATUS_INVALID, cases[i][1], parse(cases[i][0], &read, &error));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(absent_keys_take_their_fallbacks),
      cmocka_unit_test(values_are_read),
      cmocka_unit_test(mistakes_are_named),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
