// Many processors take a hundred times longer over denormal numbers, which small probabilities
// become, and moments whose gradient stays zero. So kernels take them as zero, alike on every
// instruction set.
#ifndef KERNELS_VECTOR_DENORMALS_H
#define KERNELS_VECTOR_DENORMALS_H

#include <immintrin.h>

// Sets the whole floating-point mode of this thread. Returns the former one.
static inline unsigned denormals_flush(void) {
  unsigned before = _mm_getcsr();
  _mm_setcsr(_MM_MASK_MASK | _MM_ROUND_NEAREST | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
  return before;
}

static inline void denormals_restore(unsigned mode) { _mm_setcsr(mode); }

#endif
