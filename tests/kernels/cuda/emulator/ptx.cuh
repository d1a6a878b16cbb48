// The twin of kernels/cuda/ptx.cuh, whose guard it takes so as to stand in for it.
#ifndef KERNELS_CUDA_PTX_CUH
#define KERNELS_CUDA_PTX_CUH

#include <float.h>
#include <immintrin.h>
#include <math.h>

#include "tests/kernels/cuda/emulator/threads.h"

template <typename... Parameters, typename... Arguments>
void start_kernel(void (*kernel)(Parameters...), dim3 grid, int threads, size_t shared_bytes,
                  cudaStream_t stream, Arguments... arguments) {
  emulator::launch((const void *)kernel, grid, threads, shared_bytes, stream, [=] {
#ifdef EMULATOR_FLUSHES  // nvcc's --ftz=true
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
    kernel(arguments...);
    _mm_setcsr(mode);
#else
                     kernel(arguments...);
#endif
  });
}

inline void *dynamic_shared_memory() { return emulator::shared_memory(); }

inline float power_of_two(float exponent) {
  return exponent < FLT_MIN_EXP - 1 ? 0 : exp2f(exponent);
}

void start_copy(void *to, const void *from, int size);
void wait_for_copies();
uint4 load_matrices(const void *row);
uint4 load_matrices_transposed(const void *row);
unsigned round_pair(const float *pair);
void multiply_add(float *upper, float *lower, uint4 a, uint2 b);

#endif
