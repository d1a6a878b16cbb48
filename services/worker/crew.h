// A worker's threads wait through one of these, so that the first failure ends every wait and call.
#ifndef SERVICES_WORKER_CREW_H
#define SERVICES_WORKER_CREW_H

#include <pthread.h>
#include <stdatomic.h>

#include "services/rpc/channel.h"

// Starts as {0}.
typedef struct crew {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  atomic_bool has_failed;
  status failure;  // the first
} crew;

// Records the failure if it is the first, and leaves the first in `error`. Returns false.
bool crew_fail(crew *self, status *error);

// With the lock held: waits for a change. False once the crew has failed.
bool crew_wait(crew *self, status *error);

// Limits under which a call is cancelled when the crew fails.
rpc_limits crew_limits(crew *self);

// First in, first out. It is bounded by the items that exist, which its users pass in a circle.
// The caller sets `crew`, and the rest starts as 0.
typedef struct queue {
  crew *crew;
  void **items;
  size_t count;
  bool is_closed;
} queue;

void queue_put(queue *self, void *item);

// Waits for an item. Once the queue is closed and empty it succeeds with NULL.
bool queue_take(queue *self, void *item, status *error);

void queue_close(queue *self);
void queue_clear(queue *self);

#endif
