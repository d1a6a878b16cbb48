// A strip of `left`, one tile high, stays in the first-level cache while it meets a packed part of
// `right`.
#include "kernels/matrix/pack.h"
#include "kernels/matrix/slab.h"

// A column-major `left` is read in place if its columns lie this close.
enum { NEAR_STRIDE = 128 };

static strip strip_packed(const float *panel) {
  strip made = {.step = TILE_ROWS};
  for (int r = 0; r < TILE_ROWS; r++) made.rows[r] = panel + r;
  return made;
}

// Touches each row from its first element to its last, since it need not start a cache line.
VECTOR_INLINE void tile_prefetch(const product *work, int64_t row, int64_t column) {
  int64_t size = (int64_t)dtype_size(work->output.type), stride = work->output.row_stride;
  const char *corner = (const char *)work->output.data + (row * stride + column) * size;
  TILE_LOOP(r, v, TILE_ROWS,
            __builtin_prefetch(corner +
                               (r * stride + v * (TILE_COLUMNS - 1) / (TILE_VECTORS - 1)) * size));
}

VECTOR_INLINE void tile_add(dtype type, tile sums, const void *array, int64_t corner,
                            int64_t stride) {
  TILE_LOOP(r, v, TILE_ROWS,
            sums[r][v] += vector_load(array, type, corner + r * stride + v * LANES, LANES));
}

VECTOR_INLINE void tile_store(dtype type, tile sums, void *array, int64_t corner, int64_t stride) {
  TILE_LOOP(r, v, TILE_ROWS,
            vector_store(array, type, corner + r * stride + v * LANES, LANES, sums[r][v]));
}

// As finish_row, for the tile whose corner is at this row and column.
VECTOR_INLINE void tile_finish(tile sums, const product *work, int64_t row, int64_t column) {
  if (row + TILE_ROWS > work->rows || column + TILE_COLUMNS > work->columns) {
    tile spilled;  // so that `sums` never needs an address
    TILE_LOOP(r, v, TILE_ROWS, spilled[r][v] = sums[r][v]);
    for (int r = 0; r < TILE_ROWS && row + r < work->rows; r++) {
      finish_row((const float *)spilled[r], work, row + r, column,
                 MINIMUM(TILE_COLUMNS, work->columns - column));
    }
    return;
  }
  const matrix *bias = &work->bias, *addend = &work->addend, *output = &work->output;
  if (work->scale != 0) TILE_LOOP(r, v, TILE_ROWS, sums[r][v] *= work->scale);
  if (bias->data) SPECIALIZE(tile_add, bias->type, sums, bias->data, column, 0);
  if (addend->data) {
    SPECIALIZE(tile_add, addend->type, sums, addend->data, row * addend->row_stride + column,
               addend->row_stride);
  }
  SPECIALIZE(tile_store, output->type, sums, output->data, row * output->row_stride + column,
             output->row_stride);
}

__attribute__((noinline)) static void multiply_strip(const product *work, int64_t row,
                                                     const strip *left, const floats *right) {
  for (int64_t column = 0; column < work->columns; column += TILE_COLUMNS) {
    tile_prefetch(work, row, column);
    tile sums;
    TILE_LOOP(r, v, TILE_ROWS, sums[r][v] = vector_fill(0));
#pragma GCC unroll 4
    for (int64_t k = 0; k < work->depth; k++, right += TILE_VECTORS) {
      TILE_LOOP(r, v, TILE_ROWS,
                sums[r][v] =
                    vector_fma(vector_fill(left->rows[r][k * left->step]), right[v], sums[r][v]));
    }
    tile_finish(sums, work, row, column);
  }
}

void slab_plain(const product *slab, slab_memory *memory) {
  bool in_place = slab->left.type == DTYPE_FP32 && slab->left.column_stride <= NEAR_STRIDE;
  if (!in_place) pack_left(slab->left, slab->rows, slab->depth, TILE_ROWS, memory->whole);
  int64_t width = even_piece(slab->columns, CACHED_FLOATS / slab->depth, TILE_COLUMNS);
  for (int64_t column = 0; column < slab->columns; column += width) {
    product part =
        product_block(slab, 0, slab->rows, column, MINIMUM(width, slab->columns - column));
    pack_right(part.right, part.depth, part.columns, memory->cached);
    for (int64_t row = 0; row < part.rows; row += TILE_ROWS) {
      strip left =
          in_place ? strip_in_place(&part, row) : strip_packed(memory->whole + row * part.depth);
      multiply_strip(&part, row, &left, (const floats *)memory->cached);
    }
  }
}
