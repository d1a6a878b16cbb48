// A factor of `right` stays in the first-level cache while it meets those of a packed part of
// `left`, one for each square of a column of squares.
#include "kernels/matrix/slab.h"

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

// Two rows of a square, which need not start cache lines.
VECTOR_INLINE void prefetch_rows(matrix view, int64_t first) {
  UNROLLED for (int64_t row = first; row < first + 2; row++) {
    const char *start = matrix_from(view, row, 0).data;
    UNROLLED for (int i = 0; i <= SQUARE_COLUMNS / 16; i++) {
      __builtin_prefetch(start + MINIMUM(i * 64, SQUARE_COLUMNS * 4 - 1), 0, 2);
    }
  }
}

// This mixture keeps Zen 3 at its limit of five vector operations a cycle, loads included.
VECTOR_INLINE void add_group(tile sums, const float *left, const floats *right) {
  UNROLLED for (int64_t i = 0; i < PAIRS; i++) {
    add_term(sums, left, right, 2 * (PAIRS + i));
    add_pair(sums, left, right, i);
    add_term(sums, left, right, 2 * (PAIRS + i) + 1);
  }
}

// Product `index` of each square of a column. Meanwhile it fetches the factor that follows
// `right_factor`, and a part of the output.
__attribute__((noinline)) static void multiply_factors(const product *work, const float *left,
                                                       const float *right_factor, int index,
                                                       paired_memory *memory) {
  const floats *excess = (const floats *)right_factor;
  const floats *panel = (const floats *)(right_factor + FACTOR_HEADER(TILE_COLUMNS));
  const floats *end = panel + work->depth / 2 * TILE_VECTORS;
  const char *next = (const char *)end;
  const matrix output = work->output, addend = work->addend;
  for (int64_t square = 0, rows = work->rows; square * SQUARE_ROWS < rows; square++) {
    if (index < SQUARE_ROWS / 2) {
      int64_t row = square * SQUARE_ROWS + 2 * (int64_t)index;
      prefetch_rows(output, row);
      if (addend.data && addend.data != output.data) prefetch_rows(addend, row);
    }
    tile sums;
    TILE_LOOP(r, v, PAIRED_ROWS, sums[r][v] = excess[v] + left[r]);
    left += FACTOR_HEADER(PAIRED_ROWS);
    const floats *right = panel;
    do {
      __builtin_prefetch(next, 0, 2);
      next += 64;
      add_group(sums, left, right);
      left += (int64_t)PAIRED_GROUP * PAIRED_ROWS;
      right += (int64_t)PAIRED_GROUP * TILE_VECTORS;
    } while (right < end);
    TILE_LOOP(r, v, PAIRED_ROWS, memory->products[square][index][r][v] = sums[r][v]);
  }
}

// Puts a square together from its products, and writes it to `to` with any biases and addend.
VECTOR_INLINE void assemble(const paired_memory *memory, int64_t top, const floats *column_scales,
                            const floats *biases, matrix addend, matrix to) {
  UNROLLED for (int64_t r = 0; r < PAIRED_ROWS; r++) {
    UNROLLED for (int64_t v = 0; v < TILE_VECTORS; v++) {
      floats terms[PRODUCTS];
      UNROLLED for (int p = 0; p < PRODUCTS; p++) {
        terms[p] = memory->products[top / SQUARE_ROWS][p][r][v];
      }
      UNROLLED for (int64_t quarter = 0; quarter < QUARTERS; quarter++) {
        int64_t row = quarter / 2 * PAIRED_ROWS + r, vector = quarter % 2 * TILE_VECTORS + v;
        floats x = signed_sum(RESULTS[quarter], terms, PRODUCTS) *
                   (memory->row_scales[top + row] * column_scales[vector]);
        if (biases) x += biases[vector];
        if (addend.data) {
          x +=
              vector_load(addend.data, DTYPE_FP32, row * addend.row_stride + vector * LANES, LANES);
        }
        vector_store(to.data, DTYPE_FP32, row * to.row_stride + vector * LANES, LANES, x);
      }
    }
  }
}

