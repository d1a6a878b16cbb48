#include "kernels/cpu/cpu.h"
#include "tests/services/worker/models/pipeline.h"
#include "tests/services/worker/models/remote_device.h"
#include "tests/support/check.h"

// Two rounds, so that gradients are added to earlier ones. It destroys the shape's device.
static remote_counts check_same_bits(const model_config *config, model_stage shape) {
  pipeline resident, streamed;
  device *on = shape.device;
  shape.streams = true;
  pipeline_open(&streamed, config, &shape);
  shape.streams = false;
  assert_ok((shape.device = cpu_open(on->precision, 1, &error)));
  pipeline_open(&resident, config, &shape);
  for (module_mode round = 0; round < 3; round++) {
    assert_true(pipeline_run(&resident, round % 2) == pipeline_run(&streamed, round % 2));
  }
  pipeline_compare(&resident, &streamed, 0);
  pipeline_close(&resident);
  pipeline_close(&streamed);
  remote_counts counts = on->uses_host_memory ? (remote_counts){0} : *remote_counts_of(on);
  on->table->destroy(on);
  shape.device->table->destroy(shape.device);
  return counts;
}

static void streaming_changes_no_bit(void **state) {
  (void)state;
  for (sample_kind kind = 0; kind < SAMPLE_COUNT; kind++) {
    for (int stages = 1; stages <= 3; stages++) {
      model_stage shape = {.stages = stages, .slots = 2, .sequences = 2, .length = 37};
      shape.max_logits = stages % 2;
      shape.device = remote_open(stages == 2 ? DTYPE_BF16 : DTYPE_FP32, SIZE_MAX);
      check_same_bits(pipeline_sample(kind), shape);
      assert_ok((shape.device = cpu_open(DTYPE_FP32, 1, &error)));
      check_same_bits(pipeline_sample(kind), shape);
    }
  }
}

// All 74 rows have a target, in three chunks.
static void a_deferred_loss_spares_making_logits_twice(void **state) {
  (void)state;
  pipeline both[2];
  double losses[2];
  for (int defers = 0; defers <= 1; defers++) {
    model_stage shape = {.stages = 1, .slots = 1, .sequences = 2, .length = 37, .streams = true};
    shape.max_logits = 1;
    shape.device = remote_open(DTYPE_FP32, SIZE_MAX);
    pipeline_open(&both[defers], pipeline_sample(SAMPLE_GPT2), &shape);
    for (int row = 0; row < 74; row++) both[defers].targets[0][row] = row % 7;
    module *only = both[defers].modules[0];
    module_pass pass = pipeline_pass(&both[defers], 0, 0, MODULE_TRAIN);
    pass.defers_loss = defers;
    assert_ok(only->table->forward(only, &pass, &error));
    assert_ok(only->table->backward(only, &pass, &error));
    if (defers) assert_ok(only->table->collect_loss(only, &pass, &error));
    losses[defers] = pass.loss;
    assert_int_equal(remote_counts_of(shape.device)->scored_rows, defers ? 74 : 2 * 74 - 32);
  }
  assert_true(losses[0] == losses[1]);
  pipeline_compare(&both[0], &both[1], 0);
  for (pipeline *each = both; each < both + 2; each++) {
    pipeline_close(each);
    each->shape.device->table->destroy(each->shape.device);
  }
}

static const model_config deep = {.type = MODEL_LLAMA,
                                  .layers = 32,
                                  .width = 64,
                                  .heads = 4,
                                  .context = 8,
                                  .vocabulary = 300,
                                  .hidden = 192,
                                  .norm_epsilon = 1e-5,
                                  .tied = true,
                                  .rotary = {10000}};
static const size_t layer_bytes = (4 * 64 * 64 + 3 * 64 * 192) * sizeof(float);

// Its 32 layers and their gradients would take 64.
static void a_model_runs_in_the_memory_of_eight_layers(void **state) {
  (void)state;
  model_stage shape = {remote_open(DTYPE_FP32, 8 * layer_bytes),
                       .stages = 1,
                       .slots = 1,
                       .sequences = 1,
                       .length = 8,
                       .streams = true};
  remote_habits_of(shape.device)->is_eager[STREAM_IN] = true;
  remote_habits_of(shape.device)->is_eager[STREAM_OUT] = true;
  size_t planned;
  assert_ok(model_stage_bytes(&deep, &shape, &planned, &error));
  remote_counts counts = check_same_bits(&deep, shape);
  assert_int_equal(counts.peak_bytes, planned);
  assert_true(counts.overlapped_bytes > counts.transferred_bytes / 100 * 95);
}

// Llama 3.2 3B. CUDA and the libraries' workspaces take about 0.7 GB more.
static void three_billion_parameters_and_five_long_sequences_fit_12_gb(void **state) {
  (void)state;
  model_config config = {28,
                         3072,
                         24,
                         4096,
                         128256,
                         8192,
                         1e-5,
                         true,
                         MODEL_LLAMA,
                         .key_heads = 8,
                         .rotary = {500000}};
  device gpu = {.precision = DTYPE_BF16};
  model_stage shape = {&gpu,           .stages = 1,    .slots = 1,
                       .sequences = 5, .length = 4096, .streams = true};
  size_t planned;
  assert_ok(model_stage_bytes(&config, &shape, &planned, &error));
  assert_uint_in_range(planned, 0, (12ULL << 30) - 700000000);
}

// Three forwards bring all weights, and two backwards bring the last layer's and take its
// gradients.
static void frozen_layers_cost_no_backward_and_no_gradient(void **state) {
  (void)state;
  model_config config = deep;
  config.frozen = json_integer(31);
  model_stage shape = {remote_open(DTYPE_FP32, 6 * layer_bytes), .stages = 1, .slots = 1,
                       .sequences = 1, .length = 8};
  assert_refused(STATUS_EXHAUSTED, "frozen weights", model_create_module(&config, &shape, &error));
  remote_counts counts = check_same_bits(&config, shape);
  assert_int_equal(counts.backward_operations, 2 * (2 + 9));
  assert_true(counts.transferred_bytes < (3 * 33 + 2 * 4) * layer_bytes);
  json_decref(config.frozen);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(streaming_changes_no_bit),
      cmocka_unit_test(a_deferred_loss_spares_making_logits_twice),
      cmocka_unit_test(a_model_runs_in_the_memory_of_eight_layers),
      cmocka_unit_test(three_billion_parameters_and_five_long_sequences_fit_12_gb),
      cmocka_unit_test(frozen_layers_cost_no_backward_and_no_gradient)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
