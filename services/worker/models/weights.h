// A model's first weights, tensor by tensor, in the type in which they are saved.
#ifndef SERVICES_WORKER_MODELS_WEIGHTS_H
#define SERVICES_WORKER_MODELS_WEIGHTS_H

#include "services/base/safetensors.h"
#include "services/worker/models/model.h"

typedef struct first_weights {
  const model_config *config;
  safetensors model, adapter;  // empty where the weights come from the seed
  buffer *made;                // the latest tensor, unless it lies in a file
} first_weights;

// Call weights_close after a failure too.
bool weights_open(first_weights *self, const model_config *config, status *error);
void weights_close(first_weights *self);

// The type that weights_get will give.
dtype weights_type(const first_weights *self, const layout_tensor *tensor);

// Valid until the next call. NULL on failure.
const void *weights_get(first_weights *self, const layout_tensor *tensor, status *error);

#endif
