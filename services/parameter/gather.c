#include "services/parameter/gather.h"

#include <inttypes.h>
#include <stdlib.h>

#include "services/base/memory.h"

// Applied steps that are remembered, beyond as many as the window lets a writer be ahead.
enum { REMEMBERED_STEPS = 4 };

static void drop_gradients(const gather *self, gather_round *round) {
  for (size_t i = 0; i < round->count; i++) {
    contribution *each = &round->contributions[i];
    if (each->folded) self->discard(each->folded);
    each->folded = NULL;
    each->carried = NULL;
  }
}

static void remove_round(gather *self, gather_round *round) {
  drop_gradients(self, round);
  for (size_t i = 0; i < round->count; i++) free(round->contributions[i].request_ids);
  free(round->contributions);
  *round = self->rounds[--self->round_count];
}

void gather_clear(gather *self) {
  while (self->round_count) remove_round(self, &self->rounds[self->round_count - 1]);
  free(self->rounds);
  self->rounds = NULL;
}

gather_round *gather_find(const gather *self, uint64_t step) {
  for (size_t i = 0; i < self->round_count; i++) {
    if (self->rounds[i].step == step) return &self->rounds[i];
  }
  return NULL;
}

uint64_t gather_pushes(const gather *self, uint64_t step) {
  const gather_round *round = gather_find(self, step);
  return round ? round->pushes : 0;
}

bool gather_is_waiting(const gather *self) {
  for (size_t i = 0; i < self->round_count; i++) {
    if (self->rounds[i].step > self->applied && self->rounds[i].pushes) return true;
  }
  return false;
}

static gather_round *open_round(gather *self, uint64_t step) {
  if (!gather_find(self, step))
    memory_append(self->rounds, self->round_count) = (gather_round){step};
  return gather_find(self, step);
}

static contribution *find_contribution(const gather_round *round, uint64_t contributor) {
  for (size_t i = 0; round && i < round->count; i++) {
    if (round->contributions[i].contributor == contributor) return &round->contributions[i];
  }
  return NULL;
}

bool gather_has(const gather *self, const push_id *id) {
  const contribution *own = find_contribution(gather_find(self, id->step), id->contributor);
  return own && id->sequence - 1 < own->pushes &&
         own->request_ids[id->sequence - 1] == id->request_id;
}

static bool refuse_step(const gather *self, uint64_t step, status *error) {
  return status_fail(error, STATUS_CONFLICT,
                     "the request is for step %" PRIu64 ", but the next step is %" PRIu64 "%s",
                     step, self->applied + 1,
                     step > self->applied ? " and the window does not reach that far" : "");
}

bool gather_check_step(const gather *self, uint64_t *step, status *error) {
  if (*step == 0) *step = self->applied + 1;
  bool known = *step <= self->applied ? gather_find(self, *step) != NULL
                                      : *step - self->applied - 1 <= self->window;
  return known || refuse_step(self, *step, error);
}

static bool refuse_push(const push_id *id, const char *why, status *error) {
  return status_fail(error, STATUS_CONFLICT,
                     "push %" PRIu64 " of contributor %" PRIu64 " to step %" PRIu64 " %s",
                     id->sequence, id->contributor, id->step, why);
}

bool gather_check_earlier(const gather *self, const push_id *id, status *error) {
  const contribution *own = find_contribution(gather_find(self, id->step), id->contributor);
  return id->step <= self->applied || id->sequence <= (own ? own->pushes : 0) + 1 ||
         refuse_push(id, "comes before an earlier one, which a restart may have lost", error);
}

bool gather_admit(const gather *self, push_id *id, bool *is_repeat, status *error) {
  if (!gather_check_step(self, &id->step, error)) return false;
  const gather_round *round = gather_find(self, id->step);
  const contribution *own = find_contribution(round, id->contributor);
  size_t earlier = own ? own->pushes : 0;
  if (id->sequence == 0) id->sequence = earlier + 1;
  bool is_known = own && id->sequence <= earlier;
  *is_repeat = gather_has(self, id);
  if (*is_repeat) return true;
  if (id->step <= self->applied) return refuse_step(self, id->step, error);
  if (is_known) {
    return refuse_push(id, "was made by another request: give each writer its own number", error);
  }
  if (!gather_check_earlier(self, id, error)) return false;
  if (own && own->carried) return refuse_push(id, "comes after its Step call", error);
  if (round &&
      (round->pushes == GATHER_MAX_PUSHES || (!own && round->count == GATHER_MAX_CONTRIBUTORS))) {
    return status_fail(error, STATUS_EXHAUSTED,
                       "a step takes at most %d pushes from %d contributors", GATHER_MAX_PUSHES,
                       GATHER_MAX_CONTRIBUTORS);
  }
  return true;
}

contribution *gather_contribution(gather *self, const push_id *id) {
  gather_round *round = open_round(self, id->step);
  contribution *place = find_contribution(round, id->contributor);
  if (place) return place;
  place = &memory_append(round->contributions, round->count);
  for (; place > round->contributions && place[-1].contributor > id->contributor; place--) {
    place[0] = place[-1];
  }
  *place = (contribution){.contributor = id->contributor};
  return place;
}

void gather_count(gather *self, const push_id *id) {
  contribution *own = gather_contribution(self, id);
  memory_append(own->request_ids, own->pushes) = id->request_id;
  gather_find(self, id->step)->pushes++;
}

void gather_retract(gather *self, const push_id *id, const void *carried) {
  gather_round *round = gather_find(self, id->step);
  contribution *own = find_contribution(round, id->contributor);
  if (!own || !carried || own->carried != carried) return;
  own->carried = NULL;
  own->pushes--;
  round->pushes--;
}

static bool is_carrying(const contribution *own, const push_id *id) {
  return own && own->carried && own->request_ids[own->pushes - 1] == id->request_id;
}

bool gather_withdraw(gather *self, const push_id *id, bool *counted) {
  const gather_round *round = gather_find(self, id->step);
  const contribution *own = find_contribution(round, id->contributor);
  bool is_applied = id->step <= self->applied;
  if (is_carrying(own, id)) gather_retract(self, id, own->carried);
  *counted = id->sequence == 0 ? is_applied : gather_has(self, id);
  return round || !is_applied;
}

bool gather_withdraw_all(gather *self, const push_id *id, status *error) {
  for (size_t i = 0; i < self->round_count; i++) {
    const contribution *own = find_contribution(&self->rounds[i], id->contributor);
    if (!own || !own->carried || is_carrying(own, id)) continue;
    return status_fail(error, STATUS_CONFLICT,
                       "another Step call of contributor %" PRIu64 " is waiting", id->contributor);
  }
  for (size_t i = 0; i < self->round_count; i++) {
    gather_round *round = &self->rounds[i];
    contribution *own = find_contribution(round, id->contributor);
    if (!own || round->step <= self->applied) continue;
    if (own->folded) self->discard(own->folded);
    round->pushes -= own->pushes;
    *own = (contribution){own->contributor, own->request_ids};
  }
  return true;
}

void gather_complete(gather *self, const step_answer *answer) {
  gather_round *round = open_round(self, ++self->applied);
  round->answer = *answer;
  drop_gradients(self, round);
  uint64_t remembered = (uint64_t)self->window + REMEMBERED_STEPS;
  round = self->applied > remembered ? gather_find(self, self->applied - remembered) : NULL;
  if (round) remove_round(self, round);
}
