#include <math.h>
#include <stdlib.h>

#include "kernels/cpu/cpu.h"
#include "kernels/update/arrays.h"
#include "services/base/memory.h"
#include "services/base/random.h"
#include "services/worker/models/model.h"
#include "tests/support/check.h"

enum { SEQUENCES = 2, LENGTH = 7, ROWS = SEQUENCES * LENGTH, WIDTH = 18, VOCABULARY = 11 };
enum { MAX_STAGES = 3, SLOTS = 2 };

static model_config small_config(bool tied) {
  return (model_config){.layers = 3,
                        .width = WIDTH,
                        .heads = 2,
                        .context = LENGTH + 2,
                        .vocabulary = VOCABULARY,
                        .hidden = 29,
                        .norm_epsilon = 1e-5,
                        .tied = tied};
}

// A whole model in one process, with a micro-batch for each slot.
typedef struct pipeline {
  device *cpu;
  int stages;
  model_partition partition;
  float *weights[MAX_STAGES + 1], *gradients[MAX_STAGES + 1];
  void *cast_weights[MAX_STAGES + 1];
  module *modules[MAX_STAGES];
  int32_t tokens[SLOTS][ROWS + 1];
  _Alignas(64) float streams[SLOTS][MAX_STAGES + 1][256], d_streams[MAX_STAGES + 1][256];
} pipeline;

// Far from GPT-2's start, where biases are 0 and attention is flat, and the same for any cut.
static void fill_weights(const model_config *config, const layout *tensors, float *weights) {
  for (size_t t = 0; t < tensors->count; t++) {
    layout_tensor as_matrix = tensors->tensors[t];
    float *values = weights + as_matrix.offset;
    float center = strstr(as_matrix.name, "ln_") && strstr(as_matrix.name, "weight") ? 1 : 0;
    as_matrix.shape.rank = 2;
    model_initialize(config, 1, &as_matrix, values);
    for (int64_t i = 0; i < as_matrix.elements; i++) values[i] = center + 15 * values[i];
  }
}

static void pipeline_open(pipeline *self, bool tied, int stages, dtype precision, int threads) {
  model_config config = small_config(tied);
  *self = (pipeline){.stages = stages};
  assert_ok((self->cpu = cpu_open(precision, threads, &error)) != NULL);
  model_partition_create(&config, stages, &self->partition);
  for (size_t c = 0; c < self->partition.count; c++) {
    const layout *tensors = &self->partition.components[c].tensors;
    self->weights[c] = memory_new(float, (size_t)tensors->elements);
    self->gradients[c] = memory_new(float, (size_t)tensors->elements);
    self->cast_weights[c] = memory_new(float, (size_t)tensors->elements);
    fill_weights(&config, tensors, self->weights[c]);
  }
  for (int stage = 0; stage < stages; stage++) {
    model_stage options = {self->cpu, stage, stages, SLOTS, SEQUENCES, LENGTH};
    assert_ok((self->modules[stage] = model_create_module(&config, &options, &error)) != NULL);
  }
  for (int slot = 0; slot < SLOTS; slot++) {
    for (int i = 0; i <= ROWS; i++)
      self->tokens[slot][i] = (int32_t)(random_bits(slot, i) % VOCABULARY);
  }
}

static void pipeline_close(pipeline *self) {
  for (int stage = 0; stage < self->stages; stage++) {
    self->modules[stage]->table->destroy(self->modules[stage]);
  }
  for (size_t c = 0; c < self->partition.count; c++) {
    free(self->weights[c]);
    free(self->gradients[c]);
    free(self->cast_weights[c]);
  }
  model_partition_clear(&self->partition);
  self->cpu->table->destroy(self->cpu);
}

