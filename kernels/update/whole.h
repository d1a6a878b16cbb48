// Steps and predictions for the optimizers that need a whole tensor at once.
#ifndef KERNELS_UPDATE_WHOLE_H
#define KERNELS_UPDATE_WHOLE_H

#include "kernels/update/plan.h"

// In both, `args` without `to` ask only for predictions, and their gradient is the pending one.
size_t whole_scratch_bytes(const update_plan *plan, const update_step_args *args, size_t tensor);

// A step finds the tensor's counters in `to` already advanced. The versions are still the old ones.
void whole_run(pool *threads, const update_plan *plan, const update_step_args *args, size_t tensor,
               void *scratch);

#endif
