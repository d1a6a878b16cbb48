// When a job is given up: it fails again and again, and gets no further.
#ifndef SERVICES_WORKER_RECOVERY_SETBACKS_H
#define SERVICES_WORKER_RECOVERY_SETBACKS_H

#include <inttypes.h>

#include "services/base/status.h"

enum { MOST_SETBACKS = 10 };

// Starts as {0}.
typedef struct setbacks {
  int64_t furthest_step;
  int count;  // since the job first got there
} setbacks;

// Counts a failure after `step` steps. If that is one too many, it says so before the cause.
static inline bool setbacks_allow(setbacks *self, int64_t step, status *cause) {
  if (step > self->furthest_step) *self = (setbacks){step};
  self->count++;
  return self->count <= MOST_SETBACKS ||
         status_wrap(cause, "the job has failed %d times without getting past step %" PRId64,
                     self->count, self->furthest_step);
}

#endif