static module_pass make_pass(pipeline *self, int stage, int slot, module_mode mode) {
  module_pass pass = {.mode = mode,
                      .slot = slot,
                      .tokens = self->tokens[slot],
                      .input = self->streams[slot][stage],
                      .output = self->streams[slot][stage + 1],
                      .targets = self->tokens[slot] + 1,
                      .loss_scale = 0.5F,
                      .d_output = self->d_streams[stage + 1],
                      .d_input = self->d_streams[stage]};
  for (size_t c = 0, used = 0; c < self->partition.count; c++) {
    const model_component *component = &self->partition.components[c];
    if (component->users[0] != stage && component->users[component->user_count - 1] != stage)
      continue;
    array_span all = {self->cast_weights[c], self->weights[c], component->tensors.elements};
    arrays_cast(NULL, &all, 1, self->cpu->precision, DTYPE_FP32);
    pass.weights[used] = self->cast_weights[c];
    pass.gradients[used++] = self->gradients[c];
  }
  return pass;
}

// The loss of both micro-batches. In training, both forwards come before the first backward.
static double pipeline_run(pipeline *self, module_mode mode) {
  double loss = 0;
  for (int slot = 0; slot < SLOTS; slot++) {
    for (int stage = 0; stage < self->stages; stage++) {
      module_pass pass = make_pass(self, stage, slot, mode);
      assert_ok(self->modules[stage]->table->forward(self->modules[stage], &pass, &error));
      loss += pass.loss;
    }
  }
  for (int slot = 0; mode == MODULE_TRAIN && slot < SLOTS; slot++) {
    for (int stage = self->stages; stage-- > 0;) {
      module_pass pass = make_pass(self, stage, slot, mode);
      assert_ok(self->modules[stage]->table->backward(self->modules[stage], &pass, &error));
    }
  }
  return loss;
}

// Central differences in a few of the tensor's weights, against the largest of its gradients.
static void check_slopes(pipeline *self, const layout_tensor *tensor) {
  float *weights = self->weights[0] + tensor->offset;
  const float *gradients = self->gradients[0] + tensor->offset;
  double largest = 0;
  for (int64_t i = 0; i < tensor->elements; i++) largest = fmax(largest, fabsf(gradients[i]));
  for (uint64_t probe = 0; probe < 8; probe++) {
    uint64_t i = random_bits((uint64_t)tensor->offset, probe) % (uint64_t)tensor->elements;
    const float weight = weights[i], step = 0x1p-8F;
    weights[i] = weight + step;
    double above = pipeline_run(self, MODULE_EVALUATE);
    weights[i] = weight - step;
    double slope = 0.5 * (above - pipeline_run(self, MODULE_EVALUATE)) / (2 * step);
    weights[i] = weight;
    if (!(fabs(slope - gradients[i]) < 0.005 * largest)) {
      fail_msg("%s[%lu] has gradient %g and slope %g", tensor->name, i, gradients[i], slope);
    }
  }
}

static void gradients_are_the_slopes_of_the_loss(void **state) {
  (void)state;
  for (int tied = 0; tied <= 1; tied++) {
    pipeline model;
    pipeline_open(&model, tied, 1, DTYPE_FP32, 1);
    assert_true(pipeline_run(&model, MODULE_TRAIN) == pipeline_run(&model, MODULE_EVALUATE));
    const layout *tensors = &model.partition.components[0].tensors;
    for (size_t t = 0; t < tensors->count; t++) check_slopes(&model, &tensors->tensors[t]);
    pipeline_close(&model);
  }
}

// `whole` has one stage. The tolerance is relative to each tensor's norm.
static void compare_gradients(const pipeline *whole, const pipeline *other, double tolerance) {
  const layout *all = &whole->partition.components[0].tensors;
  size_t seen = 0;
  for (size_t c = 0; c < other->partition.count; c++) {
    const layout *tensors = &other->partition.components[c].tensors;
    for (size_t t = 0; t < tensors->count; t++, seen++) {
      const layout_tensor *tensor = &tensors->tensors[t];
      const float *wanted = whole->gradients[0] + layout_find(all, tensor->name)->offset;
      double squares = 0, misses = 0;
      for (int64_t i = 0; i < tensor->elements; i++) {
        squares += pow(wanted[i], 2);
        misses += pow(other->gradients[c][tensor->offset + i] - wanted[i], 2);
      }
      if (!(sqrt(misses / squares) <= tolerance)) {
        fail_msg("%s is off by %g", tensor->name, sqrt(misses / squares));
      }
    }
  }
  assert_int_equal(seen, all->count);
}

