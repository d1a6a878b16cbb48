// It refers to no operation, so a program that has only this links none of them.
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cuda/conduits.h"
#include "kernels/cuda/cuda.h"
#include "kernels/cuda/transfer.h"
#include "services/base/memory.h"
#include "services/base/units.h"

static void *allocate(device *base, size_t size, status *error) {
  const gpu *self = (gpu *)base;
  void *array = NULL;
  cudaError_t result = cudaSetDevice(self->ordinal);
  if (!result) result = cudaMalloc(&array, MAXIMUM(size, 1));
  if (gpu_check_beside(self, result, "allocate memory", error)) return array;
  if (result == cudaErrorMemoryAllocation) {
    status_set(error, STATUS_EXHAUSTED,
               "GPU %d (%s) is out of memory: %s more are needed for what crosses a cut; lower "
               "micro_batch, or set pipeline.transport=grpc, which keeps that in RAM",
               self->ordinal, base->name, units_bytes((double)size).text);
  }
  return NULL;
}

// cudaFree waits for all of the GPU's work, also the framework's.
static void release(device *base, void *array) {
  if (array && (cudaSetDevice(((gpu *)base)->ordinal) || cudaFree(array))) cudaGetLastError();
}

static void destroy(device *base) { free(base); }

device *cuda_open_port(int ordinal, status *error) {
  static const device_table table = {.allocate = allocate,
                                     .release = release,
                                     .destroy = destroy,
                                     .transfer = transfer_copy,
                                     .pin = transfer_pin,
                                     .unpin = transfer_unpin,
                                     .conduits = &CUDA_CONDUITS};
  struct cudaDeviceProp properties;
  cudaError_t result = cudaSetDevice(ordinal);
  if (!result) result = cudaGetDeviceProperties(&properties, ordinal);
  if (result) {
    cudaGetLastError();
    gpu_explain_absence(result, error);
    return NULL;
  }
  gpu *self = memory_new(gpu, 1);
  self->base.table = &table;
  self->ordinal = ordinal;
  snprintf(self->base.name, sizeof self->base.name, "%.95s", properties.name);
  return &self->base;
}
