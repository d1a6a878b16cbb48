// Steps and predictions on the GPU against the processor's, wherever the states lie.
#include "kernels/cuda/update.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/cuda/cuda.h"
#include "services/base/memory.h"
#include "services/base/random.h"
#include "tests/kernels/update/harness.h"
#include "tests/kernels/update/samples.h"
#include "tests/support/check.h"

enum { MAX_TENSORS = 8, OUTPUTS = 4 };

typedef struct scenario {
  const char *shapes, *settings;
  dtype type;  // of the gradient, the stash and the first output
  // For each step, where its new state goes: 'h' the host, 'g' the GPU, '=' in place.
  const char *route;
  double tolerance;  // 0 asks for equal bits
} scenario;

typedef struct pair {
  const scenario *what;
  accelerator *unit;
  harness *expected;
  harness *actual;  // its state is the host's, or else a copy of what `state` has on the GPU
  update_state state;
  bool is_on_gpu;
} pair;

static accelerator *open_unit(void) {
  status why = {0};
  if (cuda_device_count(&why) == 0) {
    print_message("%s\n", why.message);
    skip();
  }
  accelerator *unit = NULL;
  assert_ok(unit = cuda_open_accelerator(0, &error));
  return unit;
}

// Sizes run from 1 down to denormal numbers.
static harness *create(const scenario *what) {
  char *text = memory_format("{'shapes': {%s}, %s}", what->shapes, what->settings);
  harness *self = NULL;
  assert_ok(self = harness_create(text, 2, &error));
  free(text);
  for (int64_t i = 0; i < self->tensors.elements; i++) {
    self->state.weights[i] = ldexpf((float)random_uniform(9, i), i % 3 ? -6 : (int)-(i % 140));
  }
  return self;
}

static void compare(const pair *self, const char *name, const void *actual, const void *expected,
                    dtype type, int64_t count) {
  double error = 0, size = 0, tolerance = self->what->tolerance;
  for (int64_t i = 0; tolerance > 0 && i < count; i++) {
    error += pow(samples_get(actual, type, i) - samples_get(expected, type, i), 2);
    size += pow(samples_get(expected, type, i), 2);
  }
  bool agrees = tolerance > 0 ? sqrt(error) <= tolerance * sqrt(size)
                              : !memcmp(actual, expected, (size_t)count * dtype_size(type));
  if (agrees) return;
  fail_msg("%s: %s at version %d (%g of %g)", self->what->settings, name,
           (int)self->expected->state.version, sqrt(error), sqrt(size));
}

static size_t weight_bytes(const pair *self) {
  return (size_t)self->actual->tensors.elements * sizeof(float);
}

static size_t moment_bytes(const pair *self) {
  return (size_t)update_moment_elements(self->actual->plan) * sizeof(float);
}

static void release_state(const pair *self) {
  if (!self->is_on_gpu) return;
  self->unit->table->release(self->unit, self->state.weights);
  self->unit->table->release(self->unit, self->state.moments);
}

// The counters stay where they are. The route goes to the host only from the GPU.
static void step_actual(pair *self, update_step_args args, char target, double *gap) {
  accelerator *unit = self->unit;
  update_state to = target == 'h' ? self->actual->state : self->state;
  if (target == 'g') {
    to.weights = unit->table->allocate(unit, weight_bytes(self));
    to.moments = unit->table->allocate(unit, moment_bytes(self));
  } else if (target == 'h') {
    memset(to.weights, 0xff, weight_bytes(self));
    memset(to.moments, 0xff, moment_bytes(self));
  }
  bool has_to = target == '=' ? self->is_on_gpu : target == 'g';
  args.from = &self->state;
  args.to = &to;
  args.offload = (update_offload){unit, self->is_on_gpu, has_to};
  assert_ok(update_step(self->actual->threads, self->actual->plan, &args, gap, &error));
  if (target != '=') release_state(self);
  self->state = to;
  self->is_on_gpu = has_to;
}

