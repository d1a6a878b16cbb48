// Counter-based random bits: a pure function of a seed and a counter, so there is no state to save.
#ifndef SERVICES_BASE_RANDOM_H
#define SERVICES_BASE_RANDOM_H

#include <stdint.h>
#include <stdlib.h>
#include <sys/random.h>

// Output number `counter` (from 0) of SplitMix64 seeded with `seed`. Nest calls for several seeds.
static inline uint64_t random_bits(uint64_t seed, uint64_t counter) {
  uint64_t z = seed + (counter + 1) * 0x9e3779b97f4a7c15U;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
  return z ^ (z >> 31);
}

// Uniform in [0, 1).
static inline double random_uniform(uint64_t seed, uint64_t counter) {
  return (double)(random_bits(seed, counter) >> 11) * 0x1p-53;
}

// A number that no other process will choose. It is never 0, and JSON holds it exactly.
static inline uint64_t random_identifier(void) {
  uint64_t bits;
  if (getrandom(&bits, sizeof bits, 0) != sizeof bits) abort();
  return (bits >> 12) + 1;
}

#endif
