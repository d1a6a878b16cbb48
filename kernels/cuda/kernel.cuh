// What every kernel is written with: packs of elements, reductions and launching.
#ifndef KERNELS_CUDA_KERNEL_CUH
#define KERNELS_CUDA_KERNEL_CUH

#include <cuda_bf16.h>

#include "kernels/cuda/gpu.h"
#include "kernels/cuda/ptx.cuh"

using bf16 = __nv_bfloat16;

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = ~0U;
constexpr int BLOCK = 256;  // threads, where a kernel has no reason for another number
constexpr int PACK = 8;     // elements that a thread moves at once

#define UNROLLED _Pragma("unroll")

__host__ __device__ constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

__device__ inline int64_t thread_in_grid() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

struct pack_place {
  int64_t row, first;
};

// In a grid made by one_thread_a_pack. The row may lie past the last.
__device__ inline pack_place own_pack(int64_t width) {
  int64_t packs = divide_up(width, PACK);
  return {thread_in_grid() / packs, thread_in_grid() % packs * PACK};
}

// `positions` may be NULL.
__device__ inline int64_t row_position(const int32_t *positions, int64_t length, int64_t row) {
  return positions ? positions[row] : row % length;
}

template <typename T>
struct alignas(16) pack_of {
  T at[PACK];
};
using pack = pack_of<float>;

template <typename T>
__device__ bool is_whole_pack(const T *row, int64_t first, int64_t count) {
  return first >= 0 && first + PACK <= count && (uintptr_t)(row + first) % alignof(pack_of<T>) == 0;
}

// Elements [first, first + PACK) of a row of `count`. Those outside the row read as `outside`.
template <typename T>
__device__ pack load(const T *row, int64_t first, int64_t count, float outside = 0) {
  pack values;
  if (is_whole_pack(row, first, count)) {
    pack_of<T> stored;
    UNROLLED for (size_t i = 0; i < sizeof stored / sizeof(uint4); i++) {
      ((uint4 *)&stored)[i] = ((const uint4 *)(row + first))[i];
    }
    UNROLLED for (int i = 0; i < PACK; i++) values.at[i] = stored.at[i];
  } else {
    UNROLLED for (int i = 0; i < PACK; i++) {
      values.at[i] = (uint64_t)(first + i) < (uint64_t)count ? float(row[first + i]) : outside;
    }
  }
  return values;
}

template <typename T>
__device__ void store(T *row, int64_t first, int64_t count, const pack &values) {
  if (is_whole_pack(row, first, count)) {
    pack_of<T> stored;
    UNROLLED for (int i = 0; i < PACK; i++) stored.at[i] = values.at[i];
    UNROLLED for (size_t i = 0; i < sizeof stored / sizeof(uint4); i++) {
      ((uint4 *)(row + first))[i] = ((const uint4 *)&stored)[i];
    }
  } else {
    UNROLLED for (int i = 0; i < PACK; i++) {
      if ((uint64_t)(first + i) < (uint64_t)count) row[first + i] = values.at[i];
    }
  }
}

// Over each group of LANES neighbouring threads, all of which get the same bits.
template <int LANES = WARP>
__device__ float lanes_sum(float value) {
  UNROLLED for (int distance = LANES / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(ALL_LANES, value, distance);
  }
  return value;
}

template <int LANES = WARP>
__device__ float lanes_max(float value) {
  UNROLLED for (int distance = LANES / 2; distance > 0; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, distance));
  }
  return value;
}

constexpr float LOG2_E = 1.4426950408889634F;

__device__ inline float sigmoid(float x) { return __fdividef(1, 1 + power_of_two(-LOG2_E * x)); }

// The instance of a kernel's or a function's template for the device's precision.
#define FOR_PRECISION(self, name) ((self)->base.precision == DTYPE_FP32 ? name<float> : name<bf16>)

struct launch_shape {
  int64_t blocks;
  int threads = BLOCK;
  int64_t layers = 1;  // gridDim.y
  size_t shared_bytes = 0;
};

inline launch_shape one_thread_each(int64_t count) { return {divide_up(count, BLOCK)}; }

inline launch_shape one_thread_a_pack(int64_t rows, int64_t width) {
  return one_thread_each(rows * divide_up(width, PACK));
}

// Does nothing once the GPU has failed, so a kernel never sees scratch memory that is missing.
template <typename... Parameters, typename... Arguments>
void launch(gpu *self, void (*kernel)(Parameters...), launch_shape shape, Arguments... arguments) {
  if (shape.blocks > INT32_MAX) gpu_check(self, cudaErrorInvalidConfiguration, "start a kernel");
  if (gpu_failed(self) || self->rehearsing || shape.blocks == 0 || shape.layers == 0) return;
  if (shape.shared_bytes > 0) {
    gpu_check(self,
              cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   (int)shape.shared_bytes),
              "reserve shared memory");
  }
  dim3 grid((unsigned)shape.blocks, (unsigned)shape.layers);
  start_kernel(kernel, grid, shape.threads, shape.shared_bytes, self->stream, arguments...);
  gpu_check(self, cudaGetLastError(), "start a kernel");
}

#endif
