// Single-threaded loops over plain arrays, built for each instruction set.
#ifndef KERNELS_UPDATE_LOOPS_H
#define KERNELS_UPDATE_LOOPS_H

#include <stdbool.h>
#include <stdint.h>

#include "kernels/vector/isa.h"
#include "services/base/dtype.h"

// In a sum of squares, element i goes to sum i % SUM_LANES, whatever the width of the vectors.
enum { SUM_LANES = 16 };

// scale·values + addend_scale·addend
typedef struct scaled_sum {
  const float *values;
  float scale;
  const void *addend;  // of the target's type, or NULL
  float addend_scale;
} scaled_sum;

typedef struct array_loops {
  // `stream` writes around the caches.
  void (*cast)(void *target, dtype target_type, const void *source, dtype source_type,
               int64_t count, bool stream);
  void (*add)(float *target, const void *source, dtype type, int64_t count);
  // Rounds to bf16, for a target in bf16 or fp32.
  void (*round_sum)(void *target, dtype type, scaled_sum sum, int64_t count);
  // The sum of (x - origin)², in double precision and a fixed order. A NULL origin is zero.
  double (*squares)(const void *x, dtype type, const float *origin, int64_t count);
} array_loops;

#define DECLARE(suffix) extern const array_loops loops_##suffix;
ISA_LIST(DECLARE)
#undef DECLARE

static inline const array_loops *loops_current(void) {
#define ADDRESS(suffix) &loops_##suffix,
  static const array_loops *const variants[ISA_COUNT] = {ISA_LIST(ADDRESS)};
#undef ADDRESS
  return variants[isa_current()];
}

// The address of an element; NULL for a NULL array. Like strchr, it drops const.
static inline void *element_at(const void *array, dtype type, int64_t index) {
  return array ? (char *)array + index * (int64_t)dtype_size(type) : NULL;
}

#endif
