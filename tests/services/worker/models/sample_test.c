// The model here has empty layers, so that what it writes can be told by hand: after byte b comes
// b + 1, by a margin of MARGIN in the logits over b + 2, and nothing else has a chance.
#include "services/worker/models/sample.h"

#include <math.h>

#include "services/worker/models/folder.h"
#include "tests/support/check.h"

enum { WIDTH = 256, CONTEXT = 20 };
#define MARGIN 1.0986123F  // log 3

static const model_config counter = {.layers = 1,
                                     .width = WIDTH,
                                     .heads = 4,
                                     .context = CONTEXT,
                                     .vocabulary = 257,
                                     .hidden = 16,
                                     .norm_epsilon = 1e-12};

typedef struct maker {
  model_partition partition;
  float gain;
} maker;

static bool fill(void *context, size_t component, float *values, status *error) {
  (void)error;
  const maker *self = context;
  const layout *tensors = &self->partition.components[component].tensors;
  memset(values, 0, (size_t)tensors->elements * sizeof(float));
  float *table = values + layout_find(tensors, "transformer.wte.weight")->offset;
  float *gain = values + layout_find(tensors, "transformer.ln_f.weight")->offset;
  float *head = values + layout_find(tensors, "lm_head.weight")->offset;
  for (size_t b = 0; b < WIDTH; b++) {
    table[b * WIDTH + b] = 1;
    gain[b] = self->gain * sqrtf(WIDTH - 1) / WIDTH;  // gives the one-hot row less its mean
    head[(b + 1) % WIDTH * WIDTH + b] = 40;
    head[(b + 2) % WIDTH * WIDTH + b] = 40 - MARGIN;
  }
  head[256 * WIDTH + 'a'] = 90;  // a likelier token that is no byte
  return true;
}

static sample_options make_options(float gain, const char *prompt) {
  const char *folder = check_scratch_path("model");
  maker source = {.gain = gain};
  model_partition_create(&counter, 1, &source.partition);
  assert_ok(folder_write(folder, &counter, &source.partition, fill, &source, &error));
  model_partition_clear(&source.partition);
  return (sample_options){folder, (const uint8_t *)prompt, strlen(prompt)};
}

static void the_likeliest_byte_follows_also_past_the_context(void **state) {
  (void)state;
  const char *const prompts[] = {"a", "longer than the context of a"};
  for (size_t i = 0; i < 2; i++) {
    sample_options options = make_options(1, prompts[i]);
    uint8_t text[200];
    size_t size = sizeof text;
    assert_ok(sample_text(&options, text, &size, &error));
    assert_int_equal(size, sizeof text);
    for (size_t j = 0; j < size; j++) assert_int_equal(text[j], ('b' + j) % 256);
  }
}

// The share of single steps among 1000 bytes.
static double draw(sample_options options, double temperature, uint64_t seed, uint8_t *text) {
  options.temperature = temperature;
  options.seed = seed;
  size_t size = 1000;
  assert_ok(sample_text(&options, text, &size, &error));
  double singles = 0;
  for (size_t i = 1; i < size; i++) {
    assert_uint_in_range((uint8_t)(text[i] - text[i - 1]), 1, 2);
    singles += (uint8_t)(text[i] - text[i - 1]) == 1;
  }
  return singles / (double)(size - 1);
}

static void bytes_are_drawn_by_their_odds_and_the_seed(void **state) {
  (void)state;
  sample_options options = make_options(1, "a");
  uint8_t first[1000], second[1000];
  assert_true(fabs(draw(options, 0.5, 1, first) - 0.9) < 0.04);
  assert_true(fabs(draw(options, 1, 1, first) - 0.75) < 0.05);
  draw(options, 1, 1, second);
  assert_memory_equal(first, second, sizeof first);
  draw(options, 1, 2, second);
  assert_memory_not_equal(first, second, sizeof first);
}

static void it_ends_when_the_time_is_up(void **state) {
  (void)state;
  sample_options options = make_options(1, "a");
  options.max_seconds = 0.05;
  static uint8_t text[1 << 20];
  size_t size = sizeof text;
  assert_ok(sample_text(&options, text, &size, &error));
  assert_true(size < sizeof text);
}

static void bad_input_is_refused(void **state) {
  (void)state;
  sample_options options = make_options(NAN, "a");
  uint8_t text[1];
  assert_refused(STATUS_INVALID, "not finite", sample_text(&options, text, &(size_t){1}, &error));
  options.folder = check_scratch_path("none");
  assert_refused(STATUS_NOT_FOUND, "config.json",
                 sample_text(&options, text, &(size_t){1}, &error));
  options.temperature = -1;
  assert_refused(STATUS_INVALID, "temperature", sample_text(&options, text, &(size_t){1}, &error));
  options.prompt_size = 0;
  assert_refused(STATUS_INVALID, "prompt", sample_text(&options, text, &(size_t){1}, &error));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_likeliest_byte_follows_also_past_the_context),
      cmocka_unit_test(bytes_are_drawn_by_their_odds_and_the_seed),
      cmocka_unit_test(it_ends_when_the_time_is_up),
      cmocka_unit_test(bad_input_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
