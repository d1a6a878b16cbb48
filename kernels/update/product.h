// Products of matrices of bf16 numbers, on oneDNN. The tiles are fixed and each runs on one thread,
// so the bits depend on the kind of processor but not on the threads.
#ifndef KERNELS_UPDATE_PRODUCT_H
#define KERNELS_UPDATE_PRODUCT_H

#include <stdbool.h>
#include <stdint.h>

#include "services/base/dtype.h"
#include "services/base/pool.h"

// How the matrices are held: as bf16 where the processor multiplies that, else widened to fp32.
dtype product_storage(void);

// Rounds to bf16, in place.
void product_round(float *values, int64_t count);

// Writes `values`, rounded, to a matrix from element `index` on. It may leave them rounded too.
void product_store(void *elements, int64_t index, float *values, int64_t count);

// Row-major before any transposition.
typedef struct matrix {
  void *data;
  int64_t rows, columns;
  bool transposed;
} matrix;

static inline matrix matrix_transpose(matrix x) {
  return (matrix){x.data, x.columns, x.rows, !x.transposed};
}

// result = scale·left·right + addend_scale·addend, rounded once.
typedef struct product {
  void *result;  // row-major; overlaps no other
  matrix left, right;
  float scale;
  const void *addend;  // or NULL
  float addend_scale;
  bool symmetric;  // the result is known to be, which saves almost half of the work
} product;

void product_run(pool *threads, const product *self);

#endif
