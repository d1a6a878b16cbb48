// One component's weights for a stage. A thread walks the schedule ahead of the stage and pulls
// what it will need into three places, whatever the pipeline's depth.
#ifndef SERVICES_WORKER_FETCHER_H
#define SERVICES_WORKER_FETCHER_H

#include "kernels/device.h"
#include "services/worker/duty.h"

typedef struct fetcher fetcher;

fetcher *fetcher_create(const team *owner, const part *source, device *target);
void fetcher_destroy(fetcher *self);  // accepts NULL

// Follows this schedule from this position on, in place of any other. The sampler is not past it.
bool fetcher_follow(fetcher *self, const schedule *plan, schedule_position position,
                    const sampler *draws, status *error);

// For each action, with what duty_weights says of it. Sets *weights to those, on the device, or to
// NULL if there are none. They last until the next call.
bool fetcher_next(fetcher *self, weights_key wanted, const void **weights, status *error);

#endif
