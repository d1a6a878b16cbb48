#include "kernels/cuda/conduits.h"

#include <stdio.h>
#include <stdlib.h>

#include "services/base/memory.h"

bool gpu_conduit_enter(const gpu_conduit *self, status *error) {
  return gpu_check_beside(self->gpu, cudaSetDevice(self->gpu->ordinal), "start", error);
}

// The stream goes ahead of compute, because another GPU is waiting.
gpu_conduit *gpu_conduit_create(size_t size, const conduit_table *table, const gpu *owner,
                                const conduit_options *options, status *error) {
  gpu_conduit *self = memory_zeroed(1, size);
  *self = (gpu_conduit){{table, *options}, owner};
  int lowest = 0, highest = 0;
  cudaError_t result = cudaSetDevice(owner->ordinal);
  if (!result) result = cudaDeviceGetStreamPriorityRange(&lowest, &highest);
  if (!result) result = cudaStreamCreateWithPriority(&self->stream, cudaStreamNonBlocking, highest);
  if (gpu_check_beside(owner, result, "make a stream", error)) return self;
  free(self);
  return NULL;
}

void gpu_conduit_destroy(gpu_conduit *self) {
  if (cudaSetDevice(self->gpu->ordinal) || cudaStreamDestroy(self->stream)) cudaGetLastError();
  free(self);
}

// To NCCL a process with an NCCL_HOSTID of its own is on another host, and so it is here.
static device_identity identify(device *base) {
  device_identity made = {""};
  struct cudaDeviceProp properties;
  gpu *self = gpu_enter(base);
  if (!gpu_check(self, cudaGetDeviceProperties(&properties, self->ordinal), "start")) return made;
  size_t length = 0;
  for (size_t i = 0; i < sizeof properties.uuid.bytes; i++)
    length += (size_t)sprintf(made.text + length, "%02x", (uint8_t)properties.uuid.bytes[i]);
  const char *host = getenv("NCCL_HOSTID");
  snprintf(made.text + length, sizeof made.text - length, "%s", host ? host : "");
  return made;
}

static conduit *open_conduit(device *base, const conduit_options *options, status *error) {
  return (options->kind == CONDUIT_NCCL ? nccl_open : ipc_open)((gpu *)base, options, error);
}

const conduit_source CUDA_CONDUITS = {identify, open_conduit, cuda_add};
