// Lays a stage's arrays out in one allocation.
#include "services/base/memory.h"
#include "services/worker/models/stream.h"
#include "services/worker/models/transformer.h"

enum {
  ALIGNMENT = 256,
  LEAST_CHUNK_ROWS = 32,  // so that every chunk of every array is aligned
  HOST_LOGITS = 1 << 27,
  // Each chunk reads and writes the output layer's whole gradient. On an H100 that takes as long as
  // its product over a thousand rows.
  GPU_LOGITS = 1 << 29,
  GPU_STRIDE_STEP = 64,  // with aligned rows, any vocabulary is multiplied in place
};

// Hands out the stage's memory. While there is none yet, it only adds up the sizes.
typedef struct carver {
  transformer *stage;
  size_t used;
} carver;

static void *carve(carver *from, size_t size) {
  void *array = from->stage->memory ? (char *)from->stage->memory + from->used : NULL;
  size = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  from->used = MINIMUM(from->used + size, SIZE_MAX / 2);  // too much for any device, but no wrap
  return array;
}

static void *carve_values(carver *from, int64_t columns) {
  return carve(from, transformer_bytes(from->stage, from->stage->rows * columns));
}

// Of floats or of int32_t.
static void *carve_numbers(carver *from, int64_t columns) {
  return carve(from, (size_t)(from->stage->rows * columns) * sizeof(float));
}

// Whether backward reads what goes into any of these parts. With no block, it is for the scratch.
static bool needs_input(const stage_block *block, model_part first, model_part last) {
  for (model_part part = first; block && part <= last; part++) {
    const tensor_place *places = block->places[part];
    if (places[ROLE_WEIGHT].trainable || places[ROLE_A].present) return true;
  }
  return !block;
}

static void carve_norm(carver *from, norm_arrays *arrays, bool with_output) {
  if (with_output) arrays->output = carve_values(from, from->stage->config.width);
  if (from->stage->family->centers) arrays->mean = carve_numbers(from, 1);
  arrays->inverse_deviation = carve_numbers(from, 1);
}

static void carve_layer(carver *from, const stage_block *block, block_arrays *arrays) {
  const model_config *config = &from->stage->config;
  const part_sizes *sizes = from->stage->sizes;
  carve_norm(from, &arrays->norm, needs_input(block, PART_QUERY, PART_VALUE));
  arrays->qkv = carve_values(from, model_qkv_width(config));
  arrays->log_sum_exp = carve_numbers(from, config->heads);
  arrays->attended = carve_values(from, sizes[PART_ATTENTION_OUT].inputs);
  arrays->middle = carve_values(from, config->width);
  carve_norm(from, &arrays->feed_norm, needs_input(block, PART_GATE, PART_UP));
  arrays->expanded = carve_values(from, sizes[PART_GATE].outputs + sizes[PART_UP].outputs);
  if (needs_input(block, PART_DOWN, PART_DOWN)) {
    arrays->activated = carve_values(from, config->hidden);
  }
  for (model_part part = PART_QUERY; part <= PART_DOWN; part++) {
    if (block && !block->places[part][ROLE_A].present) continue;
    arrays->reduced[part] = carve_values(from, config->lora.rank);
  }
}

static void carve_block(carver *from, stage_block *block, block_arrays *arrays) {
  transformer *self = from->stage;
  size_t before = from->used;
  bool borrows_input = block == self->blocks && (self->first || !self->copies_ends);
  *arrays = self->scratch;
  if (borrows_input) arrays->input = NULL;
  if (block->index > 0 && transformer_has_backward(self, block)) {
    if (!borrows_input) arrays->input = carve_values(from, self->config.width);
    if (transformer_is_head(self, block)) {
      carve_norm(from, &arrays->norm, true);
    } else if (!self->options.streams) {
      carve_layer(from, block, arrays);
    }
  }
  block->kept_bytes = from->used - before;
}

// Where every layer keeps all its arrays, the scratch needs none.
static bool needs_scratch(const transformer *self) {
  return self->options.streams || self->options.forward_only || self->frozen_tensors.count;
}

static void size_logits(const transformer *self, head_arrays *head) {
  bool on_host = self->options.device->uses_host_memory;
  int64_t most = on_host ? HOST_LOGITS : GPU_LOGITS;
  if (self->options.max_logits) most = self->options.max_logits;
  int64_t step = on_host ? 1 : GPU_STRIDE_STEP;
  head->stride = (self->config.vocabulary + step - 1) / step * step;
  int64_t chunk = LEAST_CHUNK_ROWS;
  while (2 * chunk * head->stride <= most) chunk *= 2;
  head->chunk_rows = MINIMUM(chunk, self->rows);
}

static void carve_head(carver *from, head_arrays *head) {
  const transformer *self = from->stage;
  size_logits(self, head);
  head->picks = carve_numbers(from, 1);
  head->returns = carve_numbers(from, 1);
  head->targets = carve_numbers(from, 1);
  head->picked = carve_values(from, self->config.width);
  head->d_picked = carve_values(from, self->config.width);
  head->logits = carve(from, transformer_bytes(self, head->chunk_rows * head->stride));
}

static void carve_gradients(carver *from) {
  transformer *self = from->stage;
  const model_config *config = &self->config;
  self->d_stream = carve_values(from, config->width);
  self->d_branch =
      carve_values(from, MAXIMUM(config->width, self->sizes[PART_ATTENTION_OUT].inputs));
  self->d_wide = carve_values(from, MAXIMUM(model_qkv_width(config), config->hidden));
  self->d_reduced = carve_values(from, config->lora.rank);
}

size_t transformer_carve(transformer *self) {
  carver from = {.stage = self};
  if (needs_scratch(self)) {
    // A layer is done with its input before it writes its output, so one array serves as both.
    self->scratch.input = carve_values(&from, self->config.width);
    carve_layer(&from, NULL, &self->scratch);
  }
  for (stage_slot *slot = self->slots; slot < self->slots + self->options.slots; slot++) {
    if (self->first) slot->tokens = carve_numbers(&from, 1);
    slot->positions = carve_numbers(&from, 1);
    if (self->last) slot->losses = carve_numbers(&from, 1);
    for (int i = 0; i < self->block_count; i++) {
      carve_block(&from, &self->blocks[i], &slot->blocks[i]);
    }
  }
  if (!self->family->parts[PART_POSITIONS]) {
    int64_t entries = self->options.length * model_head_width(&self->config);
    self->rotary_table = carve(&from, (size_t)entries * sizeof(float));
  }
  if (transformer_has_backward(self, &self->blocks[self->block_count - 1])) carve_gradients(&from);
  if (self->last) carve_head(&from, &self->head);
  if (self->transfers) stream_size_berths(self);
  for (berth *each = self->berths; each < self->berths + BERTHS; each++) {
    each->weights = carve(&from, each->weight_bytes);
    each->gradients = carve(&from, each->gradient_bytes);
  }
  return from.used;
}
