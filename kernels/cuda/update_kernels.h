// The kernels behind update.c. All addresses, also those within a job, are the GPU's.
#ifndef KERNELS_CUDA_UPDATE_KERNELS_H
#define KERNELS_CUDA_UPDATE_KERNELS_H

#include "kernels/cuda/gpu.h"
#include "kernels/update/blending.h"

#ifdef __cplusplus
extern "C" {
#endif

// Sum [block, lane] takes the block's elements lane, lane + lanes, ..., in that order.
typedef struct squares_args {
  const void *x;
  dtype type;
  const float *origin;  // or NULL
  int64_t count, block_elements, lanes;
  double *sums;
} squares_args;

typedef struct crop_args {
  uint16_t *to;  // [rows, columns]
  const uint16_t *from;
  int64_t rows, columns, from_columns;
} crop_args;

void cuda_update_elementwise(gpu *self, const elementwise_job *job, int64_t count);
void cuda_update_squares(gpu *self, const squares_args *args);
void cuda_update_blend(gpu *self, const blending *args);
void cuda_update_divide(gpu *self, void *bf16_values, int64_t count, float divisor);
void cuda_update_crop(gpu *self, const crop_args *args);

#ifdef __cplusplus
}
#endif

#endif
