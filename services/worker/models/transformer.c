#include "services/worker/models/transformer.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/worker/models/cuts.h"
#include "services/worker/models/rotary.h"

enum { MAX_ROWS = 1 << 26 };

static bool check_options(const model_config *config, const model_stage *options, status *error) {
  assert(options->stage >= 0 && options->stage < options->stages && options->slots >= 1);
  if (options->length < 1 || options->length > config->context) {
    return status_fail(error, STATUS_INVALID,
                       "sequences of %" PRId64 " tokens do not fit the model's context of %" PRId64,
                       options->length, config->context);
  }
  return (options->sequences >= 1 && options->sequences <= MAX_ROWS / options->length) ||
         status_fail(error, STATUS_INVALID,
                     "a micro-batch takes 1 to %" PRId64 " sequences, not %" PRId64,
                     MAX_ROWS / options->length, options->sequences);
}

static tensor_place join_span(stage_block *self, weight_source source,
                              const layout_tensor *tensor) {
  int index = 0;
  for (; index < self->span_count; index++) {
    const weight_span *each = &self->spans[index];
    if (each->source == source && each->offset + each->elements == tensor->offset) break;
  }
  assert(index < MAX_SPANS);
  weight_span *span = &self->spans[index];
  if (index == self->span_count) {
    *span = (weight_span){source, tensor->offset, 0};
    self->span_count++;
  }
  span->elements += tensor->elements;
  return (tensor_place){.present = true,
                        .trainable = source != SOURCE_FROZEN,
                        .span = index,
                        .offset = tensor->offset - span->offset};
}

// Finds a trainable tensor among the components that the stage uses.
static const layout_tensor *find_trained(const transformer *self, const model_partition *partition,
                                         const char *name, weight_source *source) {
  *source = 0;
  for (const model_component *each = partition->components;; each++) {
    assert(each < partition->components + partition->count);
    if (!model_component_is_used_by(each, self->options.stage)) continue;
    const layout_tensor *found = layout_find(&each->tensors, name);
    if (found) return found;
    ++*source;
  }
}

static void place_block(transformer *self, const model_partition *partition, stage_block *placed) {
  block_tensors found;
  block_describe(&self->config, placed->index, &found);
  for (const block_tensor *each = found.tensors; each < found.tensors + found.count; each++) {
    const char *name = each->name.text;
    weight_source source = SOURCE_FROZEN;
    if (!each->trainable) block_add_tensor(&self->frozen_tensors, each);
    const layout_tensor *tensor = each->trainable ? find_trained(self, partition, name, &source)
                                                  : layout_find(&self->frozen_tensors, name);
    placed->places[each->part][each->role] = join_span(placed, source, tensor);
  }
}

static void place_blocks(transformer *self) {
  block_range range = cuts_blocks_of(&self->config, self->options.stage, self->options.stages);
  self->block_count = (int)(range.end - range.first);
  self->blocks = memory_new(stage_block, (size_t)self->block_count);
  model_partition partition;
  model_partition_create(&self->config, self->options.stages, &partition);
  for (int i = 0; i < self->block_count; i++) {
    self->blocks[i].index = range.first + i;
    place_block(self, &partition, &self->blocks[i]);
  }
  model_partition_clear(&partition);
}

transformer *transformer_plan(const model_config *config, const model_stage *options,
                              status *error) {
  if (!model_check(config, options->stages, error) || !check_options(config, options, error)) {
    return NULL;
  }
  transformer *self = memory_new(transformer, 1);
  *self =
      (transformer){.config = *config,
                    .options = *options,
                    .family = family_of(config),
                    .first = options->stage == 0,
                    .last = options->stage == options->stages - 1,
                    .transfers = options->streams && !options->device->uses_host_memory,
                    .rows = options->sequences * options->length,
                    .lowest = options->forward_only ? INT64_MAX : block_lowest_trainable(config),
                    .slots = memory_new(stage_slot, (size_t)options->slots)};
  self->copies_ends = self->transfers && !options->ends_on_device;
  if (options->hands_down && !self->first) self->lowest = -1;
  for (model_part part = 0; part < PART_COUNT; part++) {
    self->sizes[part] = family_part_sizes(config, part);
  }
  size_t stream_bytes = transformer_bytes(self, self->rows * config->width);
  self->public.input_bytes = self->first ? 0 : stream_bytes;
  self->public.output_bytes = self->last ? 0 : stream_bytes;
  place_blocks(self);
  self->public.keeps_d_input = !transformer_trains_below(self, self->blocks, 0);
  for (int slot = 0; slot < options->slots; slot++) {
    self->slots[slot].blocks = memory_new(block_arrays, (size_t)self->block_count);
  }
  return self;
}

static bool allocate_arrays(transformer *self, status *error) {
  device *on = self->options.device;
  self->memory = on->table->allocate(on, transformer_carve(self), error);
  if (!self->memory) return status_wrap(error, "stage %d's activations", self->options.stage);
  transformer_carve(self);
  size_t rows = (size_t)self->rows;
  for (int slot = 0; slot < self->options.slots; slot++) {
    if (self->first) self->slots[slot].host_tokens = memory_new(int32_t, rows);
    if (self->last) self->slots[slot].host_targets = memory_new(int32_t, rows);
  }
  if (self->last) {
    self->head.host_numbers = memory_new(int32_t, 3 * rows);
    self->head.host_losses = memory_new(float, rows);
  }
  if (self->rotary_table) {
    rotary_upload(&self->config, on, self->rotary_table, 0, self->options.length);
  }
  return true;
}

typedef void event_visit(device *gpu, device_event **event);

static void create_event(device *gpu, device_event **event) {
  *event = gpu->table->streams->create_event(gpu);
}

static void destroy_event(device *gpu, device_event **event) {
  gpu->table->streams->destroy_event(gpu, *event);
}

static void visit_events(transformer *self, event_visit *visit) {
  device *gpu = self->public.gpu;
  if (!gpu) return;
  for (int slot = 0; slot < self->options.slots; slot++) visit(gpu, &self->slots[slot].scored);
  for (berth *each = self->berths; each < self->berths + BERTHS; each++) {
    visit(gpu, &each->weights_free);
    visit(gpu, &each->gradients_free);
  }
  visit(gpu, &self->arrived);
}

static bool load_frozen(transformer *self, status *error) {
  return !self->frozen_tensors.count ||
         device_weights_load(&self->frozen, &self->config, &self->frozen_tensors,
                             self->options.device, self->transfers, error) ||
         status_wrap(error, "stage %d's frozen weights", self->options.stage);
}

transformer *transformer_create(const model_config *config, const model_stage *options,
                                status *error) {
  transformer *self = transformer_plan(config, options, error);
  if (!self) return NULL;
  if (!options->device->uses_host_memory) self->public.gpu = options->device;
  if (!self->copies_ends) self->public.ends_gpu = self->public.gpu;
  visit_events(self, create_event);
  if (allocate_arrays(self, error) && load_frozen(self, error)) return self;
  transformer_destroy(self);
  return NULL;
}

void transformer_destroy(transformer *self) {
  device *on = self->options.device;
  if (self->memory) on->table->release(on, self->memory);
  visit_events(self, destroy_event);
  device_weights_unload(&self->frozen, on);
  layout_clear(&self->frozen_tensors);
  for (int slot = 0; slot < self->options.slots; slot++) {
    free(self->slots[slot].blocks);
    free(self->slots[slot].host_tokens);
    free(self->slots[slot].host_targets);
  }
  free(self->slots);
  free(self->blocks);
  free(self->head.host_numbers);
  free(self->head.host_losses);
  free(self);
}
