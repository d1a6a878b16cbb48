#include "services/parameter/push.h"

#include <inttypes.h>

#include "services/parameter/logbook.h"

gather *push_await(component *self, const writer *from, status *error) {
  while (self->is_arriving) {
    if (!waiter_wait(from->caller, &self->changed, &self->lock, error)) return NULL;
  }
  if (!component_await(self, CLAIM_STATE, from->generation, from->caller, error) ||
      !component_check_wanted(self, &from->id, error)) {
    return NULL;
  }
  if (!self->state->definition->message->client_steps) return component_gather(self, &from->id);
  status_set(error, STATUS_CONFLICT, "its client does the stepping, so it takes no gradients");
  return NULL;
}

static bool push_locked(component *self, writer *from, gradient **pushed, status *error) {
  gather *pushes = push_await(self, from, error);
  if (!pushes) return false;
  bool is_repeat;
  if (!gather_admit(pushes, &from->id, &is_repeat, error)) return false;
  if (is_repeat) return true;

  contribution *own = gather_contribution(pushes, &from->id);
  gradient *folded = own->folded;
  component_begin(self, CLAIM_STATE);
  bool ok = !logbook_is_kept(self) || logbook_write_push(self, &from->id, *pushed, error);
  if (ok && (folded || (*pushed)->is_borrowed)) {
    ok = gradient_add(&folded, *pushed, self->shared, error);
  } else if (ok) {
    folded = *pushed;
    *pushed = NULL;
  }
  component_end(self, CLAIM_STATE);
  own->folded = folded;
  if (ok) gather_count(pushes, &from->id);
  return ok;
}

bool push_gradient(component *self, writer *from, gradient **pushed, status *error) {
  pthread_mutex_lock(&self->lock);
  bool ok = push_locked(self, from, pushed, error);
  pthread_mutex_unlock(&self->lock);
  return ok;
}

bool push_check_count(const gather *pushes, uint64_t step, uint64_t expected, bool *is_ready,
                      status *error) {
  uint64_t count = gather_pushes(pushes, step);
  *is_ready = step == pushes->applied + 1 && count >= expected;
  if (expected == 0 || count <= expected) return true;
  return status_fail(error, STATUS_CONFLICT,
                     "step %" PRIu64 " expects %" PRIu64 " pushes, but has %" PRIu64, step,
                     expected, count);
}

static bool add_term(gradient_sum *sum, const gradient *term, resources *shared, status *error) {
  if (!term) return true;
  if (!sum->total) {
    sum->total = term;
    return true;
  }
  bool ok = (sum->owned || gradient_add(&sum->owned, sum->total, shared, error)) &&
            gradient_add(&sum->owned, term, shared, error);
  sum->total = sum->owned;
  return ok;
}

bool push_sum(const gather_round *round, resources *shared, gradient_sum *sum, status *error) {
  *sum = (gradient_sum){0};
  bool ok = true;
  for (size_t i = 0; ok && round && i < round->count; i++) {
    // A contributor's own pushes are added first, whether or not its Step carries the last.
    gradient_sum own = {0};
    ok = add_term(&own, round->contributions[i].folded, shared, error) &&
         add_term(&own, round->contributions[i].carried, shared, error);
    if (!sum->total) {
      *sum = own;
    } else {
      ok = ok && add_term(sum, own.total, shared, error);
      gradient_destroy(own.owned);
    }
  }
  return ok;
}

static bool measure_locked(component *self, writer *from, uint64_t expected_pushes,
                           double *squared_norm, status *error) {
  gather *pushes;
  for (;;) {
    pushes = push_await(self, from, error);
    bool is_ready;
    if (!pushes || !gather_check_step(pushes, &from->id.step, error) ||
        !gather_check_earlier(pushes, &from->id, error) ||
        !push_check_count(pushes, from->id.step, expected_pushes, &is_ready, error)) {
      return false;
    }
    if (is_ready) break;
    if (from->id.step <= pushes->applied) {
      return status_fail(error, STATUS_CONFLICT, "step %" PRIu64 " is applied already",
                         from->id.step);
    }
    if (!waiter_wait(from->caller, &self->changed, &self->lock, error)) return false;
  }
  const update_plan *plan = self->state->definition->plan;
  component_begin(self, CLAIM_STATE);
  gradient_sum sum;
  bool ok = push_sum(gather_find(pushes, from->id.step), self->shared, &sum, error) &&
            gradient_squared_norm(sum.total, plan, self->shared->threads, squared_norm, error);
  gradient_destroy(sum.owned);
  component_end(self, CLAIM_STATE);
  return ok;
}

bool push_measure(component *self, writer *from, uint64_t expected_pushes, double *squared_norm,
                  status *error) {
  pthread_mutex_lock(&self->lock);
  bool ok = measure_locked(self, from, expected_pushes, squared_norm, error);
  pthread_mutex_unlock(&self->lock);
  return ok;
}
