// One step with its outputs or, if `args` have no `to`, only the outputs: what the host's threads
// (update.c) and an accelerator (offload.c) both go by.
#ifndef KERNELS_UPDATE_PASS_H
#define KERNELS_UPDATE_PASS_H

#include "kernels/update/recipes.h"

typedef struct pass {
  const update_plan *plan;
  const update_step_args *args;
  recipes numbers;
  double *gap_squares;  // by slot; NULL without a stash
  bool stream;
} pass;

// For any run of a tensor's elements. From its start, the job has the factored moments too.
elementwise_job pass_job(const pass *self, const block *part);

// The tensors' offsets, for free(), in which neighbours that step alike are one: the first has all
// their elements. Small tensors then cost no more than their elements do.
int64_t *pass_join_tensors(const pass *self);

static inline bool pass_reads_moments(const pass *self) {
  return self->args->to || self->args->outputs[0].ahead > 0;
}

// Tell the feed what measuring the gap touches, and what stepping and predicting do.
void pass_want_gap(const pass *self, const block *part);
void pass_want_work(const pass *self, const block *part);

void pass_want_elements(feed *parts, const void *array, dtype type, int64_t start, int64_t count);

#endif
