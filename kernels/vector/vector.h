// The thin vector layer: GCC's vector extensions, at the width of the instruction set that the
// including source is being built for. Arithmetic operators work lane by lane, also with scalars.
// Loads and stores take a count of at most LANES and touch nothing past it, so one loop body
// serves the tail too; with the constant LANES they are single instructions.
#ifndef KERNELS_VECTOR_VECTOR_H
#define KERNELS_VECTOR_VECTOR_H

#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#include "kernels/vector/isa.h"
#include "services/base/dtype.h"

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif

#define VECTOR_INLINE static inline __attribute__((always_inline))

typedef float floats __attribute__((vector_size(LANES * 4)));
typedef int32_t masks __attribute__((vector_size(LANES * 4)));  // what comparisons give
typedef uint32_t words __attribute__((vector_size(LANES * 4)));
typedef uint16_t halves __attribute__((vector_size(LANES * 2)));

VECTOR_INLINE floats vector_fill(float value) { return value - (floats){0}; }

VECTOR_INLINE floats vector_select(masks where, floats yes, floats no) {
  return (floats)((where & (masks)yes) | (~where & (masks)no));
}

VECTOR_INLINE floats vector_abs(floats x) { return (floats)((words)x & 0x7fffffffU); }

#if LANES == 16
#define VECTOR_INTRINSIC(name) _mm512_##name
#elif LANES == 8
#define VECTOR_INTRINSIC(name) _mm256_##name
#else
#define VECTOR_INTRINSIC(name) _mm_##name
#endif

VECTOR_INLINE floats vector_sqrt(floats x) { return VECTOR_INTRINSIC(sqrt_ps)(x); }

// `b` where either is NaN.
VECTOR_INLINE floats vector_max(floats a, floats b) { return VECTOR_INTRINSIC(max_ps)(a, b); }
VECTOR_INLINE floats vector_min(floats a, floats b) { return VECTOR_INTRINSIC(min_ps)(a, b); }

VECTOR_INLINE floats vector_from_bf16(halves x) {
#if LANES == 16
  return (floats)((words)_mm512_cvtepu16_epi32((__m256i)x) << 16);
#elif LANES == 8
  return (floats)((words)_mm256_cvtepu16_epi32((__m128i)x) << 16);
#else
  return (floats)(__builtin_convertvector(x, words) << 16);
#endif
}

// Rounds to nearest, ties to even, into the low half of each word. Every NaN becomes the quiet NaN.
VECTOR_INLINE words vector_bf16_bits(floats x) {
  words bits = (words)x;
  words rounded = (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
  words nan = (words)(x != x);
  return (rounded & ~nan) | (0x7fc0U & nan);
}

VECTOR_INLINE floats vector_round_to_bf16(floats x) { return (floats)(vector_bf16_bits(x) << 16); }

VECTOR_INLINE halves vector_to_bf16(floats x) {
  words rounded = vector_bf16_bits(x);
#if LANES == 8
  __m256i wide = (__m256i)rounded;
  return (halves)_mm_packus_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
#else
  return __builtin_convertvector(rounded, halves);
#endif
}

#if LANES == 4
typedef _Float16 half_floats __attribute__((vector_size(LANES * 2)));
VECTOR_INLINE floats vector_from_fp16(halves x) {
  return __builtin_convertvector((half_floats)x, floats);
}
VECTOR_INLINE halves vector_to_fp16(floats x) {
  return (halves) __builtin_convertvector(x, half_floats);
}
#else
typedef long long packed_halves __attribute__((vector_size(LANES * 2)));
VECTOR_INLINE floats vector_from_fp16(halves x) {
  return VECTOR_INTRINSIC(cvtph_ps)((packed_halves)x);
}
VECTOR_INLINE halves vector_to_fp16(floats x) {
  return (halves)VECTOR_INTRINSIC(cvtps_ph)(x, _MM_FROUND_TO_NEAREST_INT);
}
#endif

// Elements [index, index + count) of an array of `type`; the other lanes are 0.
VECTOR_INLINE floats vector_load(const void *array, dtype type, int64_t index, int count) {
  if (type == DTYPE_FP32) {
    floats x = {0};
    memcpy(&x, (const float *)array + index, (size_t)count * sizeof(float));
    return x;
  }
  halves x = {0};
  memcpy(&x, (const uint16_t *)array + index, (size_t)count * sizeof(uint16_t));
  return type == DTYPE_BF16 ? vector_from_bf16(x) : vector_from_fp16(x);
}

VECTOR_INLINE void vector_store(void *array, dtype type, int64_t index, int count, floats x) {
  if (type == DTYPE_FP32) {
    memcpy((float *)array + index, &x, (size_t)count * sizeof(float));
    return;
  }
  halves narrow = type == DTYPE_BF16 ? vector_to_bf16(x) : vector_to_fp16(x);
  memcpy((uint16_t *)array + index, &narrow, (size_t)count * sizeof(uint16_t));
}

// Calls function(type, ...) with the type as a constant, so that its loops hold no branch on it.
#define SPECIALIZE(function, type, ...) \
  ((type) == DTYPE_BF16 ? function(DTYPE_BF16, __VA_ARGS__) : function(DTYPE_FP32, __VA_ARGS__))

// Runs the statement for each vector of [0, length), with `index` and `count` declared for it.
#define VECTOR_LOOP(index, count, length, ...)                 \
  do {                                                         \
    int64_t index = 0;                                         \
    for (; index + LANES <= (length); index += LANES) {        \
      const int count = LANES;                                 \
      __VA_ARGS__;                                             \
    }                                                          \
    if (index < (length)) {                                    \
      const int count = (int)((length) - index) & (LANES - 1); \
      __VA_ARGS__;                                             \
    }                                                          \
  } while (0)

#endif
