// A factor of `right` stays in the first-level cache while it meets those of a packed part of
// `left`, one for each square of a column of squares.
#include "kernels/cpu/slab.h"

// How a square's tiles are made of the products, row by row.
static const int8_t RESULTS[QUARTERS][PRODUCTS] = {
    {1, 0, 0, 1, -1, 0, 1}, {0, 0, 1, 0, 1, 0, 0}, {0, 1, 0, 1, 0, 0, 0}, {1, -1, 1, 0, 0, 1, 0}};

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

// Product `index` of each square.
__attribute__((noinline)) static void multiply_factors(const product *work,
                                                       const float *right_factor, int index,
                                                       paired_memory *memory) {
  const int64_t size = FACTOR_SIZE(PAIRED_ROWS, work->depth), rows = work->rows;
  const floats *excess = (const floats *)right_factor;
  const floats *panel = (const floats *)(right_factor + FACTOR_HEADER(TILE_COLUMNS));
  const floats *end = panel + work->depth / 2 * TILE_VECTORS;
  const char *next = (const char *)end;  // the factor that follows, to be fetched meanwhile
  for (int64_t square = 0; square * SQUARE_ROWS < rows; square++) {
    const float *left = memory->left + (square * PRODUCTS + index) * size;
    tile sums;
    TILE_LOOP(r, v, PAIRED_ROWS, sums[r][v] = -excess[v] - left[r]);
    left += FACTOR_HEADER(PAIRED_ROWS);
    for (const floats *right = panel; right < end; left += (int64_t)PAIRED_GROUP * PAIRED_ROWS,
                      right += (int64_t)PAIRED_GROUP * TILE_VECTORS) {
      __builtin_prefetch(next, 0, 2);
      next += 64;
      UNROLLED for (int64_t i = 0; i < PAIRS; i++) {
        add_pair(sums, left, right, i);
        add_term(sums, left, right, 2 * (PAIRS + i));
        add_term(sums, left, right, 2 * (PAIRS + i) + 1);
      }
    }
    TILE_LOOP(r, v, PAIRED_ROWS, memory->products[square][index][r][v] = sums[r][v]);
  }
}

VECTOR_INLINE void finish_square(const product *work, int64_t top, int64_t first,
                                 const paired_memory *memory) {
  UNROLLED for (int64_t quarter = 0; quarter < QUARTERS; quarter++) {
    int64_t row = top + quarter / 2 * PAIRED_ROWS, column = first + quarter % 2 * TILE_COLUMNS;
    const floats *scales = (const floats *)(memory->column_scales + column);
    tile sums;
    TILE_LOOP(r, v, PAIRED_ROWS, {
      floats terms[PRODUCTS];
      UNROLLED for (int p = 0; p < PRODUCTS; p++) terms[p] =
          memory->products[top / SQUARE_ROWS][p][r][v];
      sums[r][v] =
          signed_sum(RESULTS[quarter], terms, PRODUCTS) * (memory->row_scales[row + r] * scales[v]);
    });
    tile_finish(PAIRED_ROWS, sums, work, row, column);
  }
}

static float *right_factor_at(paired_memory *memory, int64_t depth, int64_t column, int index) {
  return memory->right +
         (column / SQUARE_COLUMNS * PRODUCTS + index) * FACTOR_SIZE(TILE_COLUMNS, depth);
}

static void multiply_squares(const product *work, int64_t column, paired_memory *memory) {
  for (int index = 0; index < PRODUCTS; index++) {
    for (int64_t row = (int64_t)index * PAIRED_ROWS; row < work->rows;
         row += (int64_t)PRODUCTS * PAIRED_ROWS) {
      tile_prefetch(PAIRED_ROWS, work, row, column);
      tile_prefetch(PAIRED_ROWS, work, row, column + TILE_COLUMNS);
    }
    multiply_factors(work, right_factor_at(memory, work->depth, column, index), index, memory);
  }
  for (int64_t row = 0; row < work->rows; row += SQUARE_ROWS)
    finish_square(work, row, column, memory);
}

void slab_paired(const product *slab, paired_memory *memory) {
  for (int64_t column = 0; column < slab->columns; column += PAIRED_PIECE) {
    product part =
        product_block(slab, 0, slab->rows, column, MINIMUM(PAIRED_PIECE, slab->columns - column));
    paired_pack_right(&part, memory->spare, right_factor_at(memory, slab->depth, column, 0),
                      memory->column_scales + column);
  }
  int64_t squares = PAIRED_CACHED_FLOATS / PRODUCTS / FACTOR_SIZE(PAIRED_ROWS, slab->depth);
  int64_t height =
      even_piece(slab->rows, MINIMUM(PAIRED_PIECE, squares * SQUARE_ROWS), SQUARE_ROWS);
  for (int64_t row = 0; row < slab->rows; row += height) {
    product part = product_block(slab, row, MINIMUM(height, slab->rows - row), 0, slab->columns);
    paired_pack_left(&part, memory->spare, memory->left, memory->row_scales);
    for (int64_t column = 0; column < part.columns; column += SQUARE_COLUMNS) {
      multiply_squares(&part, column, memory);
    }
  }
}
