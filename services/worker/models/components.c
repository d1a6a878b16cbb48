// model_partition_create: which component has each trainable tensor.
#include <stdio.h>

#include "services/base/memory.h"
#include "services/worker/models/cuts.h"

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
    add_blocks(config, cuts_range_of(first_layers, stage, stages), &components[stage].tensors,
               config->tied && stages > 1 ? &tie->tensors : NULL);
  }
  *partition = (model_partition){components, (size_t)stages + (tie->tensors.count > 0)};
}
