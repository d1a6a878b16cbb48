#include "kernels/update/update.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "tests/kernels/update/harness.h"
#include "tests/kernels/update/samples.h"
#include "tests/support/check.h"

static harness *create(const char *settings) {
  harness *self = NULL;
  assert_ok(self = harness_create(settings, 2, &error));
  return self;
}

static void step(harness *self, const void *gradient) {
  update_step_args args = {.gradient = {&gradient, DTYPE_FP32}, .gradient_scale = 1};
  assert_ok(harness_step(self, &args, true, NULL, &error));
}

static void bad_settings_are_named(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"'optimizer': 3", "optimizer must be a mapping"},
      {"'optimizer': {'type': 'lion'}", "optimizer.type must be one of sgd, sutskever, adam"},
      {"'optimizer': {'weight_deacy': 0}", "did you mean 'optimizer.weight_decay'"},
      {"'optimizer': {'group': []}", "did you mean 'optimizer.groups'"},
      {"'optimizer': {'momentum': 0.9}", "unknown key 'optimizer.momentum'"},
      {"'optimizer': {'lr': -1}", "optimizer.lr must be a number in [0, inf)"},
      {"'optimizer': {'betas': [0.9, 1]}", "optimizer.betas must be two numbers"},
      {"'optimizer': {'type': 'sgd', 'nesterov': true}", "optimizer.nesterov needs a momentum"},
      {"'optimizer': {'type': 'adafactor', 'lr': 1}", "optimizer.lr needs relative_step: false"},
      {"'optimizer': {'type': 'adafactor', 'relative_step': false}", "optimizer.lr is required"},
      {"'optimizer': {'type': 'muon'}", "'b' has the shape [5]"},
      {"'optimizer': {'type': 'muon', 'ns_coefficients': [1, 2]}", "optimizer.ns_coefficients"},
      {"'optimizer': {'type': 'nadam'}, 'gap_aware': true", "no rule for optimizer.type nadam"},
      {"'optimizer': {'groups': {}}", "optimizer.groups must be a list"},
      {"'optimizer': {'groups': [1]}", "optimizer.groups[0] must be a mapping"},
      {"'optimizer': {'groups': [{}]}", "optimizer.groups[0].tensors must be a list"},
      {"'optimizer': {'groups': [{'tensors': [1]}]}", "optimizer.groups[0].tensors must be"},
      {"'optimizer': {'groups': [{'tensors': ['x']}]}", "names 'x', but there is no such"},
      {"'optimizer': {'groups': [{'tensors': ['b']}, {'tensors': ['b']}]}", "in groups[0] already"},
      {"'optimizer': {'groups': [{'tensors': [], 'eps': -1}]}", "optimizer.groups[0].eps must be"},
      {"'lr_schedule': {'type': 'step'}", "lr_schedule.type must be one of constant"},
      {"'lr_schedule': {'warmup': 3}", "unknown key 'lr_schedule.warmup'"},
      {"'lr_schedule': {'type': 'cosine'}", "lr_schedule.total_steps is required"},
      {"'lr_schedule': {'floor': 0.1}", "lr_schedule.floor does not apply to the type constant"},
      {"'lr_schedule': {'type': 'multistep'}", "lr_schedule.milestones must be a list"},
      {"'lr_schedule': {'type': 'multistep', 'milestones': [1.5]}", "lr_schedule.milestones"},
      {"'lr_schedule': {'type': 'wsd', 'total_steps': 5, 'decay_steps': 6}", "decay_steps"},
  };
  for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
    char *text = memory_format("{'shapes': {'w': [2, 3], 'b': [5]}, %s}", cases[i][0]);
    assert_refused(STATUS_INVALID, cases[i][1], harness_create(text, 1, &error));
    free(text);
  }
}

static void only_decaying_schedules_have_an_end(void **state) {
  (void)state;
  static const char *const types[] = {"linear", "cosine", "wsd", "constant", "multistep", "other"};
  for (size_t i = 0; i < ARRAY_LENGTH(types); i++) {
    json_t *schedule = json_pack("{ss}", "type", types[i]);
    assert_int_equal(update_schedule_has_end(schedule), i < 3);
    json_decref(schedule);
  }
  assert_false(update_schedule_has_end(NULL));
}

