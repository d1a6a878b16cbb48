// A tile: the part of a product's output whose sums are held in registers.
#ifndef KERNELS_MATRIX_TILE_H
#define KERNELS_MATRIX_TILE_H

#include "kernels/matrix/product.h"
#include "kernels/vector/lanes.h"
#include "services/base/memory.h"

// Sums take 24 of AVX-512's 32 registers, and 12 of the others' 16. Paired products need more
// registers for operands, so their tiles are lower.
enum {
  TILE_ROWS = 6,
  PAIRED_ROWS = 4,
  TILE_VECTORS = LANES == 16 ? 4 : 2,
  TILE_COLUMNS = TILE_VECTORS * LANES,
};

typedef floats tile[TILE_ROWS][TILE_VECTORS];

#define UNROLLED _Pragma("GCC unroll 16")

// Runs the statement for each vector `v` of each of a tile's first `rows` rows `r`.
#define TILE_LOOP(r, v, rows, ...)                                   \
  UNROLLED for (int64_t r = 0; r < (rows); r++) {                    \
    UNROLLED for (int64_t v = 0; v < TILE_VECTORS; v++) __VA_ARGS__; \
  }

// A tile's rows of `left`: element k of row r is rows[r][k * step].
typedef struct strip {
  const float *rows[TILE_ROWS];
  int64_t step;
} strip;

// Rows past the last repeat it; their sums are not stored.
static inline strip strip_in_place(const product *work, int64_t row) {
  strip made = {.step = work->left.column_stride};
  for (int r = 0; r < TILE_ROWS; r++) {
    made.rows[r] = matrix_from(work->left, MINIMUM(row + r, work->rows - 1), 0).data;
  }
  return made;
}

// Completes and stores `columns` sums of one row of the output, from this column on.
__attribute__((noinline, unused)) static void finish_row(const float *sums, const product *work,
                                                         int64_t row, int64_t column,
                                                         int64_t columns) {
  int64_t at = row * work->output.row_stride + column;
  VECTOR_LOOP(i, count, columns, {
    floats x = vector_load(sums, DTYPE_FP32, i, LANES);
    if (work->scale != 0) x *= work->scale;
    if (work->bias.data) x += vector_load(work->bias.data, work->bias.type, column + i, count);
    if (work->addend.data) {
      int64_t from = row * work->addend.row_stride + column;
      x += vector_load(work->addend.data, work->addend.type, from + i, count);
    }
    vector_store(work->output.data, work->output.type, at + i, count, x);
  });
}

#endif
