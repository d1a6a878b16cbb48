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

typedef struct matmul_matrix {
  void *data;
  int64_t stride;  // in elements, between the rows as they are stored
} matmul_matrix;

// result = scale * left x right + bias + addend
typedef struct matmul_args {
  int64_t rows, columns, depth;
  float scale;
  matmul_matrix left;   // [rows, depth], in the device's precision
  matmul_matrix right;  // [depth, columns], likewise
  bool left_transposed, right_transposed;
  dtype result_type;
  const void *bias;      // [columns], or NULL
  matmul_matrix addend;  // [rows, columns], or no data; may be the same as result
  matmul_matrix result;
} matmul_args;

typedef struct matmul matmul;

// For the current GPU.
matmul *matmul_create(status *error);
void matmul_destroy(matmul *self);  // accepts NULL

void matmul_run_scaled(gpu *owner, const matmul_args *args, float addend_scale);

static inline void matmul_run(gpu *owner, const matmul_args *args) {
  matmul_run_scaled(owner, args, 1);
}

#ifdef __cplusplus
}
#endif

#endif
