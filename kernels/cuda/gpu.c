#include "kernels/cuda/gpu.h"

#include "kernels/cuda/cuda.h"
#include "kernels/cuda/graphs.h"
#include "services/base/memory.h"
#include "services/base/units.h"

static const char MEMORY_ADVICE[] =
    "set model.stream=true or pipeline.recompute=true, lower micro_batch or model.context, or "
    "spread the stages over more GPUs";

gpu *gpu_enter(device *base) {
  gpu *self = (gpu *)base;
  gpu_check(self, cudaSetDevice(self->ordinal), "start");
  return self;
}

bool gpu_check_beside(const gpu *self, cudaError_t result, const char *action, status *error) {
  if (result == cudaSuccess) return true;
  cudaGetLastError();  // or the next launch in this thread, on any device, would report it
  return status_fail(error, STATUS_INTERNAL, "GPU %d (%s) failed to %s: %s", self->ordinal,
                     self->base.name, action, cudaGetErrorString(result));
}

bool gpu_check(gpu *self, cudaError_t result, const char *action) {
  status failure;
  if (gpu_check_beside(self, result, action, &failure)) return true;
  if (gpu_failed(self)) return false;
  if (result == cudaErrorMemoryAllocation) {
    return status_fail(&self->failure, STATUS_EXHAUSTED, "GPU %d (%s) has no memory left to %s: %s",
                       self->ordinal, self->base.name, action, MEMORY_ADVICE);
  }
  self->failure = failure;
  return false;
}

void gpu_explain_absence(cudaError_t result, status *why) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) {
    status_set(why, STATUS_UNSUPPORTED,
               "no NVIDIA driver was found (libcuda.so.1): install one, or start the container "
               "with access to the GPUs");
  } else if (result == cudaErrorInsufficientDriver) {
    status_set(why, STATUS_UNSUPPORTED,
               "the NVIDIA driver supports CUDA %d.%d and this build needs %d: update the driver, "
               "or build with an older toolkit",
               driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  } else if (result == cudaErrorNoDevice) {
    status_set(why, STATUS_UNSUPPORTED,
               "the NVIDIA driver sees no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES");
  } else {
    status_set(why, STATUS_UNSUPPORTED, "CUDA did not start: %s", cudaGetErrorString(result));
  }
}

struct holding {
  void *array;
  size_t size;
};

static void *hold(gpu *self, void *array, size_t size) {
  memory_append(self->holdings, self->holding_count) = (struct holding){array, size};
  self->held_bytes += size;
  self->base.peak_bytes = MAXIMUM(self->base.peak_bytes, self->held_bytes);
  return array;
}

void gpu_free(gpu *self, void *array) {
  for (size_t i = 0; i < self->holding_count; i++) {
    if (self->holdings[i].array != array) continue;
    self->held_bytes -= self->holdings[i].size;
    self->holdings[i] = self->holdings[--self->holding_count];
  }
  gpu_check(self, cudaFree(array), "free memory");
}

static bool check_limit(const gpu *self, size_t size, status *error) {
  double used = CUDA_PROCESS_BYTES + (double)self->held_bytes, limit = (double)self->memory_limit;
  return !self->memory_limit || used + (double)size <= limit ||
         status_fail(error, STATUS_EXHAUSTED,
                     "GPU %d (%s) is out of memory: %s more are needed, and %s of the %s that "
                     "gpu_memory_gib allows are taken; raise that, %s",
                     self->ordinal, self->base.name, units_bytes((double)size).text,
                     units_bytes(used).text, units_bytes(limit).text, MEMORY_ADVICE);
}

void *gpu_allocate(gpu *self, size_t size, status *error) {
  if (!check_limit(self, size, error)) return NULL;
  void *array = NULL;
  cudaError_t result = cudaMalloc(&array, MAXIMUM(size, 1));
  if (result == cudaSuccess) return hold(self, array, size);
  if (result != cudaErrorMemoryAllocation) {
    gpu_check(self, result, "allocate memory");
    *error = self->failure;
    return NULL;
  }
  size_t available = 0, total = 0;
  cudaMemGetInfo(&available, &total);
  cudaGetLastError();
  status_set(error, STATUS_EXHAUSTED,
             "GPU %d (%s) is out of memory: %s more are needed, and %s of %s are free; %s",
             self->ordinal, self->base.name, units_bytes((double)size).text,
             units_bytes((double)available).text, units_bytes((double)total).text, MEMORY_ADVICE);
  return NULL;
}

void *gpu_scratch(gpu *self, scratch_slot slot, size_t size) {
  if (slot == SCRATCH_STATISTICS) size = MAXIMUM(size, LEAST_STATISTICS_BYTES);
  if (!gpu_failed(self) && size > self->scratch[slot].size) {
    graphs_drop(self);
    self->base.table->release(&self->base, self->scratch[slot].array);
    self->scratch[slot].array = gpu_allocate(self, size, &self->failure);
    self->scratch[slot].size = size;
  }
  return gpu_failed(self) ? NULL : self->scratch[slot].array;
}
