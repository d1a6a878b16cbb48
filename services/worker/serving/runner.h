// Computes batches of errands on the module. It is for one thread.
#ifndef SERVICES_WORKER_SERVING_RUNNER_H
#define SERVICES_WORKER_SERVING_RUNNER_H

#include "services/worker/serving/desk.h"
#include "services/worker/serving/tickets.h"

typedef struct runner {
  module *module;
  bundle_form inputs, outputs, d_inputs, d_outputs;
  learner weights;
  tickets kept;

  buffer *state;                          // the module's, between passes; NULL if it has none
  bool is_changed;                        // since the last commit
  uint64_t groups[GROUP_FIRST_BACKWARD];  // for the Backwards of each kind of Forward, or 0
  uint64_t group_count;
  _Atomic uint64_t batches;
  status failure;  // one that is no errand's own, and ends the server
} runner;

// Gives every errand its answer or its outcome. One that makes the batch fail is found by running
// each alone. False with `failure`.
bool runner_run(runner *self, errand **batch, size_t count);

// For forward.c and backward.c. An attempt that fails has changed nothing, unless it sets
// `failure`.
bool runner_forward(runner *self, errand **batch, size_t count, status *error);
bool runner_backward(runner *self, errand **batch, size_t count, status *error);

// Where a pass puts its result, which is a bundle of this form.
typedef struct runner_result {
  const bundle_form *form;
  int64_t rows;
  buffer *bundle;
} runner_result;

module_outlet runner_outlet(runner_result *result);

// Gives an errand its rows of the result, unless they have a NaN.
bool runner_answer(errand *asked, const runner_result *result, int64_t first_row, status *error);

// A reference to the module's state as it is now, which is `state` itself if that has not changed.
bool runner_save(runner *self, buffer **saved, status *error);
bool runner_restore(runner *self, const buffer *state);

// Later Forwards' Backwards cannot share a batch with earlier ones'.
void runner_note_change(runner *self);

// A full disk is no failure, except for the last commit.
bool runner_commit(runner *self, bool is_last);

#endif
