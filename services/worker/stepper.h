// A stage's gradients. It adds up one step's while a thread takes the step before to the service.
#ifndef SERVICES_WORKER_STEPPER_H
#define SERVICES_WORKER_STEPPER_H

#include "kernels/device.h"
#include "services/worker/reporter.h"
#include "services/worker/team.h"

typedef struct stepper stepper;

// With `flags_count`, only the tensors whose flags are raised get a gradient.
stepper *stepper_create(const team *owner, reporter *reports, device *source, bool flags_count,
                        status *error);

// The crew must have failed, unless stepper_finish has been called. Accepts NULL.
void stepper_destroy(stepper *self);

// For each component that the stage uses.
typedef struct step_gradients {
  float *arrays[MODULE_MAX_COMPONENTS];  // on the device
  bool *flags[MODULE_MAX_COMPONENTS];    // by tensor
} step_gradients;

// Gives zeroed gradients and lowered flags.
bool stepper_begin(stepper *self, step_gradients *gradients, status *error);

typedef struct step_order {
  int64_t step;
  double divisor;
  double loss, busy_seconds, idle_seconds;  // for its report
  bool commits;
  char *metadata;  // for the commit, or NULL; the stepper frees it
} step_order;

// Hands over the gradients that stepper_begin gave.
void stepper_submit(stepper *self, step_order order);

// Waits until every step has been taken.
bool stepper_finish(stepper *self, status *error);

#endif
