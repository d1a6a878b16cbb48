// The conduits of a GPU.
#ifndef KERNELS_CUDA_CONDUITS_H
#define KERNELS_CUDA_CONDUITS_H

#include "kernels/cuda/gpu.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "kernels/conduit.h"

extern const conduit_source CUDA_CONDUITS;

// What both kinds begin with.
typedef struct gpu_conduit {
  conduit base;
  const gpu *gpu;
  cudaStream_t stream;
} gpu_conduit;

// Allocates `size` bytes, of which it fills this much. Destroying frees them.
gpu_conduit *gpu_conduit_create(size_t size, const conduit_table *table, const gpu *owner,
                                const conduit_options *options, status *error);
void gpu_conduit_destroy(gpu_conduit *self);

// Makes its GPU the calling thread's.
bool gpu_conduit_enter(const gpu_conduit *self, status *error);

conduit *nccl_open(const gpu *owner, const conduit_options *options, status *error);
conduit *ipc_open(const gpu *owner, const conduit_options *options, status *error);
bool cuda_add(device *base, float *sum, const float *term, size_t count, status *error);

#ifdef __cplusplus
}
#endif

#endif
