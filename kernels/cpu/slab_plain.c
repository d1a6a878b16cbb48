// A strip of `left`, one tile high, stays in the first-level cache while it meets a packed part of
// `right`.
#include "kernels/cpu/pack.h"
#include "kernels/cpu/slab.h"

// A column-major `left` is read in place if its columns lie this close.
enum { NEAR_STRIDE = 128 };

static strip strip_packed(const float *panel) {
  strip made = {.step = TILE_ROWS};
  for (int r = 0; r < TILE_ROWS; r++) made.rows[r] = panel + r;
  return made;
}

__attribute__((noinline)) static void multiply_strip(const product *work, int64_t row,
                                                     const strip *left, const floats *right) {
  for (int64_t column = 0; column < work->columns; column += TILE_COLUMNS) {
    tile_prefetch(TILE_ROWS, work, row, column);
    tile sums;
    TILE_LOOP(r, v, TILE_ROWS, sums[r][v] = vector_fill(0));
#pragma GCC unroll 4
    for (int64_t k = 0; k < work->depth; k++, right += TILE_VECTORS) {
      TILE_LOOP(r, v, TILE_ROWS,
                sums[r][v] =
                    vector_fma(vector_fill(left->rows[r][k * left->step]), right[v], sums[r][v]));
    }
    tile_finish(TILE_ROWS, sums, work, row, column);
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