static void the_rest_is_a_group_only_if_it_has_tensors(void **state) {
  (void)state;
  static const char *const settings[] = {
      "{}",
      "{'shapes': {'w': [1]}, 'optimizer': {'groups': [{'tensors': ['w']}]}}",
      "{'shapes': {'w': [1]}, 'optimizer': {'groups': [{'tensors': []}]}}",
  };
  for (size_t i = 0; i < ARRAY_LENGTH(settings); i++) {
    harness *self = create(settings[i]);
    assert_int_equal(update_group_count(self->plan), i);
    step(self, NULL);
    assert_int_equal(self->state.version, 1);
    harness_destroy(self);
  }
}

static void the_norm_is_finite_exactly_when_the_gradient_is(void **state) {
  (void)state;
  enum { COUNT = 70001 };
  harness *self = create(
      "{'shapes': {'w': [70001], 'absent': [2], 'frozen': [1]},"
      " 'optimizer': {'groups': [{'tensors': ['frozen'], 'frozen': true}]}}");
  FOR_EACH_ISA(set) {
    samples numbers = samples_create(DTYPE_FP32, COUNT, 1, 0);
    float *g = numbers.data;
    update_tensors gradient = {(const void *[]){g, NULL, &(float){NAN}}, DTYPE_FP32};
    double expected = 0;
    for (int i = 0; i < COUNT; i++) expected += (double)g[i] * g[i];
    assert_true(fabs(harness_squared_norm(self, &gradient) / expected - 1) < 1e-12);
    g[0] = g[COUNT - 1] = FLT_MAX;
    assert_true(isfinite(harness_squared_norm(self, &gradient)));
    g[COUNT - 1] = INFINITY;
    assert_true(isinf(harness_squared_norm(self, &gradient)));
    g[COUNT - 1] = NAN;
    assert_true(isnan(harness_squared_norm(self, &gradient)));
    samples_destroy(&numbers);
  }
  harness_destroy(self);
}

// Rounding alone would hold the momentum at the smallest denormal for ever.
static void moments_decay_to_zero_and_the_callers_mode_stays(void **state) {
  (void)state;
  FOR_EACH_ISA(set) {
    harness *self = create("{'shapes': {'w': [1]}, 'optimizer': {'type': 'sgd', 'momentum': 0.9}}");
    for (int i = 0; i < 1000; i++) {
      step(self, &(float){i == 0 ? 1 : 0});
      assert_int_not_equal(fpclassify(self->state.moments[0]), FP_SUBNORMAL);
    }
    assert_true(self->state.moments[0] == 0);
    harness_destroy(self);
  }
  volatile float smallest = FLT_MIN;
  assert_true(smallest / 2 > 0);
}

// Newton-Schulz steps act on each singular value alone. A Hadamard matrix with scaled rows has
// known ones, so this checks the products in whichever type the processor takes them.
static void check_muon(int64_t rows, int64_t columns) {
  char *settings = memory_format(
      "{'shapes': {'w': [%ld, %ld]}, 'optimizer': {'type': 'muon', 'lr': 1, 'ns_steps': 2}}", rows,
      columns);
  harness *self = create(settings);
  double side = (double)MINIMUM(rows, columns), length = (double)MAXIMUM(rows, columns);
  float *g = memory_new(float, rows *columns);
  for (int64_t i = 0; i < rows * columns; i++) {
    int64_t row = i / columns, column = i % columns;
    float size = (rows < columns ? row : column) % 2 ? 2 : 1;
    g[i] = __builtin_parityl(row & column) ? -size : size;
  }
  step(self, g);
  for (int64_t i = 0; i < rows * columns; i++) {
    double s = g[i] / sqrt(2.5 * side);
    for (int k = 0; k < 2; k++) s *= 3.4445 + s * s * (-4.7750 + s * s * 2.0315);
    double expected = -s / sqrt(length) * sqrt(fmax(1, (double)rows / (double)columns));
    assert_true(fabs(self->state.weights[i] / expected - 1) < 0.02);
  }
  free(g);
  free(settings);
  harness_destroy(self);
}

static void muon_moves_singular_values_by_its_polynomial(void **state) {
  (void)state;
  check_muon(6, 8);
  check_muon(300, 512);
  check_muon(512, 300);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(bad_settings_are_named),
      cmocka_unit_test(only_decaying_schedules_have_an_end),
      cmocka_unit_test(the_rest_is_a_group_only_if_it_has_tensors),
      cmocka_unit_test(the_norm_is_finite_exactly_when_the_gradient_is),
      cmocka_unit_test(moments_decay_to_zero_and_the_callers_mode_stays),
      cmocka_unit_test(muon_moves_singular_values_by_its_polynomial),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
