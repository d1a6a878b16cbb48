// Copies of a product's operands in fp32, in the order in which a tile reads them.
#ifndef KERNELS_MATRIX_PACK_H
#define KERNELS_MATRIX_PACK_H

#include "kernels/matrix/tile.h"

// Both make panels [depth, tile_rows or TILE_COLUMNS], end to end, and pad the last with zeros.
#define pack_left ISA_NAME(matrix_pack_left)
#define pack_right ISA_NAME(matrix_pack_right)
void pack_left(matrix left, int64_t rows, int64_t depth, int tile_rows, float *panels);
void pack_right(matrix right, int64_t depth, int64_t columns, float *panels);

#endif
