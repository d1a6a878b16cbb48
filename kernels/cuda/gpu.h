// What the operations on one GPU share: its stream, its scratch memory and its first failure.
#ifndef KERNELS_CUDA_GPU_H
#define KERNELS_CUDA_GPU_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "kernels/device.h"

// Arrays that one operation may need at the same time.
typedef enum scratch_slot {
  SCRATCH_INPUT,
  SCRATCH_OUTPUT,
  SCRATCH_WEIGHT,
  SCRATCH_WEIGHT_GRADIENT,
  SCRATCH_STATISTICS,
  SCRATCH_BLAS,
  SCRATCH_SLOTS,
} scratch_slot;

// That slot is never smaller, which covers the uses that do not grow with the number of tokens.
enum { LEAST_STATISTICS_BYTES = 4 << 20 };

typedef struct gpu {
  device base;
  int ordinal;  // CUDA's number for it
  cudaStream_t stream;
  struct streams *streams;  // the others
  status failure;
  int *bad_token;  // in host memory; a kernel sets it on meeting a token outside the vocabulary
  struct {
    void *array;
    size_t size;
  } scratch[SCRATCH_SLOTS];
  struct matmul *matmul;
  struct holding *holdings;  // what gpu_allocate has given
  size_t holding_count, held_bytes;
  bool rehearsing;  // operations take their scratch memory, and do nothing else
  bool uses_graphs;
  struct graphs *graphs;
  bool uses_cudnn;
  struct attention_choices *attention;
  size_t memory_limit;  // of the process on this GPU, or 0
} gpu;

// The GPU behind a device, made current for the calling thread.
gpu *gpu_enter(device *base);

static inline bool gpu_failed(const gpu *self) { return self->failure.code != STATUS_OK; }

// Keeps `result` if it is the first failure. `action` completes "the GPU failed to ...".
bool gpu_check(gpu *self, cudaError_t result, const char *action);

// Like gpu_check, for work beside the queue: the queue's failure is left alone.
bool gpu_check_beside(const gpu *self, cudaError_t result, const char *action, status *error);

// Names what is missing, given CUDA's failure to start.
void gpu_explain_absence(cudaError_t result, status *why);

void *gpu_allocate(gpu *self, size_t size, status *error);
void gpu_free(gpu *self, void *array);

// At least `size` bytes, until the slot is asked for again. NULL once the GPU has failed.
void *gpu_scratch(gpu *self, scratch_slot slot, size_t size);

void cuda_embedding_forward(device *base, const embedding_args *args);
void cuda_embedding_backward(device *base, const embedding_args *args);
void cuda_layer_norm_forward(device *base, const layer_norm_args *args);
void cuda_layer_norm_backward(device *base, const layer_norm_args *args);
void cuda_linear_forward(device *base, const linear_args *args);
void cuda_linear_backward(device *base, const linear_args *args);
void cuda_gelu_forward(device *base, const gelu_args *args);
void cuda_gelu_backward(device *base, const gelu_args *args);
void cuda_swiglu_forward(device *base, const swiglu_args *args);
void cuda_swiglu_backward(device *base, const swiglu_args *args);
void cuda_rotary_forward(device *base, const rotary_args *args);
void cuda_rotary_backward(device *base, const rotary_args *args);
void cuda_attention_forward(device *base, const attention_args *args);
void cuda_attention_backward(device *base, const attention_args *args);
void cuda_cross_entropy(device *base, const cross_entropy_args *args);

#ifdef __cplusplus
}
#endif

#endif
