// A thread takes a pack. It runs beside the queue, on the calling thread's stream.
#include "kernels/cuda/conduits.h"
#include "kernels/cuda/kernel.cuh"

namespace {

__global__ void add(float *sum, const float *term, int64_t count) {
  int64_t first = thread_in_grid() * PACK;
  if (first >= count) return;
  pack values = load(sum, first, count), more = load(term, first, count);
  UNROLLED for (int i = 0; i < PACK; i++) values.at[i] += more.at[i];
  store(sum, first, count, values);
}

}  // namespace

bool cuda_add(device *base, float *sum, const float *term, size_t count, status *error) {
  const gpu *self = (const gpu *)base;
  gpu beside = {};
  beside.ordinal = self->ordinal;
  beside.base = self->base;
  beside.stream = cudaStreamPerThread;
  launch(gpu_enter(&beside.base), add, one_thread_a_pack(1, (int64_t)count), sum, term,
         (int64_t)count);
  if (gpu_check(&beside, cudaStreamSynchronize(beside.stream), "add") && !gpu_failed(&beside))
    return true;
  *error = beside.failure;
  return false;
}
