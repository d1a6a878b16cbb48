// The order of a stage's work, and the weights that each piece uses. Pure: no I/O and no clock.
#ifndef SERVICES_WORKER_SCHEDULE_H
#define SERVICES_WORKER_SCHEDULE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum schedule_kind {
  SCHEDULE_ASYNC,
  SCHEDULE_SYNC,
  SCHEDULE_GPIPE,
  SCHEDULE_SEQ,
} schedule_kind;

enum { SCHEDULE_LAG_STEP = -1, SCHEDULE_MAX_STASHES = 4 };

typedef struct schedule {
  schedule_kind kind;
  int stages;
  int64_t step_every;  // K
  int64_t lag;         // or SCHEDULE_LAG_STEP
  int64_t steps;       // of the whole job
  int64_t end_step;    // where this run stops: `steps`, or earlier without the last evaluations
  int64_t eval_every;  // 0: only after the last step
  bool predict;
  bool stash;       // backward uses its forward's weights, and not those of the latest forward
  bool nag;         // weights that are not stale are predicted one step all the same
  bool look_ahead;  // all weights are predicted one step further than they are stale
  int64_t max_in_flight;  // max_depth + 1, or 0 for no cap
  // The pipeline drains after each of the first so many steps, and after every so many (0: never).
  int64_t flush_first, flush_every;
  int64_t drained_at;  // it was empty at this version too, where the job got other cuts
} schedule;

// How many micro-batches a stage may have between their forward and their backward.
int schedule_slots(const schedule *self, int stage);

// The fewest sets of weights with which the stage's next ones can arrive while it computes.
int schedule_weight_sets(const schedule *self, int stage);

// d + lag: by how many micro-batches a stage's weights are behind. A component's delay is that of
// the first stage that its steps wait for.
int64_t schedule_delay(const schedule *self, int stage);

typedef enum action_kind {
  ACTION_FORWARD,
  ACTION_BACKWARD,
  ACTION_EVALUATE,
  ACTION_END
} action_kind;

typedef struct schedule_action {
  action_kind kind;
  int64_t number;  // the micro-batch, or the step whose true weights are evaluated
} schedule_action;

// A run that resumes from commit c starts with cK forwards and backwards.
typedef struct schedule_position {
  int64_t forwards, backwards;
  int64_t evaluated;  // the last step that was
} schedule_position;

// What the stage does next; the position moves past it.
schedule_action schedule_advance(const schedule *self, int stage, schedule_position *position);

bool schedule_evaluates(const schedule *self, int64_t step);

// The step at which all stages can end, if the last one decides so on this step's evaluation and
// says it with its next backward.
int64_t schedule_earliest_end(const schedule *self, int64_t evaluated);

// Makes the job end at this step, unless it ends before.
void schedule_shorten(schedule *self, int64_t steps);

typedef struct weights_key {
  int64_t version, ahead;
} weights_key;

static inline bool weights_key_equal(weights_key a, weights_key b) {
  return a.version == b.version && a.ahead == b.ahead;
}

// By how many steps a component's weights are behind, on average over the forwards of a step.
double schedule_staleness(const schedule *self, int64_t delay, int64_t step);

// Whether the stage's backward is on other weights than its forward, which it must then repeat.
bool schedule_recomputes(const schedule *self, int stage);

// The weights of a component with this delay that the action uses.
weights_key schedule_weights(const schedule *self, int stage, int64_t delay, schedule_action next);

typedef struct planned_stash {
  int64_t ahead;
  int64_t until_version;  // no action needs it once the component has reached this version
} planned_stash;

// The stashes to make along with a version. Returns their number.
size_t schedule_stashes(const schedule *self, int64_t delay, int64_t version,
                        planned_stash stashes[SCHEDULE_MAX_STASHES]);

// How many steps beyond a component's next one a stage may be when it pushes.
int64_t schedule_window(const schedule *self, int64_t delay);

#endif
