// Products with fewer multiplications, for processors whose vector adders work beside their
// multipliers. A square of 2 x 2 tiles, with the depth cut in two, takes the seven products of
// Strassen's "Gaussian elimination is not optimal" (1969). In each of them, half of the terms go
// through Winograd's identity, which trades a multiplication for two additions:
//
//   a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
//
// The last two terms, the excess, are summed once for a row or a column. Both ways add entries that
// have nothing to do with each other, which is accurate only if they are of one size. So each row
// and column is first scaled by a power of two to below 2. An output's error then follows the
// largest entries of its own row and column, and of no others.
#ifndef KERNELS_MATRIX_PAIRED_H
#define KERNELS_MATRIX_PAIRED_H

#include "kernels/matrix/tile.h"

enum {
  PRODUCTS = 7,
  QUARTERS = 4,
  SQUARE_ROWS = 2 * PAIRED_ROWS,
  SQUARE_COLUMNS = 2 * TILE_COLUMNS,
  // In each group along the depth, term i < PAIRS is paired with term i + PAIRS.
  PAIRED_GROUP = 16,
  PAIRS = PAIRED_GROUP / 4,
  PAIRED_DEPTH_UNIT = 2 * PAIRED_GROUP,
};

// With constant signs, which are -1, 0 or 1, only the additions remain.
VECTOR_INLINE floats signed_sum(const int8_t *signs, const floats *terms, int count) {
  floats sum = vector_fill(-0.0F);
  UNROLLED for (int i = 0; i < count; i++) {
    if (signs[i] > 0) sum += terms[i];
    if (signs[i] < 0) sum -= terms[i];
  }
  return sum;
}

// A factor is an operand of one of the seven products: minus the excess of each of its `width` rows
// or columns, in whole cache lines, and then a panel [depth / 2, width]. These count floats.
#define FACTOR_HEADER(width) MAXIMUM(width, 16)
#define FACTOR_SIZE(width, depth) (FACTOR_HEADER(width) + (depth) / 2 * (width))

typedef struct factor_places {
  float *first;
  int64_t square_stride, product_stride;
  float *scales;  // what each row or column was divided by, and room for LANES more
} factor_places;

static inline float *factor_at(const factor_places *places, int64_t square, int64_t index) {
  return places->first + square * places->square_stride + index * places->product_stride;
}

// Both write the seven factors of each square. `spare` is room for the operand, in whole squares.
#define paired_pack_left ISA_NAME(matrix_paired_pack_left)
#define paired_pack_right ISA_NAME(matrix_paired_pack_right)
void paired_pack_left(const product *work, float *spare, const factor_places *to);
void paired_pack_right(const product *work, float *spare, const factor_places *to);

#endif
