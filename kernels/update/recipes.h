// The numbers of one pass, worked out before it. Tensors of one group that are in the same state
// share theirs, so ten thousand tensors cost hardly more than one.
#ifndef KERNELS_UPDATE_RECIPES_H
#define KERNELS_UPDATE_RECIPES_H

#include "kernels/update/plan.h"
#include "services/base/buffer.h"

typedef struct recipe {
  update_counters counters;  // after the pass
  bool steps;
  bool whole;  // whole_run does its step and its outputs
  step_rule rule;
  float gradient_scale;  // what the rule has not absorbed
  forecast forecasts[UPDATE_MAX_OUTPUTS];
  step_rule room[];  // for the forecasts
} recipe;

typedef struct recipes {
  buffer *memory;
  size_t stride;
  size_t *of_tensor;
} recipes;

// `args` without `to` ask only for predictions, and their gradient is the pending one.
bool recipes_make(recipes *self, const update_plan *plan, const update_step_args *args,
                  status *error);
void recipes_clear(recipes *self);  // also after a failure

static inline recipe *recipes_for(const recipes *self, size_t tensor) {
  return (void *)((char *)self->memory->data + self->of_tensor[tensor] * self->stride);
}

// NULL where it is absent or frozen.
static inline const void *gradient_of(const update_plan *plan, const update_tensors *gradient,
                                      size_t tensor) {
  return gradient->arrays && !plan_group(plan, tensor)->frozen ? gradient->arrays[tensor] : NULL;
}

#endif
