#include "services/worker/plan/timeline.h"

#include <math.h>
#include <stdlib.h>

#include "services/base/memory.h"

enum { SHOWN_STEPS = 2, MOST_STEPS_IN_A_CYCLE = 64, MOST_MICRO_BATCHES = 1024 };

typedef struct simulation {
  const timeline_problem *problem;
  schedule plan;
  schedule_position positions[PARTITION_MAX_STAGES];
  double device_free[PARTITION_MAX_STAGES];
  // By stage, kind of action and micro-batch: when it ended, or INFINITY before that is known.
  double *ends;
  double *versions;  // likewise, by component and version
} simulation;

static double *end_of(const simulation *self, int stage, action_kind kind, int64_t number) {
  int64_t micro_batches = self->plan.steps * self->plan.step_every;
  return &self->ends[(2 * stage + (kind == ACTION_BACKWARD)) * micro_batches + number];
}

static double version_time(const simulation *self, size_t component, int64_t version) {
  if (version == 0) return 0;
  double *known = &self->versions[(int64_t)component * self->plan.steps + version - 1];
  if (isfinite(*known)) return *known;
  const timeline_component *target = &self->problem->components[component];
  double ready = version_time(self, component, version - 1);
  for (int stage = 0; stage < self->plan.stages; stage++) {
    if (!self->problem->steps_together && !model_component_is_used_by(target->model, stage))
      continue;
    ready = fmax(ready, *end_of(self, stage, ACTION_BACKWARD, version * self->plan.step_every - 1));
  }
  return *known = ready + target->step_seconds;
}

static double earliest_start(const simulation *self, int stage, schedule_action next) {
  double start = self->device_free[self->problem->stages[stage].device];
  int sender = next.kind == ACTION_FORWARD ? stage - 1 : stage + 1;
  if (sender >= 0 && sender < self->plan.stages)
    start = fmax(start, *end_of(self, sender, next.kind, next.number));
  for (size_t i = 0; i < self->problem->component_count; i++) {
    const timeline_component *each = &self->problem->components[i];
    if (!model_component_is_used_by(each->model, stage)) continue;
    weights_key used = schedule_weights(&self->plan, stage, each->delay, next);
    start = fmax(start, version_time(self, i, used.version));
  }
  return start;
}

// Runs the action that can start first, and of those the one that is furthest down the pipeline.
static bool run_next(simulation *self, timeline_event *chosen) {
  *chosen = (timeline_event){.start = INFINITY};
  for (int stage = self->plan.stages - 1; stage >= 0; stage--) {
    schedule_position after = self->positions[stage];
    schedule_action next = schedule_advance(&self->plan, stage, &after);
    if (next.kind != ACTION_FORWARD && next.kind != ACTION_BACKWARD) continue;
    double start = earliest_start(self, stage, next);
    if (start < chosen->start) *chosen = (timeline_event){stage, next, start};
  }
  if (!isfinite(chosen->start)) return false;
  const timeline_stage *costs = &self->problem->stages[chosen->stage];
  bool is_forward = chosen->action.kind == ACTION_FORWARD;
  chosen->end = chosen->start + (is_forward ? costs->forward_seconds : costs->backward_seconds);
  schedule_advance(&self->plan, chosen->stage, &self->positions[chosen->stage]);
  self->device_free[costs->device] = chosen->end;
  *end_of(self, chosen->stage, chosen->action.kind, chosen->action.number) = chosen->end;
  return true;
}

static double *unknown_times(int64_t count) {
  double *times = memory_new(double, (size_t)count);
  for (int64_t i = 0; i < count; i++) times[i] = INFINITY;
  return times;
}

timeline timeline_simulate(const timeline_problem *problem) {
  simulation self = {.problem = problem, .plan = problem->plan};
  schedule *plan = &self.plan;
  if (plan->flush_every > MOST_STEPS_IN_A_CYCLE) plan->flush_every = 0;
  int64_t shown = MAXIMUM(SHOWN_STEPS, plan->flush_every);
  plan->step_every = MINIMUM(plan->step_every, MOST_MICRO_BATCHES);
  int64_t margin = 2 + 2 * schedule_window(plan, plan->stages + schedule_delay(plan, 0));
  plan->steps = plan->end_step = 2 * margin + shown;
  timeline result = {.micro_batches = shown * plan->step_every};
  plan->eval_every = plan->flush_first = 0;
  self.ends = unknown_times(2 * plan->steps * plan->step_every * plan->stages);
  self.versions = unknown_times(plan->steps * (int64_t)problem->component_count);
  for (timeline_event event; run_next(&self, &event);)
    memory_append(result.events, result.count) = event;
  result.from = *end_of(&self, 0, ACTION_BACKWARD, margin * plan->step_every - 1);
  result.until = *end_of(&self, 0, ACTION_BACKWARD, (margin + shown) * plan->step_every - 1);
  free(self.versions);
  free(self.ends);
  return result;
}

double timeline_busy(const timeline *self, const timeline_problem *problem, int device) {
  double busy = 0;
  for (const timeline_event *each = self->events; each < self->events + self->count; each++) {
    if (problem->stages[each->stage].device != device) continue;
    busy += fmax(fmin(each->end, self->until) - fmax(each->start, self->from), 0);
  }
  return busy / (self->until - self->from);
}
