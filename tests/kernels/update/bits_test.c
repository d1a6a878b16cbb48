// However a step is carried out, its bits are the same.
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/base/random.h"
#include "tests/kernels/update/harness.h"
#include "tests/kernels/update/samples.h"
#include "tests/support/check.h"

enum { MAX_TENSORS = 300 };

typedef struct scenario {
  const char *shapes, *settings;
  dtype type;  // of the gradient, the stash and the first output
  size_t output_count;
  int steps;
} scenario;

typedef struct manner {
  int threads;
  bool in_place, fused;
  int shift;  // of the gradient and the outputs
} manner;

static uint64_t digest(uint64_t so_far, const void *bytes, size_t size) {
  for (size_t i = 0; i < size; i += sizeof(uint64_t)) {
    uint64_t word = 0;
    memcpy(&word, (const char *)bytes + i, MINIMUM(sizeof word, size - i));
    so_far = random_bits(so_far, word);
  }
  return so_far;
}

static harness *create(const char *shapes, const char *settings, int threads) {
  char *text = memory_format("{'shapes': {%s}, %s}", shapes, settings);
  harness *self = NULL;
  assert_ok(self = harness_create(text, threads, &error));
  free(text);
  return self;
}

// Takes one step, in which some tensors are absent, and digests all that it gives.
static uint64_t take_step(harness *self, const scenario *what, manner how, int step) {
  int64_t elements = self->tensors.elements;
  samples gradient = samples_create(what->type, elements, how.shift, step), written[4];
  const void *arrays[MAX_TENSORS] = {0};
  for (size_t i = 0; i < self->tensors.count; i++) {
    if ((i + step) % 5 == 4) continue;
    arrays[i] = (char *)gradient.data + self->tensors.tensors[i].offset * dtype_size(what->type);
  }
  update_output outputs[] = {{NULL, what->type, (3 + step) % 4, step == 2},
                             {NULL, DTYPE_FP32, 2, PREDICT_MSNAG},
                             {NULL, DTYPE_FP32, 3, PREDICT_LINEAR},
                             {NULL, DTYPE_FP16, 0}};
  for (size_t i = 0; i < what->output_count; i++) {
    written[i] = samples_create(outputs[i].type, elements, how.shift, how.threads);
    outputs[i].data = written[i].data;
  }
  update_step_args args = {.gradient = {arrays, what->type},
                           .gradient_scale = 0.3,
                           .stash = gradient.data,
                           .stash_type = what->type,
                           .outputs = outputs,
                           .output_count = how.fused ? what->output_count : 0};
  double sums[2] = {harness_squared_norm(self, &args.gradient)};
  assert_ok(harness_step(self, &args, how.in_place, &sums[1], &error));
  uint64_t result = digest(0, sums, sizeof sums);
  for (size_t i = 0; i < what->output_count; i++) {
    if (!how.fused) assert_ok(harness_predict(self, NULL, &outputs[i], &error));
    result = digest(result, written[i].data, written[i].bytes);
    samples_destroy(&written[i]);
  }
  samples_destroy(&gradient);
  return result;
}

static uint64_t run(const scenario *what, manner how) {
  harness *self = create(what->shapes, what->settings, how.threads);
  const update_state *state = &self->state;
  for (int64_t i = 0; i < self->tensors.elements; i++) {
    state->weights[i] = (float)random_uniform(99, i);
  }
  uint64_t result = 0;
  for (int step = 0; step < what->steps; step++) {
    result = random_bits(result, take_step(self, what, how, step));
  }
  result = digest(result, state->weights, self->tensors.elements * sizeof(float));
  result = digest(result, state->moments, update_moment_elements(self->plan) * sizeof(float));
  result = digest(result, state->counters, self->tensors.count * sizeof(update_counters));
  harness_destroy(self);
  return result;
}

static void check_all_manners(scenario what) {
  static const manner manners[] = {{3, .in_place = true, .fused = true, .shift = 3},
                                   {2, .in_place = false, .fused = true, .shift = 0}};
  isa_force(ISA_PORTABLE);
  uint64_t expected = run(&what, (manner){1, .in_place = true, .fused = false, .shift = 1});
  FOR_EACH_ISA(set) {
    for (size_t i = 0; i < ARRAY_LENGTH(manners); i++) {
      if (run(&what, manners[i]) == expected) continue;
      fail_msg("%s differs on %s in manner %zu", what.settings, isa_name(set), i);
    }
  }
}

