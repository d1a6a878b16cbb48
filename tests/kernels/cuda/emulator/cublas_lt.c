// The part of cuBLASLt that kernels/cuda/blas.h lists. Matrices are column-major.
#pragma GCC visibility push(default)
#include <cublasLt.h>
#pragma GCC visibility pop

#include <stdlib.h>
#include <string.h>

#include "tests/kernels/cuda/emulator/emulator.h"

enum { ALIGNMENT = 16 };  // which kernels/cuda/matmul.h promises

typedef struct matrix {
  cudaDataType type;
  size_t rows, columns, stride;
  char *data;
} matrix;

typedef struct description {
  int32_t transpose_a, transpose_b, epilogue;
  void *bias;
} description;

// d = alpha * a x b + beta * c + bias
typedef struct product {
  description how;
  float alpha, beta;
  matrix a, b, c, d, bias;
} product;

static size_t element_size(const matrix *self) { return self->type == CUDA_R_32F ? 4 : 2; }

static char *element(const matrix *self, size_t row, size_t column) {
  return self->data + (column * self->stride + row) * element_size(self);
}

static float get(const matrix *self, size_t row, size_t column) {
  if (self->type == CUDA_R_32F) return *(float *)element(self, row, column);
  uint32_t bits = (uint32_t)*(uint16_t *)element(self, row, column) << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static void set(const matrix *self, size_t row, size_t column, float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  if (self->type == CUDA_R_16BF)
    bits = value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  memcpy(element(self, row, column), &bits, element_size(self));
}

// Its rows, or else its columns, one after another.
static float *lines_of(const matrix *self, bool rows, size_t count, size_t length) {
  float *lines = calloc(count * length + 1, sizeof *lines);
  for (size_t line = 0; line < count; line++) {
    for (size_t i = 0; i < length; i++) {
      lines[line * length + i] = rows ? get(self, line, i) : get(self, i, line);
    }
  }
  return lines;
}

static size_t depth_of(const product *self) {
  return self->how.transpose_a ? self->a.rows : self->a.columns;
}

static void multiply(void *data) {
  const product *self = data;
  size_t depth = depth_of(self);
  float *a = lines_of(&self->a, !self->how.transpose_a, self->d.rows, depth);
  float *b = lines_of(&self->b, self->how.transpose_b, self->d.columns, depth);
  for (size_t column = 0; column < self->d.columns; column++) {
    for (size_t row = 0; row < self->d.rows; row++) {
      double sum = 0;
#pragma omp simd reduction(+ : sum)
      for (size_t k = 0; k < depth; k++) sum += (double)a[row * depth + k] * b[column * depth + k];
      sum *= self->alpha;
      if (self->beta != 0) sum += self->beta * get(&self->c, row, column);
      if (self->bias.data) sum += get(&self->bias, row, 0);
      set(&self->d, row, column, (float)sum);
    }
  }
  free(a);
  free(b);
}

static matrix place(const void *layout, const void *data) {
  matrix self = *(const matrix *)layout;
  self.data = (char *)data;
  emulator_require(
      emulator_is_on_gpu(data, element(&self, self.rows, self.columns - 1) - self.data),
      "a matrix is not on the GPU");
  emulator_require(((uintptr_t)data | self.stride * element_size(&self)) % ALIGNMENT == 0,
                   "a matrix is misaligned");
  return self;
}

static bool has_shape(const matrix *self, bool transposed, size_t rows, size_t columns) {
  return self->rows == (transposed ? columns : rows) &&
         self->columns == (transposed ? rows : columns);
}

static cublasStatus_t create(void *handle, size_t size) {
  *(void **)handle = calloc(1, size);
  return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t destroy(void *handle) {
  free(handle);
  return CUBLAS_STATUS_SUCCESS;
}

// The parameters have our names, and many mean nothing here.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC diagnostic ignored "-Wunused-parameter"

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) { return create(handle, 1); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy(handle); }
const char *cublasLtGetStatusString(cublasStatus_t result) { return "an emulated error"; }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *how, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  emulator_require(compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F, "only fp32 is emulated");
  return create(how, sizeof(description));
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t how) { return destroy(how); }

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t how,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void *value, size_t size) {
  description *self = (description *)how;
  void *field = NULL;
  if (name == CUBLASLT_MATMUL_DESC_TRANSA && size == 4) field = &self->transpose_a;
  if (name == CUBLASLT_MATMUL_DESC_TRANSB && size == 4) field = &self->transpose_b;
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE && size == 4) field = &self->epilogue;
  if (name == CUBLASLT_MATMUL_DESC_BIAS_POINTER && size == 8) field = &self->bias;
  if (!field) return CUBLAS_STATUS_INVALID_VALUE;
  memcpy(field, value, size);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
  return create(preference, 1);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void *value, size_t size) {
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t stride) {
  if (rows == 0 || columns == 0 || stride < (int64_t)rows) return CUBLAS_STATUS_INVALID_VALUE;
  create(layout, sizeof(matrix));
  *(matrix *)*layout = (matrix){type, rows, columns, stride};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy(layout);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t how,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t choices[],
                                              int *found) {
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t how, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t a_layout, const void *b,
                              cublasLtMatrixLayout_t b_layout, const void *beta, const void *c,
                              cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t workspace_size, cudaStream_t stream) {
  product self = {*(description *)how, *(const float *)alpha, *(const float *)beta,
                  place(a_layout, a),  place(b_layout, b),    place(c_layout, c),
                  place(d_layout, d)};
  size_t rows = self.d.rows, columns = self.d.columns, depth = depth_of(&self);
  if (self.how.epilogue == CUBLASLT_EPILOGUE_BIAS) {
    self.bias = place(&(matrix){self.d.type, rows, 1, self.d.stride}, self.how.bias);
  }
  if (!has_shape(&self.a, self.how.transpose_a, rows, depth) ||
      !has_shape(&self.b, self.how.transpose_b, depth, columns) ||
      !has_shape(&self.c, false, rows, columns) || (c == d && self.c.stride != self.d.stride) ||
      !emulator_is_on_gpu(workspace, workspace_size)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  emulator_record("product", 0);
  emulator_enqueue(stream, multiply, &self, sizeof self, false);
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
