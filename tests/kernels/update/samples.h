// Seeded arrays with guard bytes on both sides, and a way to try each instruction set.
#ifndef TESTS_KERNELS_UPDATE_SAMPLES_H
#define TESTS_KERNELS_UPDATE_SAMPLES_H

#include <stdint.h>

#include "kernels/vector/isa.h"
#include "services/base/dtype.h"

// Runs the statement that follows on each set that the processor has.
#define FOR_EACH_ISA(set) for (isa set = ISA_PORTABLE; samples_try_isa(set); (set)++)
bool samples_try_isa(isa set);

typedef struct samples {
  void *data;  // `shift` elements past the start of a cache line
  size_t bytes;
  unsigned char *memory;
} samples;

// Numbers in (-1, 1).
samples samples_create(dtype type, int64_t count, int shift, uint64_t seed);

// Fails the test if the guards have changed.
void samples_destroy(samples *self);

// Decodes by the formats' definitions, with none of the code under test.
double samples_get(const void *array, dtype type, int64_t index);

#endif
