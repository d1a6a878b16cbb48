// cuBLASLt, loaded at run time so that the program also starts where it is missing.
#ifndef KERNELS_CUDA_BLAS_H
#define KERNELS_CUDA_BLAS_H

#include <cublasLt.h>

#include "services/base/status.h"

#define BLAS_FUNCTIONS(X)         \
  X(Create)                       \
  X(Destroy)                      \
  X(GetStatusString)              \
  X(Matmul)                       \
  X(MatmulAlgoGetHeuristic)       \
  X(MatmulDescCreate)             \
  X(MatmulDescDestroy)            \
  X(MatmulDescSetAttribute)       \
  X(MatmulPreferenceCreate)       \
  X(MatmulPreferenceDestroy)      \
  X(MatmulPreferenceSetAttribute) \
  X(MatrixLayoutCreate)           \
  X(MatrixLayoutDestroy)

// blas->Matmul is cublasLtMatmul, and so on.
typedef struct blas_library {
#define BLAS_MEMBER(name) __typeof__(cublasLt##name) *(name);
  BLAS_FUNCTIONS(BLAS_MEMBER)
#undef BLAS_MEMBER
} blas_library;

// The first answer stands for the life of the process.
const blas_library *blas_load(status *error);

#endif
