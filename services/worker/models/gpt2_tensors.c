#include "services/worker/models/gpt2_tensors.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/base/random.h"

#define LAYER_PREFIX "transformer.h."

// Far above any real model, and low enough that no product of sizes overflows.
enum { MAX_LAYERS = 1 << 14, MAX_SIZE = 1 << 24 };

static bool check_size(const char *name, int64_t size, int64_t limit, status *error) {
  return (size >= 1 && size <= limit) ||
         status_fail(error, STATUS_INVALID, "model.%s must be from 1 to %ld, not %ld", name, limit,
                     size);
}

// The weights in a layer's matrices.
static double layer_weights(const model_config *config) {
  return (double)config->width * (double)(4 * config->width + 2 * config->hidden);
}

bool model_check(const model_config *config, int64_t stages, status *error) {
  if (!check_size("layers", config->layers, MAX_LAYERS, error) ||
      !check_size("width", config->width, MAX_SIZE, error) ||
      !check_size("heads", config->heads, MAX_SIZE, error) ||
      !check_size("context", config->context, MAX_SIZE, error) ||
      !check_size("vocabulary", config->vocabulary, MAX_SIZE, error) ||
      !check_size("hidden", config->hidden, MAX_SIZE, error)) {
    return false;
  }
  if (config->width % config->heads) {
    return status_fail(error, STATUS_INVALID,
                       "model.width (%ld) must be a multiple of model.heads (%ld)", config->width,
                       config->heads);
  }
  if (!(config->norm_epsilon > 0 && isfinite(config->norm_epsilon))) {
    return status_fail(error, STATUS_INVALID, "the layer norms' epsilon must be positive, not %g",
                       config->norm_epsilon);
  }
  double weights = (double)config->layers * layer_weights(config) +
                   (double)config->width * (double)(2 * config->vocabulary + config->context);
  if (weights > (double)LAYOUT_MAX_ELEMENTS / 2) {
    return status_fail(error, STATUS_INVALID, "a model of %.3g weights is too large", weights);
  }
  if (stages < 1) {
    return status_fail(error, STATUS_INVALID, "pipeline.stages must be at least 1, not %ld",
                       stages);
  }
  return stages <= config->layers ||
         status_fail(error, STATUS_INVALID,
                     "more stages than layers: pipeline.stages is %ld and model.layers is %ld",
                     stages, config->layers);
}

// The last stage also has the head. Costs are products for a token, in units of one layer's.
static int64_t last_stage_layers(const model_config *config, int stages) {
  double attention = (double)config->width * (double)config->context;
  double head =
      (double)config->width * (double)config->vocabulary / (layer_weights(config) + attention);
  for (int64_t layers = config->layers / stages; layers > 1; layers--) {
    // What the busiest other stage would have if the last gave up one more layer.
    int64_t busiest = (config->layers - layers + stages - 1) / (stages - 1);
    if ((double)busiest >= (double)layers + head) return layers;
  }
  return 1;
}

int64_t gpt2_first_layer(const model_config *config, int stage, int stages) {
  if (stage == 0) return 0;
  if (stage == stages) return config->layers;
  return (config->layers - last_stage_layers(config, stages)) * stage / (stages - 1);
}

gpt2_name gpt2_tensor_name(int64_t layer, gpt2_part part, const char *kind) {
  static const char *const parts[GPT2_LAYER_PARTS] = {"ln_1", "attn.c_attn", "attn.c_proj",
                                                      "ln_2", "mlp.c_fc",    "mlp.c_proj"};
  gpt2_name name;
  if (part == GPT2_FINAL_NORM) {
    snprintf(name.text, sizeof name.text, "transformer.ln_f.%s", kind);
  } else {
    snprintf(name.text, sizeof name.text, LAYER_PREFIX "%ld.%s.%s", layer, parts[part], kind);
  }
  return name;
}

// A vector if `rows` is 0.
static void add_tensor(layout *tensors, const char *name, int64_t rows, int64_t columns) {
  tensor_shape shape = rows ? (tensor_shape){2, {rows, columns}} : (tensor_shape){1, {columns}};
  status error;
  bool added = layout_add(tensors, name, shape, &error);
  assert(added && "model_check has bounded the sizes");
}

