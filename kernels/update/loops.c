#include "kernels/update/loops.h"

#include "kernels/update/tile.h"

enum { DOUBLE_LANES = LANES / 2, SUM_VECTORS = SUM_LANES / DOUBLE_LANES };

typedef double doubles __attribute__((vector_size(LANES * 4)));

static void cast(void *target, dtype target_type, const void *source, dtype source_type,
                 int64_t length, bool stream) {
  if (target_type == source_type && !(stream && source_type == DTYPE_FP32)) {
    if (target != source) memcpy(target, source, (size_t)length * dtype_size(source_type));
    return;
  }
  TILE_LOOP(index, count, stream ? tile_head(target, target_type) : 0, length,
            tile_store(target, target_type, index, count, stream,
                       tile_load(source, source_type, index, count)));
  if (stream) tile_finish_streams();
}

static void add(float *target, const void *source, dtype type, int64_t length) {
  TILE_LOOP(index, count, 0, length, {
    tile sum = tile_load(target, DTYPE_FP32, index, count);
    tile x = tile_load(source, type, index, count);
    EACH(i) sum.at[i] += x.at[i];
    tile_store(target, DTYPE_FP32, index, count, false, sum);
  });
}

VECTOR_INLINE void round_sum_as(dtype type, void *target, scaled_sum sum, int64_t length) {
  VECTOR_LOOP(i, count, length, {
    floats x = sum.scale * vector_load(sum.values, DTYPE_FP32, i, count);
    if (sum.addend) x += sum.addend_scale * vector_load(sum.addend, type, i, count);
    vector_store(target, type, i, count, type == DTYPE_BF16 ? x : vector_round_to_bf16(x));
  });
}

static void round_sum(void *target, dtype type, scaled_sum sum, int64_t length) {
  SPECIALIZE(round_sum_as, type, target, sum, length);
}

VECTOR_INLINE void add_squares(doubles sums[2], floats x) {
#if LANES == 16
  doubles low = _mm512_cvtps_pd(_mm512_castps512_ps256(x));
  doubles high = _mm512_cvtps_pd(_mm512_extractf32x8_ps(x, 1));
#elif LANES == 8
  doubles low = _mm256_cvtps_pd(_mm256_castps256_ps128(x));
  doubles high = _mm256_cvtps_pd(_mm256_extractf128_ps(x, 1));
#else
  doubles low = _mm_cvtps_pd(x);
  doubles high = _mm_cvtps_pd(_mm_movehl_ps(x, x));
#endif
  sums[0] += low * low;
  sums[1] += high * high;
}

// tile_load, without the copy that takes most of a small tensor's time.
VECTOR_INLINE tile load_masked(const void *array, dtype type, int64_t index, int count) {
#if LANES >= 8
  if (count < TILE && type == DTYPE_FP32) {
    const float *source = (const float *)array + index;
    tile x;
    EACH(i) {
      int left = count - (int)i * LANES;
#if LANES == 16
      __mmask16 wanted = (__mmask16)((1U << MINIMUM(MAXIMUM(left, 0), LANES)) - 1);
      x.at[i] = _mm512_maskz_loadu_ps(wanted, source + i * LANES);
#else
      masks wanted = (masks){0, 1, 2, 3, 4, 5, 6, 7} < left;
      x.at[i] = _mm256_maskload_ps(source + i * LANES, (__m256i)wanted);
#endif
    }
    return x;
  }
#endif
  return tile_load(array, type, index, count);
}

static double squares(const void *array, dtype type, const float *origin, int64_t length) {
  doubles sums[SUM_VECTORS] = {0};
  TILE_LOOP(index, count, 0, length, {
    tile x = load_masked(array, type, index, count);
    if (origin) {
      tile centre = load_masked(origin, DTYPE_FP32, index, count);
      EACH(i) x.at[i] -= centre.at[i];
    }
    EACH(i) add_squares(&sums[2 * i % SUM_VECTORS], x.at[i]);
  });
  double total = 0;
#pragma GCC unroll 16
  for (int i = 0; i < SUM_LANES; i++) total += sums[i / DOUBLE_LANES][i % DOUBLE_LANES];
  return total;
}

const array_loops ISA_NAME(loops) = {
    .cast = cast, .add = add, .round_sum = round_sum, .squares = squares};
