// Waiting on behalf of a caller who may give up.
#ifndef SERVICES_PARAMETER_WAITER_H
#define SERVICES_PARAMETER_WAITER_H

#include "services/base/clock.h"
#include "services/base/status.h"
#include "services/rpc/call.h"

typedef struct waiter {
  bool (*has_left)(void *context);
  void *context;
} waiter;

// `has_left` for a caller whose context is its rpc_call.
static inline bool waiter_call_has_left(void *call) { return rpc_is_abandoned(call); }

// Waits for the condition or for a moment, and fails if the caller has left. A NULL caller stays.
static inline bool waiter_wait(const waiter *caller, pthread_cond_t *condition,
                               pthread_mutex_t *mutex, status *error) {
  if (caller && caller->has_left(caller->context)) {
    return status_fail(error, STATUS_CANCELLED, "the call was cancelled");
  }
  clock_wait(condition, mutex, 0.1);
  return true;
}

#endif
