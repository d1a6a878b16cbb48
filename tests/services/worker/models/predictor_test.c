#include "services/worker/models/predictor.h"

#include <math.h>

#include "kernels/cpu/cpu.h"
#include "services/base/memory.h"
#include "services/base/random.h"
#include "tests/services/worker/models/pipeline.h"
#include "tests/services/worker/models/remote_device.h"
#include "tests/support/check.h"

enum { MAX_TOKENS = 1400, VOCABULARY = 11 };

static int32_t tokens[MAX_TOKENS];

// The loss of token 0 after `count` tokens, by a training forward with no cache.
static double loss_without_cache(const model_config *config, const int32_t *start, size_t count) {
  model_stage shape = {.stages = 1, .slots = 1, .sequences = 1, .length = (int64_t)count};
  assert_ok((shape.device = cpu_open(DTYPE_FP32, 1, &error)));
  pipeline model;
  pipeline_open(&model, config, &shape);
  model.positions[0] = NULL;
  memcpy(model.tokens[0], start, count * sizeof *start);
  for (size_t i = 0; i < count; i++) model.targets[0][i] = i + 1 < count ? -1 : 0;
  double loss = pipeline_run(&model, MODULE_EVALUATE);
  pipeline_close(&model);
  shape.device->table->destroy(shape.device);
  return loss;
}

// Each call is {tokens given, the first of them that counts}. The last token is changed after it.
static void check_calls(const model_config *config, const size_t (*calls)[2], size_t count) {
  for (size_t i = 0; i < MAX_TOKENS; i++) tokens[i] = (int32_t)(random_bits(1, i) % VOCABULARY);
  device *on = remote_open(DTYPE_FP32, SIZE_MAX);
  predictor *model;
  assert_ok((model = predictor_open(config, on, &error)));
  for (size_t i = 0; i < count; i++) {
    const float *logits;
    assert_ok((logits = predictor_logits(model, tokens, calls[i][0], &error)));
    double total = 0;
    for (int token = 0; token < VOCABULARY; token++) total += expf(logits[token]);
    double loss = loss_without_cache(config, tokens + calls[i][1], calls[i][0] - calls[i][1]);
    assert_true(fabs(log(total) - logits[0] - loss) < 1e-4);
    if (i % 2) tokens[calls[i][0] - 1] = (tokens[calls[i][0] - 1] + 1) % VOCABULARY;
  }
  predictor_close(model);
  on->table->destroy(on);
}

static void the_cache_changes_no_logit_also_past_the_context(void **state) {
  (void)state;
  static const size_t calls[][2] = {{1, 0},  {2, 0},   {9, 0},   {10, 0},  {10, 0},  {4, 0},
                                    {40, 0}, {41, 21}, {42, 21}, {61, 21}, {62, 42}, {3, 0}};
  for (sample_kind kind = 0; kind < SAMPLE_COUNT; kind++) {
    check_calls(pipeline_sample(kind), calls, ARRAY_LENGTH(calls));
  }
}

static void long_prompts_go_in_pieces_and_the_cache_grows(void **state) {
  (void)state;
  model_config config = *pipeline_sample(SAMPLE_LLAMA);
  config.context = 4096;
  static const size_t calls[][2] = {{257, 0}, {258, 0}, {MAX_TOKENS - 1, 0}, {MAX_TOKENS, 0}};
  check_calls(&config, calls, ARRAY_LENGTH(calls));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_cache_changes_no_logit_also_past_the_context),
      cmocka_unit_test(long_prompts_go_in_pieces_and_the_cache_grows)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
