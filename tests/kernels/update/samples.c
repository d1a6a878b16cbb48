#include "tests/kernels/update/samples.h"

#include <math.h>
#include <stdlib.h>

#include "services/base/random.h"
#include "tests/support/check.h"

enum { GUARD_BYTES = 1024, GUARD = 0xff };  // NaN in every type, so reading it shows too

bool samples_try_isa(isa set) {
  if (set == ISA_COUNT || !isa_supported(set)) return false;
  isa_force(set);
  return true;
}

samples samples_create(dtype type, int64_t count, int shift, uint64_t seed) {
  samples self = {.bytes = (size_t)count * dtype_size(type)};
  size_t total = (self.bytes / GUARD_BYTES + 4) * GUARD_BYTES;
  self.memory = aligned_alloc(GUARD_BYTES, total);
  if (!self.memory) abort();
  memset(self.memory, GUARD, total);
  self.data = self.memory + GUARD_BYTES + shift * dtype_size(type);
  for (int64_t i = 0; i < count; i++) {
    uint64_t bits = random_bits(seed, i);
    if (type == DTYPE_FP32) {
      ((float *)self.data)[i] = (float)(int32_t)bits * 0x1p-31F;
    } else {
      ((uint16_t *)self.data)[i] = type == DTYPE_BF16 ? (bits & 0x83ff) | 0x3800 : bits & 0xbbff;
    }
  }
  return self;
}

void samples_destroy(samples *self) {
  const unsigned char *start = self->data, *end = start + self->bytes;
  for (int i = 0; i < GUARD_BYTES; i++) assert_true(start[-1 - i] == GUARD && end[i] == GUARD);
  free(self->memory);
}

double samples_get(const void *array, dtype type, int64_t index) {
  if (type == DTYPE_FP32) return ((const float *)array)[index];
  int bits = ((const uint16_t *)array)[index];
  int digits = type == DTYPE_BF16 ? 7 : 10, bias = type == DTYPE_BF16 ? 127 : 15;
  int exponent = (bits & 0x7fff) >> digits, fraction = bits & ((1 << digits) - 1);
  double size = exponent ? ldexp(fraction + (1 << digits), exponent - bias - digits)
                         : ldexp(fraction, 1 - bias - digits);
  if (exponent == 2 * bias + 1) size = fraction ? NAN : INFINITY;
  return bits >> 15 ? -size : size;
}
