// One component's weights for a stage. A thread walks the schedule ahead of the stage and pulls
// what it will need into three places, whatever the pipeline's depth, or for a GPU into two where
// that is enough.
#ifndef SERVICES_WORKER_STAGE_FETCHER_H
#define SERVICES_WORKER_STAGE_FETCHER_H

#include "services/worker/stage/duty.h"
#include "services/worker/stage/site.h"

typedef struct fetcher fetcher;

fetcher *fetcher_create(const team *owner, const part *source, const site *where);
void fetcher_destroy(fetcher *self);  // accepts NULL

// Follows this schedule from this position on, in place of any other. The sampler is not past it.
bool fetcher_follow(fetcher *self, const schedule *plan, schedule_position position,
                    const sampler *draws, status *error);

// For each action, with what duty_weights says of it. Sets *weights to those, on the device, or to
// NULL if there are none. They last until the device has done what is queued before the next call.
bool fetcher_next(fetcher *self, weights_key wanted, const void **weights, status *error);

// Other weights that a later action needs, if any have come. They last until the next fetcher_next.
const void *fetcher_peek(fetcher *self, weights_key present, weights_key *found);

#endif
