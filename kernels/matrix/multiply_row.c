// A product of one row uses each element of `right` once, so it reads them where they lie.
#include "kernels/matrix/multiply.h"
#include "kernels/matrix/tile.h"

// Rows or columns of `right` that are read side by side, and the sums that are held at a time.
enum { STREAMS = 8, PIECE = 2048 };

// For a column-major `right`. Each stream goes through its own part of the columns, and so through
// memory in one sweep. Streams past the last column repeat it.
VECTOR_INLINE void sum_by_columns(dtype type, const product *work, float *sums) {
  const int64_t part = (work->columns + STREAMS - 1) / STREAMS;
  for (int64_t column = 0; column < part; column++) {
    floats dots[STREAMS] = {0};
    const void *streams[STREAMS];
    UNROLLED for (int s = 0; s < STREAMS; s++) {
      streams[s] = matrix_from(work->right, 0, MINIMUM(s * part + column, work->columns - 1)).data;
    }
    VECTOR_LOOP(k, count, work->depth, {
      floats x = vector_load(work->left.data, type, k, count);
      UNROLLED for (int s = 0; s < STREAMS; s++) {
        dots[s] = vector_fma(x, vector_load(streams[s], type, k, count), dots[s]);
      }
    });
    UNROLLED for (int s = 0; s < STREAMS; s++) sums[s * part + column] = vector_sum(dots[s]);
  }
}

VECTOR_INLINE void add_rows(dtype type, const product *work, int64_t k, int rows, float *sums) {
  floats factors[STREAMS];
  UNROLLED for (int s = 0; s < rows; s++) {
    factors[s] =
        vector_fill(vector_load(work->left.data, type, (k + s) * work->left.column_stride, 1)[0]);
  }
  const matrix right = matrix_from(work->right, k, 0);
  const int64_t columns = work->columns;
  VECTOR_LOOP(i, count, columns, {
    floats sum = vector_load(sums, DTYPE_FP32, i, LANES);
    UNROLLED for (int s = 0; s < rows; s++) {
      sum = vector_fma(factors[s], vector_load(right.data, type, s * right.row_stride + i, count),
                       sum);
    }
    vector_store(sums, DTYPE_FP32, i, LANES, sum);
  });
}

VECTOR_INLINE void sum_by_rows(dtype type, const product *work, float *sums) {
  int64_t k = 0;
  for (; k + STREAMS <= work->depth; k += STREAMS) add_rows(type, work, k, STREAMS, sums);
  for (; k < work->depth; k++) add_rows(type, work, k, 1, sums);
}

void multiply_row(const product *work) {
  for (int64_t column = 0; column < work->columns; column += PIECE) {
    _Alignas(64) float sums[PIECE] = {0};
    product part = product_block(work, 0, 1, column, MINIMUM(PIECE, work->columns - column));
    if (part.right.column_stride == 1) {
      SPECIALIZE(sum_by_rows, part.right.type, &part, sums);
    } else {
      SPECIALIZE(sum_by_columns, part.right.type, &part, sums);
    }
    if (part.output.column_stride == 1) {
      finish_row(sums, &part, 0, 0, part.columns);
    } else {
      float *output = part.output.data;
      for (int64_t i = 0; i < part.columns; i++) output[i * part.output.column_stride] = sums[i];
    }
  }
}
