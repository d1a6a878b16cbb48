#include "services/worker/models/rehearsal.h"

#include "services/worker/models/run.h"

// Addresses that are aligned as those of a pass will be. A block that is transferred has each span
// at the start of an array.
static block_memory stand_in_memory(const transformer *stage, const stage_block *block) {
  block_memory memory = {0};
  for (int i = 0; i < block->span_count; i++) {
    const weight_span *span = &block->spans[i];
    int64_t offset = stage->transfers ? 0 : span->offset;
    memory.weights[i] = (const char *)stage->memory + transformer_bytes(stage, offset);
    if (span->source != SOURCE_FROZEN) memory.gradients[i] = (float *)stage->memory + offset;
  }
  return memory;
}

// The largest pass. The embedding needs no memory that the others do not.
static void rehearse(device *on, const void *context) {
  transformer *stage = (transformer *)context;
  run self = {.stage = stage,
              .device = on,
              .slot = stage->slots,
              .sequences = stage->options.sequences,
              .length = stage->options.length,
              .rows = stage->rows};
  self.input = self.d_output = self.output = self.d_input = stage->memory;
  for (int position = stage->first; position < stage->block_count; position++) {
    self.block = &stage->blocks[position];
    self.arrays = &self.slot->blocks[position];
    self.memory = stand_in_memory(stage, self.block);
    bool has_backward = transformer_has_backward(stage, self.block);
    if (transformer_is_head(stage, self.block)) {
      head_rehearse(&self, has_backward);
    } else {
      layer_forward(&self);
      if (has_backward) layer_backward(&self);
    }
  }
}

bool rehearsal_run(transformer *stage, status *error) {
  device *on = stage->options.device;
  if (!on->table->rehearse) return true;
  on->table->rehearse(on, rehearse, stage);
  return on->table->finish(on, error);
}
