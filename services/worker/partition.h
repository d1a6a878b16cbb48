// How a model's trainable tensors are divided into components, and which stages use each.
#ifndef SERVICES_WORKER_PARTITION_H
#define SERVICES_WORKER_PARTITION_H

#include "services/base/layout.h"

enum {
  PARTITION_MAX_STAGES = 64,
  PARTITION_MAX_USED = 256,  // components of one rank, whose passes may each take other ones
};

// Tensors that are stepped together, under the names and shapes that they are saved with.
typedef struct model_component {
  char name[32];
  layout tensors;
  int users[PARTITION_MAX_STAGES];  // the stages that compute with it, in rising order
  int user_count;
} model_component;

// Every trainable tensor is in exactly one component, and a frozen one in none. Component s is
// "stage<s>", which only stage s uses and which may have no tensors. Those that several stages
// share, such as "embedding", follow. A job with tasks has one stage, and its table's components.
typedef struct model_partition {
  model_component *components;
  size_t count;
} model_partition;

bool model_component_is_used_by(const model_component *component, int stage);
int64_t model_partition_elements(const model_partition *partition);
void model_partition_clear(model_partition *partition);

#endif
