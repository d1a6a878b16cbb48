// A few vectors handled together, so that a loop decides on types and options once for all of
// them, and writes whole cache lines. For the sources of an isa_library.
#ifndef KERNELS_UPDATE_TILE_H
#define KERNELS_UPDATE_TILE_H

#include <stdbool.h>

#include "kernels/vector/vector.h"
#include "services/base/memory.h"

enum {
  LINE_BYTES = 64,
  TILE_VECTORS = 4,
  TILE = TILE_VECTORS * LANES,
  PREFETCH_ELEMENTS = 512,
};

typedef struct tile {
  floats at[TILE_VECTORS];
} tile;

#define EACH(i) _Pragma("GCC unroll 4") for (int64_t i = 0; i < TILE_VECTORS; i++)

// Runs the statement for each tile of [0, length), with `index` and `count` declared for it. The
// first tile is cut to `head` elements unless that is 0.
#define TILE_LOOP(index, count, head, length, ...)                            \
  for (int64_t index = 0, cut = (head); index < (length); cut = 0) {          \
    for (; !cut && index + TILE <= (length); index += TILE) {                 \
      const int count = TILE;                                                 \
      __VA_ARGS__;                                                            \
    }                                                                         \
    if (index < (length)) {                                                   \
      const int count = (int)MINIMUM(cut ? cut : TILE - 1, (length) - index); \
      __VA_ARGS__;                                                            \
      index += count;                                                         \
    }                                                                         \
  }

// The length of the first tile that puts the later ones on whole cache lines.
VECTOR_INLINE int tile_head(const void *array, dtype type) {
  return (int)(-(uintptr_t)array % LINE_BYTES / dtype_size(type) % TILE);
}

VECTOR_INLINE tile tile_load_as(const void *array, dtype type, int64_t index, int count) {
  const char *source = (const char *)array + index * (int64_t)dtype_size(type);
  tile padded, x;
  if (count < TILE) {
    padded = (tile){0};
    source = memcpy(&padded, source, (size_t)count * dtype_size(type));
  }
  for (size_t line = 0; line < TILE * dtype_size(type); line += LINE_BYTES) {
    uintptr_t later = (uintptr_t)source + PREFETCH_ELEMENTS * dtype_size(type) + line;
    __builtin_prefetch((const void *)later);  // NOLINT(performance-no-int-to-ptr): past the array
  }
  EACH(i) x.at[i] = vector_load(source, type, i * LANES, LANES);
  return x;
}

// Elements [index, index + count) of an array of `type`; the other lanes are 0.
VECTOR_INLINE tile tile_load(const void *array, dtype type, int64_t index, int count) {
  if (type == DTYPE_FP32) return tile_load_as(array, DTYPE_FP32, index, count);
  if (type == DTYPE_BF16) return tile_load_as(array, DTYPE_BF16, index, count);
  return tile_load_as(array, DTYPE_FP16, index, count);
}

// The tile's elements as `type`, end to end from the start of the result.
VECTOR_INLINE tile tile_pack(tile x, dtype type) {
  if (type == DTYPE_FP32) return x;
  tile packed = {0};
  EACH(i) vector_store(&packed, type, i * LANES, LANES, x.at[i]);
  return packed;
}

VECTOR_INLINE void tile_store_as(void *array, dtype type, int64_t index, int count, bool stream,
                                 tile x) {
  char *target = (char *)array + index * (int64_t)dtype_size(type);
  tile packed = tile_pack(x, type);
  int64_t vectors = type == DTYPE_FP32 ? TILE_VECTORS : TILE_VECTORS / 2;
  if (count < TILE) {
    tile copy = packed;
    memcpy(target, &copy, (size_t)count * dtype_size(type));
  } else if (stream && (uintptr_t)target % sizeof(floats) == 0) {
    EACH(i) if (i < vectors) VECTOR_INTRINSIC(stream_ps)((float *)target + i * LANES, packed.at[i]);
  } else {
    EACH(i) if (i < vectors) memcpy(target + i * sizeof(floats), &packed.at[i], sizeof(floats));
  }
}

// With `stream` it writes around the caches where it can. Call tile_finish_streams() afterwards.
VECTOR_INLINE void tile_store(void *array, dtype type, int64_t index, int count, bool stream,
                              tile x) {
  if (type == DTYPE_FP32) {
    tile_store_as(array, DTYPE_FP32, index, count, stream, x);
  } else if (type == DTYPE_BF16) {
    tile_store_as(array, DTYPE_BF16, index, count, stream, x);
  } else {
    tile_store_as(array, DTYPE_FP16, index, count, stream, x);
  }
}

VECTOR_INLINE void tile_finish_streams(void) { _mm_sfence(); }

#endif
