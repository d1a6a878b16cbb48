#include "kernels/update/blocks.h"

#include "kernels/vector/denormals.h"
#include "services/base/memory.h"

enum { FED_STRETCHES = 16 };  // that a feed brings at once

typedef struct sequence {
  const int64_t *offsets;
  size_t array_count;
  block_task *task;
  void *context;
  int64_t first_stretch;
} sequence;

static size_t first_array_past(const sequence *self, int64_t position) {
  size_t low = 0, high = self->array_count;
  while (low < high) {
    size_t middle = low + (high - low) / 2;
    if (self->offsets[middle + 1] > position) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

// Runs the blocks that begin in one stretch of BLOCK_ELEMENTS: at most one of each array.
static void run_stretch(void *context, int64_t index) {
  const sequence *self = context;
  index += self->first_stretch;
  int64_t begin = index * BLOCK_ELEMENTS;
  for (size_t array = first_array_past(self, begin);
       array < self->array_count && self->offsets[array] < begin + BLOCK_ELEMENTS; array++) {
    int64_t start = blocks_in(MAXIMUM(begin - self->offsets[array], 0)) * BLOCK_ELEMENTS;
    int64_t left = self->offsets[array + 1] - self->offsets[array] - start;
    if (left <= 0) continue;
    block part = {.array = array,
                  .start = start,
                  .count = MINIMUM(left, BLOCK_ELEMENTS),
                  .slot = array + (size_t)index};
    self->task(self->context, &part);
  }
}

static void run_flushed_stretch(void *context, int64_t index) {
  unsigned mode = denormals_flush();
  run_stretch(context, index);
  denormals_restore(mode);
}

bool blocks_run(pool *threads, const block_pass *pass, status *error) {
  int64_t stretches = blocks_in(pass->offsets[pass->array_count]);
  int64_t stride = pass->feed ? FED_STRETCHES : stretches;
  for (int64_t first = 0; first < stretches; first += stride) {
    int64_t count = MINIMUM(stride, stretches - first);
    sequence some = {pass->offsets, pass->array_count, pass->want, pass->context, first};
    if (pass->feed) {
      pool_run(NULL, count, run_stretch, &some);
      if (!pass->feed->bring(pass->feed, error)) return false;
    }
    some.task = pass->task;
    pool_run(threads, count, pass->flushes_denormals ? run_flushed_stretch : run_stretch, &some);
  }
  return true;
}

double blocks_total(const double *first_slot, int64_t elements) {
  double total = 0;
  for (int64_t i = 0; i < blocks_in(elements); i++) total += first_slot[i];
  return total;
}
