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

static void check_cut(int64_t vocabulary, int stages, const int *layers) {
  model_config config = gpt2_small;
  config.vocabulary = vocabulary;
  model_partition partition;
  model_partition_create(&config, stages, &partition);
  for (int stage = 0; stage < stages; stage++) {
    assert_int_equal(count_layers(&partition.components[stage]), layers[stage]);
  }
  model_partition_clear(&partition);
}

// GPT-2's own head costs 4.9 layers.
static void a_large_head_takes_the_place_of_layers(void **state) {
  (void)state;
  check_cut(256, 2, (int[]){6, 6});
  check_cut(256, 5, (int[]){2, 3, 2, 3, 2});
  check_cut(50257, 2, (int[]){8, 4});
  check_cut(50257, 4, (int[]){3, 4, 4, 1});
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
      cmocka_unit_test(a_large_head_takes_the_place_of_layers),
      cmocka_unit_test(weights_start_as_gpt2_does)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
