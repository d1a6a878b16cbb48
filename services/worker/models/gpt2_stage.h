// A stage of GPT-2: where its weights lie, and the arrays that its passes use.
#ifndef SERVICES_WORKER_MODELS_GPT2_STAGE_H
#define SERVICES_WORKER_MODELS_GPT2_STAGE_H

#include "services/worker/models/gpt2_tensors.h"

// A tensor's place in a pass's weights and gradients.
typedef struct gpt2_place {
  int component;
  int64_t offset;
} gpt2_place;

typedef struct gpt2_affine {
  gpt2_place weight, bias;
  int64_t inputs, outputs;  // of a matrix
} gpt2_affine;

typedef struct gpt2_layer {
  gpt2_affine parts[GPT2_LAYER_PARTS];
} gpt2_layer;

// All arrays from here on are in the device's memory, and [rows, width] unless they are marked.
typedef struct gpt2_norm_arrays {
  void *output;
  float *mean, *inverse_deviation;  // [rows]
} gpt2_norm_arrays;

typedef struct gpt2_layer_arrays {
  gpt2_norm_arrays attention_norm, feed_norm;
  void *qkv;           // [rows, 3 width]
  float *log_sum_exp;  // [rows, heads]
  void *attended;
  void *middle;                // the residual stream after attention
  void *expanded, *activated;  // [rows, hidden], before and after GELU
  void *output;                // NULL where it is the pass's output
} gpt2_layer_arrays;

// What a forward leaves for its backward.
typedef struct gpt2_slot {
  int32_t *tokens;  // [rows]; this and the next on the first stage
  void *embedded;
  gpt2_layer_arrays *layers;
  gpt2_norm_arrays final_norm;  // this and the next on the last stage
  void *logits;                 // [rows, vocabulary]; in training, their gradient replaces them
} gpt2_slot;

typedef struct gpt2_stage {
  module public;
  model_config config;
  model_stage options;
  bool first, last;
  int64_t rows, layer_count;

  gpt2_place token_table, position_table, head;
  gpt2_layer *layers;
  gpt2_affine final_norm;

  void *memory;  // holds all the arrays
  gpt2_slot *slots;
  void *d_stream, *d_branch;  // of the residual stream, and of what a layer computes from it
  void *d_wide;               // of qkv or of the feed-forward activations
  int32_t *targets;           // [rows]; this and the rest on the last stage
  float *losses;              // [rows]
  float *host_losses;         // in the host's memory
  const void *latest_logits;
} gpt2_stage;

// All but the module's table. NULL on failure.
gpt2_stage *gpt2_stage_create(const model_config *config, const model_stage *options,
                              status *error);

void gpt2_stage_destroy(gpt2_stage *self);

#endif
