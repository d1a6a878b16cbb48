#include "services/worker/models/predictor.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/update/arrays.h"
#include "services/base/memory.h"
#include "services/worker/models/device_weights.h"

enum { PIECE_TOKENS = 256, FIRST_CAPACITY = 1024 };

struct predictor {
  model_config config;
  device *device;
  module *module;
  device_weights weights;
  void *cache;
  int32_t *seen;  // [capacity]: the tokens in the cache
  int64_t cached, capacity;
  size_t start;  // the tokens before this one have left the context
  void *raw_logits;
  float *logits;
};

predictor *predictor_open(const model_config *config, device *on, status *error) {
  predictor *self = memory_new(predictor, 1);
  *self = (predictor){.config = *config, .device = on};
  model_stage stage = {.device = on,
                       .stages = 1,
                       .slots = 1,
                       .sequences = 1,
                       .length = MINIMUM(config->context, PIECE_TOKENS),
                       .forward_only = true,
                       .max_logits = 1};
  self->module = model_create_module(config, &stage, error);
  bool ok = self->module != NULL;
  if (ok) {
    model_partition partition;
    model_partition_create(config, 1, &partition);
    ok = device_weights_load(&self->weights, config, &partition.components->tensors, on, false,
                             error);
    model_partition_clear(&partition);
  }
  if (!ok) {
    predictor_close(self);
    return NULL;
  }
  self->raw_logits = memory_zeroed((size_t)config->vocabulary, dtype_size(on->precision));
  self->logits = memory_new(float, (size_t)config->vocabulary);
  return self;
}

void predictor_close(predictor *self) {
  if (!self) return;
  if (self->module) self->module->table->destroy(self->module);
  device_weights_unload(&self->weights, self->device);
  self->device->table->release(self->device, self->cache);
  free(self->seen);
  free(self->raw_logits);
  free(self->logits);
  free(self);
}

// A larger cache starts empty. It grows fourfold, so few tokens are computed again.
static bool make_room(predictor *self, int64_t count, status *error) {
  if (count <= self->capacity) return true;
  device *on = self->device;
  int64_t capacity = MAXIMUM(MAXIMUM(4 * self->capacity, FIRST_CAPACITY), count + FIRST_CAPACITY);
  capacity = MINIMUM(capacity, self->config.context);
  on->table->release(on, self->cache);
  self->cached = self->capacity = 0;
  self->cache =
      on->table->allocate(on, model_cache_bytes(&self->config, on->precision, capacity), error);
  if (!self->cache) return status_wrap(error, "the keys and values of %ld tokens", capacity);
  self->capacity = capacity;
  free(self->seen);
  self->seen = memory_new(int32_t, (size_t)capacity);
  return true;
}

static bool extend(predictor *self, const int32_t *tokens, int64_t count, status *error) {
  int64_t same = 0;
  while (same < MINIMUM(self->cached, count - 1) && self->seen[same] == tokens[same]) same++;
  for (self->cached = same; self->cached < count;) {
    model_extension piece = {.weights = self->weights.values,
                             .tokens = tokens + self->cached,
                             .count = MINIMUM(count - self->cached, PIECE_TOKENS),
                             .cache = self->cache,
                             .cached = self->cached,
                             .capacity = self->capacity,
                             .logits = self->raw_logits};
    if (!model_extend(self->module, &piece, error)) return false;
    memcpy(self->seen + self->cached, piece.tokens, (size_t)piece.count * sizeof *tokens);
    self->cached += piece.count;
  }
  return true;
}

const float *predictor_logits(predictor *self, const int32_t *tokens, size_t count, status *error) {
  size_t context = (size_t)self->config.context;
  if (count <= context) {
    self->start = 0;
  } else if (self->start >= count || count - self->start > context) {
    self->start = count - (context + 1) / 2;
  }
  int64_t length = (int64_t)(count - self->start);
  if (!make_room(self, length, error) || !extend(self, tokens + self->start, length, error)) {
    return NULL;
  }
  arrays_cast(NULL, &(array_span){self->logits, self->raw_logits, self->config.vocabulary}, 1,
              DTYPE_FP32, self->device->precision);
  return self->logits;
}
