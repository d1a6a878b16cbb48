// A stage's gradients. It adds up one step's while a thread takes the step before to the service.
#ifndef SERVICES_WORKER_STAGE_STEPPER_H
#define SERVICES_WORKER_STAGE_STEPPER_H

#include "services/worker/links/routes.h"
#include "services/worker/stage/site.h"
#include "services/worker/stage/step_calls.h"

typedef struct stepper stepper;

// With `flags_count`, only the tensors whose flags are raised get a gradient.
stepper *stepper_create(const team *owner, reporter *reports, routes *ways, const site *where,
                        bool flags_count, status *error);

// The crew must have failed, unless stepper_finish has been called. Accepts NULL.
void stepper_destroy(stepper *self);

// For each component that the stage uses.
typedef struct step_gradients {
  float *arrays[PARTITION_MAX_USED];  // on the device
  bool *flags[PARTITION_MAX_USED];    // by tensor
} step_gradients;

// Takes the step's duties, which it frees. For this rank's own, it gives zeroed gradients and
// lowered flags.
bool stepper_begin(stepper *self, duty *duties, step_gradients *gradients, status *error);

// Where passes overlap, in the step's last backward: these gradients may leave the device.
void stepper_release(stepper *self, const float *gradients, int64_t count);

// Hands over the gradients that stepper_begin gave, and completes the order with the step's times.
void stepper_submit(stepper *self, step_order order);

// Waits until every step has been taken.
bool stepper_finish(stepper *self, status *error);

#endif
