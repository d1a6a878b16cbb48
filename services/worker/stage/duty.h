// What a step asks of each component, and which weights and data a pass gets. With one model, every
// component takes every step. With tasks, that follows from the sampler, which these move.
#ifndef SERVICES_WORKER_STAGE_DUTY_H
#define SERVICES_WORKER_STAGE_DUTY_H

#include "services/worker/team.h"

typedef struct duty {
  int64_t version;  // after the step
  int64_t pushes;   // 0 if the component sits the step out
  bool is_own;      // this rank has a gradient for it
} duty;

// By component, for free().
duty *duty_list(const team *owner, sampler *place, int64_t step);

enum { DUTY_NO_VERSION = -1 };

// The version is DUTY_NO_VERSION if this rank's action does without the component.
weights_key duty_weights(const team *owner, sampler *place, const schedule *plan,
                         const part *source, schedule_action next);

// This rank's micro-batch of that number. False if it only fills up an epoch's short last step.
bool duty_batch(const team *owner, sampler *place, int64_t number, module_batch *batch);

// The components that a task's passes get, as places in the team's `used`. Returns their number.
size_t duty_uses(const team *owner, size_t task, size_t uses[MODULE_MAX_COMPONENTS]);

#endif
