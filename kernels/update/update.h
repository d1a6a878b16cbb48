// Optimizer steps and weight prediction for one ordered set of tensors.
// Results do not depend on the threads or the instruction set.
#ifndef KERNELS_UPDATE_UPDATE_H
#define KERNELS_UPDATE_UPDATE_H

#include <jansson.h>
#include <stdint.h>

#include "services/base/dtype.h"
#include "services/base/feed.h"
#include "services/base/layout.h"
#include "services/base/pool.h"
#include "services/base/status.h"

enum { UPDATE_MAX_AHEAD = 256, UPDATE_MAX_OUTPUTS = 8 };

// The optimizer, its groups and the rate schedule, checked against a layout. It never changes, so
// threads may share it.
typedef struct update_plan update_plan;

typedef struct update_settings {
  // {"type": "adamw", "lr": 1e-3, ..., "groups": [{"tensors": ["b"], "weight_decay": 0}, ...]}
  // A group takes the outer options and overrides some. One that names another "type" inherits
  // only those that its type knows too. {"tensors": [...], "frozen": true} never steps and has no
  // state. Tensors in no group form one more group, after the listed ones.
  const json_t *optimizer;
  const json_t *schedule;  // {"type": "cosine", "warmup_steps": 100, "total_steps": 1000}, or NULL
  bool gap_aware;
} update_settings;

// Whether a schedule's type needs "total_steps". Accepts NULL, and schedules that are not valid.
bool update_schedule_has_end(const json_t *schedule);

// `tensors` must outlive the plan, and may be empty; the settings need not.
update_plan *update_plan_create(const layout *tensors, const update_settings *settings,
                                status *error);
void update_plan_destroy(update_plan *plan);  // accepts NULL

size_t update_group_count(const update_plan *plan);  // the listed ones, and the rest if any

// The rate of a group's step from `version` to the next, by its "lr" and the schedule.
double update_rate(const update_plan *plan, size_t group_index, uint64_t version);

// What a tensor remembers besides arrays. It is stored as it is, so its layout is a format.
typedef struct update_counters {
  uint64_t steps;  // PyTorch's "step"; SGD with an imported "momentum_buffer" needs 1 or more
  uint64_t stepped_last;  // 1 if it took part in the last step
  double last_rate;
  double highest_rate;
  // The optimizer's own. [0] is PyTorch's "mu_product" for NAdam (unused until the first step) and
  // "RMS" for Adafactor. The rest is 0.
  double scalars[2];
} update_counters;

// A state that has never stepped has all moments and counters zero.
typedef struct update_state {
  float *weights;             // [layout.elements]
  float *moments;             // [update_moment_elements()]
  update_counters *counters;  // [layout.count]
  uint64_t version;
} update_state;

int64_t update_moment_elements(const update_plan *plan);

// One array of a tensor's optimizer state, under PyTorch's name where it has one ("exp_avg").
// The others are "last_update" and "gap_avg_sq"; state that comes from PyTorch has them zero.
typedef struct update_moment {
  const char *name;
  tensor_shape shape;
  int64_t offset, elements;  // in update_state.moments
} update_moment;

// False when the tensor has no more than `index` of them.
bool update_find_moment(const update_plan *plan, size_t tensor, size_t index,
                        update_moment *moment);

// One array for each tensor of the layout, NULL where it is absent.
typedef struct update_tensors {
  const void *const *arrays;
  dtype type;
} update_tensors;

// The values are those of the API's Predictor.
typedef enum update_predictor { PREDICT_MSNAG, PREDICT_LINEAR, PREDICT_COUNT } update_predictor;

// Weights to write out: predicted `ahead` steps, or the true ones at 0.
typedef struct update_output {
  void *data;  // [layout.elements] of `type`
  dtype type;
  int ahead;
  update_predictor predictor;
} update_output;

// The sum of squares over the tensors that are present and not frozen, taken in fixed blocks. It is
// finite exactly when all their elements are. It fails only if the feed, which may be NULL, does.
bool update_squared_norm(pool *threads, const update_plan *plan, const update_tensors *gradient,
                         feed *parts, double *total, status *error);

// Whether an accelerator (accelerator.h) has all of the plan's optimizers; and whether one of them
// multiplies matrices, which repays taking the state there and back.
bool update_can_offload(const update_plan *plan);
bool update_is_heavy(const update_plan *plan);

// Gives the work to an accelerator. Where both states are the host's, it gets only the heavy
// tensors. The results are the host's to the bit, but for what passes through matrix products.
typedef struct update_offload {
  struct accelerator *unit;
  bool has_from, has_to;  // whether those weights and moments lie there; nothing else ever does
} update_offload;

typedef struct update_step_args {
  const update_state *from;
  update_state *to;  // the same arrays as `from`, or others that overlap none of them
  // All NULL makes a skipped step: only the version moves, and no tensor took part in it.
  update_tensors gradient;
  double gradient_scale;  // the clip factor over the divisor
  const double *rates;    // one for each group, in place of update_rate(); or NULL
  const void *stash;      // [layout.elements], the weights that gave the gradient; or NULL
  dtype stash_type;
  bool one_step_late;  // with no stash: gap-aware SGD takes the rate times |gradient| for the gap
  const update_output *outputs;  // of the new state, with the bits that update_predict would give
  size_t output_count;           // at most UPDATE_MAX_OUTPUTS
  // For all the arrays but the counters; or NULL. An optimizer that is not elementwise asks it for
  // a whole tensor at once.
  feed *feed;
  update_offload offload;  // with no unit, the threads do all
} update_step_args;

// Has the accelerator set aside what a pass with these outputs will work in, wherever the states
// lie.
bool update_reserve(const update_plan *plan, const update_step_args *args, status *error);

// Steps, predicts and casts, in one pass for elementwise optimizers. `gap` gets the sum over
// tensors of |weights - stash| before the step, or 0 without a stash. It fails for want of
// memory, and then has changed nothing; or part of the way through, if the feed or the
// accelerator does.
bool update_step(pool *threads, const update_plan *plan, const update_step_args *args, double *gap,
                 status *error);

// Writes one output from args->from; `gradient` is what has been gathered so far for the next step.
// Of the rest, only `feed` and `offload` count. Where the last step was given its rates, the coming
// ones are those, moved as the schedule moves.
bool update_predict(pool *threads, const update_plan *plan, const update_step_args *args,
                    status *error);

#endif
