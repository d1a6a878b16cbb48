// A product whose operands are small enough to stay in the caches is read where it lies.
#include "kernels/matrix/multiply.h"
#include "kernels/matrix/tile.h"

#define NARROW_LOOP(r, v, vectors, ...) TILE_LOOP(r, v, TILE_ROWS, if (v < (vectors)) __VA_ARGS__)

// The tile at this corner, or its first `vectors`. Rows past the last repeat it.
VECTOR_INLINE void multiply_tile(int vectors, const product *work, const strip *left, int64_t row,
                                 int64_t column) {
  const int64_t stride = work->right.row_stride, depth = work->depth, rows = work->rows - row;
  const float *right = (const float *)work->right.data + column;
  tile sums;
  NARROW_LOOP(r, v, vectors, sums[r][v] = vector_fill(0));
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; k++, right += stride) {
    NARROW_LOOP(r, v, vectors,
                vector_accumulate(&sums[r][v], vector_fill(left->rows[r][k * left->step]),
                                  vector_load(right, DTYPE_FP32, v * LANES, LANES)));
  }
  const int64_t pitch = work->output.row_stride;
  float *output = (float *)work->output.data + row * pitch + column;
  if (work->addend.data) {
    NARROW_LOOP(r, v, vectors,
                if (r < rows) vector_add_to(output, r * pitch + v * LANES, LANES, sums[r][v]));
  } else {
    NARROW_LOOP(r, v, vectors,
                if (r < rows)
                    vector_store(output, DTYPE_FP32, r * pitch + v * LANES, LANES, sums[r][v]));
  }
}

void multiply_near(const product *work) {
  const product own = *work;  // which no store can change
  for (int64_t row = 0; row < own.rows; row += TILE_ROWS) {
    strip left = strip_in_place(&own, row);
    int64_t column = 0;
    for (; column + TILE_COLUMNS <= own.columns; column += TILE_COLUMNS) {
      multiply_tile(TILE_VECTORS, &own, &left, row, column);
    }
    UNROLLED for (int vectors = 1; vectors < TILE_VECTORS; vectors++) {
      if (own.columns - column == (int64_t)vectors * LANES)
        multiply_tile(vectors, &own, &left, row, column);
    }
  }
}
