// Weights from a seed.
#include <math.h>
#include <string.h>

#include "services/base/random.h"
#include "services/worker/models/family.h"

// Box and Muller's transform, which makes two values at a time.
static void fill_normal(uint64_t key, double deviation, float *values, int64_t count) {
  for (int64_t i = 0; i < count; i += 2) {
    double radius = deviation * sqrt(-2 * log(1 - random_uniform(key, (uint64_t)i)));
    double angle = 2 * M_PI * random_uniform(key, (uint64_t)i + 1);
    values[i] = (float)(radius * cos(angle));
    if (i + 1 < count) values[i + 1] = (float)(radius * sin(angle));
  }
}

static void fill_uniform(uint64_t key, double bound, float *values, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    values[i] = (float)(bound * (2 * random_uniform(key, (uint64_t)i) - 1));
  }
}

void model_initialize(const model_config *config, uint64_t seed, const layout_tensor *tensor,
                      float *values) {
  const char *name = tensor->name;
  if (tensor->shape.rank == 1 || strstr(name, ".lora_B.")) {
    float value = tensor->shape.rank == 1 && !strstr(name, ".bias") ? 1 : 0;
    for (int64_t i = 0; i < tensor->elements; i++) values[i] = value;
    return;
  }
  uint64_t key = seed;
  for (const char *letter = name; *letter; letter++) key = random_bits(key, (uint8_t)*letter);
  if (strstr(name, ".lora_A.")) {
    fill_uniform(key, 1 / sqrt((double)tensor->shape.sizes[1]), values, tensor->elements);
    return;
  }
  // Each layer adds two projections to the residual stream; this keeps their sum's variance.
  const char *const *parts = family_of(config)->parts;
  bool is_added = strstr(name, parts[PART_ATTENTION_OUT]) || strstr(name, parts[PART_DOWN]);
  double shrink = is_added ? sqrt(2 * (double)config->layers) : 1;
  fill_normal(key, 0.02 / shrink, values, tensor->elements);
}

// Only the layers' tensors have a number in their names.
bool model_is_hidden_matrix(const layout_tensor *tensor) {
  return tensor->shape.rank == 2 && strpbrk(tensor->name, "0123456789");
}
