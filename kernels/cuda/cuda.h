// The device table on an NVIDIA GPU. A build without the CUDA Toolkit has these too, and says so.
#ifndef KERNELS_CUDA_CUDA_H
#define KERNELS_CUDA_CUDA_H

#include "kernels/device.h"

// The number of GPUs that can be used. At 0, `why` names what is missing: the toolkit at build
// time, the driver, a GPU or a library.
int cuda_device_count(status *why);

// The memory of the smallest of them.
size_t cuda_least_memory(void);

device *cuda_open(dtype precision, int index, status *error);

// A GPU on which another framework computes, by CUDA's number for it. Its table has only
// `allocate`, `release`, `transfer`, `pin` and `unpin`, which any thread may call, `conduits` and
// `destroy`.
device *cuda_open_port(int ordinal, status *error);

// An allowance for what CUDA itself takes of a GPU for each process: its context, code and graphs.
#define CUDA_PROCESS_BYTES 600e6

// The most scratch memory that attention takes for cuDNN, in bf16.
enum { CUDA_ATTENTION_BYTES = 256 << 20 };

// How much of that to expect. cuDNN's deterministic backward keeps the scores' gradients in bf16,
// and a few numbers for each query; sequences that do not fit go to the own kernel.
static inline size_t cuda_attention_bytes(const attention_args *shape) {
  enum { TILE = 128, SPARE_BYTES = 4096 };
  int64_t length = (shape->length + TILE - 1) / TILE * TILE;
  int64_t queries = shape->heads * length, statistics = queries * (int64_t)sizeof(float);
  int64_t each = queries * 2 * (length + 2 * shape->head_width) + statistics;
  int64_t all = shape->sequences * (each > CUDA_ATTENTION_BYTES ? statistics : each) + SPARE_BYTES;
  return all < CUDA_ATTENTION_BYTES ? (size_t)all : CUDA_ATTENTION_BYTES;
}

// Allocations fail once they and that allowance would come to more than `bytes`. 0 for no limit.
void cuda_limit_memory(device *opened, size_t bytes);

#endif
