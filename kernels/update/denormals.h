// A moment whose gradient stays zero decays into the denormal range, where many processors take a
// hundred times longer. So steps take such numbers as zero, alike on every instruction set.
#ifndef KERNELS_UPDATE_DENORMALS_H
#define KERNELS_UPDATE_DENORMALS_H

#include <immintrin.h>

// Sets the whole floating-point mode of this thread. Returns the former one.
static inline unsigned denormals_flush(void) {
  unsigned before = _mm_getcsr();
  _mm_setcsr(_MM_MASK_MASK | _MM_ROUND_NEAREST | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
  return before;
}

static inline void denormals_restore(unsigned mode) { _mm_setcsr(mode); }

#endif
