// All of a component at one moment, held still for loaders while its steps and commits go on.
#ifndef SERVICES_PARAMETER_OFFER_H
#define SERVICES_PARAMETER_OFFER_H

#include "services/parameter/cargo.h"
#include "services/parameter/component.h"

typedef struct offer offer;

// The offers that are being loaded. Starts as {0}.
typedef struct offer_list {
  pthread_mutex_t lock;
  offer *newest;
} offer_list;

// An offer of the component as it is now. Each one may cost a copy of the state, so if there are
// two already, the caller shares the newer of them.
offer *offer_join(offer_list *list, component *source, const waiter *caller, status *error);
void offer_leave(offer_list *list, offer *self);  // accepts NULL

// Fills the first response of a Donate call, which points into the offer. It precedes offer_read.
bool offer_describe(offer *self, bool with_digest, PbDonateResponse *opening, status *error);

// Points `bytes` at a block, and returns a reference to the memory in which it lies.
buffer *offer_read(const offer *self, cargo_place place, struct iovec *bytes, status *error);

#endif
