// What sets GPT-2 and the Llama family apart, as data.
#ifndef SERVICES_WORKER_MODELS_FAMILY_H
#define SERVICES_WORKER_MODELS_FAMILY_H

#include "services/worker/models/model.h"

// The modules that have weights, in the order of the forward.
typedef enum model_part {
  PART_TOKENS,
  PART_POSITIONS,
  PART_ATTENTION_NORM,
  PART_QUERY,  // in a family without the next two, it gives keys and values as well
  PART_KEY,
  PART_VALUE,
  PART_ATTENTION_OUT,
  PART_FEED_NORM,
  PART_GATE,  // with it the activation is SwiGLU, and without it GELU
  PART_UP,
  PART_DOWN,
  PART_FINAL_NORM,
  PART_HEAD,
  PART_COUNT
} model_part;

typedef struct model_family {
  const char *body;    // begins the name of every module but the head
  const char *layers;  // follows it for those in a layer, and the layer's number follows that
  // The rest of each name in `transformers`, or NULL. Without PART_POSITIONS positions are rotary.
  const char *parts[PART_COUNT];
  bool centers;              // LayerNorm, and not RMSNorm
  bool all_biased;           // whatever the config says
  bool input_major;          // a layer's matrices are [inputs, outputs]
  bool adapted[PART_COUNT];  // by PEFT, unless it is told otherwise
} model_family;

const model_family *family_of(const model_config *config);

typedef struct part_sizes {
  int64_t inputs;  // 0 for a norm
  int64_t outputs;
  bool biased;
} part_sizes;

// Zeros for a part that the family lacks. A table has as many `outputs` as rows.
part_sizes family_part_sizes(const model_config *config, model_part part);

static inline bool part_is_in_layer(model_part part) {
  return part >= PART_ATTENTION_NORM && part <= PART_DOWN;
}

static inline int64_t model_key_heads(const model_config *config) {
  return config->key_heads ? config->key_heads : config->heads;
}

static inline int64_t model_head_width(const model_config *config) {
  return config->head_width ? config->head_width : config->width / config->heads;
}

static inline int64_t model_qkv_width(const model_config *config) {
  return (config->heads + 2 * model_key_heads(config)) * model_head_width(config);
}

static inline int64_t model_window(const model_config *config, int64_t layer) {
  return layer >= config->first_windowed_layer ? config->window : 0;
}

#endif
