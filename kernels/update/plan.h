// The inside of an update_plan.
#ifndef KERNELS_UPDATE_PLAN_H
#define KERNELS_UPDATE_PLAN_H

#include "kernels/update/group.h"
#include "kernels/update/schedule.h"
#include "kernels/update/update.h"

typedef struct planned_tensor {
  size_t group;
  moment_names names;
  int64_t offsets[MOMENT_COUNT];  // in update_state.moments, of those that have a name
} planned_tensor;

struct update_plan {
  const layout *tensors;
  planned_tensor *planned;  // [tensors->count]
  int64_t *offsets;         // [tensors->count + 1], for blocks_run
  group *groups;            // [listed_groups + 1]; the last takes the tensors that none lists
  size_t listed_groups;
  bool has_rest;
  rate_schedule *schedule;
  int64_t moment_elements;
};

static inline const group *plan_group(const update_plan *plan, size_t tensor) {
  return &plan->groups[plan->planned[tensor].group];
}

tensor_arrays plan_arrays(const update_plan *plan, const update_state *state, size_t tensor);

int64_t plan_moment_elements(const update_plan *plan, size_t tensor, moment_kind kind);

#endif
