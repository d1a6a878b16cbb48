// Runs whole pipelines in a model that has the runtime's bounds: its link buffers, its two sets of
// gradients, and a service that drops stashes and refuses pushes beyond its window.
#include "services/worker/schedule.h"

#include <stdlib.h>

#include "services/base/memory.h"
#include "services/base/random.h"
#include "tests/support/check.h"

enum { MAX_STAGES = 8, EVAL_BATCHES = 7, SENDER_PARCELS = 2, GRADIENT_SETS = 2 };

typedef struct setup {
  schedule plan;
  bool tied, global_clip;
  int64_t first_step, evaluated;  // of the commit that it resumes from
  uint64_t seed;                  // of the order in which stages get their turns
} setup;

typedef struct simulated_stage {
  schedule_position position;
  int64_t eval_batch;                    // within the evaluation under way
  int64_t sent, taken, freed;            // parcels towards the next stage, and from the one before
  int64_t submitted, pushed, delivered;  // steps
  bool is_done;
} simulated_stage;

typedef struct pipeline {
  setup is;
  int stages;
  simulated_stage stage[MAX_STAGES];
  int64_t versions[MAX_STAGES + 1];  // the last is the tied table's
} pipeline;

static bool uses(const pipeline *self, int stage, int component) {
  if (component < self->stages) return component == stage;
  return self->is.tied && self->stages > 1 && (stage == 0 || stage == self->stages - 1);
}

static int64_t delay_of(const pipeline *self, int component) {
  return schedule_delay(&self->is.plan,
                        self->is.global_clip || component == self->stages ? 0 : component);
}

static bool has_weights(const pipeline *self, int stage, schedule_action next) {
  for (int component = 0; component <= self->stages; component++) {
    if (!uses(self, stage, component)) continue;
    int64_t delay = delay_of(self, component);
    weights_key wanted = schedule_weights(&self->is.plan, stage, delay, next);
    int64_t version = self->versions[component];
    if (wanted.version > version) return false;
    planned_stash stashes[SCHEDULE_MAX_STASHES];
    size_t count = schedule_stashes(&self->is.plan, delay, wanted.version, stashes);
    bool is_kept = wanted.version == version && version == self->is.plan.steps;
    for (size_t i = 0; i < count; i++) {
      is_kept |= stashes[i].ahead == wanted.ahead && stashes[i].until_version > version;
    }
    assert_true(is_kept);
  }
  return true;
}

static bool try_forward(pipeline *self, int index) {
  simulated_stage *own = &self->stage[index];
  if (index > 0 && own[-1].sent == own->taken) return false;
  if (index + 1 < self->stages) {
    int64_t room = SENDER_PARCELS + schedule_slots(&self->is.plan, index + 1) + 1;
    if (own->sent - own[1].freed == room) return false;
  }
  own->taken++;
  own->sent++;
  return true;
}

static bool try_backward(pipeline *self, int index, int64_t number) {
  simulated_stage *own = &self->stage[index];
  int64_t step = number / self->is.plan.step_every + 1;
  if (step - (self->is.global_clip ? own->pushed : own->delivered) > GRADIENT_SETS) return false;
  if (index + 1 < self->stages && own[1].position.backwards <= number) return false;
  own->freed++;
  if ((number + 1) % self->is.plan.step_every == 0) own->submitted = step;
  return true;
}

static bool try_compute(pipeline *self, int index) {
  simulated_stage *own = &self->stage[index];
  schedule_position after = own->position;
  schedule_action next = schedule_advance(&self->is.plan, index, &after);
  own->is_done = next.kind == ACTION_END;
  if (own->is_done || !has_weights(self, index, next)) return false;
  if (!(next.kind == ACTION_BACKWARD ? try_backward(self, index, next.number)
                                     : try_forward(self, index))) {
    return false;
  }
  if (next.kind == ACTION_EVALUATE) {
    assert_true(after.forwards - after.backwards < schedule_slots(&self->is.plan, index));
    assert_true(schedule_evaluates(&self->is.plan, next.number));
    own->freed++;
    if (++own->eval_batch % EVAL_BATCHES) return true;
  }
  own->position = after;
  assert_int_in_range(after.forwards - after.backwards, 0, schedule_slots(&self->is.plan, index));
  return true;
}

static bool try_push(pipeline *self, int index) {
  simulated_stage *own = &self->stage[index];
  if (own->pushed == own->submitted) return false;
  if (!self->is.global_clip && own->pushed > own->delivered) return false;
  for (int component = 0; component <= self->stages; component++) {
    if (!uses(self, index, component)) continue;
    int64_t window = schedule_window(&self->is.plan, delay_of(self, component));
    assert_true(own->pushed - self->versions[component] <= window);
  }
  own->pushed++;
  return true;
}

