// The native transformer: its description, how it is cut into stages, and their modules.
#ifndef SERVICES_WORKER_MODELS_MODEL_H
#define SERVICES_WORKER_MODELS_MODEL_H

#include <jansson.h>

#include "kernels/device.h"
#include "services/base/layout.h"
#include "services/worker/module.h"
#include "services/worker/partition.h"

// The names are config.json's model_type, and end with NULL.
typedef enum model_type { MODEL_GPT2, MODEL_LLAMA, MODEL_MISTRAL, MODEL_QWEN2 } model_type;
extern const char *const model_type_names[];

typedef struct model_rotary {
  double base;
  // Slows the rotations; 0 for not at all. With an original context, as in Llama 3, it slows only
  // those that make fewer than `low_turns` in it, and in part those below `high_turns`.
  double factor;
  double original_context, low_turns, high_turns;
} model_rotary;

// Low-rank adapters (Hu et al., 2021), which leave all other tensors frozen.
typedef struct model_lora {
  int64_t rank;  // 0 for no adapters
  double alpha;
  json_t *targets;  // a list of the ends of modules' names, or "all-linear"; NULL for PEFT's choice
  bool merge;       // the result is a whole model, and not an adapter
  const char *file;  // with the adapters' weights, or NULL to draw them from the seed
} model_lora;

// It borrows its text and JSON.
typedef struct model_config {
  int64_t layers, width, heads, context, vocabulary;
  int64_t hidden;  // of the feed-forward layers
  double norm_epsilon;
  bool tied;  // the output layer is the token embedding

  model_type type;
  int64_t key_heads, head_width;  // 0 for `heads`, and for width / heads
  // From here on GPT-2 ignores the architecture's settings.
  bool qkv_bias, output_bias, feed_bias;
  model_rotary rotary;
  int64_t window, first_windowed_layer;  // a token sees `window` tokens; 0 for all
  bool has_padding;
  int64_t padding_token;  // looking it up gives no gradient, as in torch.nn.Embedding

  double dropout;  // the highest rate that config.json names. Nothing is ever dropped.

  const char *path;      // the folder with the first weights, or NULL to draw them from the seed
  const char *hub_name;  // by which that folder was fetched, or NULL
  const char *hub_revision;
  const char *chat_template;  // for the result, if that folder has none; or NULL
  uint64_t seed;
  json_t *frozen;  // a number of layers from the embedding up, a list of patterns, or NULL
  model_lora lora;
  json_t *cuts;    // a list of each stage's number of layers, or NULL to cut by cost
  int64_t length;  // of the sequences by which costs are reckoned; 0 for the context

  // For a task's model, in one stage: the layers of each component between embedding and head.
  int piece_count;
  int64_t piece_layers[MODULE_MAX_COMPONENTS];
} model_config;

// Refuses sizes that do not fit each other, more stages than layers, and patterns that name
// nothing.
bool model_check(const model_config *config, int64_t stages, status *error);

// All that follow take a config that has passed model_check.

// A token table that is trained and tied across stages is the component "embedding". A model in
// pieces has unnamed components: the embedding, each piece, and the head, unless that is tied and
// so goes with the embedding.
void model_partition_create(const model_config *config, int stages, model_partition *partition);

// Fills `first_layers` [stages + 1]: a stage has the layers from its first to the next stage's.
void model_cut(const model_config *config, int stages, int64_t *first_layers);

// A stage's operations over the mean of all stages'.
double model_relative_cost(const model_config *config, int stages, int stage);

// Fills `values` [tensor->elements] as GPT-2 starts, or an adapter in PEFT, from the seed and the
// tensor's name alone.
void model_initialize(const model_config *config, uint64_t seed, const layout_tensor *tensor,
                      float *values);

// Fills `values` [tensors->elements] from the config's folder or seed.
bool model_first_weights(const model_config *config, const layout *tensors, dtype type,
                         void *values, status *error);

// A number that tells the folder's weights from any other model's, from a sample of each tensor.
bool model_fingerprint(const model_config *config, uint64_t *fingerprint, status *error);

// Whether it is one of the hidden layers' matrices, which are those that Muon takes.
bool model_is_hidden_matrix(const layout_tensor *tensor);

typedef struct model_stage {
  device *device;  // must outlive the module
  int stage, stages;
  int slots;  // passes that may be under way at once
  int64_t sequences,
      length;  // of a micro-batch whose pass gives none; length is at most the context
  // Backward computes each layer again from its input. The passes' arrays are in the host's memory,
  // and weights and gradients visit the device a layer at a time.
  bool streams;
  bool ends_on_device;  // its input, output and their gradients are there even if it streams
  bool forward_only;
  bool hands_down;     // gives its input's gradient even if no earlier stage has anything to train
  int64_t max_logits;  // held at once; 0 for 2^27, or 2^29 on a GPU
} model_stage;

// Allocates all that its passes need, and loads its frozen tensors. The last stage takes
// `loss_scale` from the forward's pass.
module *model_create_module(const model_config *config, const model_stage *stage, status *error);

// What the module would allocate on the device, of which it asks only the precision and the kind of
// memory. The trainable weights and their gradients come on top, unless it streams.
bool model_stage_bytes(const model_config *config, const model_stage *stage, size_t *bytes,
                       status *error);

typedef struct model_cost {
  int64_t parameters, trainable;  // a tied table counts at both ends
  double operations;              // floating-point ones, in a micro-batch's forward and backward
  size_t activation_bytes;        // that a micro-batch keeps from the one to the other
} model_cost;

// Fills `costs` [layers + 2] for the embedding, each layer and the head, whatever the stage's
// place.
bool model_costs(const model_config *config, const model_stage *stage, model_cost *costs,
                 status *error);

// More tokens of one sequence, for a module that is the only stage and is used for nothing else.
typedef struct model_extension {
  const void *weights;    // of the only component
  const int32_t *tokens;  // in host memory
  int64_t count;          // at most the stage's length
  void *cache;            // on the device: model_cache_bytes
  int64_t cached, capacity;
  void *logits;  // in host memory: [vocabulary] after the last token, in the device's precision
} model_extension;

size_t model_cache_bytes(const model_config *config, dtype precision, int64_t capacity);
bool model_extend(module *only_stage, const model_extension *extension, status *error);

#endif
