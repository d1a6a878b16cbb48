#include "services/worker/serving/tickets.h"

#include <inttypes.h>
#include <math.h>
#include <search.h>
#include <stdlib.h>

#include "services/base/clock.h"
#include "services/base/memory.h"
#include "services/base/random.h"

enum { TICKET_BYTES = 512 };  // with its replay and the allocator's share

static int compare(const void *a, const void *b) {
  uint64_t first = ((const ticket *)a)->id;
  uint64_t second = ((const ticket *)b)->id;
  return (first > second) - (first < second);
}

void tickets_init(tickets *self, learner *weights, const serving_settings *settings) {
  *self = (tickets){weights, settings};
  TAILQ_INIT(&self->open);
  TAILQ_INIT(&self->spent);
}

static void close_ticket(tickets *self, ticket *open) {
  replay *forward = open->forward;
  open->forward = NULL;
  TAILQ_REMOVE(&self->open, open, place);
  self->open_count--;
  if (--forward->references) return;
  learner_let_go(self->weights, forward->version);
  self->bytes -= forward->bytes;
  buffer_release(forward->state);
  buffer_release(forward->inputs);
  free(forward);
}

static void drop(tickets *self, ticket *doomed) {
  pthread_mutex_lock(&self->lock);
  tdelete(doomed, &self->by_id, compare);
  pthread_mutex_unlock(&self->lock);
  if (doomed->forward) {
    close_ticket(self, doomed);
  } else {
    TAILQ_REMOVE(&self->spent, doomed, place);
    self->bytes -= doomed->answer->size;
    buffer_release(doomed->answer);
  }
  self->bytes -= TICKET_BYTES;
  free(doomed);
}

static void drop_until(tickets *self, struct ticket_list *list, double time) {
  for (ticket *each = TAILQ_FIRST(list), *next; each && each->expires_at <= time; each = next) {
    next = TAILQ_NEXT(each, place);
    drop(self, each);
  }
}

void tickets_expire(tickets *self) {
  drop_until(self, &self->open, clock_seconds());
  drop_until(self, &self->spent, clock_seconds());
}

void tickets_clear(tickets *self) {
  drop_until(self, &self->open, INFINITY);
  drop_until(self, &self->spent, INFINITY);
}

size_t tickets_cost(size_t input_bytes) { return input_bytes + TICKET_BYTES; }

bool tickets_make_room(tickets *self, size_t bytes, status *error) {
  size_t limit = self->settings->max_kept_bytes;
  while (self->bytes + bytes > limit && !TAILQ_EMPTY(&self->spent)) {
    drop_until(self, &self->spent, TAILQ_FIRST(&self->spent)->expires_at);
  }
  return self->bytes + bytes <= limit ||
         status_fail(error, STATUS_EXHAUSTED,
                     "%zu Forward calls wait for their Backward, and this one would take what is "
                     "kept for them past %zu bytes (--max-kept)",
                     (size_t)self->open_count, limit);
}

replay *tickets_keep(tickets *self, const replay *model) {
  replay *kept = memory_copy(model, sizeof *model);
  kept->version = learner_hold(self->weights);
  kept->bytes += kept->inputs->size;
  if (kept->state) buffer_retain(kept->state);
  self->bytes += kept->bytes;
  return kept;
}

uint64_t tickets_issue(tickets *self, replay *forward, int64_t first_row, ticket_facts facts) {
  ticket *made = memory_new(ticket, 1);
  facts.serial = self->issued++;
  *made = (ticket){0, facts, clock_seconds() + self->settings->lease, forward, first_row};
  do made->id = random_identifier();
  while (tfind(made, &self->by_id, compare));
  pthread_mutex_lock(&self->lock);
  if (!tsearch(made, &self->by_id, compare)) abort();
  pthread_mutex_unlock(&self->lock);
  TAILQ_INSERT_TAIL(&self->open, made, place);
  forward->references++;
  self->open_count++;
  self->bytes += TICKET_BYTES;
  return made->id;
}

ticket *tickets_find(const tickets *self, uint64_t id, status *error) {
  ticket *const *found = (ticket *const *)tfind(&(ticket){id}, &self->by_id, compare);
  if (found) return *found;
  status_set(error, STATUS_NOT_FOUND,
             "the Forward with ticket %" PRIu64
             " is not kept: it was answered or released, its lease of %g seconds ran out, or the "
             "server has restarted",
             id, self->settings->lease);
  return NULL;
}

bool tickets_look(tickets *self, uint64_t id, ticket_facts *facts, status *error) {
  pthread_mutex_lock(&self->lock);
  const ticket *found = tickets_find(self, id, error);
  if (found) *facts = found->facts;
  pthread_mutex_unlock(&self->lock);
  return found != NULL;
}

void tickets_spend(tickets *self, ticket *spent, uint64_t request_id, buffer *answer) {
  close_ticket(self, spent);
  spent->request_id = request_id;
  spent->answer = buffer_retain(answer);
  spent->expires_at = clock_seconds() + self->settings->lease;
  self->bytes += answer->size;
  TAILQ_INSERT_TAIL(&self->spent, spent, place);
}

void tickets_release(tickets *self, uint64_t id) {
  status gone;
  ticket *found = tickets_find(self, id, &gone);
  if (found) drop(self, found);
}
