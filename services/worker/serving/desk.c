#include "services/worker/serving/desk.h"

#include <inttypes.h>
#include <stdlib.h>

#include "services/base/clock.h"
#include "services/base/memory.h"

static const double ABANDON_CHECK_SECONDS = 0.05;

void desk_clear(desk *self) {
  free((void *)self->waiting);
  free(self->released);
}

bool desk_enter(desk *self, status *error) {
  if (++self->entered <= self->places) return true;
  desk_leave(self);
  return status_fail(error, STATUS_EXHAUSTED,
                     "the module has %" PRId64 " calls under way, which is its limit (--max-queue)",
                     self->places);
}

void desk_leave(desk *self) { self->entered--; }

// False if it is not waiting.
static bool withdraw(desk *self, const errand *asked) {
  size_t kept = 0;
  for (size_t i = 0; i < self->waiting_count; i++) {
    if (self->waiting[i] != asked) self->waiting[kept++] = self->waiting[i];
  }
  bool was_waiting = kept < self->waiting_count;
  self->waiting_count = kept;
  return was_waiting;
}

static bool await_answer(desk *self, errand *asked, rpc_call *call, status *error) {
  for (bool is_abandoned = false; !asked->is_done;) {
    if (self->is_closed && withdraw(self, asked))
      return status_fail(error, STATUS_UNAVAILABLE, "the module's server is stopping");
    if (is_abandoned && withdraw(self, asked))
      return status_fail(error, STATUS_CANCELLED, "the call was cancelled");
    clock_wait(&asked->done, &self->lock, ABANDON_CHECK_SECONDS);
    if (asked->is_done) break;
    pthread_mutex_unlock(&self->lock);
    is_abandoned = rpc_is_abandoned(call);
    pthread_mutex_lock(&self->lock);
  }
  if (asked->outcome.code) *error = asked->outcome;
  return !asked->outcome.code;
}

bool desk_submit(desk *self, errand *asked, rpc_call *call, status *error) {
  pthread_mutex_lock(&self->lock);
  asked->item.arrived_at = clock_seconds();
  memory_append(self->waiting, self->waiting_count) = asked;
  pthread_cond_signal(&self->changed);
  bool ok = await_answer(self, asked, call, error);
  pthread_mutex_unlock(&self->lock);
  return ok;
}

void desk_release(desk *self, const uint64_t *tickets, size_t count) {
  pthread_mutex_lock(&self->lock);
  for (size_t i = 0; i < count; i++)
    memory_append(self->released, self->released_count) = tickets[i];
  pthread_mutex_unlock(&self->lock);
}

size_t desk_waiting(desk *self) {
  pthread_mutex_lock(&self->lock);
  size_t count = self->waiting_count;
  pthread_mutex_unlock(&self->lock);
  return count;
}

// Returns when a batch is due, if it has taken none.
static double take_batch(desk *self, desk_work *work) {
  size_t count = self->waiting_count;
  batcher_item *items = memory_new(batcher_item, count + 1);
  size_t *chosen = memory_new(size_t, count + 1);
  for (size_t i = 0; i < count; i++) items[i] = self->waiting[i]->item;
  batcher_choice choice = batcher_choose(&self->rule, items, count, clock_seconds(), chosen);
  self->waiting_count = 0;
  for (size_t i = 0; i < count; i++) {
    if (work->count < choice.count && chosen[work->count] == i) {
      memory_append(work->batch, work->count) = self->waiting[i];
    } else {
      self->waiting[self->waiting_count++] = self->waiting[i];
    }
  }
  free(chosen);
  free(items);
  return choice.due_at;
}

desk_work desk_take(desk *self, double seconds) {
  desk_work work = {0};
  double until = clock_seconds() + seconds;
  pthread_mutex_lock(&self->lock);
  for (;;) {
    double due_at = take_batch(self, &work);
    double now = clock_seconds();
    if (work.count || now >= until) break;
    clock_wait(&self->changed, &self->lock, MINIMUM(due_at, until) - now);
  }
  work.released = self->released;
  work.released_count = self->released_count;
  self->released = NULL;
  self->released_count = 0;
  pthread_mutex_unlock(&self->lock);
  return work;
}

void desk_finish(desk *self, errand *const *batch, size_t count) {
  pthread_mutex_lock(&self->lock);
  for (size_t i = 0; i < count; i++) {
    batch[i]->is_done = true;
    pthread_cond_signal(&batch[i]->done);
  }
  pthread_mutex_unlock(&self->lock);
}

void desk_close(desk *self) {
  pthread_mutex_lock(&self->lock);
  self->is_closed = true;
  pthread_mutex_unlock(&self->lock);
}
