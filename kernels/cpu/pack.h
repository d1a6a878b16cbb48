// Copies of a product's operands in fp32, in the order in which a tile reads them.
#ifndef KERNELS_CPU_PACK_H
#define KERNELS_CPU_PACK_H

#include "kernels/cpu/lanes.h"
#include "kernels/cpu/product.h"

// A tile's sums stay in registers: 24 of AVX-512's 32, and 12 of the others' 16.
enum { TILE_ROWS = 6, TILE_VECTORS = LANES == 16 ? 4 : 2, TILE_COLUMNS = TILE_VECTORS * LANES };

// Both make panels [depth, TILE_ROWS or TILE_COLUMNS], end to end, and pad the last with zeros.
#define pack_left ISA_NAME(cpu_pack_left)
#define pack_right ISA_NAME(cpu_pack_right)
void pack_left(matrix left, int64_t rows, int64_t depth, float *panels);
void pack_right(matrix right, int64_t depth, int64_t columns, float *panels);

#endif
