// Row-major matrix products on cuBLASLt, summed in fp32.
#ifndef KERNELS_CUDA_MATMUL_H
#define KERNELS_CUDA_MATMUL_H

#include "kernels/cuda/gpu.h"

#ifdef __cplusplus
extern "C" {
#endif

// Every array starts at a multiple of this many bytes, and so does each of its rows. The fast
// kernels need that, and it makes the choice of kernel, and so the bits, independent of addresses.
enum { MATMUL_ALIGNMENT = 16 };

// result = left x right + bias + addend
typedef struct matmul_args {
  int64_t rows, columns, depth;
  const void *left;   // [rows, depth], in the device's precision
  const void *right;  // [depth, columns], likewise
  bool left_transposed, right_transposed;
  dtype result_type;
  const void *bias;    // [columns], or NULL
  const void *addend;  // [rows, columns], or NULL; may be the same array as result
  void *result;
} matmul_args;

typedef struct matmul matmul;

// For the current GPU.
matmul *matmul_create(status *error);
void matmul_destroy(matmul *self);  // accepts NULL

void matmul_run(gpu *owner, const matmul_args *args);

#ifdef __cplusplus
}
#endif

#endif
