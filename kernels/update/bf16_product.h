// Products of matrices of bf16 numbers. The tiles are fixed, and each runs on one thread with the
// processor's best instruction set, so the bits depend on the kind of processor alone.
#ifndef KERNELS_UPDATE_BF16_PRODUCT_H
#define KERNELS_UPDATE_BF16_PRODUCT_H

#include <stdbool.h>
#include <stdint.h>

#include "services/base/dtype.h"
#include "services/base/pool.h"

// How the matrices are held: as bf16 where the processor multiplies that, else widened to fp32.
dtype bf16_storage(void);

// Row-major before any transposition.
typedef struct bf16_matrix {
  void *data;
  int64_t rows, columns;
  bool transposed;
} bf16_matrix;

static inline bf16_matrix bf16_matrix_transpose(bf16_matrix x) {
  return (bf16_matrix){x.data, x.columns, x.rows, !x.transposed};
}

// result = scale·left·right + addend_scale·addend, rounded once.
typedef struct bf16_product {
  void *result;  // row-major; overlaps no other
  bf16_matrix left, right;
  float scale;
  const void *addend;  // or NULL
  float addend_scale;
  bool symmetric;  // the result and the addend are, which saves almost half of the work
} bf16_product;

void bf16_product_run(pool *threads, const bf16_product *work);

#endif
