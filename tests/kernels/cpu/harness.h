// Guarded arrays, and every kind of CPU device, for holding operations against plain loops.
#ifndef TESTS_KERNELS_CPU_HARNESS_H
#define TESTS_KERNELS_CPU_HARNESS_H

#include <math.h>

#include "kernels/cpu/cpu.h"
#include "services/base/memory.h"
#include "tests/support/check.h"

typedef struct array {
  void *data;  // with guard bytes before and behind
  dtype type;
  int64_t count;
  double *values;  // what `data` held at first; a reference may turn them into what it should hold
} array;

// Uniform in [-scale, scale]. Arrays last until the case ends.
array array_random(dtype type, int64_t count, double scale);

// The same, but aligned only to its element, as weights and their gradients are.
array array_random_weights(dtype type, int64_t count, double scale);

// `data` is NaN, so that an element which is read or left unwritten shows, and `values` are 0.
array array_unwritten(dtype type, int64_t count);

// Sets both the element and its value, which is rounded to the type.
void array_set(array target, int64_t index, double value);

double array_get(array source, int64_t index);

// `data` must equal `values`, but for the rounding of its type and of sums in fp32.
#define assert_matches(result) array_compare(result, 0, #result)
#define assert_matches_within(result, share_of_largest) \
  array_compare(result, share_of_largest, #result)
void array_compare(array result, double share_of_largest, const char *name);

// Runs a case on each instruction set, precision and engine that this processor has, with one
// thread and with three. Then it checks the guards, and that the device reports no failure.
typedef void harness_case(device *cpu, const void *sizes);
void harness_run(harness_case *run, const void *sizes);

#endif
