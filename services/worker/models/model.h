// A native model: its sizes, how it is cut into stages and components, and its modules.
#ifndef SERVICES_WORKER_MODELS_MODEL_H
#define SERVICES_WORKER_MODELS_MODEL_H

#include "kernels/device.h"
#include "services/worker/module.h"
#include "services/worker/partition.h"

typedef struct model_config {
  int64_t layers, width, heads, context, vocabulary;
  int64_t hidden;  // of the feed-forward layers
  double norm_epsilon;
  bool tied;  // the output layer is the token embedding
} model_config;

// Refuses sizes that do not fit each other, and more stages than layers.
bool model_check(const model_config *config, int64_t stages, status *error);

// The config must have passed model_check. Stages get layers so that their costs are even.
void model_partition_create(const model_config *config, int stages, model_partition *partition);

// Fills `values` [tensor->elements] as GPT-2 starts, from the seed and the tensor's name alone.
void model_initialize(const model_config *config, uint64_t seed, const layout_tensor *tensor,
                      float *values);

// Whether it is one of the hidden layers' matrices, which are those that Muon takes.
bool model_is_hidden_matrix(const layout_tensor *tensor);

typedef struct model_stage {
  device *device;  // must outlive the module
  int stage, stages;
  int slots;                  // passes that may be under way at once
  int64_t sequences, length;  // of every micro-batch; length is at most the context
} model_stage;

// Allocates all that its passes need. The last stage takes `loss_scale` from the forward's pass.
module *model_create_module(const model_config *config, const model_stage *stage, status *error);

// For a last stage's module, after a MODULE_EVALUATE forward whose `targets` were NULL: the logits
// [vocabulary] at one of the rows [sequences * length], in the device's precision and memory.
const void *model_logits(const module *last_stage, int64_t row);

#endif
