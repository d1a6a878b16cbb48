#include "services/worker/models/cuts.h"

#include <math.h>
#include <stdio.h>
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

static block_range range_of(const int64_t *first_layers, int stage, int stages) {
  return (block_range){first_layers[stage] + (stage > 0),
                       first_layers[stage + 1] + 1 + (stage == stages - 1)};
}

block_range cuts_blocks_of(const model_config *config, int stage, int stages) {
  int64_t first_layers[PARTITION_MAX_STAGES + 1];
  model_cut(config, stages, first_layers);
  return range_of(first_layers, stage, stages);
}

// `shared` is NULL unless a tied table is on two stages.
static void add_blocks(const model_config *config, block_range range, layout *own, layout *shared) {
  for (int64_t index = range.first; index < range.end; index++) {
    block_tensors found;
    block_describe(config, index, &found);
    for (const block_tensor *each = found.tensors; each < found.tensors + found.count; each++) {
      bool is_table = each->part == PART_TOKENS || each->part == PART_HEAD;
      if (each->trainable) block_add_tensor(shared && is_table ? shared : own, each);
    }
  }
}

static model_partition partition_pieces(const model_config *config) {
  size_t count = (size_t)config->piece_count + (config->tied ? 1 : 2);
  model_component *components = memory_new(model_component, count);
  block_range range = {0, 1};
  for (int i = 0; i < config->piece_count + 2; i++) {
    model_component *owner = &components[(size_t)i % count];
    owner->user_count = 1;
    add_blocks(config, range, &owner->tensors, NULL);
    range = (block_range){range.end,
                          range.end + (i < config->piece_count ? config->piece_layers[i] : 1)};
  }
  return (model_partition){components, count};
}

void model_partition_create(const model_config *config, int stages, model_partition *partition) {
  if (config->piece_count) {
    *partition = partition_pieces(config);
    return;
  }
  int64_t first_layers[PARTITION_MAX_STAGES + 1];
  model_cut(config, stages, first_layers);
  model_component *components = memory_new(model_component, (size_t)stages + 1);
  model_component *tie = &components[stages];
  *tie = (model_component){.name = "embedding", .users = {0, stages - 1}, .user_count = 2};
  for (int stage = 0; stage < stages; stage++) {
    components[stage] = (model_component){.users = {stage}, .user_count = 1};
    snprintf(components[stage].name, sizeof components->name, "stage%d", stage);
    add_blocks(config, range_of(first_layers, stage, stages), &components[stage].tensors,
               config->tied && stages > 1 ? &tie->tensors : NULL);
  }
  *partition = (model_partition){components, (size_t)stages + (tie->tensors.count > 0)};
}
