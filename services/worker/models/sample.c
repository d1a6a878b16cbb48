#include "services/worker/models/sample.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/cpu/cpu.h"
#include "services/base/buffer.h"
#include "services/base/clock.h"
#include "services/base/memory.h"
#include "services/base/pool.h"
#include "services/base/random.h"
#include "services/worker/models/folder.h"

// A module computes a fixed number of positions, so it is replaced as the text grows by this many.
enum { BYTE_VALUES = 256, LENGTH_STEP = 16 };

// With less to do, threads spend longer waiting for each other than they save.
enum { PARAMETERS_PER_THREAD = 4 << 20 };

typedef struct sampler {
  model_config config;
  buffer *weights;
  device *device;
  module *module;
  int64_t length;   // the module's
  int32_t *tokens;  // [length]
} sampler;

static bool sampler_open(sampler *self, const char *folder, status *error) {
  if (!folder_read_config(folder, &self->config, error)) return false;
  model_partition partition;
  model_partition_create(&self->config, 1, &partition);
  const layout *tensors = &partition.components[0].tensors;
  self->weights = buffer_create((size_t)tensors->elements * sizeof(float), error);
  bool ok = self->weights && folder_read_weights(folder, tensors, self->weights->data, error);
  int threads = (int)MINIMUM(1 + tensors->elements / PARAMETERS_PER_THREAD, pool_processors());
  model_partition_clear(&partition);
  if (ok) self->device = cpu_open(DTYPE_FP32, threads, error);
  return self->device != NULL;
}

static void drop_module(sampler *self) {
  if (self->module) self->module->table->destroy(self->module);
  free(self->tokens);
}

static void sampler_close(sampler *self) {
  drop_module(self);
  if (self->device) self->device->table->destroy(self->device);
  buffer_release(self->weights);
}

static bool make_room(sampler *self, int64_t positions, status *error) {
  if (self->module && positions <= self->length) return true;
  drop_module(self);
  int64_t rounded = (positions + LENGTH_STEP - 1) / LENGTH_STEP * LENGTH_STEP;
  self->length = MINIMUM(rounded, self->config.context);
  self->tokens = memory_new(int32_t, (size_t)self->length);
  model_stage stage = {
      .device = self->device, .stages = 1, .slots = 1, .sequences = 1, .length = self->length};
  self->module = model_create_module(&self->config, &stage, error);
  return self->module != NULL;
}

// The logits of the byte that follows the prompt and `made` bytes of `text`, or NULL. Attention is
// causal, so the unused positions behind them do no harm.
static const float *predict(sampler *self, const sample_options *options, const uint8_t *text,
                            size_t made, status *error) {
  size_t known = options->prompt_size + made;
  size_t window = MINIMUM(known, (size_t)self->config.context);
  if (!make_room(self, (int64_t)window, error)) return NULL;
  for (size_t i = 0; i < window; i++) {
    size_t at = known - window + i;
    self->tokens[i] =
        at < options->prompt_size ? options->prompt[at] : text[at - options->prompt_size];
  }
  module_pass pass = {
      .mode = MODULE_EVALUATE, .weights = {self->weights->data}, .tokens = self->tokens};
  if (!self->module->table->forward(self->module, &pass, error)) return NULL;
  return model_logits(self->module, (int64_t)window - 1);
}

// Draws from softmax(logits / temperature) over the tokens that are bytes.
static bool draw(const float *logits, double temperature, double uniform, uint8_t *byte,
                 status *error) {
  int best = 0;
  for (int i = 0; i < BYTE_VALUES; i++) {
    if (!isfinite(logits[i])) {
      return status_fail(error, STATUS_INVALID, "the model's output is not finite");
    }
    if (logits[i] > logits[best]) best = i;
  }
  *byte = (uint8_t)best;
  if (temperature == 0) return true;
  double sums[BYTE_VALUES];
  double total = 0;
  for (int i = 0; i < BYTE_VALUES; i++) {
    total += exp((logits[i] - logits[best]) / temperature);
    sums[i] = total;
  }
  for (int i = BYTE_VALUES - 1; i >= 0 && sums[i] > uniform * total; i--) *byte = (uint8_t)i;
  return true;
}

bool sample_text(const sample_options *options, uint8_t *text, size_t *size, status *error) {
  if (options->prompt_size == 0) return status_fail(error, STATUS_INVALID, "the prompt is empty");
  if (!(options->temperature >= 0)) {
    return status_fail(error, STATUS_INVALID, "the temperature must be at least 0, not %g",
                       options->temperature);
  }
  double deadline = options->max_seconds > 0 ? clock_seconds() + options->max_seconds : INFINITY;
  sampler self = {0};
  bool ok = sampler_open(&self, options->folder, error);
  size_t made = 0;
  while (ok && made < *size && clock_seconds() < deadline) {
    const float *logits = predict(&self, options, text, made, error);
    ok = logits && draw(logits, options->temperature, random_uniform(options->seed, made),
                        &text[made], error);
    made += ok;
  }
  *size = made;
  sampler_close(&self);
  return ok;
}
