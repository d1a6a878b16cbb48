// cuBLASLt is column-major, where a row-major matrix reads as its transpose. So it is asked for
// result' = right' x left': its A is `right` and its B is `left`.
#include "kernels/cuda/matmul.h"

#include <inttypes.h>
#include <stdlib.h>

#include "kernels/cuda/blas.h"
#include "services/base/memory.h"

enum { MAX_PLANS = 128, WORKSPACE_BYTES = 32 << 20 };

typedef struct plan {
  matmul_args shape;  // of its arrays, only whether they are NULL counts
  cublasLtMatmulDesc_t product;
  cublasLtMatrixLayout_t left, right, addend, result;
  cublasLtMatmulAlgo_t algorithm;
} plan;

struct matmul {
  const blas_library *blas;
  cublasLtHandle_t handle;
  cublasLtMatmulPreference_t preference;
  plan plans[MAX_PLANS];
  size_t plans_made;  // a new plan replaces the oldest
};

static cublasStatus_t create_preference(matmul *self) {
  static const uint64_t workspace = WORKSPACE_BYTES;
  static const uint32_t alignment = MATMUL_ALIGNMENT;
  // The other ways of joining a split sum round its parts to the result's type.
  static const uint32_t reduction = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  static const struct {
    cublasLtMatmulPreferenceAttributes_t name;
    const void *value;
    size_t size;
  } settings[] = {
      {CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace, sizeof workspace},
      {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &reduction, sizeof reduction},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, &alignment, sizeof alignment},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, &alignment, sizeof alignment},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, &alignment, sizeof alignment},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, &alignment, sizeof alignment},
  };
  cublasStatus_t result = self->blas->MatmulPreferenceCreate(&self->preference);
  for (size_t i = 0; i < ARRAY_LENGTH(settings) && !result; i++) {
    result = self->blas->MatmulPreferenceSetAttribute(self->preference, settings[i].name,
                                                      settings[i].value, settings[i].size);
  }
  return result;
}

matmul *matmul_create(status *error) {
  const blas_library *blas = blas_load(error);
  if (!blas) return NULL;
  matmul *self = memory_new(matmul, 1);
  self->blas = blas;
  cublasStatus_t result = blas->Create(&self->handle);
  if (!result) result = create_preference(self);
  if (!result) return self;
  status_set(error, STATUS_INTERNAL, "cuBLASLt did not start: %s", blas->GetStatusString(result));
  matmul_destroy(self);
  return NULL;
}

static void clear_plan(const blas_library *blas, plan *old) {
  if (old->product) blas->MatmulDescDestroy(old->product);
  if (old->left) blas->MatrixLayoutDestroy(old->left);
  if (old->right) blas->MatrixLayoutDestroy(old->right);
  if (old->addend) blas->MatrixLayoutDestroy(old->addend);
  if (old->result) blas->MatrixLayoutDestroy(old->result);
  *old = (plan){0};
}

void matmul_destroy(matmul *self) {
  if (!self) return;
  for (int i = 0; i < MAX_PLANS; i++) clear_plan(self->blas, &self->plans[i]);
  if (self->preference) self->blas->MatmulPreferenceDestroy(self->preference);
  if (self->handle) self->blas->Destroy(self->handle);
  free(self);
}

static cublasStatus_t create_layout(const blas_library *blas, cublasLtMatrixLayout_t *layout,
                                    dtype type, int64_t rows, int64_t columns, bool transposed,
                                    matmul_matrix matrix) {
  int64_t inner = transposed ? rows : columns, outer = transposed ? columns : rows;
  return blas->MatrixLayoutCreate(layout, type == DTYPE_FP32 ? CUDA_R_32F : CUDA_R_16BF, inner,
                                  outer, matrix.stride);
}

