// The start of Muon's step, in plain numbers. For C and for CUDA.
#ifndef KERNELS_UPDATE_BLENDING_H
#define KERNELS_UPDATE_BLENDING_H

#include "kernels/update/job.h"

// to ← mean(from, g), and x ← look(to, g) in bf16, with zeros around it.
typedef struct blending {
  int64_t rows, columns;
  const void *gradient;  // NULL for zeros
  dtype gradient_type;
  float gradient_scale;
  running_mean mean, look;
  const float *from;
  float *to;
  void *x;  // [x_rows, x_columns]
  int64_t x_rows, x_columns;
} blending;

#endif
