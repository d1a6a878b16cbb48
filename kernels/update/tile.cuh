// tile.h for CUDA. A tile is one element, and neighbouring threads make up the cache lines.
#ifndef KERNELS_UPDATE_TILE_CUH
#define KERNELS_UPDATE_TILE_CUH

#include "kernels/vector/lane.cuh"

struct tile {
  floats at[1];
};

#define EACH(i) for (int i = 0; (i) < 1; (i)++)

VECTOR_INLINE tile tile_of_zeros() { return {}; }

VECTOR_INLINE tile tile_load(const void *array, dtype type, int64_t index, int /*count*/) {
  return {{vector_load(array, type, index)}};
}

VECTOR_INLINE void tile_store(void *array, dtype type, int64_t index, int /*count*/,
                              bool /*stream*/, tile x) {
  vector_store(array, type, index, x.at[0]);
}

#endif
