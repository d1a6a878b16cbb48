// A few vectors handled together, so that a loop decides on types and options once for all of
// them, and writes whole cache lines. For the sources of an isa_library.
#ifndef KERNELS_UPDATE_TILE_H
#define KERNELS_UPDATE_TILE_H

#include <stdbool.h>

#include "kernels/vector/vector.h"
#include "services/base/memory.h"

enum {
  LINE_BYTES = 64,
  TILE_VECTORS = 8,
  TILE = TILE_VECTORS * LANES,
  PREFETCH_ELEMENTS = 512,
};

typedef struct tile {
  floats at[TILE_VECTORS];
} tile;

#define EACH(i) _Pragma("GCC unroll 8") for (int64_t i = 0; (i) < TILE_VECTORS; (i)++)

VECTOR_INLINE tile tile_of_zeros(void) { return (tile){0}; }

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

// Asks for the `count` elements that lie some way past `here`, which may be past the array too.
VECTOR_INLINE void prefetch_ahead(const void *here, dtype type, int count) {
  uintptr_t later = (uintptr_t)here + PREFETCH_ELEMENTS * dtype_size(type);
#pragma GCC unroll 8
  for (size_t line = 0; line < count * dtype_size(type); line += LINE_BYTES) {
    __builtin_prefetch((const void *)(later + line));  // NOLINT(performance-no-int-to-ptr)
  }
}

VECTOR_INLINE tile tile_load_as(const void *array, dtype type, int64_t index, int count) {
  const char *source = (const char *)array + index * (int64_t)dtype_size(type);
  tile padded, x;
  if (count < TILE) {
    padded = (tile){0};
    source = memcpy(&padded, source, (size_t)count * dtype_size(type));
  }
  prefetch_ahead(source, type, TILE);
  EACH(i) x.at[i] = vector_load(source, type, i * LANES, LANES);
  return x;
}

// Elements [index, index + count) of an array of `type`; the other lanes are 0.
VECTOR_INLINE tile tile_load(const void *array, dtype type, int64_t index, int count) {
  if (type == DTYPE_FP32) return tile_load_as(array, DTYPE_FP32, index, count);
  if (type == DTYPE_BF16) return tile_load_as(array, DTYPE_BF16, index, count);
  return tile_load_as(array, DTYPE_FP16, index, count);
}

VECTOR_INLINE bool pair_holds_nan(floats a, floats b) {
#if LANES == 16
  return _mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q);
#elif LANES == 8
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_UNORD_Q));
#else
  return _mm_movemask_ps(_mm_cmpunord_ps(a, b));
#endif
}

// Two vectors as a 16-bit type, end to end in one. Numbers that go to bf16 take a shorter way to
// the bits that vector_store gives.
VECTOR_INLINE floats pair_narrow(floats a, floats b, dtype type) {
  if (type != DTYPE_BF16 || __builtin_expect(pair_holds_nan(a, b), 0)) {
    floats both;
    vector_store(&both, type, 0, LANES, a);
    vector_store(&both, type, LANES, LANES, b);
    return both;
  }
  masks low = (masks)((words)a + 0x7fffU + ((words)a >> 16 & 1U)) >> 16;
  masks high = (masks)((words)b + 0x7fffU + ((words)b >> 16 & 1U)) >> 16;
  // Packing works within 128-bit lanes, so wider vectors are put in order afterwards.
#if LANES == 16
  __m512i mixed = _mm512_packs_epi32((__m512i)low, (__m512i)high);
  return (floats)_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), mixed);
#elif LANES == 8
  __m256i mixed = _mm256_packs_epi32((__m256i)low, (__m256i)high);
  return (floats)_mm256_permute4x64_epi64(mixed, _MM_SHUFFLE(3, 1, 2, 0));
#else
  return (floats)_mm_packs_epi32((__m128i)low, (__m128i)high);
#endif
}

// `stream` needs a target that is aligned like a vector.
VECTOR_INLINE void put_vector(void *target, bool stream, floats bits) {
  if (stream) {
    VECTOR_INTRINSIC(stream_ps)(target, bits);
  } else {
    vector_store(target, DTYPE_FP32, 0, LANES, bits);
  }
}

VECTOR_INLINE bool is_vector_aligned(const void *address) {
  return (uintptr_t)address % sizeof(floats) == 0;
}

VECTOR_INLINE void put_tile(char *target, dtype type, bool stream, tile x) {
  EACH(i) {
    if (type == DTYPE_FP32) {
      put_vector(target + i * sizeof(floats), stream, x.at[i]);
    } else if (i % 2) {
      put_vector(target + i / 2 * sizeof(floats), stream, pair_narrow(x.at[i - 1], x.at[i], type));
    }
  }
}

VECTOR_INLINE void tile_store_as(void *array, dtype type, int64_t index, int count, bool stream,
                                 tile x) {
  char *target = (char *)array + index * (int64_t)dtype_size(type);
  if (count < TILE) {
    tile padded;
    put_tile((char *)&padded, type, false, x);
    memcpy(target, &padded, (size_t)count * dtype_size(type));
  } else if (stream && is_vector_aligned(target)) {
    put_tile(target, type, true, x);
  } else {
    put_tile(target, type, false, x);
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
