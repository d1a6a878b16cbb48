#include "services/worker/models/stream.h"

#include "services/base/memory.h"

enum { ALIGNMENT = 256 };

static size_t aligned(size_t size) { return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

static size_t gradient_bytes(const weight_span *span) {
  return span->source == SOURCE_FROZEN ? 0 : (size_t)span->elements * sizeof(float);
}

static berth *berth_of(transformer *stage, int position) {
  const stage_block *block = &stage->blocks[position];
  bool is_layer = block->index > 0 && !transformer_is_head(stage, block);
  return &stage->berths[is_layer ? position % LAYER_BERTHS : LAYER_BERTHS];
}

void stream_size_berths(transformer *stage) {
  for (int position = 0; position < stage->block_count; position++) {
    const stage_block *block = &stage->blocks[position];
    size_t weights = 0;
    size_t gradients = 0;
    for (const weight_span *span = block->spans; span < block->spans + block->span_count; span++) {
      weights += aligned(transformer_bytes(stage, span->elements));
      gradients += aligned(gradient_bytes(span));
    }
    berth *room = berth_of(stage, position);
    room->weight_bytes = MAXIMUM(room->weight_bytes, weights);
    room->gradient_bytes = MAXIMUM(room->gradient_bytes, gradients);
  }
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

static block_memory in_berth(const run *self, int position) {
  const stage_block *block = &self->stage->blocks[position];
  const berth *room = berth_of(self->stage, position);
  char *weights = room->weights;
  char *gradients = room->gradients;
  block_memory memory = {0};
  for (int i = 0; i < block->span_count; i++) {
    const weight_span *span = &block->spans[i];
    memory.weights[i] = weights;
    weights += aligned(transformer_bytes(self->stage, span->elements));
    if (self->gradients[span->source]) memory.gradients[i] = (float *)gradients;
    gradients += aligned(gradient_bytes(span));
  }
  return memory;
}

// Once the berth's gradients are free, in the direction of the stream.
static void copy_gradients(const run *self, int position, device_stream stream) {
  device *on = self->device;
  const stage_block *block = &self->stage->blocks[position];
  block_memory to = stream == STREAM_IN ? in_berth(self, position) : at_home(self, position);
  block_memory from = stream == STREAM_IN ? at_home(self, position) : in_berth(self, position);
  on->table->streams->await(on, stream, berth_of(self->stage, position)->gradients_free);
  for (int i = 0; i < block->span_count; i++) {
    if (!from.gradients[i]) continue;
    on->table->streams->copy(on, stream, to.gradients[i], from.gradients[i],
                             gradient_bytes(&block->spans[i]));
  }
}

static bool reads_weights(const run *self, int position) {
  return !self->is_backward || self->stage->blocks[position].index > 0;
}

// A backward that follows its forward finds the last blocks still there.
static void bring_weights(const run *self, int position) {
  device *on = self->device;
  const stage_block *block = &self->stage->blocks[position];
  berth *room = berth_of(self->stage, position);
  bool are_there = self->is_backward && room->block == block && room->slot == self->slot;
  room->block = self->is_backward ? NULL : block;
  room->slot = self->slot;
  if (are_there) return;
  block_memory to = in_berth(self, position);
  block_memory from = at_home(self, position);
  on->table->streams->await(on, STREAM_IN, room->weights_free);
  for (int i = 0; i < block->span_count; i++) {
    on->table->streams->copy(on, STREAM_IN, (void *)to.weights[i], from.weights[i],
                             transformer_bytes(self->stage, block->spans[i].elements));
  }
}

// The gradients so far come along: adding to them on the host would round differently. They last
// left through the same berth, a tied table's too, so they are home when that is free.
static void bring(const run *self, int position) {
  device *on = self->device;
  const module_watcher *watcher = &self->watcher;
  if (reads_weights(self, position)) bring_weights(self, position);
  if (self->is_backward) copy_gradients(self, position, STREAM_IN);
  on->table->streams->record(on, STREAM_IN, self->stage->arrived);
  if (watcher->note_work) watcher->note_work(watcher->context, false);
  on->table->streams->await(on, STREAM_COMPUTE, self->stage->arrived);
  if (watcher->note_work) watcher->note_work(watcher->context, true);
}

static void end_visit(const run *self, int position) {
  device *on = self->device;
  const berth *room = berth_of(self->stage, position);
  if (reads_weights(self, position))
    on->table->streams->record(on, STREAM_COMPUTE, room->weights_free);
  if (self->is_backward) on->table->streams->record(on, STREAM_COMPUTE, room->gradients_free);
}

static void take_back(const run *self, int position) {
  if (!self->is_backward) return;
  device *on = self->device;
  copy_gradients(self, position, STREAM_OUT);
  on->table->streams->record(on, STREAM_OUT, berth_of(self->stage, position)->gradients_free);
}

// Whether backward has yet to add to them, as to a table that the embedding shares with the head.
static bool are_used_below(const run *self, int position, const float *gradients, int64_t count) {
  while (position-- > 0) {
    const stage_block *block = &self->stage->blocks[position];
    block_memory other = at_home(self, position);
    for (int i = 0; i < block->span_count; i++) {
      uintptr_t start = (uintptr_t)other.gradients[i];
      if (start && start < (uintptr_t)(gradients + count) &&
          (uintptr_t)gradients < start + gradient_bytes(&block->spans[i])) {
        return true;
      }
    }
  }
  return false;
}

static void release_gradients(const run *self, int position) {
  for (int i = 0; i < self->block->span_count; i++) {
    const float *gradients = self->memory.gradients[i];
    int64_t count = self->block->spans[i].elements;
    if (gradients && !are_used_below(self, position, gradients, count))
      self->watcher.note_gradients(self->watcher.context, gradients, count);
  }
}

// A block is taken back once the next is queued, as a copy to unpinned memory holds up the host.
void stream_walk(run *self, int first, int last, block_visit *visit, void *context) {
  bool transfers = self->stage->transfers;
  int step = first <= last ? 1 : -1;
  for (int position = first; position != last + step; position += step) {
    self->block = &self->stage->blocks[position];
    self->memory = transfers ? in_berth(self, position) : at_home(self, position);
    if (transfers) bring(self, position);
    visit(self, position, context);
    if (transfers) {
      end_visit(self, position);
      if (position != first) take_back(self, position - step);
    } else if (self->watcher.note_gradients) {
      release_gradients(self, position);
    }
  }
  if (transfers) take_back(self, last);
}
