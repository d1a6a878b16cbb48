// The loss and every gradient of a whole GPT-2, on the GPU against the CPU.
#include <stdlib.h>

#include "tests/kernels/cuda/compare.h"
#include "tests/kernels/cuda/gpt2_trial.h"
#include "tests/support/check.h"

static void check_in(dtype precision, const model_config *config, double tolerance) {
  trial trials[COMPARED_TRIALS];
  gpt2_trial models[COMPARED_TRIALS];
  float losses[COMPARED_TRIALS], *gradients[COMPARED_TRIALS];
  compare_begin(trials, precision);
  for (int i = 0; i < COMPARED_TRIALS; i++) {
    models[i] = gpt2_trial_create(&trials[i], config, 3);
    gpt2_trial_run(&models[i]);
    losses[i] = (float)models[i].pass.loss;
    gradients[i] = trial_read(&trials[i], GPT2_TRIAL_GRADIENTS);
  }

  compare_values("loss", (float *[]){&losses[0], &losses[1], &losses[2]}, 0, 1, tolerance / 20);
  const layout *tensors = &models[ON_CPU].partition.components[0].tensors;
  for (size_t i = 0; i < tensors->count; i++) {
    const layout_tensor *tensor = &tensors->tensors[i];
    compare_values(tensor->name, gradients, tensor->offset, tensor->elements, tolerance);
  }

  for (int i = 0; i < COMPARED_TRIALS; i++) {
    free(gradients[i]);
    gpt2_trial_clear(&models[i]);
  }
  compare_end(trials);
}

static void check(model_config config) {
  config.hidden = 4 * config.width;
  config.norm_epsilon = 1e-5;
  check_in(DTYPE_FP32, &config, 5e-5);
  check_in(DTYPE_BF16, &config, 3e-2);
}

static void test_odd_sizes(void **state) {
  (void)state;
  check((model_config){.layers = 2, .width = 39, .heads = 3, .context = 37, .vocabulary = 101});
}

static void test_large_vocabulary_tied(void **state) {
  (void)state;
  check((model_config){
      .layers = 3, .width = 256, .heads = 4, .context = 200, .vocabulary = 50257, .tied = true});
}

static void test_llama_family(void **state) {
  (void)state;
  check((model_config){.type = MODEL_QWEN2,
                       .layers = 2,
                       .width = 128,
                       .heads = 4,
                       .key_heads = 2,
                       .context = 150,
                       .vocabulary = 301,
                       .qkv_bias = true,
                       .rotary = {10000},
                       .window = 40,
                       .first_windowed_layer = 1});
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_odd_sizes),
      cmocka_unit_test(test_large_vocabulary_tied),
      cmocka_unit_test(test_llama_family),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
