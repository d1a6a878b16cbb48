// The matrix product in tiles. A strip of `left`, one tile high, stays in the first-level cache
// while it meets a block of `right` that was packed into the second.
#include "kernels/cpu/pack.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/variant.h"

enum {
  SLAB_DEPTH = 384,           // of a strip and of a packed block
  PACKED_FLOATS = 384 * 192,  // in a block of `right`
  BLOCK_ROWS = 1536,          // these two bound the scratch memory
  BLOCK_COLUMNS = 1536,
  NEAR_STRIDE = 128,  // a column-major `left` is read in place if its columns lie this close
};

typedef struct workspace {
  float right[PACKED_FLOATS];
  float left[BLOCK_ROWS * SLAB_DEPTH];
  float partial[BLOCK_ROWS * BLOCK_COLUMNS];  // sums between slabs, for an output in bf16
} workspace;

// Element k of row r is rows[r][k * step].
typedef struct strip {
  const float *rows[TILE_ROWS];
  int64_t step;
} strip;

typedef floats tile[TILE_ROWS][TILE_VECTORS];

#define UNROLLED _Pragma("GCC unroll 8")

VECTOR_INLINE void sum_tile(tile sums, const strip *left, const float *panel, int64_t depth) {
  UNROLLED for (int r = 0; r < TILE_ROWS; r++) {
    UNROLLED for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] = vector_fill(0);
  }
  const floats *right = (const floats *)panel;
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; k++, right += TILE_VECTORS) {
    UNROLLED for (int r = 0; r < TILE_ROWS; r++) {
      floats factor = vector_fill(left->rows[r][k * left->step]);
      UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
        sums[r][v] = vector_fma(factor, right[v], sums[r][v]);
      }
    }
  }
}

// Stores the part of a tile that lies inside the output.
static void store_edge(const product *work, int64_t row, int64_t column, tile sums) {
  int64_t rows = MINIMUM(TILE_ROWS, work->rows - row);
  int64_t columns = MINIMUM(TILE_COLUMNS, work->columns - column);
  for (int r = 0; r < rows; r++) {
    VECTOR_LOOP(i, count, columns, {
      floats x = sums[r][i / LANES];
      if (work->bias.data) x += vector_load(work->bias.data, work->bias.type, column + i, count);
      if (work->addend.data) {
        x += vector_load(work->addend.data, work->addend.type,
                         (row + r) * work->addend.row_stride + column + i, count);
      }
      vector_store(work->output.data, work->output.type,
                   (row + r) * work->output.row_stride + column + i, count, x);
    });
  }
}

VECTOR_INLINE void add_to_tile(dtype type, tile sums, const void *array, int64_t stride) {
  UNROLLED for (int r = 0; r < TILE_ROWS; r++) {
    UNROLLED for (int64_t v = 0; v < TILE_VECTORS; v++) {
      sums[r][v] += vector_load(array, type, r * stride + v * LANES, LANES);
    }
  }
}

VECTOR_INLINE void store_tile(dtype type, tile sums, void *array, int64_t stride) {
  UNROLLED for (int r = 0; r < TILE_ROWS; r++) {
    UNROLLED for (int64_t v = 0; v < TILE_VECTORS; v++) {
      vector_store(array, type, r * stride + v * LANES, LANES, sums[r][v]);
    }
  }
}

VECTOR_INLINE void prefetch_tile(matrix corner) {
  int64_t size = (int64_t)dtype_size(corner.type);
  UNROLLED for (int r = 0; r < TILE_ROWS; r++) {
    const char *start = (const char *)corner.data + r * corner.row_stride * size;
    UNROLLED for (int64_t i = 0; i < TILE_COLUMNS; i += 16) __builtin_prefetch(start + i * size);
  }
}

// A whole tile, whose views start at its corner.
VECTOR_INLINE void multiply_tile(const product *work, const strip *left, const float *panel) {
  prefetch_tile(work->output);
  if (work->addend.data && work->addend.data != work->output.data) prefetch_tile(work->addend);
  tile sums;
  sum_tile(sums, left, panel, work->depth);
  if (work->bias.data) SPECIALIZE(add_to_tile, work->bias.type, sums, work->bias.data, 0);
  if (work->addend.data) {
    SPECIALIZE(add_to_tile, work->addend.type, sums, work->addend.data, work->addend.row_stride);
  }
  SPECIALIZE(store_tile, work->output.type, sums, work->output.data, work->output.row_stride);
}

