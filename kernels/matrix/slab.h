// Two ways to compute a slab: a product that is small enough to be packed at once.
#ifndef KERNELS_MATRIX_SLAB_H
#define KERNELS_MATRIX_SLAB_H

#include "kernels/matrix/paired.h"

enum { SLAB_ROWS = 1536, SLAB_COLUMNS = 1536, SLAB_DEPTH = 256 };

// What lies in the second-level cache while tiles pass over it.
enum { CACHED_FLOATS = 256 * SLAB_DEPTH };

typedef struct slab_memory {
  float cached[CACHED_FLOATS];             // a part of one operand
  float whole[SLAB_COLUMNS * SLAB_DEPTH];  // all of the other
} slab_memory;
_Static_assert(SLAB_ROWS <= SLAB_COLUMNS, "`whole` holds either operand");

// A paired slab's depth is a multiple of PAIRED_DEPTH_UNIT. Its operands are packed in pieces of at
// most PAIRED_HEIGHT rows or PAIRED_WIDTH columns.
enum {
  PAIRED_DEPTH = 384,
  PAIRED_HEIGHT = 192,
  PAIRED_WIDTH = 128,
  PAIRED_CACHED_FLOATS = 96 << 10
};
_Static_assert(PAIRED_HEIGHT % SQUARE_ROWS == 0 && PAIRED_WIDTH % SQUARE_COLUMNS == 0,
               "whole squares");

typedef struct paired_memory {
  floats products[PAIRED_HEIGHT / SQUARE_ROWS][PRODUCTS][PAIRED_ROWS][TILE_VECTORS];
  float row_scales[PAIRED_HEIGHT + 16], column_scales[SLAB_COLUMNS + 16];
  float left[PAIRED_CACHED_FLOATS];  // a piece's factors
  float spare[MAXIMUM(PAIRED_HEIGHT, PAIRED_WIDTH) * PAIRED_DEPTH];
  float right[SLAB_COLUMNS / SQUARE_COLUMNS * PRODUCTS * FACTOR_SIZE(TILE_COLUMNS, PAIRED_DEPTH)];
} paired_memory;

#define slab_plain ISA_NAME(matrix_slab_plain)
#define slab_paired ISA_NAME(matrix_slab_paired)
void slab_plain(const product *slab, slab_memory *memory);
void slab_paired(const product *slab, paired_memory *memory);

#endif
