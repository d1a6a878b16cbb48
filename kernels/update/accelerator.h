// A second processor, with memory of its own, on which steps can run. kernels/cuda/update.h opens
// one. "Its" addresses are not for the host to touch.
#ifndef KERNELS_UPDATE_ACCELERATOR_H
#define KERNELS_UPDATE_ACCELERATOR_H

#include <stdatomic.h>

#include "kernels/update/bf16_product.h"
#include "kernels/update/blending.h"

// Its matrices hold bf16, and both of their sides are multiples of this.
enum { ACCELERATOR_SIDE = 8 };

// Arrays that start at a multiple of this many bytes suit all of its operations.
static inline size_t accelerator_round(size_t bytes) { return (bytes + 255) / 256 * 256; }

typedef struct accelerator accelerator;

typedef struct accelerator_table {
  // Any thread may call these at any time.
  void (*destroy)(accelerator *self);
  void *(*allocate)(accelerator *self, size_t size);  // NULL if there is no room
  void (*release)(accelerator *self, void *array);
  bool (*read)(accelerator *self, void *host, const void *array, size_t size, status *error);

  // Takes it for this thread until `end`, and gives `size` bytes to work in, which it then keeps.
  // With NULL it has not been taken. The threads copy to and from the host.
  void *(*begin)(accelerator *self, pool *threads, size_t size, status *error);
  void (*end)(accelerator *self);

  // The rest is for that time. Operations run in order, and are complete only after `finish`.
  // A failure is for good: what was in its memory is lost.
  bool (*finish)(accelerator *self, status *error);
  void (*upload)(accelerator *self, void *array, const void *host, size_t size);
  void (*download)(accelerator *self, void *host, const void *array, size_t size);
  void (*copy)(accelerator *self, void *to, const void *from, size_t size);
  // The job's arrays are its own. Its rule and forecasts are the host's, and are taken at once.
  void (*elementwise)(accelerator *self, const elementwise_job *job);
  // As array_loops.squares for each block, into the host's `sums`, at once.
  void (*squares)(accelerator *self, const void *x, dtype type, const float *origin, int64_t count,
                  double *sums);
  void (*blend)(accelerator *self, const blending *work);
  void (*divide)(accelerator *self, bf16_matrix x, float divisor);
  void (*multiply)(accelerator *self, const bf16_product *work);
  // Copies the top left corner of `from`, of the size of `to`, whose sides may be any.
  void (*crop)(accelerator *self, bf16_matrix to, bf16_matrix from);
} accelerator_table;

struct accelerator {
  const accelerator_table *table;
  const char *name;
  size_t memory_bytes;
  atomic_bool has_failed;
};

#endif
