#include "services/worker/models/cuts.h"

#include <math.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/worker/balance.h"

block_work cuts_work_of(const model_config *config, int64_t index, int64_t length, int64_t lowest) {
  block_work work = {0};
  if (index == 0) return work;
  block_tensors found;
  block_describe(config, index, &found);
  for (const block_tensor *each = found.tensors; each < found.tensors + found.count; each++) {
    if (each->shape.rank != 2) continue;
    double product = 2 * (double)each->elements;
    work.forward += product;
    work.backward += product * (each->trainable + (lowest < block_place(index, each->part)));
  }
  if (index > config->layers) return work;
  int64_t window = model_window(config, index - 1);
  double seen = fmin((double)length / 2, window ? (double)window : INFINITY);
  double attention = 4 * (double)(config->heads * model_head_width(config)) * seen;
  work.forward += attention;
  if (lowest < block_place(index, PART_ATTENTION_OUT)) work.backward += 2 * attention;
  return work;
}

// [layers], for free(). The head's work counts as the last layer's.
static double *layer_costs(const model_config *config) {
  double *costs = memory_new(double, (size_t)config->layers);
  int64_t length = config->length ? config->length : config->context;
  int64_t lowest = block_lowest_trainable(config);
  for (int64_t index = 1; index < block_count(config); index++) {
    block_work work = cuts_work_of(config, index, length, lowest);
    costs[MINIMUM(index, config->layers) - 1] += work.forward + work.backward;
  }
  return costs;
}

static void cut_by_cost(const model_config *config, int stages, int64_t *first_layers) {
  double *costs = layer_costs(config);
  size_t firsts[PARTITION_MAX_STAGES + 1];
  balance_cut(costs, (size_t)config->layers, (size_t)stages, BALANCE_ALL, firsts);
  for (int stage = 1; stage < stages; stage++) first_layers[stage] = (int64_t)firsts[stage];
  free(costs);
}

void model_cut(const model_config *config, int stages, int64_t *first_layers) {
  first_layers[0] = 0;
  first_layers[stages] = config->layers;
  if (json_array_size(config->cuts) != (size_t)stages) {
    cut_by_cost(config, stages, first_layers);
    return;
  }
  for (int stage = 0; stage < stages; stage++) {
    first_layers[stage + 1] =
        first_layers[stage] + json_integer_value(json_array_get(config->cuts, (size_t)stage));
  }
}

double model_relative_cost(const model_config *config, int stages, int stage) {
  int64_t first_layers[PARTITION_MAX_STAGES + 1];
  model_cut(config, stages, first_layers);
  double *costs = layer_costs(config);
  double own = 0, total = 0;
  for (int64_t layer = 0; layer < config->layers; layer++) {
    total += costs[layer];
    if (layer >= first_layers[stage] && layer < first_layers[stage + 1]) own += costs[layer];
  }
  free(costs);
  return own * stages / total;
}

block_range cuts_range_of(const int64_t *first_layers, int stage, int stages) {
  return (block_range){first_layers[stage] + (stage > 0),
                       first_layers[stage + 1] + 1 + (stage == stages - 1)};
}

block_range cuts_blocks_of(const model_config *config, int stage, int stages) {
  int64_t first_layers[PARTITION_MAX_STAGES + 1];
  model_cut(config, stages, first_layers);
  return cuts_range_of(first_layers, stage, stages);
}
