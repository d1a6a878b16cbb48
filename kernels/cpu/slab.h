// Two ways to compute a slab: a product that is small enough to be packed at once.
#ifndef KERNELS_CPU_SLAB_H
#define KERNELS_CPU_SLAB_H

#include "kernels/cpu/tile.h"

enum { SLAB_ROWS = 1536, SLAB_COLUMNS = 1536, SLAB_DEPTH = 256 };

// A paired slab's depth is a multiple of this.
enum { PAIRED_GROUP = 16 };

// What lies in the second-level cache while tiles pass over it.
enum { CACHED_FLOATS = 256 * SLAB_DEPTH };

typedef struct slab_memory {
  float cached[CACHED_FLOATS];             // a part of one operand
  float whole[SLAB_COLUMNS * SLAB_DEPTH];  // all of the other
} slab_memory;
_Static_assert(SLAB_ROWS <= SLAB_COLUMNS, "`whole` holds either operand");

// The size, a multiple of `unit`, that cuts `length` most evenly into pieces of at most `limit`.
static inline int64_t even_piece(int64_t length, int64_t limit, int64_t unit) {
  int64_t units = (length + unit - 1) / unit, most = limit / unit;
  int64_t pieces = (units + most - 1) / most;
  return (units + pieces - 1) / pieces * unit;
}

#define slab_plain ISA_NAME(cpu_slab_plain)
#define slab_paired ISA_NAME(cpu_slab_paired)
void slab_plain(const product *slab, slab_memory *memory);
void slab_paired(const product *slab, slab_memory *memory);

#endif
