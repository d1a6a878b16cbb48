// Sums the gradients of a stage's replicas on their GPUs, so that one push carries them all. Each
// replica adds the sum so far to its own, and passes that on. This is the service's order, so the
// bits are those that a push from each would give, which NCCL's own reductions do not promise.
//
// A thread does that piece by piece from the array's end, as the step's last backward finishes
// them.
#ifndef SERVICES_WORKER_LINKS_CHAIN_H
#define SERVICES_WORKER_LINKS_CHAIN_H

#include "services/worker/links/routes.h"
#include "services/worker/mirror.h"

typedef struct chain chain;

// The most bytes that its routes would carry at once, which is 0 if there is nothing to sum.
size_t chain_piece_bytes(const team *owner, const module *computer);

// For the part that the team has marked as summed. The routes must outlive it.
chain *chain_create(const team *owner, routes *ways, device *gpu, status *error);

// The crew must have failed, unless every step has been finished. Accepts NULL.
void chain_destroy(chain *self);

// For the stage's thread. Waits until the step before is done with the device's array, and clears
// it.
bool chain_begin(chain *self, const mirror *gradient, status *error);

// Likewise, after the last operation on these gradients. False if they are another part's.
bool chain_release(chain *self, const float *gradients, int64_t count);

// For any thread, once the GPU has done the step without a failure: sums the rest, and waits.
bool chain_finish(chain *self, status *error);

// Whether the host's side of the gradient then has the sum, for this replica to push.
bool chain_ends_here(const chain *self);

#endif
