// A permutation that is computed, not stored.
#ifndef SERVICES_WORKER_DATA_SHUFFLE_H
#define SERVICES_WORKER_DATA_SHUFFLE_H

#include "services/base/random.h"

// The element at `index` of the order of [0, count) that `key` stands for. A Feistel network
// permutes the next power of four, and is repeated until it lands in the range.
static inline int64_t shuffle_at(uint64_t key, int64_t count, int64_t index) {
  enum { ROUNDS = 8 };
  int half = 2;
  while ((uint64_t)(count - 1) >> half >> half) half++;
  uint64_t mask = ((uint64_t)1 << half) - 1;
  uint64_t value = (uint64_t)index;
  do {
    for (uint64_t round = 0; round < ROUNDS; round++) {
      uint64_t low = value & mask;
      value = low << half | (((value >> half) ^ random_bits(random_bits(key, round), low)) & mask);
    }
  } while (value >= (uint64_t)count);
  return (int64_t)value;
}

#endif