// One row of tiles.
__attribute__((noinline)) static void multiply_strip(const product *work, int64_t row,
                                                     const strip *left, const float *panels) {
  int64_t column = 0;
  if (row + TILE_ROWS <= work->rows) {
    for (; column + TILE_COLUMNS <= work->columns; column += TILE_COLUMNS) {
      product corner = product_block(work, row, TILE_ROWS, column, TILE_COLUMNS);
      multiply_tile(&corner, left, panels + column * work->depth);
    }
  }
  for (; column < work->columns; column += TILE_COLUMNS) {
    tile sums, spilled;
    sum_tile(sums, left, panels + column * work->depth, work->depth);
    store_tile(DTYPE_FP32, sums, spilled, TILE_COLUMNS);
    store_edge(work, row, column, spilled);
  }
}

// Rows past the last repeat it; their sums are not stored.
static strip strip_in_place(const product *work, int64_t row) {
  strip made = {.step = work->left.column_stride};
  for (int r = 0; r < TILE_ROWS; r++) {
    made.rows[r] = matrix_from(work->left, MINIMUM(row + r, work->rows - 1), 0).data;
  }
  return made;
}

static strip strip_packed(const float *panel) {
  strip made = {.step = TILE_ROWS};
  for (int r = 0; r < TILE_ROWS; r++) made.rows[r] = panel + r;
  return made;
}

// The size, a multiple of `unit`, that cuts `length` most evenly into pieces of at most `limit`.
static int64_t even_piece(int64_t length, int64_t limit, int64_t unit) {
  int64_t units = (length + unit - 1) / unit, most = limit / unit;
  int64_t pieces = (units + most - 1) / most;
  return (units + pieces - 1) / pieces * unit;
}

static void multiply_slab(const product *slab, workspace *space) {
  bool in_place = slab->left.type == DTYPE_FP32 && slab->left.column_stride <= NEAR_STRIDE;
  if (!in_place) pack_left(slab->left, slab->rows, slab->depth, space->left);
  int64_t width = even_piece(slab->columns, PACKED_FLOATS / slab->depth, TILE_COLUMNS);
  for (int64_t column = 0; column < slab->columns; column += width) {
    product part =
        product_block(slab, 0, slab->rows, column, MINIMUM(width, slab->columns - column));
    pack_right(part.right, part.depth, part.columns, space->right);
    for (int64_t row = 0; row < part.rows; row += TILE_ROWS) {
      strip left =
          in_place ? strip_in_place(&part, row) : strip_packed(space->left + row * part.depth);
      multiply_strip(&part, row, &left, space->right);
    }
  }
}

static void multiply_block(const product *block, workspace *space) {
  matrix partial = block->output.type == DTYPE_FP32
                       ? block->output
                       : matrix_of(space->partial, DTYPE_FP32, block->columns);
  int64_t depth = even_piece(block->depth, SLAB_DEPTH, 4);
  for (int64_t k = 0; k < block->depth; k += depth) {
    product slab = *block;
    slab.depth = MINIMUM(depth, block->depth - k);
    slab.left = matrix_from(block->left, 0, k);
    slab.right = matrix_from(block->right, k, 0);
    if (k > 0) {
      slab.bias.data = NULL;
      slab.addend = partial;
    }
    if (k + depth < block->depth) slab.output = partial;
    multiply_slab(&slab, space);
  }
}

void multiply(cpu_thread *thread, const product *work) {
  if (!work->rows || !work->columns || thread->error.code != STATUS_OK) return;
  if (thread->onednn) {
    onednn_multiply(thread->onednn, work, &thread->error);
    return;
  }
  workspace *space = scratch_reserve(&thread->product_scratch, sizeof *space, &thread->error);
  if (!space) return;
  int64_t height = even_piece(work->rows, BLOCK_ROWS, TILE_ROWS);
  int64_t width = even_piece(work->columns, BLOCK_COLUMNS, TILE_COLUMNS);
  for (int64_t row = 0; row < work->rows; row += height) {
    for (int64_t column = 0; column < work->columns; column += width) {
      product block = product_block(work, row, MINIMUM(height, work->rows - row), column,
                                    MINIMUM(width, work->columns - column));
      multiply_block(&block, space);
    }
  }
}
