// The calls with which a rank takes one step on the services.
#ifndef SERVICES_WORKER_STAGE_STEP_CALLS_H
#define SERVICES_WORKER_STAGE_STEP_CALLS_H

#include "services/worker/stage/duty.h"
#include "services/worker/stage/reporter.h"

typedef struct step_order {
  int64_t step;
  double count;                             // see tally_step
  double loss, busy_seconds, idle_seconds;  // for its report
  size_t gpu_bytes;                         // likewise
  bool commits;
  char *metadata;  // for the commit, or NULL; the stepper frees it
  duty *duties;    // the stepper's to set
} step_order;

// One component's gradient as a call takes it.
typedef struct payload {
  PbGradient description;
  struct iovec data;
} payload;

typedef struct step_caller {
  const team *team;
  reporter *reports;
  int *skips_in_a_row;  // by component
} step_caller;

bool step_calls_push(const team *owner, const step_order *order, const part *target,
                     payload *gradient, status *error);

// Steps and commits the components that the rank owns, and reports that. `carried` has its
// gradients by their place in the team's `used`, or is NULL if they have been pushed, to be clipped
// by their total.
bool step_calls_take(const step_caller *self, const step_order *order, payload *carried,
                     status *error);

#endif
