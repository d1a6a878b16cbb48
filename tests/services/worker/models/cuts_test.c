#include <math.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/worker/models/model.h"
#include "tests/support/check.h"

static const model_config gpt2_small = {12, 768, 12, 1024, 50257, 3072, 1e-5, true};

static void check_refusal(model_config config, int64_t stages, const char *text) {
  assert_refused(STATUS_INVALID, text, model_check(&config, stages, &error));
}

static void refuses_sizes_that_do_not_fit(void **state) {
  (void)state;
  assert_ok(model_check(&gpt2_small, 12, &error));
  check_refusal(gpt2_small, 13, "more stages than layers");
  check_refusal(gpt2_small, 0, "pipeline.stages");
  check_refusal((model_config){2, 10, 3, 8, 256, 40, 1e-5}, 1, "multiple of model.heads");
  check_refusal((model_config){2, 10, 0, 8, 256, 40, 1e-5}, 1, "model.heads");
  check_refusal((model_config){2, 10, 2, 8, 256, 40, NAN}, 1, "epsilon");
  check_refusal((model_config){2, INT64_MAX, 1, 8, 256, 40, 1e-5}, 1, "model.width");
  check_refusal((model_config){2, 1 << 24, 1, 8, 256, 40, 1e-5}, 1, "too large");
  check_refusal((model_config){2, 12, 4, 8, 256, 40, 1e-5, .key_heads = 2}, 1, "must equal");
  check_refusal((model_config){2, 12, 4, 8, 256, 40, 1e-5, .type = MODEL_LLAMA}, 1, "even width");
  check_refusal((model_config){2, 16, 4, 8, 256, 40, 1e-5, .type = MODEL_LLAMA, .key_heads = 3}, 1,
                "multiple of model.key_heads");
}

static int count_layers(const model_component *component) {
  int matrices = 0;
  for (size_t t = 0; t < component->tensors.count; t++) {
    matrices += model_is_hidden_matrix(&component->tensors.tensors[t]);
  }
  return matrices / 4;
}

static void any_cut_holds_the_published_number_of_weights(void **state) {
  (void)state;
  for (int stages = 1; stages <= gpt2_small.layers; stages++) {
    model_partition partition;
    model_partition_create(&gpt2_small, stages, &partition);
    assert_int_equal(partition.count, stages + (stages > 1));
    int64_t weights = 0;
    for (size_t c = 0; c < partition.count; c++)
      weights += partition.components[c].tensors.elements;
    assert_int_equal(weights, 124439808);
    for (int stage = 0; stage < stages; stage++)
      assert_true(count_layers(&partition.components[stage]));
    const model_component *last = &partition.components[partition.count - 1];
    assert_string_equal(last->name, stages > 1 ? "embedding" : "stage0");
    assert_non_null(layout_find(&last->tensors, "transformer.wte.weight"));
    assert_int_equal(last->users[last->user_count - 1], stages - 1);
    model_partition_clear(&partition);
  }
}

static void check_cut(const model_config *config, int stages, const int *layers) {
  model_partition partition;
  model_partition_create(config, stages, &partition);
  int64_t first_layers[PARTITION_MAX_STAGES + 1];
  model_cut(config, stages, first_layers);
  for (int stage = 0; stage < stages; stage++) {
    assert_int_equal(first_layers[stage + 1] - first_layers[stage], layers[stage]);
    if (!config->frozen)
      assert_int_equal(count_layers(&partition.components[stage]), layers[stage]);
  }
  model_partition_clear(&partition);
}

// GPT-2's own head costs 4.9 layers, and a layer with no backward a third of one.
static void stages_are_cut_by_cost_or_as_told(void **state) {
  (void)state;
  model_config config = gpt2_small;
  check_cut(&config, 2, (int[]){8, 4});
  check_cut(&config, 4, (int[]){3, 4, 4, 1});
  config.vocabulary = 256;
  check_cut(&config, 2, (int[]){6, 6});
  config.frozen = json_integer(6);
  check_cut(&config, 2, (int[]){8, 4});
  config.cuts = json_pack("[ii]", 1, 11);
  check_cut(&config, 2, (int[]){1, 11});
  check_refusal(config, 3, "pipeline.layers must list 3");
  json_decref(config.frozen);
  json_decref(config.cuts);
}

static const model_config llama3_8b = {32,    4096, 32,    8192,        128256,
                                       14336, 1e-5, false, MODEL_LLAMA, .key_heads = 8};

