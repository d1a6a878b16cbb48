// A stage of the transformer: where its weights lie, and the arrays that its passes use.
#ifndef SERVICES_WORKER_MODELS_TRANSFORMER_H
#define SERVICES_WORKER_MODELS_TRANSFORMER_H

#include "services/worker/models/block.h"
#include "services/worker/models/device_weights.h"

// The arrays that hold weights: a pass's components, and then the frozen tensors.
typedef int weight_source;
enum { SOURCE_FROZEN = MODULE_MAX_COMPONENTS, SOURCE_COUNT };

// Tensors of one block that lie end to end in one source.
typedef struct weight_span {
  weight_source source;
  int64_t offset, elements;
} weight_span;

enum { MAX_SPANS = 3 };

typedef struct tensor_place {
  bool present, trainable;
  int span;
  int64_t offset;  // in the span
} tensor_place;

typedef struct stage_block {
  int64_t index;  // in the model
  weight_span spans[MAX_SPANS];
  int span_count;
  tensor_place places[PART_COUNT][ROLE_COUNT];
  size_t kept_bytes;  // in each slot
} stage_block;

// Where a block's spans are while it runs. Frozen ones have no gradients, and none has in a
// forward.
typedef struct block_memory {
  const void *weights[MAX_SPANS];
  float *gradients[MAX_SPANS];
} block_memory;

// Arrays from here on are in the device's memory, and [rows, width], unless they are marked.
typedef struct norm_arrays {
  void *output;
  float *mean, *inverse_deviation;  // [rows]; no mean for RMSNorm
} norm_arrays;

// Those that backward does not read are the same for all blocks and slots.
typedef struct block_arrays {
  void *input;       // NULL for the embedding, and where it is the pass's input
  norm_arrays norm;  // before attention, or before the head
  void *qkv;
  float *log_sum_exp;  // [rows, heads]
  void *attended;      // [rows, heads * head_width]
  void *middle;        // the residual stream after attention
  norm_arrays feed_norm;
  void *expanded;             // [rows, hidden], or twice as wide with a gate
  void *activated;            // [rows, hidden]
  void *reduced[PART_COUNT];  // [rows, rank]: what each adapter's A gives
} block_arrays;

// What a forward leaves for its backward.
typedef struct stage_slot {
  block_arrays *blocks;
  int32_t *tokens, *positions;  // [rows]
  bool packed;                  // whether `positions` is in use
  int32_t *host_tokens, *host_targets;
  float loss_scale;
  float *losses;  // [rows], of which the head has written `loss_count`
  int64_t loss_count;
  device_event *scored;  // on a GPU: when it has
} stage_slot;

// The head works on the rows that have a target, a chunk at a time.
typedef struct head_arrays {
  int64_t chunk_rows, stride;
  int64_t count;             // of the rows that it works on; if that is all, none are picked
  int32_t *picks, *returns;  // [rows]: each picked row's origin, and each row's picked row
  int32_t *targets;          // [count]
  void *picked;              // [count, width]
  void *d_picked;            // [count + 1, width]; the last row is zeros
  void *logits;              // [chunk_rows, stride]; in training, their gradient replaces them
  const stage_slot *holder;  // whose picks and first chunk's gradient these arrays have, or NULL
  int32_t *host_numbers;     // [3, rows]
  float *host_losses;
} head_arrays;

// Room on the device for the weights and gradients of one block, while a stage transfers.
typedef struct berth {
  size_t weight_bytes, gradient_bytes;
  char *weights, *gradients;
  device_event *weights_free, *gradients_free;
  const stage_block *block;  // whose weights it has, as this slot's forward brought them
  const stage_slot *slot;
} berth;

// The layers take turns in three, so that one arrives and one leaves while one runs. The embedding
// and the head, which may be far larger, share the last.
enum { LAYER_BERTHS = 3, BERTHS = LAYER_BERTHS + 1 };

typedef struct transformer {
  module public;
  model_config config;
  model_stage options;
  const model_family *family;
  part_sizes sizes[PART_COUNT];
  bool first, last;
  bool transfers;    // it streams, and the device has memory of its own
  bool copies_ends;  // and its input, output and their gradients are in the host's memory
  int64_t rows;
  int64_t lowest;  // the place where backward ends, in the whole model

  stage_block *blocks;
  int block_count;
  layout frozen_tensors;
  device_weights frozen;  // on the host if it transfers

  void *memory;  // holds all other arrays
  stage_slot *slots;
  block_arrays scratch;
  float *rotary_table;  // NULL without rotary positions
  void *d_stream;       // of the residual stream
  void *d_branch;       // of what a norm or attention gives
  void *d_wide;         // of qkv or of the feed-forward activations
  void *d_reduced;      // [rows, rank]
  head_arrays head;
  berth berths[BERTHS];
  device_event *arrived;  // the block that was last sent to its berth
} transformer;

// Knows where everything goes, but holds no memory on the device. NULL on failure.
transformer *transformer_plan(const model_config *config, const model_stage *options,
                              status *error);

// Points the arrays into self->memory, and returns the bytes that they take. Before there is any
// memory, that is all it is good for.
size_t transformer_carve(transformer *self);

// All but the module's table. NULL on failure.
transformer *transformer_create(const model_config *config, const model_stage *options,
                                status *error);

void transformer_destroy(transformer *self);

// Whether backward goes on past the input of one of a block's parts.
static inline bool transformer_trains_below(const transformer *self, const stage_block *block,
                                            model_part part) {
  return self->lowest < block_place(block->index, part);
}

static inline bool transformer_has_backward(const transformer *self, const stage_block *block) {
  return transformer_trains_below(self, block, PART_COUNT);
}

static inline bool transformer_is_head(const transformer *self, const stage_block *block) {
  return block->index > self->config.layers;
}

static inline size_t transformer_bytes(const transformer *self, int64_t elements) {
  return (size_t)elements * dtype_size(self->options.device->precision);
}

// The bytes from one layer's keys and values to the next's.
static inline size_t transformer_cache_stride(const model_config *config, dtype precision,
                                              int64_t capacity) {
  int64_t elements = capacity * 2 * model_key_heads(config) * model_head_width(config);
  return ((size_t)elements * dtype_size(precision) + 63) / 64 * 64;
}

#endif
