// For processors whose vector adders work beside their multipliers. Half of the terms go through
// Winograd's identity for inner products, which trades a multiplication
// for two additions:
//
//   a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
//
// The last two terms are summed once for a row or a column. Adding a to b is accurate only if they
// are of one size, so each row and column is first scaled by a power of two to below 2. An
// output's error then follows the largest entries of its own row and column, and of no others.
//
// A panel of `right` stays in the first-level cache while it meets a packed part of `left`.
#include "kernels/cpu/pack.h"
#include "kernels/cpu/slab.h"

// In each group along the depth, term i < PAIRS is paired with term i + PAIRS.
enum { PAIRS = PAIRED_GROUP / 4 };

// Columns of `right` that are balanced while the cache still holds them from packing.
enum { PIECE = 256 };

// For each of the rows of `left` or the columns of `right`.
typedef struct balance {
  _Alignas(64) float scales[SLAB_COLUMNS + LANES];  // what it was divided by
  _Alignas(64) float excess[SLAB_COLUMNS + LANES];  // the sum of its pairs' products
} balance;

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

// Scales a panel [depth, width] in place.
VECTOR_INLINE void balance_panel(int width, float *panel, int64_t depth, float *scales,
                                 float *excess) {
  const int vectors = MAXIMUM(1, width / LANES);
  const int64_t size = depth * width, step = (int64_t)vectors * LANES;
  const int64_t pairs = (int64_t)PAIRS * width;
  for (int64_t v = 0; v < vectors; v++) {
    floats largest = {0}, sum = {0};
#pragma GCC unroll 4
    for (int64_t i = v * LANES; i < size; i += step) {
      largest = vector_max(vector_abs(*(floats *)(panel + i)), largest);
    }
    largest = fold(largest, width, true);
    // The exponent alone. It is 0 for a row of zeros, whose outputs are then exactly 0.
    words power = (words)vector_min(largest, vector_fill(0x1p126F)) & 0x7f800000U;
    floats inverse = (floats)(0x7f000000U - power);
#pragma GCC unroll 4
    for (int64_t i = v * LANES; i < size; i += step) *(floats *)(panel + i) *= inverse;
    for (int64_t group = 0; group < size; group += 4 * pairs) {
      UNROLLED for (int64_t i = 0; i < pairs; i += step) {
        const float *first = panel + group + i + v * LANES;
        sum += *(const floats *)first * *(const floats *)(first + pairs);
      }
    }
    vector_store(scales, DTYPE_FP32, v * LANES, LANES, (floats)power);
    vector_store(excess, DTYPE_FP32, v * LANES, LANES, fold(sum, width, false));
  }
}

VECTOR_INLINE void balance_panels(int width, float *panels, int64_t depth, int64_t start,
                                  int64_t end, balance *result) {
  for (int64_t i = start; i < end; i += width) {
    balance_panel(width, panels + i * depth, depth, result->scales + i, result->excess + i);
  }
}

VECTOR_INLINE void add_term(tile sums, const float *left, const floats *right, int64_t k) {
  TILE_LOOP(r, v, PAIRED_ROWS,
            vector_accumulate(&sums[r][v], vector_fill(left[k * PAIRED_ROWS + r]),
                              right[k * TILE_VECTORS + v]));
}

VECTOR_INLINE void add_pair(tile sums, const float *left, const floats *right, int64_t k) {
  int64_t mate = k + PAIRS;
  TILE_LOOP(
      r, v, PAIRED_ROWS,
      vector_accumulate(&sums[r][v], left[k * PAIRED_ROWS + r] + right[mate * TILE_VECTORS + v],
                        left[mate * PAIRED_ROWS + r] + right[k * TILE_VECTORS + v]));
}

// One column of tiles.
__attribute__((noinline)) static void multiply_panel(const product *work, int64_t column,
                                                     const float *left, const floats *panel,
                                                     const balance *rows, const balance *columns) {
  const floats *scales = (const floats *)(columns->scales + column);
  const floats *excess = (const floats *)(columns->excess + column);
  for (int64_t row = 0; row < work->rows; row += PAIRED_ROWS) {
    tile_prefetch(PAIRED_ROWS, work, row, column);
    tile sums;
    TILE_LOOP(r, v, PAIRED_ROWS, sums[r][v] = -rows->excess[row + r] - excess[v]);
    const floats *right = panel, *end = panel + work->depth * TILE_VECTORS;
    for (; right < end; left += (int64_t)PAIRED_GROUP * PAIRED_ROWS,
                        right += (int64_t)PAIRED_GROUP * TILE_VECTORS) {
      UNROLLED for (int64_t i = 0; i < PAIRS; i++) {
        add_pair(sums, left, right, i);
        add_term(sums, left, right, 2 * (PAIRS + i));
        add_term(sums, left, right, 2 * (PAIRS + i) + 1);
      }
    }
    TILE_LOOP(r, v, PAIRED_ROWS, sums[r][v] *= rows->scales[row + r] * scales[v]);
    tile_finish(PAIRED_ROWS, sums, work, row, column);
  }
}

void slab_paired(const product *slab, slab_memory *memory) {
  balance rows, columns;
  for (int64_t column = 0; column < slab->columns; column += PIECE) {
    int64_t count = MINIMUM(PIECE, slab->columns - column);
    pack_right(matrix_from(slab->right, 0, column), slab->depth, count,
               memory->whole + column * slab->depth);
    balance_panels(TILE_COLUMNS, memory->whole, slab->depth, column, column + count, &columns);
  }
  int64_t height = even_piece(slab->rows, CACHED_FLOATS / slab->depth, PAIRED_ROWS);
  for (int64_t row = 0; row < slab->rows; row += height) {
    product part = product_block(slab, row, MINIMUM(height, slab->rows - row), 0, slab->columns);
    pack_left(part.left, part.rows, part.depth, PAIRED_ROWS, memory->cached);
    balance_panels(PAIRED_ROWS, memory->cached, part.depth, 0, part.rows, &rows);
    for (int64_t column = 0; column < part.columns; column += TILE_COLUMNS) {
      const floats *panel = (const floats *)(memory->whole + column * part.depth);
      multiply_panel(&part, column, memory->cached, panel, &rows, &columns);
    }
  }
}
