#include "services/worker/schedule.h"

#include "services/base/memory.h"

static int64_t depth_of(const schedule *self, int stage) {
  int64_t depth = self->stages - 1 - stage;
  return self->max_in_flight ? MINIMUM(depth, self->max_in_flight - 1) : depth;
}

// The latest version, up to this one, at which the pipeline is empty.
static int64_t last_flush(const schedule *self, int64_t version) {
  if (self->kind != SCHEDULE_ASYNC || version <= self->flush_first) return version;
  int64_t periodic = self->flush_every ? version - version % self->flush_every : 0;
  int64_t drained = self->drained_at <= version ? self->drained_at : 0;
  return MAXIMUM(self->flush_first, MAXIMUM(periodic, drained));
}

// The last micro-batch to enter the pipeline before it next drains, once this version is made.
static int64_t last_before_flush(const schedule *self, int64_t version) {
  if (last_flush(self, version + 1) > version) return (version + 1) * self->step_every - 1;
  if (!self->flush_every) return INT64_MAX;
  return (version / self->flush_every + 1) * self->flush_every * self->step_every - 1;
}

int schedule_slots(const schedule *self, int stage) {
  int64_t in_flight = depth_of(self, stage) + 1;
  if (self->kind == SCHEDULE_SEQ) return 1;
  if (self->kind == SCHEDULE_GPIPE) return (int)self->step_every;
  return (int)(self->kind == SCHEDULE_SYNC ? MINIMUM(in_flight, self->step_every) : in_flight);
}

int schedule_weight_sets(const schedule *self, int stage) {
  bool backward_is_older = self->kind == SCHEDULE_ASYNC && self->stash && depth_of(self, stage) > 0;
  return 2 + backward_is_older;
}

int64_t schedule_delay(const schedule *self, int stage) {
  if (self->kind != SCHEDULE_ASYNC) return 0;
  int64_t depth = depth_of(self, stage);
  return self->lag == SCHEDULE_LAG_STEP ? MAXIMUM(depth, self->step_every) : depth + self->lag;
}

static bool may_forward(const schedule *self, int stage, const schedule_position *at) {
  return at->forwards - at->backwards < schedule_slots(self, stage) &&
         at->backwards >= last_flush(self, at->forwards / self->step_every) * self->step_every;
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

// The first stage hears of it before this forward, and so before it announces that step's end.
int64_t schedule_earliest_end(const schedule *self, int64_t evaluated) {
  return (evaluation_point(self, evaluated) + schedule_slots(self, 0)) / self->step_every + 1;
}

void schedule_shorten(schedule *self, int64_t steps) {
  self->steps = MINIMUM(self->steps, steps);
  self->end_step = MINIMUM(self->end_step, steps);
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
  int64_t due = micro_batch / self->step_every;
  int64_t flushed = last_flush(self, due);
  // What refills the pipeline is not predicted: each `ahead` would need a stash of its own.
  bool refills = micro_batch - delay < flushed * self->step_every;
  int64_t version = refills ? flushed : (micro_batch - delay) / self->step_every;
  // Weights that have never stepped predict themselves.
  if (!self->predict || version == 0) return (weights_key){version, 0};
  return (weights_key){version,
                       MAXIMUM((refills ? 0 : due - version) + self->look_ahead, self->nag)};
}

double schedule_staleness(const schedule *self, int64_t delay, int64_t step) {
  int64_t total = 0;
  for (int64_t i = (step - 1) * self->step_every; i < step * self->step_every; i++)
    total += step - 1 - forward_weights(self, delay, i).version;
  return (double)total / (double)self->step_every;
}

bool schedule_recomputes(const schedule *self, int stage) {
  return !self->stash && self->kind == SCHEDULE_ASYNC && depth_of(self, stage) > 0;
}

weights_key schedule_weights(const schedule *self, int stage, int64_t delay, schedule_action next) {
  if (next.kind == ACTION_EVALUATE) return (weights_key){next.number, 0};
  // The latest forward of a full pipeline, also while it drains: stopping must change no bit.
  bool uses_latest = next.kind == ACTION_BACKWARD && schedule_recomputes(self, stage);
  int64_t latest = MINIMUM(next.number + depth_of(self, stage),
                           last_before_flush(self, next.number / self->step_every));
  return forward_weights(self, delay, uses_latest ? latest : next.number);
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
  // The K micro-batches that use a version belong to two steps at most. A flush may cut them short,
  // and after one those that refill the pipeline come first.
  int64_t first = version * self->step_every + delay;
  int64_t last = MINIMUM(first + self->step_every - 1, last_before_flush(self, version));
  size_t count = 0;
  if (last_flush(self, version) == version) {
    int64_t ahead = forward_weights(self, delay, version * self->step_every).ahead;
    plan_stash(self, ahead, MINIMUM(first, last), stashes, &count);
  }
  if (first <= last) {
    plan_stash(self, forward_weights(self, delay, first).ahead, first, stashes, &count);
    plan_stash(self, forward_weights(self, delay, last).ahead, last, stashes, &count);
  }
  if (is_periodic(self, version))
    plan_stash(self, 0, evaluation_point(self, version), stashes, &count);
  return count;
}

int64_t schedule_window(const schedule *self, int64_t delay) {
  return (delay + self->step_every - 1) / self->step_every;
}