static void compare_states(const pair *self) {
  const update_state *copy = &self->actual->state, *expected = &self->expected->state;
  accelerator *unit = self->unit;
  if (self->is_on_gpu) {
    assert_ok(
        unit->table->read(unit, copy->weights, self->state.weights, weight_bytes(self), &error));
    assert_ok(
        unit->table->read(unit, copy->moments, self->state.moments, moment_bytes(self), &error));
  }
  compare(self, "weights", copy->weights, expected->weights, DTYPE_FP32,
          self->actual->tensors.elements);
  compare(self, "moments", copy->moments, expected->moments, DTYPE_FP32,
          update_moment_elements(self->actual->plan));
  assert_memory_equal(copy->counters, expected->counters,
                      self->actual->tensors.count * sizeof(update_counters));
  assert_int_equal(self->state.version, expected->version);
}

static void compare_predictions(const pair *self, const update_tensors *pending) {
  int64_t elements = self->actual->tensors.elements;
  samples actual = samples_create(DTYPE_FP32, elements, 1, 0);
  samples expected = samples_create(DTYPE_FP32, elements, 0, 1);
  update_output output = {expected.data, DTYPE_FP32, 2};
  assert_ok(harness_predict(self->expected, pending, &output, &error));
  output.data = actual.data;
  update_step_args args = {.from = &self->state,
                           .gradient = *pending,
                           .outputs = &output,
                           .offload = {self->unit, self->is_on_gpu}};
  assert_ok(update_predict(self->actual->threads, self->actual->plan, &args, &error));
  compare(self, "a prediction", actual.data, expected.data, DTYPE_FP32, elements);
  samples_destroy(&actual);
  samples_destroy(&expected);
}

// Some tensors are absent. The second step's gradient is so small that its squares are denormal.
static void take_step(pair *self, int step, size_t output_count) {
  const layout *tensors = &self->actual->tensors;
  dtype type = self->what->type;
  samples gradient = samples_create(type, tensors->elements, 1, step), written[2][OUTPUTS];
  const void *arrays[MAX_TENSORS] = {0};
  for (size_t i = 0; i < tensors->count; i++) {
    if ((i + step) % 5 == 4) continue;
    arrays[i] = (char *)gradient.data + tensors->tensors[i].offset * dtype_size(type);
  }
  update_output outputs[OUTPUTS] = {{NULL, type, (3 + step) % 4, step == 2},
                                    {NULL, DTYPE_FP32, 2, PREDICT_MSNAG},
                                    {NULL, DTYPE_FP32, 3, PREDICT_LINEAR},
                                    {NULL, DTYPE_FP16, 0}};
  update_step_args args = {.gradient = {arrays, type},
                           .gradient_scale = step == 1 ? 1e-18 : 0.3,
                           .stash = step == 3 ? NULL : gradient.data,
                           .stash_type = type,
                           .one_step_late = step == 3,
                           .outputs = outputs,
                           .output_count = output_count};
  double gaps[2];
  for (int side = 0; side < 2; side++) {
    for (size_t i = 0; i < output_count; i++) {
      written[side][i] = samples_create(outputs[i].type, tensors->elements, side, side);
      outputs[i].data = written[side][i].data;
    }
    if (side == 0) assert_ok(harness_step(self->expected, &args, true, &gaps[0], &error));
    if (side == 1) step_actual(self, args, self->what->route[step], &gaps[1]);
  }
  assert_true(fabs(gaps[1] - gaps[0]) <= self->what->tolerance * gaps[0]);
  compare_states(self);
  for (size_t i = 0; i < output_count; i++) {
    compare(self, "an output", written[1][i].data, written[0][i].data, outputs[i].type,
            tensors->elements);
    for (int side = 0; side < 2; side++) samples_destroy(&written[side][i]);
  }
  if (output_count > 1) compare_predictions(self, step % 2 ? &args.gradient : &(update_tensors){0});
  samples_destroy(&gradient);
}