static bool try_step(pipeline *self, int index) {
  simulated_stage *own = &self->stage[index];
  int64_t step = own->delivered + 1;
  if (own->pushed < step) return false;
  int table = self->stages;
  for (int other = 0; other < self->stages; other++) {
    bool awaits = self->is.global_clip || (index == 0 && uses(self, other, table));
    if (awaits && self->stage[other].pushed < step) return false;
  }
  self->versions[index] = own->delivered = step;
  if (index == 0) self->versions[table] = step;
  return true;
}

// Returns whether every stage came to the end.
static bool simulate(setup is, pipeline *self) {
  *self = (pipeline){.is = is, .stages = is.plan.stages};
  int64_t first = is.first_step * is.plan.step_every;
  for (int i = 0; i <= self->stages; i++) self->versions[i] = is.first_step;
  for (int i = 0; i < self->stages; i++) {
    self->stage[i].position = (schedule_position){first, first, is.evaluated};
    self->stage[i].submitted = self->stage[i].pushed = self->stage[i].delivered = is.first_step;
  }
  static bool (*const threads[])(pipeline *, int) = {try_compute, try_push, try_step};
  int actors = 3 * self->stages;
  bool moved = true;
  for (uint64_t turn = 0; moved; turn++) {
    int start = (int)(random_bits(is.seed, turn / 16) % (uint64_t)actors);
    moved = false;
    for (int i = 0; i < actors && !moved; i++) {
      int actor = (start + i) % actors;
      moved = threads[actor % 3](self, actor / 3);
    }
  }
  for (int i = 0; i < self->stages; i++) {
    if (!self->stage[i].is_done || self->versions[i] != is.plan.end_step) return false;
  }
  return true;
}

// An undisturbed run, and one that stops and resumes, must both end with every evaluation done.
static void check_to_the_end(setup is) {
  pipeline run;
  is.plan.end_step = is.plan.steps;
  assert_true(simulate(is, &run));
  int64_t batches = run.stage[0].eval_batch;
  int64_t every = is.plan.eval_every ? is.plan.eval_every : is.plan.steps;
  assert_int_equal(batches, (is.plan.steps + every - 1) / every * EVAL_BATCHES);

  is.plan.end_step = 1 + (int64_t)(is.seed % (uint64_t)(is.plan.steps - 1));
  assert_true(simulate(is, &run));
  batches -= run.stage[0].eval_batch;
  is.first_step = is.plan.end_step;
  is.evaluated = run.stage[run.stages - 1].position.evaluated;
  is.plan.end_step = is.plan.steps;
  assert_true(simulate(is, &run));
  assert_int_equal(batches, run.stage[0].eval_batch);
}

static void check_variants(schedule plan) {
  static uint64_t count;
  for (int variant = 0; variant < 4; variant++) {
    uint64_t bits = random_bits(0, count++);
    plan.steps = 4 + (schedule_delay(&plan, 0) + plan.stages) / plan.step_every;
    plan.eval_every = (int64_t)(bits % 4);
    plan.predict = bits & 4;
    plan.stash = bits & 24;
    plan.nag = bits & 32;
    plan.look_ahead = bits & 512;
    if (bits & 64) plan.max_in_flight = 1 + (int64_t)(random_bits(bits, 0) % MAX_STAGES);
    if (bits & 128) plan.flush_first = (int64_t)(random_bits(bits, 1) % 4);
    if (bits & 256) plan.flush_every = 1 + (int64_t)(random_bits(bits, 2) % (uint64_t)plan.steps);
    check_to_the_end(
        (setup){plan, .tied = variant & 1, .global_clip = variant & 2, .seed = bits >> 10});
  }
}

static void no_pipeline_deadlocks_or_loses_a_stash(void **state) {
  (void)state;
  for (int stages = 1; stages <= MAX_STAGES; stages++) {
    for (int64_t every = 1; every <= 8; every++) {
      for (int64_t lag = SCHEDULE_LAG_STEP; lag <= 2 * every + stages; lag++) {
        check_variants((schedule){SCHEDULE_ASYNC, stages, every, lag});
      }
      for (schedule_kind kind = SCHEDULE_SYNC; kind <= SCHEDULE_SEQ; kind++) {
        check_variants((schedule){kind, stages, every});
      }
    }
  }
}

static void the_model_finds_the_deadlock_of_a_negative_lag(void **state) {
  (void)state;
  pipeline run;
  assert_false(simulate(
      (setup){{SCHEDULE_ASYNC, 4, 4, -2, .steps = 5, .end_step = 5, .stash = true}}, &run));
}

static void assert_plan_order(schedule plan, int stage, const char *expected) {
  schedule_position position = {0};
  char order[32] = "";
  plan.end_step = plan.steps;
  for (size_t i = 0; i == 0 || order[i - 1] != '.'; i++) {
    order[i] = "FBE."[schedule_advance(&plan, stage, &position).kind];
  }
  assert_string_equal(order, expected);
}

static void assert_order(schedule_kind kind, int stage, const char *expected) {
  assert_plan_order((schedule){kind, .stages = 3, .step_every = 4, .lag = 1, .steps = 2}, stage,
                    expected);
}