static cublasStatus_t create_product(const blas_library *blas, plan *made) {
  const matmul_args *shape = &made->shape;
  const struct {
    cublasLtMatmulDescAttributes_t name;
    int32_t value;
  } settings[] = {
      {CUBLASLT_MATMUL_DESC_TRANSA, shape->right_transposed ? CUBLAS_OP_T : CUBLAS_OP_N},
      {CUBLASLT_MATMUL_DESC_TRANSB, shape->left_transposed ? CUBLAS_OP_T : CUBLAS_OP_N},
      {CUBLASLT_MATMUL_DESC_EPILOGUE,
       shape->bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT},
  };
  // CUBLAS_COMPUTE_32F keeps every bit of fp32 operands: no TF32.
  cublasStatus_t result = blas->MatmulDescCreate(&made->product, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  for (size_t i = 0; i < ARRAY_LENGTH(settings) && !result; i++) {
    result = blas->MatmulDescSetAttribute(made->product, settings[i].name, &settings[i].value,
                                          sizeof settings[i].value);
  }
  return result;
}

// cuBLASLt wants one even where it adds nothing.
static matmul_matrix addend_of(const matmul_args *args) {
  return args->addend.data ? args->addend : args->result;
}

// Takes the heuristic's first choice. Timing the candidates would let the bits differ between runs.
static cublasStatus_t make_plan(matmul *self, dtype precision, plan *made) {
  const blas_library *blas = self->blas;
  const matmul_args *shape = &made->shape;
  cublasStatus_t result = create_product(blas, made);
  if (result) return result;
  result = create_layout(blas, &made->left, precision, shape->rows, shape->depth,
                         shape->left_transposed, shape->left);
  if (result) return result;
  result = create_layout(blas, &made->right, precision, shape->depth, shape->columns,
                         shape->right_transposed, shape->right);
  if (result) return result;
  result = create_layout(blas, &made->result, shape->result_type, shape->rows, shape->columns,
                         false, shape->result);
  if (result) return result;
  result = create_layout(blas, &made->addend, shape->result_type, shape->rows, shape->columns,
                         false, addend_of(shape));
  if (result) return result;

  cublasLtMatmulHeuristicResult_t choice = {0};
  int found = 0;
  result = blas->MatmulAlgoGetHeuristic(self->handle, made->product, made->right, made->left,
                                        made->addend, made->result, self->preference, 1, &choice,
                                        &found);
  made->algorithm = choice.algo;
  return !result && !found ? CUBLAS_STATUS_NOT_SUPPORTED : result;
}

static bool same_shape(const matmul_args *a, const matmul_args *b) {
  return a->rows == b->rows && a->columns == b->columns && a->depth == b->depth &&
         a->left_transposed == b->left_transposed && a->right_transposed == b->right_transposed &&
         a->result_type == b->result_type && !a->bias == !b->bias &&
         a->left.stride == b->left.stride && a->right.stride == b->right.stride &&
         a->result.stride == b->result.stride && addend_of(a).stride == addend_of(b).stride;
}

static cublasStatus_t find_plan(matmul *self, dtype precision, const matmul_args *args,
                                plan **found) {
  for (size_t i = 0; i < MINIMUM(self->plans_made, MAX_PLANS); i++) {
    *found = &self->plans[i];
    if (same_shape(&(*found)->shape, args)) return CUBLAS_STATUS_SUCCESS;
  }
  *found = &self->plans[self->plans_made++ % MAX_PLANS];
  clear_plan(self->blas, *found);
  (*found)->shape = *args;
  return make_plan(self, precision, *found);
}

void matmul_run_scaled(gpu *owner, const matmul_args *args, float addend_scale) {
  void *workspace = gpu_scratch(owner, SCRATCH_BLAS, WORKSPACE_BYTES);
  if (!workspace || owner->rehearsing) return;
  matmul *self = owner->matmul;
  plan *chosen = NULL;
  cublasStatus_t result = find_plan(self, owner->base.precision, args, &chosen);
  if (!result && args->bias) {
    result = self->blas->MatmulDescSetAttribute(chosen->product, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                                (const void *)&args->bias, sizeof args->bias);
  }
  if (!result) {
    float beta = args->addend.data ? addend_scale : 0;
    result =
        self->blas->Matmul(self->handle, chosen->product, &args->scale, args->right.data,
                           chosen->right, args->left.data, chosen->left, &beta,
                           addend_of(args).data, chosen->addend, args->result.data, chosen->result,
                           &chosen->algorithm, workspace, WORKSPACE_BYTES, owner->stream);
  }
  if (result) {
    status_set(
        &owner->failure, STATUS_INTERNAL,
        "cuBLASLt failed to multiply [%" PRId64 ", %" PRId64 "] by [%" PRId64 ", %" PRId64 "]: %s",
        args->rows, args->depth, args->depth, args->columns, self->blas->GetStatusString(result));
  }
}
