#include <math.h>
#include <stdlib.h>

#include "kernels/cpu/cpu.h"
#include "services/base/random.h"
#include "tests/services/worker/models/pipeline.h"
#include "tests/support/check.h"

enum { SEQUENCES = 2, LENGTH = 37, ROWS = SEQUENCES * LENGTH };

static void open_on_cpu(pipeline *self, const model_config *config, model_stage shape,
                        dtype precision, int threads) {
  assert_ok((shape.device = cpu_open(precision, threads, &error)));
  shape.slots = MAX_SLOTS;
  shape.sequences = SEQUENCES;
  shape.length = LENGTH;
  pipeline_open(self, config, &shape);
}

static void open_plain(pipeline *self, sample_kind kind, int stages) {
  open_on_cpu(self, pipeline_sample(kind), (model_stage){.stages = stages}, DTYPE_FP32, 1);
}

static void close_on_cpu(pipeline *self) {
  pipeline_close(self);
  self->shape.device->table->destroy(self->shape.device);
}

// Central differences in a few of the tensor's weights, against the largest of its gradients.
static void check_slopes(pipeline *self, const layout_tensor *tensor) {
  float *weights = self->weights[0] + tensor->offset;
  const float *gradients = self->gradients[0] + tensor->offset;
  double largest = 0;
  for (int64_t i = 0; i < tensor->elements; i++) largest = fmax(largest, fabsf(gradients[i]));
  for (uint64_t probe = 0; probe < 3; probe++) {
    uint64_t i = random_bits((uint64_t)tensor->offset, probe) % (uint64_t)tensor->elements;
    const float weight = weights[i], step = 0x1p-7F;
    weights[i] = weight + step;
    double above = pipeline_run(self, MODULE_EVALUATE);
    weights[i] = weight - step;
    double slope = 0.5 * (above - pipeline_run(self, MODULE_EVALUATE)) / (2 * step);
    weights[i] = weight;
    if (!(fabs(slope - gradients[i]) < 0.01 * largest)) {
      fail_msg("%s[%lu] has gradient %g and slope %g", tensor->name, i, gradients[i], slope);
    }
  }
}

static void gradients_are_the_slopes_of_the_loss(void **state) {
  (void)state;
  for (sample_kind kind = 0; kind < SAMPLE_COUNT; kind++) {
    pipeline model;
    open_plain(&model, kind, 1);
    assert_true(pipeline_run(&model, MODULE_TRAIN) == pipeline_run(&model, MODULE_EVALUATE));
    const layout *tensors = &model.partition.components[0].tensors;
    for (size_t t = 0; t < tensors->count; t++) check_slopes(&model, &tensors->tensors[t]);
    close_on_cpu(&model);
  }
}

static void check_against_one_stage(sample_kind kind, int stages, dtype precision, int threads) {
  pipeline whole, cut;
  open_on_cpu(&whole, pipeline_sample(kind), (model_stage){.stages = 1}, precision, 1);
  open_on_cpu(&cut, pipeline_sample(kind), (model_stage){.stages = stages}, precision, threads);
  assert_true(pipeline_run(&whole, MODULE_TRAIN) == pipeline_run(&cut, MODULE_TRAIN));
  pipeline_compare(&whole, &cut, 0);
  pipeline_compare(&cut, &whole, 0);
  close_on_cpu(&whole);
  close_on_cpu(&cut);
}

static void cuts_and_threads_change_no_bit(void **state) {
  (void)state;
  for (sample_kind kind = 0; kind < SAMPLE_COUNT; kind++) {
    check_against_one_stage(kind, 2, DTYPE_FP32, 2);
    check_against_one_stage(kind, 3, DTYPE_FP32, 1);
    check_against_one_stage(kind, 3, DTYPE_BF16, 1);
  }
}

