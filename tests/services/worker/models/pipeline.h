// A whole model in one process, with a micro-batch for each slot. All its arrays are the host's.
#ifndef TESTS_SERVICES_WORKER_MODELS_PIPELINE_H
#define TESTS_SERVICES_WORKER_MODELS_PIPELINE_H

#include "services/base/buffer.h"
#include "services/worker/models/model.h"

enum { MAX_STAGES = 4, MAX_SLOTS = 2 };

typedef struct pipeline {
  model_config config;
  model_stage shape;
  model_partition partition;
  float *weights[MAX_STAGES + 1], *gradients[MAX_STAGES + 1];  // by component
  void *cast_weights[MAX_STAGES + 1];
  module *modules[MAX_STAGES];
  int32_t *tokens[MAX_SLOTS], *targets[MAX_SLOTS], *positions[MAX_SLOTS];
  buffer *streams[MAX_SLOTS][MAX_STAGES + 1], *d_streams[MAX_STAGES + 1];
} pipeline;

// With the config's first weights, and random packed examples of which a third has no targets.
void pipeline_open(pipeline *self, const model_config *config, const model_stage *shape);
void pipeline_close(pipeline *self);

module_pass pipeline_pass(pipeline *self, int stage, int slot, module_mode mode);

// The summed loss of all slots. In training, all forwards come before the first backward, and the
// gradients are those of half the loss.
double pipeline_run(pipeline *self, module_mode mode);

// The gradients of all that `other` trains must be those in `whole`, relative to each one's norm.
void pipeline_compare(const pipeline *whole, const pipeline *other, double tolerance);

// Small models of every shape, in folders of their own, with weights far from any special value.
typedef enum sample_kind {
  SAMPLE_GPT2,
  SAMPLE_GPT2_UNTIED,
  SAMPLE_LLAMA,
  SAMPLE_QWEN2,
  SAMPLE_GPT2_LORA,
  SAMPLE_QWEN2_LORA,
  SAMPLE_QWEN2_PATCHY,  // some tensors of every kind are frozen
  SAMPLE_LLAMA_TOP,     // all is frozen but the last layer's MLP, its final norm and its head
  SAMPLE_COUNT
} sample_kind;
const model_config *pipeline_sample(sample_kind kind);

#endif
