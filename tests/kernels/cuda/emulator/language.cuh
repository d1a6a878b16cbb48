// What nvcc gives every .cu file, for a C++ compiler. The build includes it first.
#ifndef TESTS_KERNELS_CUDA_EMULATOR_LANGUAGE_CUH
#define TESTS_KERNELS_CUDA_EMULATOR_LANGUAGE_CUH

#include <cuda_runtime.h>
#include <math.h>
#include <string.h>

#include <algorithm>

#include "tests/kernels/cuda/emulator/threads.h"

// One block runs at a time.
#undef __shared__
#define __shared__ static
#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __grid_constant__
#define __grid_constant__

using std::max;
using std::min;

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fdividef(float a, float b) { return a / b; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

template <typename... Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters...), cudaFuncAttribute name, int value) {
  return cudaFuncSetAttribute((const void *)kernel, name, value);
}

inline void __syncthreads() { emulator::meet_block(false); }
inline int __syncthreads_count(int vote) { return emulator::meet_block(vote); }
inline int __syncthreads_or(int vote) { return emulator::meet_block(vote) > 0; }

namespace emulator {

// Calls COMBINE(the part of each lane) once all have come.
template <auto COMBINE, typename Part>
void across_warp(Part &own) {
  meet_warp(&own, [](void *const parts[LANES]) { COMBINE((Part *const *)parts); });
}

template <typename T>
struct shuffle {
  T given;
  unsigned source;
  T taken;
  static void exchange(shuffle *const lanes[LANES]) {
    for (int i = 0; i < LANES; i++) lanes[i]->taken = lanes[lanes[i]->source]->given;
  }
};

inline void gather_bits(unsigned *const lanes[LANES]) {
  unsigned bits = 0;
  for (int i = 0; i < LANES; i++) bits |= *lanes[i] << i;
  for (int i = 0; i < LANES; i++) *lanes[i] = bits;
}

}  // namespace emulator

// Masks are taken to name all lanes: the scheduler aborts if some stay away.
template <typename T>
T __shfl_sync(unsigned, T value, unsigned source, unsigned width = emulator::LANES) {
  emulator::shuffle<T> own = {value,
                              threadIdx.x % emulator::LANES / width * width + source % width};
  emulator::across_warp<emulator::shuffle<T>::exchange>(own);
  return own.taken;
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, unsigned distance) {
  return __shfl_sync(mask, value, threadIdx.x ^ distance);
}

inline unsigned __ballot_sync(unsigned, int vote) {
  unsigned bits = vote != 0;
  emulator::across_warp<emulator::gather_bits>(bits);
  return bits;
}

#include "tests/kernels/cuda/emulator/ptx.cuh"

#endif
