// What a model takes, found without allocating any of it.
#include "services/worker/models/cuts.h"
#include "services/worker/models/transformer.h"

bool model_stage_bytes(const model_config *config, const model_stage *stage, size_t *bytes,
                       status *error) {
  transformer *plan = transformer_plan(config, stage, error);
  if (!plan) return false;
  *bytes = transformer_carve(plan);
  if (!plan->transfers) *bytes += transformer_bytes(plan, plan->frozen_tensors.elements);
  transformer_destroy(plan);
  return true;
}

static model_cost cost_of(const transformer *plan, const stage_block *block) {
  model_cost cost = {.activation_bytes = block->kept_bytes};
  for (const weight_span *span = block->spans; span < block->spans + block->span_count; span++) {
    cost.parameters += span->elements;
    if (span->source != SOURCE_FROZEN) cost.trainable += span->elements;
  }
  block_work work = cuts_work_of(&plan->config, block->index, plan->options.length, plan->lowest);
  bool repeats = plan->options.streams && transformer_has_backward(plan, block) &&
                 !transformer_is_head(plan, block);
  cost.operations = (double)plan->rows * (work.forward * (1 + repeats) + work.backward);
  return cost;
}

bool model_costs(const model_config *config, const model_stage *stage, model_cost *costs,
                 status *error) {
  model_config uncut = *config;
  uncut.cuts = NULL;
  model_stage whole = *stage;
  whole.stage = 0;
  whole.stages = whole.slots = 1;
  transformer *plan = transformer_plan(&uncut, &whole, error);
  if (!plan) return false;
  transformer_carve(plan);
  for (int i = 0; i < plan->block_count; i++) costs[i] = cost_of(plan, &plan->blocks[i]);
  transformer_destroy(plan);
  return true;
}

size_t model_cache_bytes(const model_config *config, dtype precision, int64_t capacity) {
  return (size_t)config->layers * transformer_cache_stride(config, precision, capacity);
}
