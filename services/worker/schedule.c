#include "services/worker/schedule.h"

#include "services/base/memory.h"

static int depth_of(const schedule *self, int stage) { return self->stages - 1 - stage; }

int schedule_slots(const schedule *self, int stage) {
  int64_t in_flight = depth_of(self, stage) + 1;
  if (self->kind == SCHEDULE_SEQ) return 1;
  if (self->kind == SCHEDULE_GPIPE) return (int)self->step_every;
  return (int)(self->kind == SCHEDULE_SYNC ? MINIMUM(in_flight, self->step_every) : in_flight);
}

int64_t schedule_delay(const schedule *self, int stage) {
  if (self->kind != SCHEDULE_ASYNC) return 0;
  int64_t depth = depth_of(self, stage);
  return self->lag == SCHEDULE_LAG_STEP ? MAXIMUM(depth, self->step_every) : depth + self->lag;
}

static bool may_forward(const schedule *self, int stage, const schedule_position *at) {
  bool same_step = at->forwards / self->step_every == at->backwards / self->step_every;
  return at->forwards - at->backwards < schedule_slots(self, stage) &&
         (same_step || self->kind == SCHEDULE_ASYNC);
}

static bool is_periodic(const schedule *self, int64_t step) {
  return self->eval_every && step && step % self->eval_every == 0;
}

bool schedule_evaluates(const schedule *self, int64_t step) {
  return step == self->steps || is_periodic(self, step);
}

// Every stage evaluates a step just before this forward, the first for which even the most delayed
// component must have taken it. So an evaluation needs no flush.
static int64_t evaluation_point(const schedule *self, int64_t step) {
  return step * self->step_every + schedule_delay(self, 0);
}

schedule_action schedule_advance(const schedule *self, int stage, schedule_position *position) {
  int64_t every = self->eval_every ? self->eval_every : self->steps;
  int64_t due = MINIMUM((position->evaluated / every + 1) * every, self->steps);
  bool evaluates;
  if (position->forwards < self->end_step * self->step_every &&
      may_forward(self, stage, position)) {
    evaluates = evaluation_point(self, due) <= position->forwards;
    if (!evaluates) return (schedule_action){ACTION_FORWARD, position->forwards++};
  } else if (position->backwards < position->forwards) {
    return (schedule_action){ACTION_BACKWARD, position->backwards++};
  } else {
    evaluates = self->end_step == self->steps && due > position->evaluated;
  }
  if (!evaluates) return (schedule_action){ACTION_END};
  position->evaluated = due;
  return (schedule_action){ACTION_EVALUATE, due};
}

static weights_key forward_weights(const schedule *self, int64_t delay, int64_t micro_batch) {
  int64_t version = MAXIMUM(micro_batch - delay, 0) / self->step_every;
  // Weights that have never stepped predict themselves.
  bool predicts = self->predict && version > 0;
  return (weights_key){version, predicts ? micro_batch / self->step_every - version : 0};
}

bool schedule_recomputes(const schedule *self, int stage) {
  return !self->stash && self->kind == SCHEDULE_ASYNC && depth_of(self, stage) > 0;
}

weights_key schedule_weights(const schedule *self, int stage, int64_t delay, schedule_action next) {
  if (next.kind == ACTION_EVALUATE) return (weights_key){next.number, 0};
  // The latest forward of a full pipeline, also while it drains: stopping must change no bit.
  bool uses_latest = next.kind == ACTION_BACKWARD && schedule_recomputes(self, stage);
  return forward_weights(self, delay, next.number + (uses_latest ? depth_of(self, stage) : 0));
}

static void plan_stash(const schedule *self, int64_t ahead, int64_t last_use,
                       planned_stash *stashes, size_t *count) {
  size_t i = 0;
  while (i < *count && stashes[i].ahead != ahead) i++;
  if (i == *count) stashes[(*count)++] = (planned_stash){.ahead = ahead};
  stashes[i].until_version = MAXIMUM(stashes[i].until_version, last_use / self->step_every + 1);
}

size_t schedule_stashes(const schedule *self, int64_t delay, int64_t version,
                        planned_stash stashes[SCHEDULE_MAX_STASHES]) {
  // The K micro-batches that use a version belong to two steps at most.
  int64_t first = version * self->step_every + delay;
  int64_t last = first + self->step_every - 1;
  size_t count = 0;
  plan_stash(self, forward_weights(self, delay, first).ahead, first, stashes, &count);
  plan_stash(self, forward_weights(self, delay, last).ahead, last, stashes, &count);
  if (is_periodic(self, version))
    plan_stash(self, 0, evaluation_point(self, version), stashes, &count);
  return count;
}

int64_t schedule_window(const schedule *self, int64_t delay) {
  return (delay + self->step_every - 1) / self->step_every;
}