static void check_against_one_stage(bool tied, int stages, dtype precision, int threads) {
  pipeline whole, cut;
  pipeline_open(&whole, tied, 1, precision, 1);
  pipeline_open(&cut, tied, stages, precision, threads);
  assert_true(pipeline_run(&whole, MODULE_TRAIN) == pipeline_run(&cut, MODULE_TRAIN));
  compare_gradients(&whole, &cut, 0);
  pipeline_close(&whole);
  pipeline_close(&cut);
}

static void cuts_and_threads_change_no_bit(void **state) {
  (void)state;
  for (int tied = 0; tied <= 1; tied++) {
    for (int stages = 2; stages <= MAX_STAGES; stages++) {
      check_against_one_stage(tied, stages, DTYPE_FP32, stages);
      check_against_one_stage(tied, stages, DTYPE_BF16, 1);
    }
  }
}

static void bf16_is_close_to_fp32(void **state) {
  (void)state;
  pipeline exact, rounded;
  pipeline_open(&exact, true, 1, DTYPE_FP32, 1);
  pipeline_open(&rounded, true, 2, DTYPE_BF16, 2);
  double ratio = pipeline_run(&rounded, MODULE_TRAIN) / pipeline_run(&exact, MODULE_TRAIN);
  assert_true(fabs(ratio - 1) < 0.01);
  compare_gradients(&exact, &rounded, 0.1);
  pipeline_close(&exact);
  pipeline_close(&rounded);
}

static void logits_give_the_loss(void **state) {
  (void)state;
  pipeline model;
  pipeline_open(&model, true, 1, DTYPE_FP32, 1);
  module *only = model.modules[0];
  module_pass scored = make_pass(&model, 0, 0, MODULE_EVALUATE), unscored = scored;
  unscored.slot = 1;
  unscored.targets = NULL;
  assert_ok(only->table->forward(only, &scored, &error));
  assert_ok(only->table->forward(only, &unscored, &error));
  double loss = 0;
  for (int row = 0; row < ROWS; row++) {
    const float *logits = model_logits(only, row);
    double total = 0;
    for (int i = 0; i < VOCABULARY; i++) total += expf(logits[i]);
    loss += log(total) - logits[scored.targets[row]];
  }
  assert_true(fabs(loss - scored.loss) < 1e-4);
  pipeline_close(&model);
}

static void refuses_tokens_and_batches_that_do_not_fit(void **state) {
  (void)state;
  pipeline model;
  pipeline_open(&model, true, 1, DTYPE_FP32, 1);
  module *only = model.modules[0];
  module_pass pass = make_pass(&model, 0, 0, MODULE_TRAIN);
  model.tokens[0][0] = -1;
  assert_refused(STATUS_INVALID, "token -1", only->table->forward(only, &pass, &error));
  model.tokens[0][0] = 0;
  model.tokens[0][ROWS] = VOCABULARY;
  assert_refused(STATUS_INVALID, "token 11", only->table->forward(only, &pass, &error));

  model_config config = small_config(true);
  model_stage options = {model.cpu, 0, 1, 1, .sequences = 1, .length = config.context + 1};
  assert_refused(STATUS_INVALID, "context of 9", model_create_module(&config, &options, &error));
  options.length = 1;
  options.sequences = INT64_MAX;
  assert_refused(STATUS_INVALID, "micro-batch", model_create_module(&config, &options, &error));
  options.sequences = config.vocabulary = 1 << 24;
  assert_refused(STATUS_EXHAUSTED, "activations", model_create_module(&config, &options, &error));
  pipeline_close(&model);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(gradients_are_the_slopes_of_the_loss),
                                     cmocka_unit_test(cuts_and_threads_change_no_bit),
                                     cmocka_unit_test(bf16_is_close_to_fp32),
                                     cmocka_unit_test(logits_give_the_loss),
                                     cmocka_unit_test(refuses_tokens_and_batches_that_do_not_fit)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
