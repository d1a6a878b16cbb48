#include "services/worker/generator.h"

#include <math.h>
#include <stdlib.h>

#include "services/base/clock.h"
#include "services/base/memory.h"
#include "services/base/pool.h"
#include "services/base/random.h"
#include "services/base/safetensors.h"
#include "services/worker/data/hub.h"
#include "services/worker/devices.h"
#include "services/worker/job/job_sources.h"
#include "services/worker/models/adapter.h"
#include "services/worker/models/folder.h"
#include "services/worker/models/predictor.h"

enum { BYTE_VALUES = 256 };

// With less to do, threads spend longer waiting for each other than they save.
enum { WEIGHTS_PER_THREAD = 4 << 20 };

struct generator {
  generator_options options;
  adapter adapter;
  char *folder;  // of the model
  model_config config;
  tokenizer *tokenizer;
  int64_t candidates;  // the tokens below this can be drawn
  device *device;
  predictor *predictor;
  uint64_t draws;
};

static bool read_model(generator *self, status *error) {
  const generator_options *options = &self->options;
  const char *name = options->model;
  bool is_adapter = adapter_is_in(name);
  if (is_adapter) {
    if (!adapter_read(name, &self->adapter, error)) return false;
    name = options->base ? options->base : self->adapter.base;
    if (!name) return status_fail(error, STATUS_INVALID, "the adapter names no model: give --base");
  } else if (options->base) {
    return status_fail(error, STATUS_INVALID, "--base is for an adapter, and '%s' is none", name);
  }
  const char *revision = options->base ? NULL : self->adapter.revision;
  self->folder = hub_is_name(name) ? job_fetch_model(name, revision, error) : memory_string(name);
  if (!self->folder || !folder_read_config(self->folder, &self->config, error)) {
    if (is_adapter) status_add_context(error, "the adapter's model, or --base if it has moved");
    return false;
  }
  self->config.lora = self->adapter.lora;
  return true;
}

static bool open_tokenizer(generator *self, status *error) {
  const char *folder = self->options.model;
  if (!safetensors_folder_has(folder, "tokenizer.json")) folder = self->folder;
  bool takes_bytes = !folder_has_tokenizer(folder);
  self->candidates = takes_bytes ? BYTE_VALUES : self->config.vocabulary;
  self->tokenizer = tokenizer_open(takes_bytes ? NULL : folder, self->folder, error);
  return self->tokenizer != NULL;
}

static bool open_model(generator *self, status *error) {
  const model_config *config = &self->config;
  int64_t weights = config->width * (config->vocabulary + 3 * config->layers * config->hidden);
  int64_t threads = self->options.threads;
  if (!threads) threads = MINIMUM(1 + weights / WEIGHTS_PER_THREAD, pool_processors());
  device_choice choice;
  if (!devices_choose(self->options.device, self->options.precision, 0, &choice, error)) {
    return false;
  }
  self->device = devices_open(choice, (int)threads, error);
  if (self->device) self->predictor = predictor_open(config, self->device, error);
  return self->predictor != NULL;
}

generator *generator_open(const generator_options *options, status *error) {
  generator *self = memory_new(generator, 1);
  self->options = *options;
  if (read_model(self, error) && open_tokenizer(self, error) && open_model(self, error))
    return self;
  generator_close(self);
  return NULL;
}

void generator_close(generator *self) {
  if (!self) return;
  predictor_close(self->predictor);
  if (self->device) self->device->table->destroy(self->device);
  tokenizer_close(self->tokenizer);
  adapter_clear(&self->adapter);
  free(self->folder);
  free(self);
}

tokenizer *generator_tokenizer(generator *self) { return self->tokenizer; }

int64_t generator_context(const generator *self) { return self->config.context; }

static bool draw(generator *self, const token_list *text, int32_t *token, status *error) {
  const float *logits = predictor_logits(self->predictor, text->tokens, text->count, error);
  double uniform = random_uniform((uint64_t)self->options.seed, self->draws++);
  return logits &&
         sampling_draw(&self->options.choice, logits, self->candidates, uniform, token, error);
}

static bool emit(generator *self, int32_t token, generator_sink *sink, void *context,
                 status *error) {
  size_t size;
  const char *bytes = tokenizer_decode(self->tokenizer, token, &size, error);
  return bytes && sink(context, bytes, size, error);
}

bool generator_continue(generator *self, const token_list *prompt, generator_sink *sink,
                        void *context, generator_report *report, status *error) {
  if (!prompt->count) return status_fail(error, STATUS_INVALID, "the prompt is empty");
  *report = (generator_report){0};
  double start = clock_seconds();
  double deadline = self->options.max_seconds > 0 ? start + self->options.max_seconds : INFINITY;
  token_list text = {0};
  for (size_t i = 0; i < prompt->count; i++) {
    memory_append(text.tokens, text.count) = prompt->tokens[i];
  }
  bool ok = true;
  while (ok && report->tokens < self->options.max_tokens && clock_seconds() < deadline) {
    int32_t token;
    ok = draw(self, &text, &token, error);
    if (!report->tokens) report->prompt_seconds = clock_seconds() - start;
    report->ended = ok && tokenizer_is_end(self->tokenizer, token);
    if (!ok || report->ended) break;
    memory_append(text.tokens, text.count) = token;
    report->tokens++;
    ok = emit(self, token, sink, context, error);
  }
  report->seconds = clock_seconds() - start - report->prompt_seconds;
  free(text.tokens);
  return ok;
}
