#include "kernels/vector/isa.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static atomic_int chosen = -1;

const char *isa_name(isa set) {
#define NAME(suffix) #suffix,
  static const char *const names[ISA_COUNT] = {ISA_LIST(NAME)};
#undef NAME
  return names[set];
}

bool isa_supported(isa set) {
  bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
              __builtin_cpu_supports("f16c");
  bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return set == ISA_PORTABLE || (set == ISA_AVX2 && avx2) || (set == ISA_AVX512 && avx512);
}

isa isa_best(void) {
  isa best = ISA_COUNT - 1;
  while (!isa_supported(best)) best--;
  return best;
}

static isa detect(void) {
  const char *limit = getenv("WEIGHPOINT_ISA");
  for (isa set = ISA_PORTABLE; limit && set < isa_best(); set++) {
    if (!strcmp(limit, isa_name(set))) return set;
  }
  return isa_best();
}

isa isa_current(void) {
  if (chosen < 0) chosen = (int)detect();
  return (isa)chosen;
}

void isa_force(isa set) {
  assert(isa_supported(set));
  chosen = (int)set;
}
