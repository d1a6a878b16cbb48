// One pass through a stage, and the work of each kind of block in it. Each operation's arguments
// are put together once, for both directions.
#ifndef SERVICES_WORKER_MODELS_RUN_H
#define SERVICES_WORKER_MODELS_RUN_H

#include "services/worker/models/transformer.h"

typedef struct run {
  transformer *stage;
  device *device;
  stage_slot *slot;
  int64_t sequences, length, rows;
  const int32_t *positions;          // on the device, or NULL
  const model_extension *extension;  // NULL without a cache
  module_watcher watcher;
  bool is_backward;
  const void *weights[SOURCE_COUNT];
  float *gradients[SOURCE_COUNT];  // NULL in a forward

  // The block whose turn it is, with the residual stream before and after it.
  const stage_block *block;
  const block_arrays *arrays;
  block_memory memory;
  const void *input;
  void *output;
  const void *d_output;
  void *d_input;
} run;

// Both are NULL where the block has no such tensor.
static inline const void *run_weight(const run *self, model_part part, tensor_role role) {
  const tensor_place *place = &self->block->places[part][role];
  if (!place->present) return NULL;
  return (const char *)self->memory.weights[place->span] +
         transformer_bytes(self->stage, place->offset);
}

static inline float *run_gradient(const run *self, model_part part, tensor_role role) {
  const tensor_place *place = &self->block->places[part][role];
  float *span = place->present ? self->memory.gradients[place->span] : NULL;
  return span ? span + place->offset : NULL;
}

static inline bool run_trains_below(const run *self, model_part part) {
  return transformer_trains_below(self->stage, self->block, part);
}

// Its backward starts from d_branch.
layer_norm_args run_describe_norm(const run *self, model_part part, const void *input,
                                  const norm_arrays *arrays, void *d_input);

// With no output, it only makes what backward reads.
void layer_forward(const run *self);
void layer_backward(const run *self);

// Calls one of those two, through the device's `repeat` where launches take a share of the time.
void layer_repeat(const run *self, void (*direction)(const run *self));

// Scores the slot's targets, unless backward can do so in time.
void head_forward(const run *self, const module_pass *pass);
void head_backward(const run *self);
void head_rehearse(const run *self, bool has_backward);  // its largest operations, for rehearsal.c

// Waits for the slot's losses, and for nothing after them, and gives their sum.
bool head_loss(const transformer *stage, const stage_slot *slot, double *loss, status *error);

// Downloads the logits of the last row.
void head_predict(const run *self, void *logits);

#endif
