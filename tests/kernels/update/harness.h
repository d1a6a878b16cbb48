// A plan with its tensors, state and threads, for tests in C and, as a shared library, in Python.
#ifndef TESTS_KERNELS_UPDATE_HARNESS_H
#define TESTS_KERNELS_UPDATE_HARNESS_H

#include "kernels/update/update.h"
#include "services/base/buffer.h"

typedef struct harness {
  update_state state;  // first, for Python
  update_state spare;  // where a step out of place goes; its arrays start as junk
  layout tensors;
  update_plan *plan;
  pool *threads;
  buffer *memory[2];
} harness;

#pragma GCC visibility push(default)

// From {"shapes": {"w": [2, 3]}, "optimizer": {...}, "lr_schedule": {...}, "gap_aware": false}.
// Single quotes may stand for double ones. The state is all zero.
harness *harness_create(const char *settings, int threads, status *error);
void harness_destroy(harness *self);

// Fills in `from` and `to`. The new state is `self->state` either way.
bool harness_step(harness *self, const update_step_args *args, bool in_place, double *gap,
                  status *error);

bool harness_predict(const harness *self, const update_tensors *pending,
                     const update_output *output, status *error);
double harness_squared_norm(const harness *self, const update_tensors *gradient);
double harness_rate(const harness *self, size_t group, uint64_t version);
bool harness_find_moment(const harness *self, size_t tensor, size_t index, update_moment *moment);

#pragma GCC visibility pop

#endif
