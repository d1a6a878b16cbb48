// vector.h for CUDA, where a vector is a thread's one number. It gives the processor's bits, but
// for those within a NaN, in a source that is compiled as `exact` (tools/cuda.bzl).
#ifndef KERNELS_VECTOR_LANE_CUH
#define KERNELS_VECTOR_LANE_CUH

#include <cuda_fp16.h>
#include <math.h>
#include <stdint.h>

#include "services/base/dtype.h"

#define VECTOR_INLINE __device__ inline

using floats = float;

VECTOR_INLINE floats vector_fill(float value) { return value; }
VECTOR_INLINE floats vector_abs(floats x) { return fabsf(x); }
VECTOR_INLINE floats vector_sqrt(floats x) { return sqrtf(x); }

// `b` where either is NaN.
VECTOR_INLINE floats vector_max(floats a, floats b) { return a > b ? a : b; }

// Rounds to nearest, ties to even. Every NaN becomes the quiet NaN.
VECTOR_INLINE uint16_t vector_to_bf16(floats x) {
  uint32_t bits = __float_as_uint(x);
  return x != x ? 0x7fc0U : (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
}

VECTOR_INLINE floats vector_load(const void *array, dtype type, int64_t index) {
  if (type == DTYPE_FP32) return ((const float *)array)[index];
  if (type == DTYPE_FP16) return __half2float(((const __half *)array)[index]);
  return __uint_as_float((uint32_t)((const uint16_t *)array)[index] << 16);
}

VECTOR_INLINE void vector_store(void *array, dtype type, int64_t index, floats x) {
  if (type == DTYPE_FP32) {
    ((float *)array)[index] = x;
  } else if (type == DTYPE_FP16) {
    ((__half *)array)[index] = __float2half_rn(x);
  } else {
    ((uint16_t *)array)[index] = vector_to_bf16(x);
  }
}

#endif
