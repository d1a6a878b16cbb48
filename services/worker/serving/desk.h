// The bounded queue between the calls' threads and the one that computes.
#ifndef SERVICES_WORKER_SERVING_DESK_H
#define SERVICES_WORKER_SERVING_DESK_H

#include <pthread.h>
#include <stdatomic.h>

#include "services/base/buffer.h"
#include "services/rpc/call.h"
#include "services/worker/serving/batcher.h"

// Forwards' groups. Those of Backwards follow.
enum { GROUP_EVALUATE, GROUP_TRAIN, GROUP_FIRST_BACKWARD };

// One call, which owns it and its buffers.
typedef struct errand {
  batcher_item item;
  buffer *given;  // inputs or outputs' gradients, as on the wire
  bool keeps;
  uint64_t ticket;  // that a Forward gets, or that a Backward shows
  uint64_t serial;  // of a Backward's ticket
  uint64_t request_id;

  buffer *answer;
  uint64_t version;
  status outcome;

  bool is_done;
  pthread_cond_t done;
} errand;

// The caller sets the first two, and the rest starts as 0.
typedef struct desk {
  batcher_rule rule;
  int64_t places;

  atomic_int_fast64_t entered;
  pthread_mutex_t lock;
  pthread_cond_t changed;
  errand **waiting;
  size_t waiting_count;
  uint64_t *released;  // tickets
  size_t released_count;
  bool is_closed;
} desk;

void desk_clear(desk *self);

// Takes a place, before a call's data is read. Every success needs a desk_leave.
bool desk_enter(desk *self, status *error);
void desk_leave(desk *self);

// Waits until the errand is done, or has been taken back because its call is abandoned.
bool desk_submit(desk *self, errand *asked, rpc_call *call, status *error);

void desk_release(desk *self, const uint64_t *tickets, size_t count);
size_t desk_waiting(desk *self);

// Its lists are for free().
typedef struct desk_work {
  errand **batch;
  size_t count;
  uint64_t *released;
  size_t released_count;
} desk_work;

// Waits for a batch, though not for longer than `seconds`.
desk_work desk_take(desk *self, double seconds);
void desk_finish(desk *self, errand *const *batch, size_t count);

// Refuses those that wait, and all later ones.
void desk_close(desk *self);

#endif
