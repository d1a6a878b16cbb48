#include "services/worker/models/stream.h"

#include "services/base/memory.h"

enum { ALIGNMENT = 256 };

static size_t aligned(size_t size) { return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

static size_t gradient_bytes(const weight_span *span) {
  return span->source == SOURCE_FROZEN ? 0 : (size_t)span->elements * sizeof(float);
}

static size_t block_bytes(const transformer *stage, const stage_block *block) {
  size_t size = 0;
  for (const weight_span *span = block->spans; span < block->spans + block->span_count; span++) {
    size += aligned(transformer_bytes(stage, span->elements)) + aligned(gradient_bytes(span));
  }
  return size;
}

size_t stream_window_bytes(const transformer *stage) {
  size_t largest = 0;
  size_t before = 0;
  for (int i = 0; i < stage->block_count; i++) {
    size_t size = block_bytes(stage, &stage->blocks[i]);
    largest = MAXIMUM(largest, before + size);
    before = size;
  }
  return largest;
}

// Where the pass has a block.
static block_memory at_home(const run *self, int position) {
  const stage_block *block = &self->stage->blocks[position];
  block_memory memory = {0};
  for (int i = 0; i < block->span_count; i++) {
    const weight_span *span = &block->spans[i];
    float *gradients = self->gradients[span->source];
    memory.weights[i] =
        (const char *)self->weights[span->source] + transformer_bytes(self->stage, span->offset);
    memory.gradients[i] = gradients ? gradients + span->offset : NULL;
  }
  return memory;
}

// Blocks take turns at the two ends of the window, so neighbours never overlap.
static block_memory in_window(const run *self, int position) {
  const transformer *stage = self->stage;
  const stage_block *block = &stage->blocks[position];
  char *next = stage->window;
  if (position % 2) next += stage->window_bytes - block_bytes(stage, block);
  block_memory memory = {0};
  for (int i = 0; i < block->span_count; i++) {
    const weight_span *span = &block->spans[i];
    memory.weights[i] = next;
    next += aligned(transformer_bytes(stage, span->elements));
    if (self->gradients[span->source]) memory.gradients[i] = (float *)next;
    next += aligned(gradient_bytes(span));
  }
  return memory;
}

static bool copy_gradients(const run *self, const stage_block *block, const block_memory *to,
                           const block_memory *from, status *error) {
  device *on = self->device;
  for (int i = 0; i < block->span_count; i++) {
    if (from->gradients[i] && !on->table->transfer(on, to->gradients[i], from->gradients[i],
                                                   gradient_bytes(&block->spans[i]), error)) {
      return false;
    }
  }
  return true;
}

// The gradients so far come along: adding to them on the host would round differently.
static bool bring(const run *self, int position, status *error) {
  device *on = self->device;
  const stage_block *block = &self->stage->blocks[position];
  block_memory home = at_home(self, position);
  block_memory window = in_window(self, position);
  for (int i = 0; i < block->span_count; i++) {
    size_t size = transformer_bytes(self->stage, block->spans[i].elements);
    if (!on->table->transfer(on, (void *)window.weights[i], home.weights[i], size, error)) {
      return false;
    }
  }
  return copy_gradients(self, block, &window, &home, error);
}

static bool take_back(const run *self, int position, status *error) {
  block_memory home = at_home(self, position);
  block_memory window = in_window(self, position);
  return copy_gradients(self, &self->stage->blocks[position], &home, &window, error);
}

bool stream_walk(run *self, int first, int last, block_visit *visit, void *context, status *error) {
  device *on = self->device;
  bool transfers = self->stage->transfers;
  int step = first <= last ? 1 : -1;
  if (transfers && !bring(self, first, error)) return false;
  for (int position = first; position != last + step; position += step) {
    self->block = &self->stage->blocks[position];
    self->memory = transfers ? in_window(self, position) : at_home(self, position);
    visit(self, position, context);
    if (transfers && !((position == first || take_back(self, position - step, error)) &&
                       (position == last || bring(self, position + step, error)) &&
                       on->table->finish(on, error))) {
      return false;
    }
  }
  return transfers ? take_back(self, last, error) : on->table->finish(on, error);
}
