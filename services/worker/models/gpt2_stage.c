#include "services/worker/models/gpt2_stage.h"

#include <assert.h>
#include <stdlib.h>

#include "services/base/memory.h"

enum { ALIGNMENT = 256, MAX_ROWS = 1 << 26 };

// The stage's own component comes first in a pass, then the shared embedding.
static const layout_tensor *find_tensor(const gpt2_stage *self, const model_partition *partition,
                                        const char *name, gpt2_place *place) {
  const layout_tensor *own = layout_find(&partition->components[self->options.stage].tensors, name);
  const layout_tensor *found =
      own ? own : layout_find(&partition->components[partition->count - 1].tensors, name);
  assert(found);
  *place = (gpt2_place){.component = own ? 0 : 1, .offset = found->offset};
  return found;
}

static gpt2_affine find_part(const gpt2_stage *self, const model_partition *partition,
                             int64_t layer, gpt2_part part) {
  gpt2_affine found;
  const layout_tensor *weight =
      find_tensor(self, partition, gpt2_tensor_name(layer, part, "weight").text, &found.weight);
  const layout_tensor *bias =
      find_tensor(self, partition, gpt2_tensor_name(layer, part, "bias").text, &found.bias);
  found.inputs = weight->shape.sizes[0];
  found.outputs = bias->elements;
  return found;
}

static void find_weights(gpt2_stage *self, int64_t first_layer) {
  model_partition partition;
  model_partition_create(&self->config, self->options.stages, &partition);
  if (self->first) {
    find_tensor(self, &partition, GPT2_TOKEN_TABLE, &self->token_table);
    find_tensor(self, &partition, GPT2_POSITION_TABLE, &self->position_table);
  }
  for (int64_t layer = 0; layer < self->layer_count; layer++) {
    for (gpt2_part part = 0; part < GPT2_LAYER_PARTS; part++) {
      self->layers[layer].parts[part] = find_part(self, &partition, first_layer + layer, part);
    }
  }
  if (self->last) {
    self->final_norm = find_part(self, &partition, 0, GPT2_FINAL_NORM);
    find_tensor(self, &partition, self->config.tied ? GPT2_TOKEN_TABLE : GPT2_UNTIED_HEAD,
                &self->head);
  }
  model_partition_clear(&partition);
}

// Hands out the stage's memory. While there is none yet, it only adds up the sizes.
typedef struct carver {
  const gpt2_stage *stage;
  size_t used;
} carver;

static void *carve_rows(carver *from, size_t row_bytes) {
  void *array = from->stage->memory ? (char *)from->stage->memory + from->used : NULL;
  size_t size = ((size_t)from->stage->rows * row_bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  from->used = MINIMUM(from->used + size, SIZE_MAX / 2);  // too much for any device, but no wrap
  return array;
}

static void *carve_values(carver *from, int64_t columns) {
  return carve_rows(from, (size_t)columns * dtype_size(from->stage->options.device->precision));
}

static void carve_norm(carver *from, gpt2_norm_arrays *arrays) {
  arrays->output = carve_values(from, from->stage->config.width);
  arrays->mean = carve_rows(from, sizeof(float));
  arrays->inverse_deviation = carve_rows(from, sizeof(float));
}

static void carve_layer(carver *from, gpt2_layer_arrays *arrays, bool with_output) {
  const model_config *config = &from->stage->config;
  carve_norm(from, &arrays->attention_norm);
  arrays->qkv = carve_values(from, 3 * config->width);
  arrays->log_sum_exp = carve_rows(from, (size_t)config->heads * sizeof(float));
  arrays->attended = carve_values(from, config->width);
  arrays->middle = carve_values(from, config->width);
  carve_norm(from, &arrays->feed_norm);
  arrays->expanded = carve_values(from, config->hidden);
  arrays->activated = carve_values(from, config->hidden);
  if (with_output) arrays->output = carve_values(from, config->width);
}

static void carve_slot(carver *from, gpt2_slot *slot) {
  const gpt2_stage *self = from->stage;
  if (self->first) {
    slot->tokens = carve_rows(from, sizeof(int32_t));
    slot->embedded = carve_values(from, self->config.width);
  }
  for (int64_t layer = 0; layer < self->layer_count; layer++) {
    carve_layer(from, &slot->layers[layer], self->last || layer + 1 < self->layer_count);
  }
  if (self->last) {
    carve_norm(from, &slot->final_norm);
    slot->logits = carve_values(from, self->config.vocabulary);
  }
}

// Returns the bytes that it takes.
static size_t carve_arrays(gpt2_stage *self) {
  carver from = {.stage = self};
  for (int slot = 0; slot < self->options.slots; slot++) carve_slot(&from, &self->slots[slot]);
  self->d_stream = carve_values(&from, self->config.width);
  self->d_branch = carve_values(&from, self->config.width);
  self->d_wide = carve_values(&from, MAXIMUM(3 * self->config.width, self->config.hidden));
  if (self->last) {
    self->targets = carve_rows(&from, sizeof(int32_t));
    self->losses = carve_rows(&from, sizeof(float));
  }
  return from.used;
}

static bool check_options(const model_config *config, const model_stage *options, status *error) {
  assert(options->stage >= 0 && options->stage < options->stages && options->slots >= 1);
  if (options->length < 1 || options->length > config->context) {
    return status_fail(error, STATUS_INVALID,
                       "sequences of %ld tokens do not fit the model's context of %ld",
                       options->length, config->context);
  }
  return (options->sequences >= 1 && options->sequences <= MAX_ROWS / options->length) ||
         status_fail(error, STATUS_INVALID, "a micro-batch takes 1 to %ld sequences, not %ld",
                     MAX_ROWS / options->length, options->sequences);
}

gpt2_stage *gpt2_stage_create(const model_config *config, const model_stage *options,
                              status *error) {
  if (!model_check(config, options->stages, error) || !check_options(config, options, error)) {
    return NULL;
  }
  int64_t first_layer = gpt2_first_layer(config, options->stage, options->stages);
  gpt2_stage *self = memory_new(gpt2_stage, 1);
  *self = (gpt2_stage){
      .config = *config,
      .options = *options,
      .first = options->stage == 0,
      .last = options->stage == options->stages - 1,
      .rows = options->sequences * options->length,
      .layer_count = gpt2_first_layer(config, options->stage + 1, options->stages) - first_layer};
  size_t stream_bytes =
      (size_t)(self->rows * config->width) * dtype_size(options->device->precision);
  self->public.input_bytes = self->first ? 0 : stream_bytes;
  self->public.output_bytes = self->last ? 0 : stream_bytes;
  self->layers = memory_new(gpt2_layer, (size_t)self->layer_count);
  find_weights(self, first_layer);

  self->slots = memory_new(gpt2_slot, (size_t)options->slots);
  for (int slot = 0; slot < options->slots; slot++) {
    self->slots[slot].layers = memory_new(gpt2_layer_arrays, (size_t)self->layer_count);
  }
  self->memory = options->device->table->allocate(options->device, carve_arrays(self), error);
  if (!self->memory) {
    status_add_context(error, "stage %d's activations", options->stage);
    gpt2_stage_destroy(self);
    return NULL;
  }
  carve_arrays(self);
  if (self->last) self->host_losses = memory_new(float, (size_t)self->rows);
  return self;
}

void gpt2_stage_destroy(gpt2_stage *self) {
  self->options.device->table->release(self->options.device, self->memory);
  for (int slot = 0; slot < self->options.slots; slot++) free(self->slots[slot].layers);
  free(self->slots);
  free(self->layers);
  free(self->host_losses);
  free(self);
}
