// Copies between the GPU and host memory that is not pinned, such as a client's, through a ring of
// pinned slots. The host's threads fill and empty some slots while the bus carries others.
#ifndef KERNELS_CUDA_UPDATE_FERRY_H
#define KERNELS_CUDA_UPDATE_FERRY_H

#include "kernels/cuda/gpu.h"
#include "services/base/pool.h"

enum { FERRY_SLOTS = 16, FERRY_SLOT_BYTES = 4 << 20 };

typedef struct ferry_slot {
  cudaEvent_t crossed;
  bool is_taken;
  void *destination;  // on the host, or NULL for an upload
  size_t size;
} ferry_slot;

// Copies are in the order of the GPU's stream, and failures are the GPU's.
typedef struct ferry {
  gpu *owner;
  pool *threads;  // may be NULL, and may change
  char *pinned;
  ferry_slot slots[FERRY_SLOTS];
  size_t next;  // the oldest
} ferry;

bool ferry_open(ferry *self, gpu *owner);
void ferry_close(ferry *self);  // also after a failure

// `host` is free again on return.
void ferry_upload(ferry *self, void *array, const void *host, size_t size);

// `host` is written at some time until ferry_drain returns.
void ferry_download(ferry *self, void *host, const void *array, size_t size);
void ferry_drain(ferry *self);

#endif
