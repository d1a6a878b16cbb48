// A matrix product, as every engine takes it.
#ifndef KERNELS_MATRIX_PRODUCT_H
#define KERNELS_MATRIX_PRODUCT_H

#include <stdbool.h>
#include <stdint.h>

#include "services/base/dtype.h"
#include "services/base/memory.h"

// A view. One of its strides, which count elements, is 1.
typedef struct matrix {
  void *data;
  dtype type;
  int64_t row_stride, column_stride;
} matrix;

// output = scale * left x right + bias + addend, summed in fp32
typedef struct product {
  int64_t rows, columns, depth;
  matrix left;    // [rows, depth]
  matrix right;   // [depth, columns]
  matrix output;  // [rows, columns], row-major
  matrix bias;    // [1, columns], or no data
  matrix addend;  // laid out as the output, which it may be; or no data
  float scale;    // 0 for none
  bool paired;    // computed as paired.h describes
  bool upper;     // elements more than `reach` rows below the diagonal are not needed
  int64_t reach;
} product;

static inline matrix matrix_of(const void *data, dtype type, int64_t row_stride) {
  return (matrix){(void *)data, type, row_stride, 1};
}

static inline matrix matrix_transposed(matrix view) {
  return (matrix){view.data, view.type, view.column_stride, view.row_stride};
}

// The part that starts at this element.
static inline matrix matrix_from(matrix view, int64_t row, int64_t column) {
  int64_t offset = row * view.row_stride + column * view.column_stride;
  view.data = (char *)view.data + offset * (int64_t)dtype_size(view.type);
  return view;
}

// The product that gives only this block of the output, without rows of which nothing is needed.
static inline product product_block(const product *whole, int64_t row, int64_t rows, int64_t column,
                                    int64_t columns) {
  int64_t reach = whole->reach + column - row;
  return (product){
      .rows = whole->upper ? MAXIMUM(0, MINIMUM(rows, columns + reach)) : rows,
      .columns = columns,
      .depth = whole->depth,
      .left = matrix_from(whole->left, row, 0),
      .right = matrix_from(whole->right, 0, column),
      .output = matrix_from(whole->output, row, column),
      .bias = whole->bias.data ? matrix_from(whole->bias, 0, column) : whole->bias,
      .addend = whole->addend.data ? matrix_from(whole->addend, row, column) : whole->addend,
      .scale = whole->scale,
      .paired = whole->paired,
      .upper = whole->upper,
      .reach = reach};
}

// The size, a multiple of `unit`, that cuts `length` most evenly into pieces of at most `limit`.
static inline int64_t even_piece(int64_t length, int64_t limit, int64_t unit) {
  int64_t units = (length + unit - 1) / unit, most = limit / unit;
  int64_t pieces = (units + most - 1) / most;
  return (units + pieces - 1) / pieces * unit;
}

#endif
