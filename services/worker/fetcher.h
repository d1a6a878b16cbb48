// One component's weights for a stage. A thread walks the schedule ahead of the stage and pulls
// what it will need into three places, whatever the pipeline's depth.
#ifndef SERVICES_WORKER_FETCHER_H
#define SERVICES_WORKER_FETCHER_H

#include "kernels/device.h"
#include "services/worker/team.h"

typedef struct fetcher fetcher;

fetcher *fetcher_create(const team *owner, const part *source, device *target);
void fetcher_destroy(fetcher *self);  // accepts NULL

// Follows this schedule from this position on, in place of any other.
bool fetcher_follow(fetcher *self, const schedule *plan, schedule_position position, status *error);

// The weights, on the device, for the schedule's next action. They last until the next call.
const void *fetcher_next(fetcher *self, schedule_action next, status *error);

#endif
