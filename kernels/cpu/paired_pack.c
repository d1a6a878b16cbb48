#include "kernels/cpu/pack.h"
#include "kernels/cpu/paired.h"

// How each factor is made of the quarters: the two halves of the depth of a square's first panel,
// then those of its second.
typedef int8_t recipes[PRODUCTS][QUARTERS];
static const recipes LEFT = {{1, 0, 0, 1}, {0, 0, 1, 1},  {1, 0, 0, 0}, {0, 0, 0, 1},
                             {1, 1, 0, 0}, {-1, 0, 1, 0}, {0, 1, 0, -1}};
static const recipes RIGHT = {{1, 0, 0, 1}, {1, 0, 0, 0}, {0, 0, 1, -1}, {-1, 1, 0, 0},
                              {0, 0, 0, 1}, {1, 0, 1, 0}, {0, 1, 0, 1}};

// In a panel narrower than a vector, lanes `width` apart hold the same row. All of them get their
// largest, or their sum.
VECTOR_INLINE floats fold(floats x, int width, bool largest) {
  UNROLLED for (int distance = LANES / 2; distance >= width; distance /= 2) {
    float lanes[LANES];
    UNROLLED for (int lane = 0; lane < LANES; lane++) lanes[lane] = x[lane ^ distance];
    floats other = vector_load(lanes, DTYPE_FP32, 0, LANES);
    x = largest ? vector_max(x, other) : x + other;
  }
  return x;
}

// Of one vector of a panel's width. It stores the scales and returns their inverses.
VECTOR_INLINE floats find_scales(int width, const float *panel, int64_t size, float *scales) {
  const int64_t step = MAXIMUM(width, LANES);
  floats largest[4] = {0};
  for (int64_t i = 0; i < size; i += 4 * step) {
    UNROLLED for (int j = 0; j < 4; j++) {
      largest[j] = vector_max(vector_abs(*(const floats *)(panel + i + j * step)), largest[j]);
    }
  }
  floats all = vector_max(vector_max(largest[0], largest[1]), vector_max(largest[2], largest[3]));
  // The exponent alone. It is 0 for a row of zeros, whose outputs are then exactly 0.
  words power = (words)vector_min(fold(all, width, true), vector_fill(0x1p126F)) & 0x7f800000U;
  vector_store(scales, DTYPE_FP32, 0, LANES, (floats)power);
  return (floats)(0x7f000000U - power);
}

// Of one vector of the factors' width.
VECTOR_INLINE void sum_excess(int width, int64_t depth, float *factors) {
  const int64_t size = FACTOR_SIZE(width, depth), pairs = (int64_t)PAIRS * width;
  floats sums[PRODUCTS] = {0};
  for (int64_t group = FACTOR_HEADER(width); group < size; group += 4 * pairs) {
    UNROLLED for (int64_t i = 0; i < pairs; i += MAXIMUM(width, LANES)) {
      UNROLLED for (int p = 0; p < PRODUCTS; p++) {
        const float *first = factors + p * size + group + i;
        sums[p] = vector_fma(*(const floats *)first, *(const floats *)(first + pairs), sums[p]);
      }
    }
  }
  UNROLLED for (int p = 0; p < PRODUCTS; p++) {
    *(floats *)(factors + p * size) = fold(sums[p], width, false);
  }
}

// From two panels [depth, width].
VECTOR_INLINE void make_factors(const recipes signs, int width, int64_t depth, const float *panels,
                                float *factors, float *scales) {
  const int64_t quarter = depth / 2 * width, size = FACTOR_SIZE(width, depth);
  for (int64_t lane = 0; lane < width; lane += LANES) {
    floats inverses[2];
    UNROLLED for (int64_t i = 0; i < 2; i++) {
      inverses[i] = find_scales(width, panels + 2 * i * quarter + lane, 2 * quarter,
                                scales + i * width + lane);
    }
    for (int64_t i = lane; i < quarter; i += MAXIMUM(width, LANES)) {
      floats terms[QUARTERS];
      UNROLLED for (int q = 0; q < QUARTERS; q++) {
        terms[q] = *(const floats *)(panels + q * quarter + i) * inverses[q / 2];
      }
      UNROLLED for (int p = 0; p < PRODUCTS; p++) {
        *(floats *)(factors + p * size + FACTOR_HEADER(width) + i) =
            signed_sum(signs[p], terms, QUARTERS);
      }
    }
    sum_excess(width, depth, factors + lane);
  }
}

// From the panels of `count` rows or columns.
VECTOR_INLINE void make_squares(const recipes signs, int width, int64_t depth, int64_t count,
                                float *panels, float *factors, float *scales) {
  for (int64_t i = 0; i < count; i += 2 * (int64_t)width) {
    if (i + width >= count) {
      memset(panels + (i + width) * depth, 0, (size_t)(width * depth) * sizeof *panels);
    }
    make_factors(signs, width, depth, panels + i * depth, factors, scales + i);
    factors += PRODUCTS * FACTOR_SIZE(width, depth);
  }
}

void paired_pack_left(const product *work, float *spare, float *factors, float *scales) {
  pack_left(work->left, work->rows, work->depth, PAIRED_ROWS, spare);
  make_squares(LEFT, PAIRED_ROWS, work->depth, work->rows, spare, factors, scales);
}

void paired_pack_right(const product *work, float *spare, float *factors, float *scales) {
  pack_right(work->right, work->depth, work->columns, spare);
  make_squares(RIGHT, TILE_COLUMNS, work->depth, work->columns, spare, factors, scales);
}
