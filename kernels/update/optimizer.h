// What an optimizer provides. To add one, write optimizers/NAME.c and name it in OPTIMIZER_LIST.
// Groups, schedules, threads, casts and both predictors then work for it.
#ifndef KERNELS_UPDATE_OPTIMIZER_H
#define KERNELS_UPDATE_OPTIMIZER_H

#include "kernels/update/blocks.h"
#include "kernels/update/elementwise.h"
#include "services/base/keys.h"

#define OPTIMIZER_LIST(X) X(sgd) X(sutskever) X(adam) X(adamw) X(nadam) X(adafactor) X(muon)

typedef struct accelerator accelerator;

// The names of a tensor's moments, by kind; NULL for those that it lacks.
typedef struct moment_names {
  const char *of[MOMENT_COUNT];
} moment_names;

// One step of an optimizer that needs a whole tensor at once.
typedef struct tensor_step {
  pool *threads;
  accelerator *unit;  // or NULL; with one, all the arrays and the scratch memory are its own
  const void *options;
  const layout_tensor *tensor;
  update_counters *counters;  // as `rule` left them
  tensor_arrays from, to;
  const void *gradient;  // NULL for zeros, and only while predicting
  dtype gradient_type;
  float gradient_scale;
  bool predicting;  // then only the weights and MOMENT_FIRST change, and `to` has no others
  void *scratch;
} tensor_step;

typedef struct optimizer {
  const char *name;
  const key *keys;
  // The struct that `keys` fill. It starts with `double lr`. An optimizer that leaves NAN there
  // chooses its own rate, and gets the schedule's multiplier as the rate.
  size_t options_size;
  bool has_gap_rule;

  // Checks the options against each other and completes them. May be NULL.
  bool (*prepare)(void *options, const char *prefix, status *error);

  // Names the moments, or refuses the tensor. MOMENT_GAP is not its business. MOMENT_UPDATE is
  // needed wherever a rule uses from_gradient.
  bool (*describe)(const void *options, const layout_tensor *tensor, moment_names *names,
                   status *error);

  // The step that `counters` already count, at their last_rate. It may advance their scalars.
  step_rule (*rule)(const void *options, update_counters *counters);

  // Both NULL if `rule` is all. Otherwise `step` works out a direction from the gradient, and
  // hands that in the gradient's place to tensor_step_apply.
  size_t (*scratch_bytes)(const layout_tensor *tensor, const accelerator *unit);
  void (*step)(const tensor_step *self);
  bool takes_accelerator;  // whether `step` does; it is then worth one
} optimizer;

#define DECLARE(name) extern const optimizer optimizer_##name;
OPTIMIZER_LIST(DECLARE)
#undef DECLARE

#define LAST_UPDATE_NAME "last_update"

// Rows of `keys` that most optimizers have, for an options struct with fields of these names.
#define AMOUNT_KEY(options, name, default_value) \
  {#name, KEY_NUMBER, offsetof(options, name), .fallback = (default_value), .range = "[0, inf)"}
#define FLAG_KEY(options, name, default_value) \
  {#name, KEY_FLAG, offsetof(options, name), .fallback = (default_value)}

// Elements [start, start + count) of the scaled gradient.
void tensor_step_gradient(const tensor_step *self, int64_t start, int64_t count, float *values);

// Takes the step of `rule` for those elements. A NULL direction is zeros.
void tensor_step_apply(const tensor_step *self, const step_rule *rule, int64_t start, int64_t count,
                       const void *direction, dtype type);

// Calls task(context, first, end) over [0, count) on the step's threads, with denormals flushed, in
// ranges of `grain`.
typedef void range_task(void *context, int64_t first, int64_t end);
void tensor_step_share(const tensor_step *self, int64_t count, int64_t grain, range_task *task,
                       void *context);

#endif
