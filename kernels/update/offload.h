// An accelerator's share of a pass. It takes one tensor at a time, and a long one of an elementwise
// optimizer in parts. Whatever lies on the host is copied there and back.
#ifndef KERNELS_UPDATE_OFFLOAD_H
#define KERNELS_UPDATE_OFFLOAD_H

#include "kernels/update/pass.h"

// The host is quicker at an elementwise step than the bus is at moving its state.
static inline bool offload_takes(const pass *self, size_t tensor) {
  const update_offload *where = &self->args->offload;
  return where->unit &&
         (where->has_from || where->has_to || recipes_for(&self->numbers, tensor)->whole);
}

bool offload_run(pool *threads, const pass *self, status *error);

#endif
