// GPT-2's tensors: their names in `transformers`, and which stage has which layers.
#ifndef SERVICES_WORKER_MODELS_GPT2_TENSORS_H
#define SERVICES_WORKER_MODELS_GPT2_TENSORS_H

#include "services/worker/models/model.h"

#define GPT2_TOKEN_TABLE "transformer.wte.weight"
#define GPT2_POSITION_TABLE "transformer.wpe.weight"
#define GPT2_UNTIED_HEAD "lm_head.weight"

// Each has a weight and a bias. All but the last are in every layer.
typedef enum gpt2_part {
  GPT2_ATTENTION_NORM,
  GPT2_ATTENTION_IN,
  GPT2_ATTENTION_OUT,
  GPT2_FEED_NORM,
  GPT2_FEED_IN,
  GPT2_FEED_OUT,
  GPT2_FINAL_NORM,
  GPT2_LAYER_PARTS = GPT2_FINAL_NORM,
} gpt2_part;

typedef struct gpt2_name {
  char text[80];
} gpt2_name;

// `kind` is "weight" or "bias". The final norm ignores `layer`.
gpt2_name gpt2_tensor_name(int64_t layer, gpt2_part part, const char *kind);

// A stage has the layers from its first to the next stage's first; `stage` may be `stages`.
int64_t gpt2_first_layer(const model_config *config, int stage, int stages);

#endif