static const char *const optimizers[] = {
    "'optimizer': {'type': 'adamw'}",
    "'optimizer': {'type': 'adamw', 'eps': 0.01, 'maximize': true}, 'gap_aware': true",
    "'optimizer': {'type': 'adam', 'amsgrad': true, 'weight_decay': 0.1}",
    "'optimizer': {'type': 'nadam'}, 'lr_schedule': {'warmup_steps': 9}",
    "'optimizer': {'type': 'sgd', 'weight_decay': 0.1}",
    "'optimizer': {'type': 'sgd', 'momentum': 0.9, 'nesterov': true}, 'gap_aware': true",
    "'optimizer': {'type': 'sutskever', 'momentum': 0.9}",
    "'optimizer': {'type': 'adafactor'}",
    "'optimizer': {'type': 'adafactor', 'beta1': 0.9, 'weight_decay': 0.1}",
};

static void every_optimizer_on_mixed_shapes(void **state) {
  (void)state;
  const char *shapes =
      "'a': [3], 'b': [301, 230], 'c': [0, 4], 'd': [66001], 'e': [5, 7, 9], 'f': []";
  for (size_t i = 0; i < ARRAY_LENGTH(optimizers); i++) {
    check_all_manners((scenario){shapes, optimizers[i], i % DTYPE_COUNT, 4, 3});
  }
}

static void muon_beside_other_groups(void **state) {
  (void)state;
  const char *settings =
      "'optimizer': {'type': 'muon', 'ns_steps': 1, 'groups': [{'tensors': ['a'], 'type': 'adamw'},"
      " {'tensors': ['e'], 'frozen': true}]}";
  const char *shapes = "'a': [3], 'b': [400, 131], 'c': [9, 31], 'd': [2, 0], 'e': [40]";
  check_all_manners((scenario){shapes, settings, DTYPE_BF16, 3, 2});
}

// One bf16 output takes AdamW's pipeline, with a polynomial that depends on the step.
static void lengths_around_the_vector_width(void **state) {
  (void)state;
  char *shapes = memory_string("'long': [1500]");
  for (int length = 1; length < 270; length++) {
    char *longer = memory_format("%s, 't%d': [%d]", shapes, length, length);
    free(shapes);
    shapes = longer;
  }
  check_all_manners((scenario){shapes, optimizers[0], DTYPE_BF16, 1, 17});
  check_all_manners((scenario){shapes, "'optimizer': {'betas': [0, 0.1]}", DTYPE_BF16, 1, 9});
  check_all_manners((scenario){shapes, optimizers[3], DTYPE_FP16, 4, 2});
  free(shapes);
}

static void states_that_are_written_around_the_caches(void **state) {
  (void)state;
  check_all_manners((scenario){"'a': [5], 'b': [4200011]", optimizers[0], DTYPE_BF16, 1, 1});
}

static uint64_t last_tensor_after_two_steps(const char *shapes, const char *settings) {
  harness *self = create(shapes, settings, 2);
  const layout_tensor *last = &self->tensors.tensors[1];
  samples gradient = samples_create(DTYPE_FP32, last->elements, 0, 0);
  update_step_args args = {.gradient = {(const void *[]){NULL, gradient.data}},
                           .gradient_scale = 1};
  double norm = harness_squared_norm(self, &args.gradient);
  for (int step = 0; step < 2; step++) assert_ok(harness_step(self, &args, true, NULL, &error));
  uint64_t result =
      digest(digest(0, &norm, sizeof norm), self->state.weights + last->offset, gradient.bytes);
  samples_destroy(&gradient);
  harness_destroy(self);
  return result;
}

static void a_tensors_offset_does_not_matter(void **state) {
  (void)state;
  for (size_t i = 0; i < ARRAY_LENGTH(optimizers); i++) {
    assert_true(last_tensor_after_two_steps("'a': [0], 'b': [500, 333]", optimizers[i]) ==
                last_tensor_after_two_steps("'a': [40003], 'b': [500, 333]", optimizers[i]));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_optimizer_on_mixed_shapes),
      cmocka_unit_test(muon_beside_other_groups),
      cmocka_unit_test(lengths_around_the_vector_width),
      cmocka_unit_test(states_that_are_written_around_the_caches),
      cmocka_unit_test(a_tensors_offset_does_not_matter),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
