// Cuts a sequence of arrays into blocks and shares them among threads. Blocks are counted from the
// start of their own array, so sums over them depend neither on threads nor on the other arrays.
#ifndef KERNELS_UPDATE_BLOCKS_H
#define KERNELS_UPDATE_BLOCKS_H

#include <stddef.h>
#include <stdint.h>

#include "services/base/feed.h"
#include "services/base/pool.h"

// Also about the size of one task: small arrays share one, and a lone task wakes no thread.
enum { BLOCK_ELEMENTS = 1 << 16 };

// Results of this many elements would not stay in the caches, so they are written around them.
enum { STREAMING_ELEMENTS = 1 << 22 };

typedef struct block {
  size_t array;
  int64_t start, count;  // within the array
  size_t slot;           // a place of its own for a partial sum; an array's slots are consecutive
} block;

typedef void block_task(void *context, const block *part);

typedef struct block_pass {
  const int64_t *offsets;  // [array_count + 1]: the running total of the arrays' lengths, from 0
  size_t array_count;
  block_task *task;
  block_task *want;  // tells the feed what `task` touches
  void *context;
  feed *feed;              // or NULL
  bool flushes_denormals;  // for the tasks, which is slow to set for each of many small arrays
} block_pass;

// It fails only if the feed does, and some blocks may have run by then.
bool blocks_run(pool *threads, const block_pass *pass, status *error);

static inline int64_t blocks_in(int64_t elements) {
  return (elements + BLOCK_ELEMENTS - 1) / BLOCK_ELEMENTS;
}

// The slot of an array's first block; for `array_count`, a bound on all slots.
static inline size_t blocks_first_slot(const int64_t *offsets, size_t array) {
  return array + (size_t)(offsets[array] / BLOCK_ELEMENTS);
}

// Adds up, in order, what the blocks of one array left in their slots.
double blocks_total(const double *first_slot, int64_t elements);

#endif
