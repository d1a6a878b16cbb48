// Steps and predictions for the optimizers that need a whole tensor at once.
#ifndef KERNELS_UPDATE_WHOLE_H
#define KERNELS_UPDATE_WHOLE_H

#include "kernels/update/pass.h"

// In the memory of the accelerator, if `args` have one.
size_t whole_scratch_bytes(const update_plan *plan, const update_step_args *args, size_t tensor);

// A step finds the tensor's counters in `to` already advanced. The versions are still the old ones.
// Of `places`, only the arrays count.
void whole_run(pool *threads, const pass *work, size_t tensor, const elementwise_job *places,
               void *scratch);

#endif
