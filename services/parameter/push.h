// Gradients on their way in.
#ifndef SERVICES_PARAMETER_PUSH_H
#define SERVICES_PARAMETER_PUSH_H

#include "services/parameter/component.h"
#include "services/parameter/gradient.h"

// Who a call is from.
typedef struct writer {
  uint64_t generation;
  push_id id;  // its zeros are resolved by the call
  const waiter *caller;
} writer;

static inline push_id push_id_from_message(const PbWriter *message) {
  return (push_id){message->step, message->contributor, message->sequence, message->request_id};
}

// Counts *pushed towards its step, and sets it to NULL if the component keeps it.
bool push_gradient(component *self, writer *from, gradient **pushed, status *error);

bool push_measure(component *self, writer *from, uint64_t expected_pushes, double *squared_norm,
                  status *error);

// The rest is shared with steps and pulls.

// Sets *is_ready if the writer's step is the next and has its pushes, and refuses one with more.
bool push_check_count(const gather *pushes, uint64_t step, uint64_t expected, bool *is_ready,
                      status *error);

typedef struct gradient_sum {
  const gradient *total;  // NULL if nothing was pushed
  gradient *owned;        // for the caller to destroy, also on failure; NULL if no sum was needed
} gradient_sum;

// Adds a round's contributions in their order. It needs CLAIM_STATE. `round` may be NULL.
bool push_sum(const gather_round *round, resources *shared, gradient_sum *sum, status *error);

// Waits until a writer may use its gather. It needs the lock.
gather *push_await(component *self, const writer *from, status *error);

#endif