static model_cost total_cost(const model_config *config, const model_stage *stage) {
  model_cost costs[34], total = {0};
  assert_ok(model_costs(config, stage, costs, &error));
  for (size_t i = 0; i < ARRAY_LENGTH(costs); i++) {
    total.parameters += costs[i].parameters;
    total.trainable += costs[i].trainable;
    total.operations += costs[i].operations;
    total.activation_bytes += costs[i].activation_bytes;
  }
  return total;
}

// The numbers of parameters are those that transformers and PEFT print.
static void a_stage_that_no_cut_relieves_costs_more_than_the_mean(void **state) {
  (void)state;
  model_config wordy = {2, 64, 2, 128, 50000, 256, 1e-5, true};
  double layer = 12 * 64 * 64 + 64 * 128, head = 50000 * 64;  // multiplications in a forward
  assert_float_equal(model_relative_cost(&wordy, 1, 0), 1, 1e-6);
  assert_float_equal(model_relative_cost(&wordy, 2, 0), layer / (layer + head / 2), 1e-6);
  assert_float_equal(model_relative_cost(&wordy, 2, 1), (layer + head) / (layer + head / 2), 1e-6);
}

static void costs_are_found_without_a_device(void **state) {
  (void)state;
  model_stage stage = {&(device){.precision = DTYPE_BF16}, 0, 1, 1, .sequences = 1, .length = 8192};
  model_cost full = total_cost(&llama3_8b, &stage);
  assert_int_equal(full.trainable, 8030261248);
  double per_token = 6.0 * (8030261248 - 128256.0 * 4096) + 6.0 * 32 * 4096 * 8192;
  assert_true(fabs(full.operations / 8192 / per_token - 1) < 1e-3);
  size_t bytes;
  assert_ok(model_stage_bytes(&llama3_8b, &stage, &bytes, &error));
  // All logits at once would take 2.1 GB.
  assert_uint_in_range(bytes, full.activation_bytes, full.activation_bytes + 2000000000);

  model_config adapted = llama3_8b;
  adapted.lora = (model_lora){.rank = 8, .alpha = 8};
  model_cost light = total_cost(&adapted, &stage);
  assert_int_equal(light.trainable, 3407872);
  assert_int_equal(light.parameters, full.parameters + light.trainable);
  assert_true(light.activation_bytes < full.activation_bytes * 0.8);
}

// Returns the tensor's last value.
static float check_start(const char *name, uint64_t seed, double mean, double deviation) {
  model_partition partition;
  model_partition_create(&gpt2_small, 1, &partition);
  const layout_tensor *tensor = layout_find(&partition.components[0].tensors, name);
  float *values = memory_new(float, (size_t)tensor->elements);
  model_initialize(&gpt2_small, seed, tensor, values);
  double sum = 0, squares = 0, count = (double)tensor->elements;
  for (int64_t i = 0; i < tensor->elements; i++) {
    sum += values[i] - mean;
    squares += pow(values[i] - mean, 2);
  }
  assert_true(fabs(sum / count) <= 0.01 * deviation);
  assert_true(fabs(sqrt(squares / count) - deviation) <= 0.01 * deviation);
  float last = values[tensor->elements - 1];
  free(values);
  model_partition_clear(&partition);
  return last;
}

static void weights_start_as_gpt2_does(void **state) {
  (void)state;
  check_start("transformer.h.3.ln_2.weight", 0, 1, 0);
  check_start("transformer.ln_f.bias", 0, 0, 0);
  check_start("transformer.h.0.mlp.c_fc.bias", 0, 0, 0);
  check_start("transformer.wpe.weight", 0, 0, 0.02);
  double shrunk = 0.02 / sqrt(24);
  float value = check_start("transformer.h.1.attn.c_proj.weight", 0, 0, shrunk);
  assert_true(value == check_start("transformer.h.1.attn.c_proj.weight", 0, 0, shrunk));
  assert_true(value != check_start("transformer.h.1.attn.c_proj.weight", 1, 0, shrunk));
  assert_true(value != check_start("transformer.h.2.attn.c_proj.weight", 0, 0, shrunk));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(refuses_sizes_that_do_not_fit),
      cmocka_unit_test(any_cut_holds_the_published_number_of_weights),
      cmocka_unit_test(stages_are_cut_by_cost_or_as_told),
      cmocka_unit_test(a_stage_that_no_cut_relieves_costs_more_than_the_mean),
      cmocka_unit_test(costs_are_found_without_a_device),
      cmocka_unit_test(weights_start_as_gpt2_does)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
