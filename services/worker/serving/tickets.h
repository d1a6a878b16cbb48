// What is kept from a Forward for its Backward, and from that for a repeat. All but tickets_look
// and `open_count` are for one thread.
#ifndef SERVICES_WORKER_SERVING_TICKETS_H
#define SERVICES_WORKER_SERVING_TICKETS_H

#include <pthread.h>
#include <sys/queue.h>

#include "services/worker/serving/learner.h"

// Rows that can be computed again only together: one request's, or if they affect each other or
// drew random numbers, a whole batch's.
typedef struct replay {
  int references;
  uint64_t version;  // which it holds
  module_mode mode;
  buffer *state;   // the module's before the forward, or NULL
  buffer *inputs;  // as on the wire
  int64_t rows;
  size_t bytes;  // that it counts for
} replay;

typedef struct ticket_facts {
  uint64_t group;  // those of one group can share a Backward's batch
  int64_t rows;
  bool trains;
  uint64_t serial;  // how many tickets were issued before it
} ticket_facts;

typedef struct ticket {
  uint64_t id;
  ticket_facts facts;
  double expires_at;
  replay *forward;  // NULL once it is spent
  int64_t first_row;

  buffer *answer;  // once it is spent
  uint64_t request_id, answer_version;
  TAILQ_ENTRY(ticket) place;
} ticket;

TAILQ_HEAD(ticket_list, ticket);

typedef struct tickets {
  learner *weights;
  const serving_settings *settings;
  pthread_mutex_t lock;  // for changes to `by_id`
  void *by_id;
  struct ticket_list open, spent;  // oldest first
  _Atomic size_t open_count;
  size_t bytes;
  uint64_t issued;
} tickets;

void tickets_init(tickets *self, learner *weights, const serving_settings *settings);
void tickets_clear(tickets *self);

// Whether there is room for tickets on so many more bytes, once old answers have given way.
bool tickets_make_room(tickets *self, size_t bytes, status *error);

// What a ticket on inputs of this size counts for.
size_t tickets_cost(size_t input_bytes);

// Takes over the model's inputs, retains its state and holds the present version. The result lasts
// as long as the tickets that are issued on it, of which there must be one.
replay *tickets_keep(tickets *self, const replay *model);
uint64_t tickets_issue(tickets *self, replay *forward, int64_t first_row, ticket_facts facts);

bool tickets_look(tickets *self, uint64_t id, ticket_facts *facts, status *error);
ticket *tickets_find(const tickets *self, uint64_t id, status *error);

// Retains the answer in place of the forward.
void tickets_spend(tickets *self, ticket *spent, uint64_t request_id, buffer *answer);

void tickets_release(tickets *self, uint64_t id);  // an unknown one is no error
void tickets_expire(tickets *self);

#endif
