// A device table's entries for copies beside the queue, which any thread may make.
#ifndef KERNELS_CUDA_TRANSFER_H
#define KERNELS_CUDA_TRANSFER_H

#include "kernels/cuda/gpu.h"

bool transfer_copy(device *base, void *to, const void *from, size_t size, status *error);
void transfer_pin(device *base, void *host, size_t size);
void transfer_unpin(device *base, void *host);

#endif
