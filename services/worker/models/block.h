// A model's tensors, block by block. Block 0 is the embedding, the layers follow, and the last is
// the final norm with the head.
#ifndef SERVICES_WORKER_MODELS_BLOCK_H
#define SERVICES_WORKER_MODELS_BLOCK_H

#include "services/worker/models/family.h"

#define BLOCK_ADAPTER_PREFIX "base_model.model."

// An adapter adds alpha / rank times B A to the weight, with A [rank, inputs] and B [outputs,
// rank].
typedef enum tensor_role { ROLE_WEIGHT, ROLE_BIAS, ROLE_A, ROLE_B, ROLE_COUNT } tensor_role;

typedef struct block_name {
  char text[128];
} block_name;

typedef struct block_tensor {
  block_name name;  // as `transformers` or PEFT saves it. A tied head has the token table's.
  tensor_shape shape;
  int64_t elements;
  model_part part;
  tensor_role role;
  bool trainable;
} block_tensor;

// In the order of roles, then of parts. So the matrices of q, k and v lie side by side, and are
// one.
typedef struct block_tensors {
  block_tensor tensors[PART_COUNT * ROLE_COUNT];
  int count;
} block_tensors;

static inline int64_t block_count(const model_config *config) { return config->layers + 2; }

void block_describe(const model_config *config, int64_t index, block_tensors *result);

// "model.layers.3.mlp.up_proj". Parts outside the layers ignore `index`.
block_name block_module_name(const model_config *config, int64_t index, model_part part);
block_name block_tensor_name(const model_config *config, int64_t index, model_part part,
                             tensor_role role);

bool block_is_adapted(const model_config *config, int64_t index, model_part part);

// Adds it unless the layout has it.
void block_add_tensor(layout *tensors, const block_tensor *tensor);

// Places in the forward's order, which compare as numbers.
static inline int64_t block_place(int64_t index, model_part part) {
  return index * PART_COUNT + part;
}

// The place of the first trainable tensor, where backward ends; INT64_MAX if there is none.
int64_t block_lowest_trainable(const model_config *config);

// Whether one of config->frozen's patterns names a tensor, and one of the adapters' targets a
// module.
bool block_is_frozen_by(const char *pattern, const char *tensor_name);
bool block_is_targeted_by(const char *target, const char *module_name);

#endif
