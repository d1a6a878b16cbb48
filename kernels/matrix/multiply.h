// Products in vector code, which is built for each instruction set.
#ifndef KERNELS_MATRIX_MULTIPLY_H
#define KERNELS_MATRIX_MULTIPLY_H

#include "kernels/matrix/product.h"
#include "kernels/matrix/scratch.h"
#include "kernels/vector/isa.h"

// Any product, for multiplier.c.
typedef bool multiply_function(const product *work, buffer **scratch, status *error);
#define DECLARE(suffix) multiply_function matrix_multiply_##suffix;
ISA_LIST(DECLARE)
#undef DECLARE

// A product of one row, whose operands have one type. Where the output is a column of an fp32
// matrix instead, nothing is added to the product.
#define multiply_row ISA_NAME(matrix_multiply_row)
void multiply_row(const product *work);

// A product of fp32 matrices with no scale or bias. `right` is row-major, the columns are whole
// vectors, and an addend is the output itself.
#define multiply_near ISA_NAME(matrix_multiply_near)
void multiply_near(const product *work);

#endif