// Whether whole squares can go straight to the output.
static bool is_plain(const product *work) {
  return work->columns == SQUARE_COLUMNS && work->scale == 0 && work->output.type == DTYPE_FP32 &&
         (!work->addend.data || work->addend.type == DTYPE_FP32);
}

__attribute__((noinline)) static void finish_squares(const product *work, const floats *scales,
                                                     const paired_memory *memory) {
  int64_t top = 0;
  if (is_plain(work)) {
    floats biases[2 * TILE_VECTORS] = {0};
    for (int64_t i = 0; work->bias.data && i < 2 * (int64_t)TILE_VECTORS; i++) {
      biases[i] = vector_load(work->bias.data, work->bias.type, i * LANES, LANES);
    }
    for (; top + SQUARE_ROWS <= work->rows; top += SQUARE_ROWS) {
      matrix to = matrix_from(work->output, top, 0);
      if (work->addend.data) {
        assemble(memory, top, scales, biases, matrix_from(work->addend, top, 0), to);
      } else {
        assemble(memory, top, scales, biases, (matrix){0}, to);
      }
    }
  }
  for (; top < work->rows; top += SQUARE_ROWS) {
    _Alignas(64) float sums[SQUARE_ROWS][SQUARE_COLUMNS];
    assemble(memory, top, scales, NULL, (matrix){0}, matrix_of(sums, DTYPE_FP32, SQUARE_COLUMNS));
    for (int64_t row = top; row < MINIMUM(work->rows, top + SQUARE_ROWS); row++) {
      finish_row(sums[row - top], work, row, 0, work->columns);
    }
  }
}

// Each square's factors lie together, in the order of their use.
static factor_places right_places(paired_memory *memory, int64_t depth, int64_t column) {
  int64_t size = FACTOR_SIZE(TILE_COLUMNS, depth);
  return (factor_places){memory->right + column / SQUARE_COLUMNS * PRODUCTS * size, PRODUCTS * size,
                         size, memory->column_scales + column};
}

// Each product's factors lie together, so that a pass over them is one sweep through memory.
static factor_places left_places(paired_memory *memory, int64_t depth, int64_t rows) {
  int64_t size = FACTOR_SIZE(PAIRED_ROWS, depth), squares = (rows + SQUARE_ROWS - 1) / SQUARE_ROWS;
  return (factor_places){memory->left, size, squares * size, memory->row_scales};
}

static void multiply_piece(const product *work, paired_memory *memory) {
  factor_places left = left_places(memory, work->depth, work->rows);
  paired_pack_left(work, memory->spare, &left);
  for (int64_t column = 0; column < work->columns; column += SQUARE_COLUMNS) {
    product part =
        product_block(work, 0, work->rows, column, MINIMUM(SQUARE_COLUMNS, work->columns - column));
    factor_places right = right_places(memory, work->depth, column);
    for (int index = 0; index < PRODUCTS; index++) {
      multiply_factors(&part, factor_at(&left, 0, index), factor_at(&right, 0, index), index,
                       memory);
    }
    finish_squares(&part, (const floats *)right.scales, memory);
  }
}

void slab_paired(const product *slab, paired_memory *memory) {
  for (int64_t column = 0; column < slab->columns; column += PAIRED_WIDTH) {
    product part =
        product_block(slab, 0, slab->rows, column, MINIMUM(PAIRED_WIDTH, slab->columns - column));
    factor_places right = right_places(memory, slab->depth, column);
    paired_pack_right(&part, memory->spare, &right);
  }
  int64_t squares = PAIRED_CACHED_FLOATS / PRODUCTS / FACTOR_SIZE(PAIRED_ROWS, slab->depth);
  int64_t height =
      even_piece(slab->rows, MINIMUM(PAIRED_HEIGHT, squares * SQUARE_ROWS), SQUARE_ROWS);
  for (int64_t row = 0; row < slab->rows; row += height) {
    product part = product_block(slab, row, MINIMUM(height, slab->rows - row), 0, slab->columns);
    multiply_piece(&part, memory);
  }
}