static void flushes_and_a_cap_change_the_order(void **state) {
  (void)state;
  schedule plan = {SCHEDULE_ASYNC, .stages = 3, .step_every = 2, .steps = 5, .flush_first = 1};
  assert_plan_order(plan, 0, "FFBBFFFBFBFBFBFBFBBBE.");
  plan.flush_every = 3;
  assert_plan_order(plan, 0, "FFBBFFFBFBBBFFFBFBBBE.");
  plan.max_in_flight = 2;
  assert_plan_order(plan, 0, "FFBBFFBFBFBBFFBFBFBBE.");
}

static void each_kind_has_its_order(void **state) {
  (void)state;
  assert_order(SCHEDULE_ASYNC, 0, "FFFBFBFBFBFBFBBBE.");
  assert_order(SCHEDULE_ASYNC, 2, "FBFBFBFBFBFBFBFBE.");
  assert_order(SCHEDULE_SYNC, 0, "FFFBFBBBFFFBFBBBE.");
  assert_order(SCHEDULE_GPIPE, 2, "FFFFBBBBFFFFBBBBE.");
  assert_order(SCHEDULE_SEQ, 0, "FBFBFBFBFBFBFBFBE.");
}

static void versions_follow_the_formula(void **state) {
  (void)state;
  schedule plan = {SCHEDULE_ASYNC, .stages = 2, .step_every = 4, .lag = 1, .predict = true};
  static const weights_key expected[] = {{0, 0}, {0, 0}, {0, 0}, {0, 0}, {0, 0}, {0, 0},
                                         {1, 0}, {1, 0}, {1, 1}, {1, 1}, {2, 0}};
  for (size_t i = 0; i < ARRAY_LENGTH(expected); i++) {
    schedule_action forward = {ACTION_FORWARD, (int64_t)i};
    assert_true(weights_key_equal(schedule_weights(&plan, 0, schedule_delay(&plan, 0), forward),
                                  expected[i]));
  }
  plan.lag = SCHEDULE_LAG_STEP;
  assert_int_equal(schedule_delay(&plan, 0), 4);
  assert_int_equal(schedule_delay(&plan, 1), 4);
}

// The news travels with the backward of the forward that follows the evaluation.
static void every_stage_hears_of_an_early_end_in_time(void **state) {
  (void)state;
  for (uint64_t seed = 0; seed < 2000; seed++) {
    int64_t draws[7];
    for (uint64_t i = 0; i < ARRAY_LENGTH(draws); i++)
      draws[i] = (int64_t)(random_bits(seed, i) % 8);
    schedule plan = {(schedule_kind)(draws[0] > SCHEDULE_SEQ ? 0 : draws[0]),
                     .stages = 1 + (int)draws[1],
                     .step_every = 1 + draws[2],
                     .lag = draws[3] - 1,
                     .steps = 99,
                     .end_step = 99,
                     .eval_every = 1 + draws[4],
                     .max_in_flight = draws[5],
                     .flush_every = draws[6]};
    schedule_position last = {0};
    while (!last.evaluated) schedule_advance(&plan, plan.stages - 1, &last);
    int64_t end = schedule_earliest_end(&plan, last.evaluated);
    for (int stage = 0; stage < plan.stages; stage++) {
      schedule_position at = {0};
      while (at.backwards <= last.forwards) schedule_advance(&plan, stage, &at);
      assert_true(at.forwards < end * plan.step_every);
    }
  }
}

static void a_flush_brings_fresh_weights(void **state) {
  (void)state;
  schedule plan = {SCHEDULE_ASYNC, .stages = 4, .step_every = 1, .predict = true, .flush_every = 6};
  static const weights_key expected[] = {{0, 0}, {0, 0}, {0, 0}, {0, 0}, {1, 3}, {2, 3},
                                         {6, 0}, {6, 0}, {6, 0}, {6, 3}, {7, 3}};
  for (size_t i = 0; i < ARRAY_LENGTH(expected); i++) {
    schedule_action forward = {ACTION_FORWARD, (int64_t)i};
    plan.nag = false;
    assert_true(weights_key_equal(schedule_weights(&plan, 0, 3, forward), expected[i]));
    assert_true(schedule_staleness(&plan, 3, (int64_t)i + 1) == (int64_t)i - expected[i].version);
    plan.nag = true;
    int64_t ahead = expected[i].version ? MAXIMUM(expected[i].ahead, 1) : 0;
    assert_int_equal(schedule_weights(&plan, 0, 3, forward).ahead, ahead);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(no_pipeline_deadlocks_or_loses_a_stash),
      cmocka_unit_test(the_model_finds_the_deadlock_of_a_negative_lag),
      cmocka_unit_test(each_kind_has_its_order),
      cmocka_unit_test(flushes_and_a_cap_change_the_order),
      cmocka_unit_test(versions_follow_the_formula),
      cmocka_unit_test(every_stage_hears_of_an_early_end_in_time),
      cmocka_unit_test(a_flush_brings_fresh_weights),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