static void check(scenario what, size_t output_count) {
  pair self = {&what, open_unit(), create(&what), create(&what)};
  self.state = self.actual->state;
  for (int step = 0; what.route[step]; step++) take_step(&self, step, output_count);
  release_state(&self);
  harness_destroy(self.expected);
  harness_destroy(self.actual);
  self.unit->table->destroy(self.unit);
}

static const char *const optimizers[] = {
    "'optimizer': {'type': 'adamw', 'groups': [{'tensors': ['e'], 'frozen': true}]}",
    "'optimizer': {'type': 'adamw', 'eps': 0.01, 'maximize': true}, 'gap_aware': true",
    "'optimizer': {'type': 'adam', 'amsgrad': true, 'weight_decay': 0.1}",
    "'optimizer': {'type': 'nadam'}, 'lr_schedule': {'warmup_steps': 9}",
    "'optimizer': {'type': 'sgd', 'weight_decay': 0.1}",
    "'optimizer': {'type': 'sgd', 'momentum': 0.9, 'nesterov': true}, 'gap_aware': true",
    "'optimizer': {'type': 'sutskever', 'momentum': 0.9}",
};

static void test_elementwise_optimizers_give_the_processors_bits(void **state) {
  (void)state;
  const char *shapes = "'a': [3], 'b': [31, 23], 'c': [0, 4], 'd': [257], 'e': [5, 7, 9], 'f': []";
  for (size_t i = 0; i < ARRAY_LENGTH(optimizers); i++) {
    check((scenario){shapes, optimizers[i], i % DTYPE_COUNT, "g=g=h=g"}, OUTPUTS);
  }
}

static void test_muon_beside_other_groups(void **state) {
  (void)state;
  const char *settings =
      "'optimizer': {'type': 'muon', 'lr': 0.02, 'groups': [{'tensors': ['a'], 'type': 'adamw'},"
      " {'tensors': ['e'], 'frozen': true}, {'tensors': ['f'], 'nesterov': false}]}";
  const char *shapes =
      "'a': [3], 'b': [45, 19], 'c': [9, 31], 'd': [2, 0], 'e': [40], 'f': [8, 32]";
  check((scenario){shapes, settings, DTYPE_BF16, "==g=gh", 0.02}, OUTPUTS);
}

// Without its products, nothing in Muon may differ.
static void test_muon_with_no_iteration_gives_the_processors_bits(void **state) {
  (void)state;
  const char *settings = "'optimizer': {'type': 'muon', 'ns_steps': 0}";
  check((scenario){"'a': [300, 221], 'b': [1, 1]", settings, DTYPE_FP32, "=g"}, 2);
}

static void test_a_tensor_of_several_parts(void **state) {
  (void)state;
  check((scenario){"'a': [5], 'b': [4200011]", optimizers[4], DTYPE_BF16, "g"}, 1);
}

static void test_large_tensors(void **state) {
  (void)state;
  check((scenario){"'a': [5], 'b': [70000011]", optimizers[1], DTYPE_BF16, "g=h"}, 1);
  const char *muon = "'optimizer': {'type': 'muon', 'lr': 0.02}";
  check((scenario){"'a': [768, 3072], 'b': [2051, 509]", muon, DTYPE_BF16, "=g=", 0.02}, 2);
}

static void test_work_goes_on_after_memory_runs_out(void **state) {
  (void)state;
  accelerator *unit = open_unit();
  assert_null(unit->table->allocate(unit, (size_t)1 << 42));
  assert_refused(STATUS_EXHAUSTED, "--device-memory",
                 unit->table->begin(unit, NULL, (size_t)1 << 42, &error));
  assert_ok(unit->table->begin(unit, NULL, 1, &error) && unit->table->finish(unit, &error));
  unit->table->end(unit);
  unit->table->destroy(unit);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_elementwise_optimizers_give_the_processors_bits),
      cmocka_unit_test(test_muon_beside_other_groups),
      cmocka_unit_test(test_muon_with_no_iteration_gives_the_processors_bits),
      cmocka_unit_test(test_a_tensor_of_several_parts),
      cmocka_unit_test(test_large_tensors),
      cmocka_unit_test(test_work_goes_on_after_memory_runs_out),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