static void check_close(pipeline *exact, pipeline *other, double tolerance) {
  double ratio = pipeline_run(other, MODULE_TRAIN) / pipeline_run(exact, MODULE_TRAIN);
  assert_true(fabs(ratio - 1) < tolerance / 10);
  pipeline_compare(exact, other, tolerance);
  close_on_cpu(exact);
  close_on_cpu(other);
}

static void bf16_is_close_to_fp32(void **state) {
  (void)state;
  const sample_kind kinds[] = {SAMPLE_GPT2, SAMPLE_LLAMA, SAMPLE_QWEN2_LORA};
  for (size_t i = 0; i < 3; i++) {
    pipeline exact, rounded;
    open_plain(&exact, kinds[i], 1);
    open_on_cpu(&rounded, pipeline_sample(kinds[i]), (model_stage){.stages = 2}, DTYPE_BF16, 1);
    check_close(&exact, &rounded, 0.1);
  }
}

static void freezing_changes_no_other_gradient(void **state) {
  (void)state;
  for (sample_kind kind = SAMPLE_QWEN2_PATCHY; kind <= SAMPLE_LLAMA_TOP; kind++) {
    model_config thawed = *pipeline_sample(kind);
    thawed.frozen = NULL;
    pipeline whole, frozen;
    open_on_cpu(&whole, &thawed, (model_stage){.stages = 1}, DTYPE_FP32, 1);
    open_plain(&frozen, kind, 3);
    check_close(&whole, &frozen, 1e-5);
  }
}

// The slots have all targets, and a third fewer or none.
static void logits_in_chunks_give_the_same(void **state) {
  (void)state;
  for (int emptied = 0; emptied <= 1; emptied++) {
    pipeline both[2];
    for (int i = 0; i < 2; i++) {
      model_stage shape = {.stages = 1, .max_logits = i};
      open_on_cpu(&both[i], pipeline_sample(SAMPLE_LLAMA), shape, DTYPE_FP32, 1);
      for (int row = 0; row < ROWS; row++) {
        both[i].targets[0][row] = row % 7;
        if (emptied) both[i].targets[1][row] = -1;
      }
    }
    check_close(&both[0], &both[1], 1e-5);
  }
}

static void refuses_tokens_and_batches_that_do_not_fit(void **state) {
  (void)state;
  pipeline model;
  open_plain(&model, SAMPLE_GPT2, 1);
  module *only = model.modules[0];
  module_pass pass = pipeline_pass(&model, 0, 0, MODULE_TRAIN);
  model.positions[0][LENGTH] = 1;
  assert_refused(STATUS_INVALID, "position 1", only->table->forward(only, &pass, &error));
  model.targets[0][ROWS - 1] = 11;
  assert_refused(STATUS_INVALID, "token 11", only->table->forward(only, &pass, &error));
  model.tokens[0][0] = -1;
  assert_refused(STATUS_INVALID, "token -1", only->table->forward(only, &pass, &error));

  model_config config = model.config;
  model_stage options = {model.shape.device, 0, 1, 1, .sequences = 1, .length = config.context + 1};
  assert_refused(STATUS_INVALID, "context of 40", model_create_module(&config, &options, &error));
  options.length = 1;
  options.sequences = INT64_MAX;
  assert_refused(STATUS_INVALID, "micro-batch", model_create_module(&config, &options, &error));
  options.sequences = config.hidden = 1 << 24;
  assert_refused(STATUS_EXHAUSTED, "activations", model_create_module(&config, &options, &error));
  close_on_cpu(&model);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(gradients_are_the_slopes_of_the_loss),
                                     cmocka_unit_test(cuts_and_threads_change_no_bit),
                                     cmocka_unit_test(bf16_is_close_to_fp32),
                                     cmocka_unit_test(freezing_changes_no_other_gradient),
                                     cmocka_unit_test(logits_in_chunks_give_the_same),
                                     cmocka_unit_test(refuses_tokens_and_batches_that_do_not_fit)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
