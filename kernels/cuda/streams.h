// A GPU's streams and events, and uploads that the host does not wait for.
#ifndef KERNELS_CUDA_STREAMS_H
#define KERNELS_CUDA_STREAMS_H

#include "kernels/cuda/gpu.h"

extern const device_streams gpu_streams;

// After the compute stream has been made. Call streams_close after a failure too.
bool streams_open(gpu *self);
void streams_close(gpu *self);

// Waits for all streams.
void streams_wait(gpu *self);

// Queues a copy on the compute stream, from pinned memory of its own. False if it is too large.
bool streams_upload(gpu *self, void *array, const void *host, size_t size);

#endif