static void add_part(layout *tensors, const model_config *config, int64_t layer, gpt2_part part) {
  int64_t width = config->width;
  const int64_t shapes[][2] = {[GPT2_ATTENTION_NORM] = {0, width},
                               [GPT2_ATTENTION_IN] = {width, 3 * width},
                               [GPT2_ATTENTION_OUT] = {width, width},
                               [GPT2_FEED_NORM] = {0, width},
                               [GPT2_FEED_IN] = {width, config->hidden},
                               [GPT2_FEED_OUT] = {config->hidden, width},
                               [GPT2_FINAL_NORM] = {0, width}};
  add_tensor(tensors, gpt2_tensor_name(layer, part, "weight").text, shapes[part][0],
             shapes[part][1]);
  add_tensor(tensors, gpt2_tensor_name(layer, part, "bias").text, 0, shapes[part][1]);
}

static void add_stage(layout *tensors, const model_config *config, int stage, int stages) {
  if (stage == 0) {
    if (!config->tied || stages == 1) {
      add_tensor(tensors, GPT2_TOKEN_TABLE, config->vocabulary, config->width);
    }
    add_tensor(tensors, GPT2_POSITION_TABLE, config->context, config->width);
  }
  int64_t end = gpt2_first_layer(config, stage + 1, stages);
  for (int64_t layer = gpt2_first_layer(config, stage, stages); layer < end; layer++) {
    for (gpt2_part part = 0; part < GPT2_LAYER_PARTS; part++)
      add_part(tensors, config, layer, part);
  }
  if (stage == stages - 1) {
    add_part(tensors, config, 0, GPT2_FINAL_NORM);
    if (!config->tied) add_tensor(tensors, GPT2_UNTIED_HEAD, config->vocabulary, config->width);
  }
}

void model_partition_create(const model_config *config, int stages, model_partition *partition) {
  bool shared = config->tied && stages > 1;
  partition->count = (size_t)stages + shared;
  partition->components = memory_new(model_component, partition->count);
  for (int stage = 0; stage < stages; stage++) {
    model_component *component = &partition->components[stage];
    *component = (model_component){.users = {stage}, .user_count = 1};
    snprintf(component->name, sizeof component->name, "stage%d", stage);
    add_stage(&component->tensors, config, stage, stages);
  }
  if (shared) {
    model_component *component = &partition->components[stages];
    *component = (model_component){.name = "embedding", .users = {0, stages - 1}, .user_count = 2};
    add_tensor(&component->tensors, GPT2_TOKEN_TABLE, config->vocabulary, config->width);
  }
}

// Box and Muller's transform, which makes two values at a time.
static void fill_normal(uint64_t key, double deviation, float *values, int64_t count) {
  for (int64_t i = 0; i < count; i += 2) {
    double radius = deviation * sqrt(-2 * log(1 - random_uniform(key, (uint64_t)i)));
    double angle = 2 * M_PI * random_uniform(key, (uint64_t)i + 1);
    values[i] = (float)(radius * cos(angle));
    if (i + 1 < count) values[i + 1] = (float)(radius * sin(angle));
  }
}

void model_initialize(const model_config *config, uint64_t seed, const layout_tensor *tensor,
                      float *values) {
  if (tensor->shape.rank == 1) {
    float value = strstr(tensor->name, ".bias") ? 0 : 1;
    for (int64_t i = 0; i < tensor->elements; i++) values[i] = value;
    return;
  }
  uint64_t key = seed;
  for (const char *letter = tensor->name; *letter; letter++)
    key = random_bits(key, (uint8_t)*letter);
  // Each layer adds two projections to the residual stream; this keeps their sum's variance.
  double shrink = strstr(tensor->name, ".c_proj.") ? sqrt(2 * (double)config->layers) : 1;
  fill_normal(key, 0.02 / shrink, values, tensor->elements);
}

bool model_is_hidden_matrix(const layout_tensor *tensor) {
  return tensor->shape.rank == 2 && !strncmp(tensor->name, LAYER_PREFIX, strlen(LAYER_PREFIX));
}
