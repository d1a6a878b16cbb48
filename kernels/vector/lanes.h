// What products, forward and backward need beyond the vector layer. Unlike the optimizers'
// arithmetic, these round differently on different instruction sets.
#ifndef KERNELS_VECTOR_LANES_H
#define KERNELS_VECTOR_LANES_H

#include <math.h>

#include "kernels/vector/vector.h"

#define LOG2_E ((float)M_LOG2E)

// a * b + c
VECTOR_INLINE floats vector_fma(floats a, floats b, floats c) {
#ifdef __FMA__
  return VECTOR_INTRINSIC(fmadd_ps)(a, b, c);
#else
  return a * b + c;
#endif
}

// *sum += a * b in the sum's own register. Left to itself, GCC moves a long loop's sums around.
VECTOR_INLINE void vector_accumulate(floats *sum, floats a, floats b) {
#ifdef __FMA__
  floats result = *sum;
  __asm__("vfmadd231ps %2, %1, %0" : "+v"(result) : "v"(a), "v"(b));
  *sum = result;
#else
  *sum += a * b;
#endif
}

// 0, 1, 2, ...
VECTOR_INLINE masks vector_lane_numbers(void) {
  masks numbers = {0};
  for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
  return numbers;
}

// The first `count` lanes of x, and `rest` in the others.
VECTOR_INLINE floats vector_first(floats x, int count, float rest) {
  return count == LANES ? x : vector_select(vector_lane_numbers() < count, x, vector_fill(rest));
}

VECTOR_INLINE float vector_sum(floats x) {
  __m128 fours[LANES / 4];
  memcpy(fours, &x, sizeof x);
  for (int i = 1; i < LANES / 4; i++) fours[0] += fours[i];
  return (fours[0][0] + fours[0][2]) + (fours[0][1] + fours[0][3]);
}

VECTOR_INLINE float vector_largest(floats x) {
  float largest = x[0];
  for (int lane = 1; lane < LANES; lane++) largest = x[lane] > largest ? x[lane] : largest;
  return largest;
}

// 2^x to about 2e-7 of itself. It is 0 below -126.5, stays finite, and keeps NaN.
VECTOR_INLINE floats vector_exp2(floats x) {
  // Adding this leaves round(x) + 127, which is 2^round(x)'s exponent field, in the lowest bits.
  const float shifter = 0x1.8p23F + 127;
  x = vector_min(vector_fill(127), vector_max(vector_fill(-127), x));
  floats shifted = x + shifter;
  floats fraction = x - (shifted - shifter);
  // Taylor's series: ln(2)^n / n!
  floats power = vector_fill(1.5403530e-4F);
  power = vector_fma(power, fraction, vector_fill(1.3333558e-3F));
  power = vector_fma(power, fraction, vector_fill(9.6181291e-3F));
  power = vector_fma(power, fraction, vector_fill(5.5504109e-2F));
  power = vector_fma(power, fraction, vector_fill(2.4022651e-1F));
  power = vector_fma(power, fraction, vector_fill(6.9314718e-1F));
  power = vector_fma(power, fraction, vector_fill(1));
  return power * (floats)((words)shifted << 23);
}

VECTOR_INLINE void vector_add_to(float *sums, int64_t index, int count, floats x) {
  vector_store(sums, DTYPE_FP32, index, count, vector_load(sums, DTYPE_FP32, index, count) + x);
}

#endif
